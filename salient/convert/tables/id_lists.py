"""Reading a table of nodes or of pairs, by the ids of a store that exists."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.reporting import Reporter
from salient.convert.tables.formats import open_table
from salient.convert.tables.header import UnclearHeaderError
from salient.convert.tables.ids import IdReader
from salient.convert.tables.names import USUAL_NAMES, ColumnPicker, simplify
from salient.convert.tables.options import TableOptions
from salient.convert.tables.table import Cells, Table
from salient.convert.tables.text import TextTable
from salient.convert.workspace import Workspace, working_memory
from salient.store.naming import Names


def read_nodes(path: Path, ends: Sequence[Names]) -> Array:
    """A row of nodes for each of the one or two `ends`."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(scratch, working_memory(None), Reporter())
        known = tuple(set().union(*_headers(ends)))

        def opened(has_header: bool | None) -> Table:
            options = TableOptions(id=known, header=has_header, text_ids=True)
            return open_table([path], "edges", options, workspace, stack)

        try:
            table = opened(None)
        except UnclearHeaderError:
            table = opened(True)
        if isinstance(table.parts[0], TextTable) and not _has_header(table, ends):
            table = opened(False)
        columns = _columns(table, ends, workspace.report)
        blocks = [
            [_nodes(batch[column], names) for column, names in zip(columns, ends, strict=True)]
            for batch in table.batches(columns)
        ]
    if not blocks:
        raise ValueError(f"{path} has no rows.")
    return np.hstack(blocks)


def _headers(ends: Sequence[Names]) -> list[set[str]]:
    """For each end, the simplified names that its column may have."""
    usual = [USUAL_NAMES["--id"]]
    if len(ends) == 2:
        usual = [USUAL_NAMES["--src"] | {"id"}, USUAL_NAMES["--dst"] | {"candidate"}]
    return [
        names | set(map(simplify, each.columns)) for names, each in zip(usual, ends, strict=True)
    ]


def _has_header(table: Table, ends: Sequence[Names]) -> bool:
    """Only by a known name, since a mistyped id must not pass for one."""
    is_named = any(map(ColumnPicker(table).called, _headers(ends)))
    pairs = zip(ends, table.names, strict=False)
    return is_named and not all(each.find([name])[0] >= 0 for each, name in pairs)


def _columns(table: Table, ends: Sequence[Names], report: Reporter) -> list[int]:
    picker = ColumnPicker(table)
    found = [picker.called(names) for names in _headers(ends)]
    columns = [each[0] for each in found if len(each) == 1]
    if len(set(columns)) < len(ends):
        is_ordered = not any(table.names) or (len(table.names) == len(ends) and not any(found))
        if len(table.names) < len(ends) or not is_ordered:
            wanted = "one column named id" if len(ends) == 1 else "the columns src and dst"
            raise ValueError(f"The ids need {wanted}, but {picker.contents()}.")
        columns = list(range(len(ends)))
    picker.take("ids", columns)
    if picker.free:
        report.note(picker.summary(()))
    return columns


def _nodes(cells: Cells, names: Names) -> Array:
    reader = IdReader(as_text=names.are_text)
    cells.require(~reader.is_absent(cells, allows_na=True), "but must hold an id.")
    nodes = names.find(reader.read(cells).cast(pa.string()).to_pylist())
    if (nodes < 0).any():
        row = int((nodes < 0).argmax())
        advice = (
            " If it is a header, name its columns id, or src and dst."
            if cells.places[row] == 1
            else ""
        )
        raise cells.fault(row, f"but {names.owners(nodes[row])} has that id.{advice}")
    return nodes
