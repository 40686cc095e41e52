"""This module reads a table's feature columns, each through the encoder of its kind."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.columns import numbers
from salient.convert.columns.category import CategoryEncoder
from salient.convert.columns.date import DateEncoder
from salient.convert.columns.encoder import Encoder
from salient.convert.columns.number import NumberEncoder
from salient.convert.columns.preparing import RawRows
from salient.convert.columns.vector import VectorEncoder
from salient.convert.formats.table import Cells, Table
from salient.convert.plan import FeaturePlan
from salient.convert.reporting import Reporter
from salient.store.columns import Recipe

ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (NumberEncoder, DateEncoder, VectorEncoder, CategoryEncoder)
}
"""A column gets the first of these encoders that recognises its cells."""
_FILL_ADVICE = "To fill the gaps, pass --fill mean, --fill median or --fill zero."


class FeatureReader:
    """This class reads the columns of a `FeaturePlan`, without filling or scaling them."""

    def __init__(self, table: Table, plan: FeaturePlan, report: Reporter) -> None:
        self.table, self.plan = table, plan
        self._encoders = [ENCODERS[column.kind](column, plan, report) for column in plan.columns]
        self.recipe = plan.fitted or Recipe(
            [table.name_of(column.column) for column in plan.columns],
            [column.kind for column in plan.columns],
            [column.width for column in plan.columns],
            separator=plan.separator,
        )
        """The recipe has no statistics yet, unless it comes from the store of `--like`."""

    def blocks(self, is_kept: Iterable[Array] | None = None) -> Iterator[RawRows]:
        """Yields the raw features in blocks. `is_kept` is a mask of the rows, also in blocks."""
        categorical = [
            encoder for encoder in self._encoders if isinstance(encoder, CategoryEncoder)
        ]
        numeric = [
            encoder for encoder in self._encoders if not isinstance(encoder, CategoryEncoder)
        ]
        is_plain = all(isinstance(encoder, NumberEncoder) for encoder in numeric)
        columns = [column.column for column in self.plan.columns]
        for batch in self.table.batches(columns, is_kept):
            cells = [batch[encoder.column.column] for encoder in numeric]
            values = _cast_together(cells) if is_plain else None
            if values is None:
                pieces = list(map(self._read_numbers, numeric, cells))
                no_columns = np.empty((len(batch[columns[0]]), 0))
                values = pieces[0] if len(pieces) == 1 else np.hstack([no_columns, *pieces])
            yield RawRows(
                values, [encoder.read(batch[encoder.column.column]) for encoder in categorical]
            )

    def _read_numbers(self, encoder: Encoder, cells: Cells) -> Array:
        """Returns a column's numbers. Infinities are refused, as is NaN without `--fill`."""
        values: Array = encoder.read(cells)
        if not np.isfinite(values).all():
            cells.require(~np.isinf(values).any(1), "but features must be finite numbers.")
            if self.plan.fill is None:
                advice = (
                    "The store of --like was made without --fill."
                    if self.plan.fitted
                    else _FILL_ADVICE
                )
                cells.require(~np.isnan(values).any(1), f"but features must be numbers. {advice}")
        return values


def _cast_together(columns: list[Cells]) -> Array | None:
    """Returns the columns as one matrix, or None unless all hold plain finite numbers.

    A single cast is much faster for a wide file than one cast per column.
    """
    if len(columns) < 2 or len({cells.values.type for cells in columns}) > 1:
        return None
    first = columns[0]
    if first.table.decimal == "," or not (first.is_text or numbers.is_number(first.values.type)):
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        flat = pa.concat_arrays([cells.values for cells in columns])
        values = np.asarray(flat if flat.type == pa.float32() else flat.cast(pa.float64()))
        if np.isfinite(values).all():
            return values.reshape(len(columns), -1).T
    return None
