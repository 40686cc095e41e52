"""This module follows a plan: it reads the tables, numbers the nodes, splits, and writes."""

import contextlib
import functools
from collections.abc import Sequence

from salient._arrays import Array
from salient.convert.builder import Builder
from salient.convert.formats.opening import open_table
from salient.convert.formats.table import Table
from salient.convert.plan import NodePlan, Plan, TablePlan
from salient.convert.tables.edge_file import EdgeFile
from salient.convert.tables.edge_set import EdgeSet
from salient.convert.tables.link_splits import split_links
from salient.convert.tables.node_file import NodeFile
from salient.convert.tables.node_set import NodeSet
from salient.convert.tables.numbering import Numbering
from salient.graph.topology import NodeType, ends, title_of


def convert_tables(plan: Plan, builder: Builder) -> None:
    """Reads the tables of `plan`, and adds their nodes and edges to `builder`."""
    with contextlib.ExitStack() as stack:
        _Conversion(plan, builder, stack).run()


class _Conversion:
    """A conversion holds the `NodeSet` and `EdgeSet` of every type, and runs their steps."""

    def __init__(self, plan: Plan, builder: Builder, stack: contextlib.ExitStack) -> None:
        self._plan, self._builder, self._stack = plan, builder, stack
        self._nodes: dict[NodeType, NodeSet] = {}
        for node_type, as_text in plan.node_types.items():
            files = [self._node_file(table) for table in plan.nodes if table.type == node_type]
            labels = plan.labels if plan.labels and plan.labels.type == node_type else None
            examples = None if labels is None else self._node_file(labels)
            numbering = Numbering(as_text, builder)
            self._nodes[node_type] = NodeSet(node_type, files, examples, numbering, builder)
        self._edges = []
        for edge_type in dict.fromkeys(table.type for table in plan.edges):
            tables = [
                EdgeFile(table, self._open(table), self._factor(table))
                for table in plan.edges
                if table.type == edge_type
            ]
            self._edges.append(
                EdgeSet(tables, [self._nodes[end] for end in ends(edge_type)], builder)
            )

    def run(self) -> None:
        node_sets = self._nodes.values()
        self._announce()
        for edges in self._edges:
            self._adopt_matrix_size(edges)
        for nodes in node_sets:
            nodes.read()
        for edges in self._edges:
            edges.read()
        for nodes in node_sets:
            nodes.read_examples()
        for nodes in node_sets:
            self._times_of(nodes.type, ())
        for nodes in node_sets:
            nodes.finish()
        starts = [
            split_links(self._edges, self._builder),
            *(nodes.first_held_out for nodes in node_sets),
        ]
        # Feature statistics must come only from rows that are earlier than every held-out example.
        horizon = min((start for start in starts if start is not None), default=None)
        for nodes in node_sets:
            nodes.write(horizon)
        for edges in self._edges:
            edges.write(horizon)

    def _open(self, plan: TablePlan) -> Table:
        return open_table(plan.sources[0], plan.files, self._builder.workspace, self._stack)

    def _factor(self, plan: TablePlan) -> int:
        return 1 if plan.time is None else self._plan.time_factor(plan.time)

    def _node_file(self, plan: NodePlan) -> NodeFile:
        return NodeFile(plan, self._open(plan), self._factor(plan))

    def _times_of(self, node_type: NodeType, waiting: Sequence[NodeType]) -> Array | None:
        """Returns the times of a type's nodes, following `time_from` to other types if need be.

        `waiting` lists the types that take their times from this one, so that a circle is noticed.
        """
        nodes = self._nodes[node_type]
        if node_type in waiting:
            circle = " to ".join(map(title_of, (*waiting, node_type)))
            raise ValueError(f"time_from leads in a circle, from {circle}. Give one a time.")
        times_of = functools.partial(self._times_of, waiting=(*waiting, node_type))
        nodes.find_times(lambda other: (self._nodes[other].numbering, times_of(other)))
        return nodes.times

    def _announce(self) -> None:
        """Checks the options, and reports an estimate of the disk that the conversion needs."""
        builder, node_sets = self._builder, self._nodes.values()
        builder.expect(0, has_features=any(nodes.features for nodes in node_sets))
        num_nodes = sum(nodes.files[0].table.estimated_rows for nodes in node_sets if nodes.files)
        num_nodes = num_nodes or sum(edges.estimate(0).count for edges in self._edges) // 4
        shapes = [edges.estimate(num_nodes) for edges in self._edges]
        num_values = sum(nodes.num_values for nodes in node_sets)
        store, scratch = builder.disk_needed(num_nodes, num_values, shapes)
        scratch += sum(edges.spooled_bytes for edges in self._edges)
        builder.announce_disk(store, scratch, is_exact=False)

    def _adopt_matrix_size(self, edges: EdgeSet) -> None:
        """Makes a node for every row and column of a matrix of edges, even an empty one."""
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
                if all(file.plan.id is None for file in nodes.files):
                    nodes.numbering.count_from(table.first_id, count, f"{table.path}'s")
