"""This module encodes a column that has one number in each cell."""

import pyarrow as pa

from salient._arrays import Array
from salient.convert.columns import numbers
from salient.convert.columns.encoder import Encoder
from salient.convert.formats.table import Cells


class NumberEncoder(Encoder):
    kind = "number"

    @classmethod
    def width_of(cls, filled: Cells) -> int | None:
        is_flat = not pa.types.is_nested(filled.values.type)
        return 1 if is_flat and numbers.numeric_fraction(filled) > 0.5 else None

    def read(self, cells: Cells) -> Array:
        return numbers.read_numbers(cells, " If it names a category, see --categorical.")[:, None]
