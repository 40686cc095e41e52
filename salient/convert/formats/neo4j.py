"""This module reads Neo4j's database exports, which hold nodes and relationships in one file."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient.convert.formats.arrow import ArrowTable
from salient.convert.formats.table import Blocks, Table
from salient.convert.plan import RowKind

_FieldPath = tuple[int, str | None]
"""This is a column of the file, and the name of a field if that column is a struct."""


class Neo4jRows(Table):
    """This table holds either the nodes or the relationships of an export."""

    def __init__(
        self, file: Table, columns: dict[str, _FieldPath], start: int, rows: RowKind
    ) -> None:
        """Selects one kind of row. A row is a relationship if its column `start` is filled."""
        self._file, self._paths, self._start = file, list(columns.values()), start
        self._wants_edges, self.names = rows == "edges", list(columns)
        self.path, self.unit, self.decimal = file.path, file.unit, file.decimal
        self.estimated_rows = file.estimated_rows

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        paths = [self._paths[column] for column in columns]
        wanted = list(dict.fromkeys([self._start, *(column for column, _ in paths)]))
        for places, arrays in self._file.read(wanted):
            starts, found = arrays[0], dict(zip(wanted, arrays, strict=True))
            is_edge = pc.not_equal(starts, "") if starts.type == pa.string() else starts.is_valid()
            is_kept = np.asarray(is_edge) == self._wants_edges
            yield (
                places[is_kept],
                [_field(found[column].filter(is_kept), name) for column, name in paths],
            )


def rows_of(file: Table, rows: RowKind) -> Table:
    """Returns the nodes or the relationships of an export, and any other table as it is."""
    names = file.names
    columns: dict[str, _FieldPath]
    if {"_id", "_start", "_end", "_type"} <= set(names):
        start = names.index("_start")
        own = range(start) if rows == "nodes" else range(start + 2, len(names))
        columns = {} if rows == "nodes" else {"src": (start, None), "dst": (start + 1, None)}
        columns |= {names[column]: (column, None) for column in own if names[column] != "_labels"}
    elif isinstance(file, ArrowTable) and {"type", "id", "labels", "start", "end"} <= set(names):
        start, end = names.index("start"), names.index("end")
        columns = {"src": (start, "id"), "dst": (end, "id"), "type": (names.index("label"), None)}
        if rows == "nodes":
            columns = {"_id": (names.index("id"), None)}
        if "properties" in names:
            column = names.index("properties")
            columns = {name: (column, name) for name in file.fields_of(column)} | columns
    else:
        return file
    return Neo4jRows(file, columns, start, rows)


def _field(array: pa.Array, name: str | None) -> pa.Array:
    values = array if name is None else pc.struct_field(array, name)
    return values.fill_null("") if values.type == pa.string() else values
