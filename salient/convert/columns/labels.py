"""This module reads labels, which are classes, sets of classes or regression targets."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns import category, numbers
from salient.convert.columns.vector import read_vectors
from salient.convert.formats.table import Cells
from salient.convert.plan import LabelPlan

UNLABELLED = -1
# NA, None and - do not count as missing here, since they may be the names of classes.
MISSING_WORDS = set(numbers.MISSING.to_pylist()) - {"na", "none", "-"}
_NO_CLASS = "which is no class in the store of --like."


def class_name(text: str) -> str:
    """Returns the name of a label's class, so that spellings such as 1 and 1.0 agree."""
    with contextlib.suppress(ValueError):
        return text if text.isdecimal() else f"{float(text):.15g}"
    return text


class LabelReader:
    """This class reads labels as int64 classes (-1 if missing) or float32 (NaN if missing)."""

    def __init__(self, plan: LabelPlan) -> None:
        self._plan, self._names = plan, plan.labels.class_names
        self._class_of = {name: number for number, name in enumerate(self._names or ())}
        self._markers = {class_name(marker.lower()) for marker in plan.markers}
        self.dtype = np.dtype(("int64" if plan.labels.kind == "class" else "float32", plan.shape))
        self.no_label = UNLABELLED if plan.labels.kind == "class" else np.nan

    def read(self, batch: dict[int, Cells]) -> Array:
        columns = [batch[column] for column in self._plan.columns]
        labels = np.full(len(columns[0]), self.no_label, self.dtype)
        rows = np.flatnonzero(~self._is_unlabelled(columns[0]))
        if len(rows) > 0:
            labels[rows] = self._read([cells.take(rows) for cells in columns])
        return labels

    def _is_unlabelled(self, cells: Cells) -> Array:
        """Returns a mask of the cells that are missing or hold a marker of `--no-label`."""
        if len(self._plan.columns) > 1 or pa.types.is_nested(cells.values.type):
            return np.zeros(len(cells), bool)
        if not (self._markers or self._names):
            return numbers.are_missing(cells)
        coded = pc.utf8_lower(cells.as_text()).dictionary_encode()
        texts = coded.dictionary.to_pylist()
        is_marker = [text in MISSING_WORDS or class_name(text) in self._markers for text in texts]
        return np.take(is_marker, np.asarray(coded.indices))

    def _read(self, columns: Sequence[Cells]) -> Array:
        """Returns the labels of rows that all have one."""
        cells, labels = columns[0], self._plan.labels
        if labels.kind == "several":
            lists = category.read_lists(cells, self._plan.separator)
            rows, names = category.names_in(lists)
            flags = np.zeros((len(cells), len(self._class_of)), np.float32)
            flags[rows, self._classes(names, cells, rows)] = 1
            flags[np.asarray(lists.is_null())] = np.nan
            return flags
        if self._names is not None:
            return self._classes(cells.as_text(), cells, np.arange(len(cells)))
        if pa.types.is_nested(cells.values.type):
            return np.hstack(
                [read_vectors(column, column.table.width_of(column.column)) for column in columns]
            )
        targets = np.stack([numbers.read_numbers(column) for column in columns], axis=1)
        fits = ~(np.abs(targets) > np.finfo(np.float32).max).any(1)
        cells.require(fits, "which is too large for a label.")
        if labels.kind == "number":
            return targets if self._plan.shape else targets[:, 0]
        classes: Array = np.nan_to_num(targets[:, 0], nan=UNLABELLED)
        is_class = (classes == classes.round()) & (classes >= UNLABELLED)
        cells.require(is_class & (classes < (labels.num_classes or 2**31)), _NO_CLASS)
        return classes

    def _classes(self, names: pa.Array, cells: Cells, rows: Array) -> Array:
        """Returns the class number of each name. `rows` gives each name's row, for errors."""
        coded, known = names.dictionary_encode(), self._class_of
        texts = coded.dictionary.to_pylist()
        found = [known.get(text, known.get(class_name(text), UNLABELLED)) for text in texts]
        classes: Array = np.array(found, np.int64)[np.asarray(coded.indices)]
        if (classes < 0).any():
            raise cells.fault(int(rows[classes.argmin()]), _NO_CLASS)
        return classes
