"""This module opens the entries of a schema as tables, so that their columns can be examined."""

import contextlib
import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from salient.convert.columns import numbers
from salient.convert.formats.opening import open_table
from salient.convert.formats.table import Table
from salient.convert.guess.files import plan_files
from salient.convert.guess.header import UnclearHeaderError
from salient.convert.guess.non_tables import require_edge_rows
from salient.convert.guess.options import EDGE_KEYS, NODE_KEYS, Entry, TableOptions
from salient.convert.guess.picker import ColumnPicker
from salient.convert.names import simplify
from salient.convert.plan import FilePlan, RowKind
from salient.convert.workspace import Workspace
from salient.graph.topology import ends
from salient.store.columns import Columns, Labels

_FOOTERS = ("total", "totals", "grandtotal", "sum", "subtotal")
# No spreadsheet saves a larger file.
_MOST_BYTES_WITH_FOOTER = 64 << 20


@dataclass
class OpenTable:
    """This is a schema's entry together with its open table and the use of its columns."""

    entry: Entry
    files: tuple[FilePlan, ...]
    picker: ColumnPicker
    options: TableOptions
    """These are the entry's options, with those for all tables as defaults."""
    like: Columns | None = None

    @property
    def table(self) -> Table:
        return self.picker.table

    @property
    def earlier_labels(self) -> Labels | None:
        return None if self.like is None else self.like.labels

    def has_same_rows_as(self, other: "OpenTable") -> bool:
        """Returns whether both entries read the same files, with the same columns."""
        paths = [[file.path.resolve() for file in source.files] for source in (self, other)]
        is_alike = self.table.names == other.table.names and not self.table.is_array
        return paths[0] == paths[1] and is_alike


@dataclass(frozen=True)
class Opener:
    """This class opens entries as tables, which stay readable until `stack` closes."""

    workspace: Workspace
    stack: contextlib.ExitStack

    def open(self, entry: Entry, rows: RowKind, options: TableOptions) -> OpenTable:
        """Returns the entry's table, after finding its files' formats and dropping any footer."""
        options = options.but(**dict.fromkeys(NODE_KEYS if rows == "edges" else EDGE_KEYS))
        types = [end for end in ends(entry.type) if end] if rows == "edges" else []
        known = [*types, *(f"{end} id" for end in types)]
        try:
            files = plan_files(entry.files, rows, options, self.workspace.report, known)
        except UnclearHeaderError:
            if rows == "edges":  # The header may be unclear because the file is not a table.
                require_edge_rows(self.open(entry, rows, options.but(header=False)).table)
            raise
        files = tuple(self._without_footer(file, options) for file in files)
        return self._open_files(entry, files, options)

    def open_nodes(self, entries: list[tuple[Entry, TableOptions]]) -> list[OpenTable]:
        """Opens the node entries, merging those with the same type, options and columns.

        Merged entries list different nodes. The others give more columns for the same nodes.
        """
        groups: dict[Any, list[OpenTable]] = {}
        for number, (entry, options) in enumerate(entries):
            is_alone = [other.type for other, _ in entries].count(entry.type) == 1
            if not is_alone and entry.files[0].suffix == ".npy":
                groups[number] = [self._open_array(entry, options)]
                continue
            source = self.open(entry, "nodes", options)
            key = entry.type, entry.options, *sorted(source.table.names)
            groups.setdefault(key, []).append(source)
        sources = []
        for group in groups.values():
            paths = tuple(itertools.chain(*(source.entry.files for source in group)))
            files = tuple(itertools.chain(*(source.files for source in group)))
            first, entry = group[0], dataclasses.replace(group[0].entry, files=paths)
            if len(group) > 1:
                sources.append(self._open_files(entry, files, first.options))
            else:
                sources.append(first)
        return sources

    def _open_array(self, entry: Entry, options: TableOptions) -> OpenTable:
        """Opens one of a node type's several `.npy` files as a column named after the file."""
        name = entry.files[0].stem
        if options.label is None and "label" in simplify(name):
            options = options.but(label=(name,))
        files = plan_files(entry.files, "nodes", TableOptions(), self.workspace.report)
        named = tuple(dataclasses.replace(file, column_name=name) for file in files)
        return self._open_files(entry, named, options)

    def _open_files(
        self, entry: Entry, files: tuple[FilePlan, ...], options: TableOptions
    ) -> OpenTable:
        table = open_table(entry.files[0], files, self.workspace, self.stack)
        return OpenTable(entry, files, ColumnPicker(table), options)

    def _without_footer(self, file: FilePlan, options: TableOptions) -> FilePlan:
        """Returns the file's plan with its last row skipped, if that row is a footer of totals."""
        if file.dialect is None or file.format != "text" or options.footer is False:
            return file
        is_small = file.path.stat().st_size <= _MOST_BYTES_WITH_FOOTER
        if not (options.footer or (file.rows == "nodes" and is_small)):
            return file
        table, last = open_table(file.path, [file], self.workspace, self.stack), None
        for batch in table.batches([0]):
            last = batch[0]
        if last is None:
            return file
        word, line = last.values[-1].as_py(), int(last.places[-1])
        if not options.footer:
            if simplify(word) not in _FOOTERS:
                return file
            if not _ends_with_sums(table):
                raise table.fault(
                    line,
                    f"{word!r} could be a node or sum up the table. Pass --footer to skip it, or "
                    "--no-footer.",
                )
        self.workspace.report.note(f"{table.where(line)}: skipped the footer {word!r}.")
        return dataclasses.replace(
            file, dialect=dataclasses.replace(file.dialect, footer_line=line)
        )


def _ends_with_sums(table: Table) -> bool:
    """Returns whether the last number of some column is the sum of those above it."""
    head = table.head(range(1, len(table.names)))
    for column in [cells.column for cells in head if numbers.numeric_fraction(cells) == 1][:8]:
        with contextlib.suppress(ValueError):
            blocks = [numbers.read_numbers(batch[column]) for batch in table.batches([column])]
            values = np.concatenate(blocks)
            if values[-1] != 0 and np.isclose(values[-1], np.nansum(values[:-1]), 1e-3):
                return True
    return False
