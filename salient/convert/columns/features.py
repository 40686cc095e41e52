"""Reading a table's feature columns, each through the encoder of its kind."""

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
"""A column gets the first that recognises its cells."""
_FILL = "To fill the gaps, pass --fill mean, --fill median or --fill zero."


class FeatureReader:
    def __init__(self, table: Table, plan: FeaturePlan, report: Reporter) -> None:
        self.table, self.plan = table, plan
        self._encoders = [ENCODERS[column.kind](column, plan, report) for column in plan.columns]
        self.recipe = plan.fitted or Recipe(
            [table.name_of(column.column) for column in plan.columns],
            [column.kind for column in plan.columns],
            [column.width for column in plan.columns],
            separator=plan.separator,
        )
        """It has no statistics yet, unless it is another store's."""

    def blocks(self, is_kept: Iterable[Array] | None = None) -> Iterator[RawRows]:
        listed = [a for a in self._encoders if isinstance(a, CategoryEncoder)]
        numeric = [a for a in self._encoders if not isinstance(a, CategoryEncoder)]
        is_plain = all(isinstance(encoder, NumberEncoder) for encoder in numeric)
        columns = [column.column for column in self.plan.columns]
        for batch in self.table.batches(columns, is_kept):
            cells = [batch[encoder.column.column] for encoder in numeric]
            values = _cast_together(cells) if is_plain else None
            if values is None:
                pieces = list(map(self._read_numbers, numeric, cells))
                nothing = np.empty((len(batch[columns[0]]), 0))
                values = pieces[0] if len(pieces) == 1 else np.hstack([nothing, *pieces])
            yield RawRows(
                values, [encoder.read(batch[encoder.column.column]) for encoder in listed]
            )

    def _read_numbers(self, encoder: Encoder, cells: Cells) -> Array:
        values: Array = encoder.read(cells)
        if not np.isfinite(values).all():
            cells.require(~np.isinf(values).any(1), "but features must be finite numbers.")
            if self.plan.fill is None:
                advice = (
                    "The store of --like was made without --fill." if self.plan.fitted else _FILL
                )
                cells.require(~np.isnan(values).any(1), f"but features must be numbers. {advice}")
        return values


def _cast_together(columns: list[Cells]) -> Array | None:
    """A wide file is much faster with one cast. It returns None unless all is plain and finite."""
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
