"""This module reads cells that hold several numbers: lists, structs, Spark vectors or text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns import numbers
from salient.convert.columns.encoder import Encoder
from salient.convert.formats.table import Cells

_SPARK_FIELDS = ["indices", "size", "type", "values"]
_PROBLEM = "which is not a list of numbers."


class VectorEncoder(Encoder):
    kind = "vector"

    @classmethod
    def width_of(cls, filled: Cells) -> int | None:
        return _first_width(filled)

    def read(self, cells: Cells) -> Array:
        return read_vectors(cells, self.column.width)


def _first_width(filled: Cells) -> int | None:
    """Returns the length of the first vector, or None if the column does not hold vectors."""
    kind = filled.values.type
    if _is_spark(kind):
        first = filled.values[0].as_py()
        return int(first["size"] or len(first["values"] or ()))
    if pa.types.is_struct(kind):
        return int(kind.num_fields)
    if pa.types.is_nested(kind):
        return len(filled.values[0])
    if not filled.is_text:
        return None
    first = _items(filled.take(slice(1)))
    is_numeric = numbers.looks_numeric(_flattened(filled.take(slice(1)), first)).all()
    is_list = len(first[0]) > 1 or filled.values[0].as_py().startswith("[")
    return len(first[0]) if is_list and is_numeric else None


def read_vectors(cells: Cells, width: int) -> Array:
    """Returns a `[rows, width]` array of float32 or float64, with NaN for missing values."""
    if (is_missing := numbers.are_missing(cells)).any():
        vectors = np.full((len(cells), width), np.nan)
        if not is_missing.all():
            vectors[~is_missing] = read_vectors(cells.take(np.flatnonzero(~is_missing)), width)
        return vectors
    if _is_spark(cells.values.type):
        return _from_spark(cells, width)
    if pa.types.is_struct(cells.values.type):
        fields = [
            Cells(cells.table, cells.column, cells.places, values)
            for values in cells.values.flatten()
        ]
        return np.stack([numbers.read_numbers(field) for field in fields], axis=1)
    if not cells.is_text:
        cells.require(
            numbers.looks_numeric(cells) & pa.types.is_nested(cells.values.type), _PROBLEM
        )
    lists = _items(cells) if cells.is_text else cells.values
    cells.require(_lengths(lists) == width, f"but the first row has {width} values.")
    if (flat := lists.flatten()).type == pa.float32():
        return np.asarray(flat).reshape(len(cells), width)
    return numbers.read_numbers(_flattened(cells, lists)).reshape(len(cells), width)


def _items(cells: Cells) -> pa.Array:
    """Splits text such as `[1, 2, 3]` into a list of strings for each cell."""
    marks = r"[\s;|]+" if cells.table.decimal == "," else r"[\s,;|]+"
    return pc.split_pattern_regex(pc.utf8_trim(cells.values, "[](){} "), marks)


def _flattened(cells: Cells, lists: pa.Array) -> Cells:
    """Returns the items of the lists as cells, each with the place of its row."""
    return Cells(cells.table, cells.column, cells.places.repeat(_lengths(lists)), lists.flatten())


def _lengths(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _is_spark(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and sorted(field.name for field in kind) == _SPARK_FIELDS


def _from_spark(cells: Cells, width: int) -> Array:
    """Returns Spark ML vectors as a dense matrix. Their type is 0 if sparse and 1 if dense."""
    indices, sizes, kinds, values = (pc.struct_field(cells.values, name) for name in _SPARK_FIELDS)
    is_sparse, counts = np.asarray(kinds) == 0, _lengths(values)
    sizes = np.where(is_sparse, np.asarray(sizes.fill_null(0)), counts)
    cells.require(sizes == width, f"but the first row has {width} values.")
    cells.require(_lengths(indices) == counts * is_sparse, _PROBLEM)
    rows = np.arange(len(cells)).repeat(counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    columns[is_sparse[rows]] = np.asarray(indices.flatten().fill_null(-1))
    _flattened(cells, values).require(
        (columns >= 0) & (columns < width), "whose index is outside its vector."
    )
    vectors = np.zeros((len(cells), width))
    vectors[rows, columns] = np.asarray(values.flatten())
    return vectors
