"""Converting a table of edges, and perhaps one of nodes."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa

from salient._checks import user_path
from salient.datasets.convert.builder import Builder, build_store
from salient.datasets.convert.edges import MOST_NODES, EdgeShape, Reverses
from salient.datasets.convert.options import ConvertOptions
from salient.datasets.tables.edge_file import TIME, EdgeFile
from salient.datasets.tables.formats import open_table
from salient.datasets.tables.ids import DistinctIds, IdMap, IdReader, memory_for
from salient.datasets.tables.names import ColumnPicker
from salient.datasets.tables.node_file import NodeFile, NodeRows
from salient.datasets.tables.options import ColumnOptions, TextOptions
from salient.datasets.tables.table import Table
from salient.datasets.tables.text import TextTable
from salient.datasets.tables.times import TimeReader
from salient.graph.topology import NodeType, ends

_BYTES_PER_NUMBERED_NODE = 48


def convert_tables(
    edges: Path,
    nodes: Path | None,
    destination: Path,
    options: ConvertOptions,
    columns: ColumnOptions,
    text: TextOptions,
    *,
    overwrite: bool = False,
) -> None:
    _check_options(columns, has_nodes=nodes is not None)
    with build_store(destination, options, overwrite) as builder, contextlib.ExitStack() as stack:
        reading = columns, text, builder.workspace, stack
        edge_table = open_table(user_path(edges), "edges", *reading)
        node_table = None if nodes is None else open_table(user_path(nodes), "nodes", *reading)
        _check_text_options(text, [edge_table, node_table])
        given = {
            key: value
            for key, value in (dataclasses.asdict(columns) | dataclasses.asdict(text)).items()
            if value is not None and (key != "text_ids" or value)
        }
        builder.record(source=[path.name for path in (edges, nodes) if path], reading=given)
        _Conversion(builder, edge_table, node_table, columns, text).run()


def _check_options(columns: ColumnOptions, has_nodes: bool) -> None:
    for name in () if has_nodes else ("id", "label", "split", "features", "node_type"):
        if getattr(columns, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} is about --nodes, which is not given.")
    if has_nodes and len(set(ends(columns.relation))) > 1 and columns.node_type is None:
        raise ValueError("Say with --node-type which end of --edge-type the rows of --nodes are.")


def _check_text_options(text: TextOptions, tables: list[Table | None]) -> None:
    if not any(type(table) is TextTable for table in tables):
        for name in ("header", "delimiter", "comment"):
            if getattr(text, name) is not None:
                raise ValueError(f"--{name} is about delimited text, but no file is that.")
    if text.encoding is not None and not any(isinstance(table, TextTable) for table in tables):
        raise ValueError("--encoding is about text, but no file is that.")


class _Conversion:
    def __init__(
        self,
        builder: Builder,
        edge_table: Table,
        node_table: Table | None,
        columns: ColumnOptions,
        text: TextOptions,
    ) -> None:
        self._builder, self._report, self._text = builder, builder.workspace.report, text
        self._relation = columns.relation
        self._ends = ends(self._relation)
        self._listed_type = columns.node_type or self._ends[0]
        self._readers = {each: IdReader(columns.text_ids) for each in self._ends}
        self._is_one_file = node_table is not None and node_table.path.samefile(edge_table.path)
        self._note_left_out([edge_table] if node_table is None else [edge_table, node_table])

        edge_time, node_time = columns.time, columns.time and ""
        if (
            columns.time
            and node_table is not None
            and not ColumnPicker(edge_table).has(columns.time)
        ):
            edge_time, node_time = node_time, edge_time
        self._edges = EdgeFile(edge_table, columns, edge_time, builder.workspace.scratch)
        self._nodes = None if node_table is None else NodeFile(node_table, columns, node_time)
        self._maps: dict[NodeType, IdMap] = {}
        self._origins: dict[NodeType, str] = {}
        """For a type whose nodes are known before the edges are read: how, for messages."""

    def run(self) -> None:
        self._announce()
        self._adopt_matrix_size()
        if self._nodes is not None:
            self._add_listed_nodes(self._nodes)
        count = self._read_edges()
        for node_type in dict.fromkeys(self._ends):
            if self._nodes is None or node_type != self._listed_type:
                id_map = self._maps[node_type]
                self._builder.add_nodes(node_type, len(id_map.ids), {}, id_map.stored())
        maps = [self._maps[end] for end in self._ends]
        self._builder.add_edges(
            self._shape(count, len(maps[0].ids), len(maps[1].ids)),
            lambda: self._edges.numbered(maps, lambda end: self._origins[self._ends[end]]),
        )

    def _note_left_out(self, tables: list[Table]) -> None:
        """Comes before columns are chosen, since it may explain why one is missing."""
        kept = {name for table in tables for name in table.names} if self._is_one_file else set()
        for table in tables:
            for name, reason in table.left_out:
                if name not in kept:
                    self._report.note(f"{table.path}: {name} {reason}; not used.")

    def _announce(self) -> None:
        edges, nodes = self._edges, self._nodes
        width = 0 if nodes is None else nodes.num_features
        self._builder.expect(0, has_features=width > 0)
        has_times = TIME in edges.dtypes or (nodes is not None and nodes.has_times)
        if self._text.date_format is not None and not has_times:
            raise ValueError("--date-format needs a column of times. Name it with --time.")
        pickers = [edges.picker] if nodes is None else [edges.picker, nodes.picker]
        used = {name for each in pickers for name in each.used_names} if self._is_one_file else ()
        for picker in pickers:
            self._report.note(picker.summary(used))
        count = edges.table.estimated_rows
        num_nodes = count // 4 if nodes is None else nodes.table.estimated_rows
        shape = self._shape(count, num_nodes, num_nodes)
        store, scratch = self._builder.disk_needed(num_nodes, num_nodes * width, [shape])
        self._builder.announce_disk(
            store, scratch + count * edges.spooled_row_bytes, is_exact=False
        )

    def _shape(self, count: int, num_sources: int, num_targets: int) -> EdgeShape:
        reverses = Reverses.ALL_BUT_LOOPS if self._edges.table.is_symmetric else Reverses.NONE
        return EdgeShape(
            self._relation, count, num_sources, num_targets, self._edges.dtypes, reverses
        )

    def _adopt_matrix_size(self) -> None:
        """A matrix has a node for each row and column, even those without an entry."""
        table = self._edges.table
        if table.size is None:
            return
        is_one_type = self._ends[0] == self._ends[1]
        if is_one_type and table.size[0] != table.size[1]:
            raise ValueError(
                f"{table.path} is {table.size[0]} by {table.size[1]}, so its rows and columns are "
                "different nodes. Name their types, as in --edge-type user,rates,movie."
            )
        if table.is_symmetric and not is_one_type:
            raise ValueError(
                f"{table.path} is symmetric, so --edge-type must join a type to itself."
            )
        for node_type, count in zip(self._ends, table.size, strict=True):
            if count > MOST_NODES:
                raise ValueError(
                    f"{table.path} has {count} nodes, but at most {MOST_NODES} convert."
                )
            self._number(node_type, table.first_id, count, "the matrix's")

    def _number(self, node_type: NodeType, first: int, count: int, whose: str) -> None:
        self._builder.require_memory(_BYTES_PER_NUMBERED_NODE * count, f"{count:,} nodes")
        self._maps[node_type] = IdMap(pa.array(np.arange(first, first + count)))
        self._origins[node_type] = f"{whose} ids run from {first} to {first + count - 1}."

    def _add_listed_nodes(self, file: NodeFile) -> None:
        node_type, path = self._listed_type, file.table.path
        rows: NodeRows = file.read(self._builder, self._readers[node_type], self._times())
        if rows.ids is not None:
            self._maps[node_type] = rows.ids
            self._origins[node_type] = f"{path} has no node with that id. See --id."
        elif node_type not in self._maps:
            self._number(
                node_type, 0, rows.count, f"{path} has no column of ids (see --id), so its"
            )
        elif (size := len(self._maps[node_type].ids)) != rows.count:
            raise ValueError(f"{path} has {rows.count} rows, but the matrix has {size} nodes.")
        self._builder.expect(rows.count, has_features=file.num_features > 0)
        split = {part: [members] for part, members in rows.split.items()}
        self._builder.add_nodes(node_type, rows.count, split, self._maps[node_type].stored())

    def _read_edges(self) -> int:
        """Finds the nodes of each type that only the edges tell of, and counts the edges."""
        table, count = self._edges.table, 0
        unknown = {each: DistinctIds() for each in self._ends if each not in self._maps}
        readers = [self._readers[end] for end in self._ends]
        with self._report.step(f"Reading {table.path}", table.estimated_rows) as advance:
            for ids in self._edges.spool(readers, self._times()):
                for node_type, each in zip(self._ends, ids, strict=True):
                    if node_type in unknown:
                        unknown[node_type].add(each)
                held = sum(memory_for(each.known) for each in unknown.values())
                self._builder.require_memory(held, f"The ids in {table.path}")
                count += len(ids[0])
                advance(len(ids[0]))
        if count == 0 and unknown:
            raise ValueError(f"{table.path} has no rows of edges.")
        for node_type, distinct in unknown.items():
            self._maps[node_type] = IdMap(distinct.sorted())
            self._readers[node_type].check(self._maps[node_type].ids)
        return count

    def _times(self) -> TimeReader:
        return TimeReader(self._text.date_format, self._report)
