"""This module reads a table of nodes or node pairs, named by the ids of an existing store."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._text import from_cell
from salient.convert.columns.ids import IdReader
from salient.convert.columns.times import read_times
from salient.convert.formats.decoding import TextFile
from salient.convert.formats.opening import open_table
from salient.convert.formats.records import USUAL_MARKERS
from salient.convert.formats.table import Cells, Table
from salient.convert.guess.files import find_encoding, plan_files
from salient.convert.guess.header import UnclearHeaderError
from salient.convert.guess.options import TableOptions
from salient.convert.guess.picker import ColumnPicker
from salient.convert.guess.times import plan_time
from salient.convert.names import USUAL_NAMES, simplify
from salient.convert.plan import Dialect, FilePlan, RowKind
from salient.convert.reporting import Reporter
from salient.convert.workspace import Workspace, working_memory
from salient.graph.moments import TICKS_PER_DAY
from salient.store.naming import NodeIds

_NO_DELIMITER = "\x1f"


def read_nodes(
    path: Path, ends: Sequence[NodeIds], *, reads_times: bool, unit: str | None
) -> tuple[Array, Array | None]:
    """Returns the nodes that the table names, as `[len(ends), rows]`, and perhaps their times.

    `ends` has the store's ids for each of the one or two columns. With `reads_times`, a column
    named `time` gives the times, which are returned in `unit`.
    """
    if path.suffix == ".npy" and (beside := path.with_suffix(".ids.npy")).is_file():
        path = beside
    nodes, times = [], None
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(scratch, working_memory(None), Reporter())
        table = open_table(path, _plan(path, ends, workspace.report), workspace, stack)
        picker = ColumnPicker(table)
        columns = picker.take("ids", _columns(picker, ends))
        time_columns = picker.take("times", picker.called({"time"})[:1]) if reads_times else []
        if picker.free:
            workspace.report.note(picker.summary(()))
        for batch in table.batches(columns):
            pairs = zip(columns, ends, strict=True)
            nodes.append([_nodes(batch[column], names) for column, names in pairs])
        if nodes and time_columns:
            times = _times(table, time_columns[0], unit, workspace.report)
    if not nodes:
        raise ValueError(f"{path} has no rows.")
    return np.hstack(nodes), times


def _times(table: Table, column: int, unit: str | None, report: Reporter) -> Array:
    """Reads dates as the converter does. Numbers are taken to be in the store's `unit`."""
    date_format = plan_time(table, column, TableOptions(), None).date_format
    blocks = [read_times(batch[column], date_format, report) for batch in table.batches([column])]
    times: Array = np.concatenate(blocks)
    if date_format is None:
        return times
    if unit is None:
        raise ValueError(f"{table.path} has dates, but the store's times are numbers. Use numbers.")
    if unit == "day":
        return times // TICKS_PER_DAY["s"]
    return times * (TICKS_PER_DAY[unit] // TICKS_PER_DAY["s"])


def _plan(path: Path, ends: Sequence[NodeIds], report: Reporter) -> tuple[FilePlan, ...]:
    """Decides how to read the file, using the store's ids to recognise comments and a header."""
    lines, encoding = [], None
    with contextlib.suppress(ValueError, OSError):  # The path may be binary, or a folder.
        encoding = find_encoding(path, report)
        lines = [line.strip() for line in TextFile(path, encoding).first_lines()]
    marked = [line for line in lines if line.startswith(USUAL_MARKERS)]
    starts = [
        start for line in marked for start in (line, *re.split(r"[,;|\t ]", line, maxsplit=1)[:1])
    ]
    comment = "" if (ends[0].find(starts) >= 0).any() else None
    body = [line for line in lines if line and (comment == "" or line not in marked)]
    if encoding is not None and len(ends) == 1 and body:
        is_id = ends[0].find(body) >= 0
        has_header = not is_id[0] and simplify(body[0]) in _headers(ends)[0]
        if 2 * is_id[1:].sum() >= len(body) - 1 and (is_id.any() or has_header):
            first_line = lines.index(body[0]) + 1 if has_header else 0
            dialect = Dialect(encoding, _NO_DELIMITER, comment, None, ("",), 0, first_line + 1)
            return (FilePlan(path, "text", "nodes", dialect),)

    rows: RowKind = "nodes" if len(ends) == 1 else "edges"
    known = set().union(*_headers(ends))

    def planned(header: bool | None) -> tuple[FilePlan, ...]:
        options = TableOptions(header=header, comment=comment, adjacency=False)
        return plan_files([path], rows, options, report, known)

    try:
        files = planned(None)
    except UnclearHeaderError:
        files = planned(True)
    found = files[0].dialect
    return files if found is None or _is_header(found.names, ends) else planned(False)


def _headers(ends: Sequence[NodeIds]) -> list[set[str]]:
    """Returns, for each end, the simplified names that its column may have."""
    usual = (
        [USUAL_NAMES["--id"]] if len(ends) == 1 else [USUAL_NAMES["--src"], USUAL_NAMES["--dst"]]
    )
    return [names | set(map(simplify, end.columns)) for names, end in zip(usual, ends, strict=True)]


def _is_header(cells: Sequence[str], ends: Sequence[NodeIds]) -> bool:
    """Returns whether the first row's `cells` are a header.

    A header needs a known column name, so that a mistyped id does not pass for one.
    """
    is_named = not set().union(*_headers(ends), {"id"}).isdisjoint(map(simplify, cells))
    pairs = zip(ends, cells, strict=False)
    return is_named and not all(end.find([cell])[0] >= 0 for end, cell in pairs)


def _columns(picker: ColumnPicker, ends: Sequence[NodeIds]) -> list[int]:
    """Returns the column of ids for each end, found by name or else by position."""
    table = picker.table
    # `salient infer` writes these names, whatever the store's columns were called.
    written = [[{"id"}]] if len(ends) == 1 else [[{"id"}, {"candidate"}], [{"src"}, {"dst"}]]
    for names in (*written, _headers(ends)):
        found = list(map(picker.called, names))
        columns = [matches[0] for matches in found if len(matches) == 1]
        if len(set(columns)) == len(ends):
            break
    else:
        is_ordered = not any(table.names) or (len(table.names) == len(ends) and not any(found))
        if len(table.names) < len(ends) or not is_ordered:
            wanted = "one column named id" if len(ends) == 1 else "the columns src and dst"
            raise ValueError(f"The ids need {wanted}, but {picker.contents()}.")
        columns = list(range(len(ends)))
    return columns


def _nodes(cells: Cells, names: NodeIds) -> Array:
    """Returns the node that each cell names, and refuses an id that the store lacks."""
    reader = IdReader(as_text=names.are_text)
    cells.require(~reader.is_absent(cells, allows_na=True), "but must hold an id.")
    texts = reader.read(cells).cast(pa.string()).to_pylist()
    nodes = names.find(list(map(from_cell, texts)))
    missing = np.flatnonzero(nodes < 0)
    if len(missing) > 0:  # A leading apostrophe may belong to the id, and not be an escape.
        nodes[missing] = names.find([texts[row] for row in missing])
    if (nodes < 0).any():
        row, advice = int((nodes < 0).argmax()), ""
        if cells.places[row] == 1:
            advice = " If it is a header, name its columns id, or src and dst."
        raise cells.fault(row, f"but {names.owners(nodes[row])} has that id.{advice}")
    return nodes
