"""Reading what is to be predicted."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.lookalikes import warn_of_lookalikes
from salient.convert.tables import numbers
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.table import Cells, Table
from salient.convert.tables.vectors import read_vectors
from salient.store.columns import Labels

UNLABELLED = -1
_MOST_TRACKED = 1 << 20
_LEAST_CAPTIONS = 8
_MOST_LISTED = 10


class LabelReader:
    """Any row may change what the labels mean. So `read` gives codes, which `encode` finishes."""

    def __init__(
        self, table: Table, columns: Sequence[int], kind: str | None, like: Labels | None
    ) -> None:
        self._path, self._like = table.path, like
        self._kind = kind if like is None else like.kind
        first = numbers.first_filled(table, table.head(columns[:1]))
        self._is_nested = first is not None and pa.types.is_nested(first.values.type)
        self.shape: tuple[int, ...] = ()
        if self._is_nested or len(columns) > 1:
            self.shape = (sum(map(table.width_of, columns)),)
            if self._kind == "class":
                raise ValueError(f"{table.path}: --label-kind class needs a single column.")
        # A few words among numbers are slips, which reading them as numbers then names.
        has_words = first is not None and first.is_text and numbers.numeric_share(first) <= 0.5
        is_named = kind == "class" or (has_words and kind is None and not self.shape)
        self._names = IdMap() if (is_named if like is None else like.class_names) else None
        self._faults: dict[int, ValueError] = {}
        self._distinct = np.empty(0)
        self._is_whole, self._largest, self._least, self._rows = True, -1.0, 0.0, 0
        self._inexact: ValueError | None = None
        self._classes: Array | None = None

    @property
    def memory(self) -> int:
        return 0 if self._names is None else 4 * self._names.memory

    def read(self, columns: Sequence[Cells]) -> Array:
        """float64 codes, with NaN for no label."""
        cells = columns[0]
        self._rows += len(cells)
        if self._names is not None:
            return self._read_names(cells, self._names)
        if self._is_nested:
            widths = [each.table.width_of(each.column) for each in columns]
            return np.hstack(list(map(read_vectors, columns, widths)))
        targets = np.stack([numbers.read_numbers(each) for each in columns], axis=1)
        fits = ~(np.abs(targets) > np.finfo(np.float32).max).any(1)
        cells.require(fits, "which is too large for a label.")
        if not self.shape:
            self._observe(cells, targets := targets[:, 0])
        return targets

    def finish(self, note: Callable[[str], None]) -> Labels:
        if self._names is not None:
            return Labels("class", self._name_classes(self._names.ids().to_pylist(), note))
        distinct, path = self._distinct, self._path
        are_classes = self._is_whole and self._least >= UNLABELLED and self._largest < 2**31
        if self._kind == "class" and not are_classes:
            raise ValueError(f"{path} has labels that are not classes, unlike the store of --like.")
        if self.shape or self._kind == "number" or not are_classes:
            is_merged = len(np.unique(distinct.astype(np.float32))) < len(distinct)
            if self._kind is None and self._is_whole and is_merged and self._inexact:
                raise self._inexact
            note(f"{path}: the labels are stored as float32 targets.")
            return Labels("number", None)
        count, present = int(self._largest) + 1, int((distinct >= 0).sum())
        note(f"{path}: {count:,} classes. An empty cell or -1 is no label.")
        if self._like is None and present == 1 and self._least < 0:
            note(
                f"Warning: {path} has labels of only one class, since -1 means no label. If it is "
                "a class, pass --label-kind class."
            )
        elif self._like is None and count > max(2 * present, 20):
            note(
                f"Warning: the labels of {path} make {count:,} classes, of which {present:,} "
                "occur. Pass --label-kind number for regression, or --label-kind class for codes."
            )
        if self._like is not None and count > (known := self._like.num_classes or count):
            raise ValueError(
                f"{path} has the class {count - 1}, but the store of --like has {known}."
            )
        return self._like or Labels("class", None, count)

    def encode(self, codes: Array, labels: Labels) -> Array:
        """int64 classes, or float32 targets."""
        if labels.kind == "number":
            return codes.astype(np.float32)
        classes = np.nan_to_num(codes, nan=UNLABELLED).astype(np.int64)
        return classes if self._classes is None else self._classes[classes]

    @property
    def are_captions(self) -> bool:
        """Whether nearly every row has words of its own."""
        count = 0 if self._names is None else len(self._names)
        return count >= _LEAST_CAPTIONS and count > 0.9 * self._rows

    def _observe(self, cells: Cells, targets: Array) -> None:
        known = targets[~np.isnan(targets)]
        self._is_whole &= bool((known == known.round()).all())
        self._least, self._largest = (
            known.min(initial=self._least),
            known.max(initial=self._largest),
        )
        if self._is_whole and len(self._distinct) < _MOST_TRACKED:
            self._distinct = np.union1d(self._distinct, known)
        if (
            self._inexact is None
            and (is_inexact := np.abs(targets.astype("f4") - targets) > 0).any()
        ):
            self._inexact = cells.fault(
                int(is_inexact.argmax()),
                "which is too large for a class, and float32 would merge it with another label. "
                "Pass --label-kind class or --label-kind number.",
            )

    def _read_names(self, cells: Cells, names: IdMap) -> Array:
        known, codes = len(names), names.add(cells.as_text())
        if self._like is not None:
            new = np.flatnonzero(codes >= known)
            for code, first in zip(*np.unique(codes[new], return_index=True), strict=True):
                problem = "which is no class in the store of --like."
                self._faults[int(code)] = cells.fault(int(new[first]), problem)
        return codes.astype(np.float64)

    def _name_classes(self, texts: list[str], note: Callable[[str], None]) -> list[str]:
        # "None" may well be a class, and so is "-" beside "+".
        markers = set(numbers.MISSING.to_pylist()) - {"none"} - ({"-"} if "+" in texts else set())
        missing = {text for text in texts if text.lower() in markers}
        for word in sorted(missing - {"", "nan"} if self._kind else missing - {""}):
            note(
                f"Warning: {self._path} has {word!r} among its labels, which is taken to mean no "
                "label. If it is a class, rename it."
            )
        name_of = {text: text for text in texts if text not in missing}
        try:
            values = {text: float(text) for text in name_of}
            name_of = {t: t if t.isdecimal() else f"{v:.15g}" for t, v in values.items()}
            names = sorted(set(name_of.values()), key=lambda name: (float(name), name))
        except ValueError:
            names = pc.unique(pa.array(list(name_of), pa.string())).sort().to_pylist()
        if self._like is not None:
            names = self._like.class_names or []
        class_of = {name: number for number, name in enumerate(names)}
        self._classes = np.full(len(texts) + 1, UNLABELLED)
        for code, text in enumerate(texts):
            if text in name_of:
                if (found := class_of.get(text, class_of.get(name_of[text]))) is None:
                    raise self._faults[code]
                self._classes[code] = found
        more = " and more" * (len(names) > _MOST_LISTED)
        note(f"{self._path}: {len(names):,} classes: {names[:_MOST_LISTED]}{more}.")
        warn_of_lookalikes(pa.array(names, pa.string()), str(self._path), "labels", note)
        return names
