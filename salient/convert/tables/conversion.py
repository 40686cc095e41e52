"""Converting tables of nodes and edges: open them, number the nodes, and write each type."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

from salient.convert.builder import Builder, build_store
from salient.convert.edges import TIME
from salient.convert.options import ConvertOptions
from salient.convert.tables.edge_file import EdgeFile
from salient.convert.tables.edge_set import EdgeSet
from salient.convert.tables.formats import open_table
from salient.convert.tables.header import UnclearHeaderError
from salient.convert.tables.layout import check_layout
from salient.convert.tables.like import Model, options_like
from salient.convert.tables.names import ColumnPicker, simplify
from salient.convert.tables.node_file import NodeFile
from salient.convert.tables.node_set import NodeSet
from salient.convert.tables.numbering import Numbering
from salient.convert.tables.options import (
    EDGE_KEYS,
    NODE_KEYS,
    Entry,
    Schema,
    TableOptions,
    title_of,
)
from salient.convert.tables.sharing import Source, check_use, share_columns
from salient.convert.tables.table import Table
from salient.convert.tables.text import TextTable
from salient.graph.topology import REVERSE_PREFIX, NodeType, ends

# The type of the nodes that triples join, unless it is given.
_NODE = "node"


def convert_tables(
    schema: Schema, destination: Path, options: ConvertOptions, *, overwrite: bool = False
) -> None:
    with build_store(destination, options, overwrite) as builder, contextlib.ExitStack() as stack:
        files = [path.name for entry in (*schema.edges, *schema.nodes) for path in entry.files]
        builder.record(source=files, reading=schema.shared.given)
        if schema.like is not None:
            builder.record(like=schema.like.name)
        _Conversion(_with_types(schema), builder, stack).run()


def _with_types(schema: Schema) -> Schema:
    """Either every entry has a type, or none has."""
    named = list(dict.fromkeys(entry.type for entry in schema.nodes if entry.type))
    edges = []
    for entry in schema.edges:
        if entry.type is None and entry.options.over(schema.shared).relation and len(named) < 2:
            node_type = named[0] if named else _NODE
            entry = dataclasses.replace(entry, type=(node_type, "*", node_type))
        edges.append(entry)
    joined = list(dict.fromkeys(end for entry in edges for end in ends(entry.type)))
    if None in joined and (len(joined) > 1 or len(named) > 1):
        untyped = next(entry for entry in edges if entry.type is None)
        raise ValueError(f"{untyped.files[0]} needs a type, such as [user, rates, film].")
    unjoined, unlisted = set(named) - set(joined), set(joined) - set(named) - {None}
    if unjoined and unlisted:
        raise ValueError(
            f"No edge joins the nodes {min(unjoined)!r}, and no entry lists the nodes "
            f"{min(map(str, unlisted))!r}. If they differ, list the latter too, without a file."
        )
    nodes = [
        dataclasses.replace(entry, type=joined[0]) if None in (entry.type, joined[0]) else entry
        for entry in schema.nodes
    ]
    return dataclasses.replace(schema, nodes=nodes, edges=edges)


class _Conversion:
    def __init__(self, schema: Schema, builder: Builder, stack: contextlib.ExitStack) -> None:
        self._builder, self._report, self._stack = builder, builder.workspace.report, stack
        self._shared = schema.shared.but(
            undirected=builder.options.undirected,
            self_loops=builder.options.self_loops,
            keep_parallel=builder.options.keep_parallel,
        )
        edges = [self._open(entry, "edges") for entry in schema.edges]
        nodes = self._open_nodes([entry for entry in schema.nodes if entry.files])
        self._sources = edges + nodes
        by_file = defaultdict(list)  # One .npz may hold both the nodes and the edges.
        for source in self._sources:
            by_file[source.picker.table.path.resolve()].append(source.picker)
        self._pickers_by_file = list(by_file.values())
        self._note_left_out()
        share_columns(schema.shared, nodes, edges)

        model = None if schema.like is None else Model(schema.like)
        types = [entry.type for entry in schema.nodes]
        types += [end for entry in schema.edges for end in ends(entry.type)]
        self._nodes: dict[NodeType, NodeSet] = {}
        for node_type in dict.fromkeys(types):
            like = model.of_nodes(node_type) if model else None
            files = []
            for source in (each for each in nodes if each.entry.type == node_type):
                if like is not None:
                    source.options = options_like(
                        source.options, source.picker, like, of_edges=False
                    )
                files.append(NodeFile(source.picker, source.options, like.labels if like else None))
            entries = [entry for entry in schema.nodes if entry.type == node_type]
            entries += [entry for entry in schema.edges if node_type in ends(entry.type)]
            as_text = any(entry.options.over(schema.shared).text_ids for entry in entries)
            numbering = Numbering(as_text, builder)
            self._nodes[node_type] = NodeSet(node_type, files, numbering, like, builder)
        self._edges = [
            self._edge_set([each for each in edges if each.entry.type == edge_type], model)
            for edge_type in dict.fromkeys(entry.type for entry in schema.edges)
        ]

    def run(self) -> None:
        self._check_use()
        self._announce()
        for edges in self._edges:
            self._adopt_matrix_size(edges)
        for nodes in self._nodes.values():
            nodes.read()
        for edges in self._edges:
            edges.read()
        for nodes in self._nodes.values():
            nodes.write()
        self._hold_out()
        for edges in self._edges:
            edges.write()

    def _open(self, entry: Entry, rows: Literal["edges", "nodes"]) -> Source:
        foreign = NODE_KEYS if rows == "edges" else EDGE_KEYS
        options = entry.options.over(self._shared.but(**dict.fromkeys(foreign)))
        opening = self._builder.workspace, self._stack
        try:
            table = open_table(entry.files, rows, options, *opening)
        except UnclearHeaderError:
            if rows == "edges":  # That may be because it is no table at all.
                bare = options.but(header=False)
                check_layout(open_table(entry.files, rows, bare, *opening))
            raise
        return Source(entry, ColumnPicker(table), options)

    def _open_nodes(self, entries: list[Entry]) -> list[Source]:
        """Tables with the same columns list more nodes, and the others more about the same."""
        groups: dict[Any, list[Source]] = {}
        for number, entry in enumerate(entries):
            is_alone = [each.type for each in entries].count(entry.type) == 1
            if not is_alone and entry.files[0].suffix == ".npy":
                groups[number] = [self._open_array(entry)]
                continue
            table = (source := self._open(entry, "nodes")).picker.table
            key = entry.type, entry.options, *sorted(table.names)
            groups.setdefault(key, []).append(source)
        sources = []
        for first, *others in groups.values():
            files = tuple(path for each in (first, *others) for path in each.entry.files)
            joined = dataclasses.replace(first.entry, files=files)
            sources.append(self._open(joined, "nodes") if others else first)
        return sources

    def _open_array(self, entry: Entry) -> Source:
        """One of several, so it is one column, and its file's name says what for."""
        table = open_table(
            entry.files, "nodes", TableOptions(), self._builder.workspace, self._stack
        )
        table.names = [name := entry.files[0].stem]
        options = entry.options.over(self._shared)
        if options.label is None and "label" in simplify(name):
            options = options.but(label=(name,))
        return Source(entry, ColumnPicker(table), options)

    def _edge_set(self, sources: list[Source], model: Model | None) -> EdgeSet:
        edge_type = sources[0].entry.type
        like = model.of_edges(edge_type, bool(sources[0].options.relation)) if model else None
        numberings = [self._nodes[end].numbering for end in ends(edge_type)]
        files: list[EdgeFile] = []
        for source in sources:
            if like is not None:
                source.options = options_like(source.options, source.picker, like, of_edges=True)
            names = files[0].end_names if files else [""]
            if all(names) and set(names) <= set(source.picker.table.names):  # In any order.
                source.options = source.options.over(TableOptions(src=(names[0],), dst=(names[1],)))
            files.append(EdgeFile(source.picker, source.options, edge_type))
        return EdgeSet(edge_type, files, numberings, like, self._builder)

    def _check_use(self) -> None:
        """An option that would change nothing is a mistake."""
        used: dict[int, set[str]] = {}
        for nodes in self._nodes.values():
            for file in nodes.files:
                readers = [reader for owner, reader in nodes.features if owner is file]
                used[id(file.picker)] = keys = _uses(file.table, readers, bool(file.labels))
                keys |= {"date_format"} if file.time is not None else set()
                if nodes.may_be_split and file.options.make_split:
                    keys |= {"make_split", "seed"}
        for edges in self._edges:
            for each in edges.files:
                used[id(each.picker)] = keys = _uses(each.table, edges.features, bool(each.labels))
                keys |= {"date_format"} if TIME in each.dtypes else set()
                if each.options.hold_out and not edges.has_split:
                    keys |= {"hold_out", "per_source", "seed"}
        for source in self._sources:
            check_use(source.entry.options, used[id(source.picker)], f"{source.entry.files[0]}: ")
        check_use(self._shared, set().union(*used.values()))

    def _note_left_out(self) -> None:
        """Comes before columns are chosen, since it may explain why one is missing."""
        for pickers in self._pickers_by_file:
            kept = {name for picker in pickers for name in picker.table.names}
            for table in (picker.table for picker in pickers):
                for name, reason in table.left_out:
                    if name not in kept:
                        self._report.note(f"{table.path}: {name} {reason}; not used.")

    def _announce(self) -> None:
        builder, node_sets = self._builder, self._nodes.values()
        builder.expect(0, has_features=any(nodes.features for nodes in node_sets))
        for pickers in self._pickers_by_file:
            used = {name for picker in pickers for name in picker.used_names}
            for picker in pickers:
                self._report.note(picker.summary(used))
        for file in (file for edges in self._edges for file in edges.files):
            file.advise(self._report)
        num_nodes = sum(nodes.files[0].table.estimated_rows for nodes in node_sets if nodes.files)
        num_nodes = num_nodes or sum(edges.estimate(0).count for edges in self._edges) // 4
        shapes = [edges.estimate(num_nodes) for edges in self._edges]
        store, scratch = builder.disk_needed(
            num_nodes, sum(n.num_values for n in node_sets), shapes
        )
        scratch += sum(edges.spooled_bytes for edges in self._edges)
        builder.announce_disk(store, scratch, is_exact=False)

    def _adopt_matrix_size(self, edges: EdgeSet) -> None:
        """A matrix has a node for each row and column, even those without an entry."""
        is_one_type = len(set(ends(edges.type))) == 1
        for table in (file.table for file in edges.files):
            if table.size is None:
                continue
            if is_one_type and table.size[0] != table.size[1]:
                raise ValueError(
                    f"{table.path} is {table.size[0]} by {table.size[1]}, so its rows and columns "
                    "are different nodes. Name their types, as in --edge-type user,rates,movie."
                )
            if table.is_symmetric and not is_one_type:
                raise ValueError(
                    f"{table.path} is symmetric, so --edge-type must join a type to itself."
                )
            for node_type, count in zip(ends(edges.type), table.size, strict=True):
                nodes = self._nodes[node_type]
                if all(file.id is None for file in nodes.files):
                    nodes.numbering.count_from(table.first_id, count, f"{table.path}'s")

    def _hold_out(self) -> None:
        """A type that is named as another's reverse loses the same links."""
        by_type = {edges.type: edges for edges in self._edges if edges.type is not None}
        leaders: dict[EdgeSet, EdgeSet] = {}
        for (source, name, target), edges in by_type.items():
            if (reverse := by_type.get((target, REVERSE_PREFIX + name, source))) is not None:
                leads = edges.has_split or (edges.options.hold_out and not reverse.has_split)
                leaders |= {reverse: edges} if leads else {edges: reverse}
        others = [edges for edges in self._edges if edges not in leaders]
        for edges in others:
            edges.hold_out()
        for follower, edges in leaders.items():
            follower.held = edges.held and edges.held.reversed()
        for edges, other in itertools.permutations(others, 2):
            is_opposite = ends(other.type) == ends(edges.type)[::-1]
            if is_opposite and edges.held and (count := other.count_held(edges.held.reversed())):
                self._report.note(
                    f"Warning: {count:,} edges of {title_of(other.type)} join the ends of held-out "
                    f"links of {title_of(edges.type)}. If they only repeat those, leave them out "
                    "and pass --undirected."
                )


def _uses(table: Table, readers: list[Any], has_labels: bool) -> set[str]:
    kinds = {kind for reader in readers for kind in reader.recipe.kinds}
    conditions = {
        ("header", "delimiter", "comment"): any(type(part) is TextTable for part in table.parts),
        ("encoding",): any(isinstance(part, TextTable) for part in table.parts),
        ("label_kind",): has_labels,
        ("fill", "scale"): bool(kinds - {"category"}),
        ("max_categories", "separator"): "category" in kinds,
        ("date_format",): "date" in kinds,
    }
    return {key for keys, holds in conditions.items() if holds for key in keys}
