"""This module turns a schema into a plan: it opens the tables, plans each and checks them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from salient.convert.formats.neo4j import Neo4jRows
from salient.convert.guess import roles
from salient.convert.guess.flag_use import assign_columns, check_use
from salient.convert.guess.like import EarlierStore, check_features, take_roles
from salient.convert.guess.options import Entry, Schema, TableOptions, flag_of
from salient.convert.guess.sources import Opener, OpenTable
from salient.convert.guess.splits import with_made_split
from salient.convert.guess.times import common_unit
from salient.convert.guess.types import label_type, with_types
from salient.convert.plan import EdgePlan, NodePlan, Plan, TablePlan
from salient.convert.workspace import Workspace
from salient.graph.topology import NodeType, ends, title_of
from salient.store.columns import Columns, Recipe

# These options apply to all the edges of a type, so its tables must agree on them.
_PER_TYPE_KEYS = (
    "hold_out",
    "per_source",
    "undirected",
    "self_loops",
    "keep_parallel",
    "fill",
    "scale",
)


def make_plan(schema: Schema, workspace: Workspace) -> Plan:
    """Returns the plan for a schema. It reads what it must of the files, and writes nothing."""
    with contextlib.ExitStack() as stack:
        return _Planner(schema, Opener(workspace, stack)).plan()


class _Planner:
    """This class opens all of a schema's tables, and plans edges, nodes and then labels."""

    def __init__(self, schema: Schema, opener: Opener) -> None:
        self._report, self._opener = opener.workspace.report, opener
        self._earlier = None if schema.like is None else EarlierStore(schema.like)
        if self._earlier is not None:
            schema = self._earlier.with_edge_type(schema)
        self._schema = schema = with_types(
            schema, self._earlier.triples_type if self._earlier else None
        )
        self._edges = [self._open(entry, "edges") for entry in schema.edges]
        entries = [entry for entry in schema.nodes if entry.files]
        if not entries:  # Neo4j's export holds the nodes too.
            exports = [
                source.entry for source in self._edges if isinstance(source.table, Neo4jRows)
            ]
            entries = [Entry(ends(entry.type)[0], entry.files) for entry in exports[:1]]
        self._nodes = opener.open_nodes(
            [(entry, self._options(entry, "nodes")) for entry in entries]
        )
        self._labels = [] if schema.labels is None else [self._open(schema.labels, "labels")]
        self._plans: dict[int, Any] = {}
        """The key of each plan is the `id` of its `OpenTable`."""

    def plan(self) -> Plan:
        sources = self._edges + self._nodes + self._labels
        self._note_left_out(sources)
        assign_columns(self._schema.shared, self._labels, self._nodes, self._edges)
        for edge_type in dict.fromkeys(source.entry.type for source in self._edges):
            self._plan_edges([source for source in self._edges if source.entry.type == edge_type])
        node_types = self._node_types()
        for source in self._labels:
            source.entry = replace(source.entry, type=label_type(source, node_types, self._nodes))
        for node_type in node_types:
            self._plan_nodes(node_type)
        for source in self._labels:
            self._plan_labels(source)
        timed = [(self._plans[id(source)], source.table) for source in sources]
        unit = common_unit(timed, self._earlier.time_unit if self._earlier else None)
        self._make_splits(unit)
        if self._earlier is None:  # The earlier store's schema may ask for more than new data has.
            check_use(
                self._schema.shared, [(source.entry, self._plans[id(source)]) for source in sources]
            )
        for source in sources:
            path = source.table.path.resolve()
            others = [other for other in sources if other.table.path.resolve() == path]
            used = {name for other in others for name in other.picker.used_names}
            self._report.note(source.picker.summary(used))
        nodes = sorted(
            self._plans_of(self._nodes), key=lambda plan: list(node_types).index(plan.type)
        )
        edges = *self._plans_of(self._edges), *(edge for plan in nodes for edge in _key_edges(plan))
        labels = next(iter(self._plans_of(self._labels)), None)
        return Plan(node_types, tuple(nodes), edges, labels, unit)

    def _plans_of(self, sources: Sequence[OpenTable]) -> list[Any]:
        return [self._plans[id(source)] for source in sources]

    def _like(self, entry: Entry, rows: str) -> Columns | None:
        """Returns what the store of `--like` records for the entry's type, or None without it."""
        if self._earlier is None:
            return None
        return (self._earlier.of_edges if rows == "edges" else self._earlier.of_nodes)(entry.type)

    def _options(self, entry: Entry, rows: str) -> TableOptions:
        """Returns an entry's options, with the shared ones and then `--like` as defaults."""
        options = entry.options.over(self._schema.shared)
        if self._earlier is None or rows == "labels":
            return options
        like: Any = self._like(entry, rows)
        return options.over(self._earlier.options_for(like))

    def _open(self, entry: Entry, rows: str) -> OpenTable:
        return self._opener.open(
            entry, "edges" if rows == "edges" else "nodes", self._options(entry, rows)
        )

    def _note_left_out(self, sources: list[OpenTable]) -> None:
        """Reports the arrays that cannot be columns, which may explain a later error."""
        for table in (source.table for source in sources):
            others = [
                other.table
                for other in sources
                if other.table.path.resolve() == table.path.resolve()
            ]
            for name, reason in table.left_out:
                if not any(name in other.names for other in others):
                    self._report.note(f"{table.path}: {name} {reason}; not used.")

    def _node_types(self) -> dict[NodeType, bool]:
        """Returns every node type, with whether its ids must be read as text."""
        uses = [(entry.type, self._options(entry, "nodes")) for entry in self._schema.nodes]
        uses += [(source.entry.type, source.options) for source in self._nodes]
        uses += [(end, source.options) for source in self._edges for end in ends(source.entry.type)]
        uses += [
            (end, source.options) for source in self._nodes for _, end in source.options.keys or ()
        ]
        return {
            node_type: any(options.text_ids for other, options in uses if other == node_type)
            for node_type, _ in uses
        }

    def _plan_edges(self, sources: list[OpenTable]) -> None:
        """Plans all the tables of one edge type, and checks that they agree."""
        plans: list[EdgePlan] = []
        for source in sources:
            if (like := self._like(source.entry, "edges")) is not None:
                take_roles(source, like)
            if plans:  # A later table of a type has its ends where the first has them.
                named = [
                    sources[0].table.name_of(end or 0) for end in (plans[0].source, plans[0].target)
                ]
                is_same = any(plans[0].names) or plans[0].names == tuple(source.table.names)
                if is_same and all(map(source.picker.has, named)):
                    source.options = source.options.over(
                        TableOptions(src=(named[0],), dst=(named[1],))
                    )
            label_names = source.picker.names_in(source.options.edge_label or ())
            if source.options.whole_split == "test" and not any(
                map(source.picker.has, label_names)
            ):
                source.options = source.options.but(edge_label=())
            has_node_rows = any(map(source.has_same_rows_as, self._nodes))
            plans.append(roles.plan_edges(source, self._report, has_node_rows=has_node_rows))
        plans = roles.with_edge_labels(sources, plans)
        _check_agreement(sources, plans)
        lengths = [plan.edge_id_bytes for plan in plans if plan.edge_id is not None]
        longest = max(length or 20 for length in lengths) if any(lengths) else None
        self._plans |= {
            id(source): replace(plan, edge_id_bytes=longest)
            for source, plan in zip(sources, plans, strict=True)
        }

    def _plan_nodes(self, node_type: NodeType) -> None:
        """Plans all the tables of one node type, and checks that they can be joined."""
        sources = [source for source in self._nodes if source.entry.type == node_type]
        like = self._like(Entry(node_type, ()), "nodes")
        recipes: dict[int, dict[int, Recipe]] = {id(source): {} for source in sources}
        for position, recipe in enumerate(like.features if like else ()):
            if not sources:
                raise ValueError(
                    f"--like has features for {title_of(node_type)}, but no table has them. "
                    "Give a table of those nodes, or leave --like out."
                )
            owner = next(
                (source for source in sources if all(map(source.picker.has, recipe.columns))),
                sources[0],
            )
            recipes[id(owner)][position] = recipe
        has_label_rows = any(source.entry.type == node_type for source in self._labels)
        for position, source in enumerate(sources):
            if like is not None:
                take_roles(source, like)
                check_features(source, "--features", list(recipes[id(source)].values()))
            if has_label_rows:  # The rows of labels bring their own split.
                source.options = source.options.over(TableOptions(split=()))
            edges = self._plans_of(list(filter(source.has_same_rows_as, self._edges)))
            keys = [end for plan in edges for end in (plan.source, plan.target)]
            table_recipes = recipes[id(source)]
            self._plans[id(source)] = roles.plan_nodes(
                source, keys, table_recipes, position, self._report
            )
        _check_join(node_type, self._plans_of(sources), has_label_rows)

    def _plan_labels(self, source: OpenTable) -> None:
        node_type = source.entry.type
        if self._earlier is not None:
            source.like = self._earlier.of_nodes(node_type)
        node_plans = [plan for plan in self._plans_of(self._nodes) if plan.type == node_type]
        names = [plan.names[plan.id] for plan in node_plans if plan.id is not None]
        self._plans[id(source)] = roles.plan_label_rows(source, node_type, names)

    def _make_splits(self, unit: str | None) -> None:
        """Adds the splits that the options ask for to the tables that have none.

        A `--split-at` for all tables applies to the labels if there are any, and otherwise to the
        edges.
        """
        has_labels = False
        for sources in (self._labels, self._nodes, self._edges):
            plans, had_labels = self._plans_of(sources), has_labels
            for source, plan in zip(sources, plans, strict=True):
                options, is_edges = source.options, sources is self._edges
                if had_labels and source.entry.options.split_at is None:
                    options = options.but(split_at=None)
                has_labels |= plan.labels is not None and not is_edges
                is_given = any(other.split.is_given for other in plans if other.type == plan.type)
                if not is_given and (is_edges or plan.labels is not None):
                    fractions = options.link_fractions if is_edges else options.node_fractions
                    self._plans[id(source)] = with_made_split(plan, options, fractions, unit)


def _key_edges(nodes: NodePlan) -> Iterator[EdgePlan]:
    """Yields a plan of edges for each foreign key of a node table."""
    for column, target_type in nodes.keys:
        name = nodes.names[column] or str(column + 1)
        yield EdgePlan(
            type=(str(nodes.type), name, target_type),
            sources=nodes.sources,
            files=nodes.files,
            names=nodes.names,
            source=nodes.id,
            target=column,
            unknown_ends=nodes.unknown_ends,
            roles={"dst": [name]},
            is_key=True,
        )


def _check_agreement(sources: Sequence[OpenTable], plans: Sequence[EdgePlan]) -> None:
    """Raises if the tables of one edge type differ in their options or attributes."""

    def traits(source: OpenTable, plan: EdgePlan) -> dict[str, Any]:
        described = {flag_of(key): getattr(source.options, key) or None for key in _PER_TYPE_KEYS}
        attributes = {"edge_weight": plan.weight, "edge_time": plan.time, "edge_id": plan.edge_id}
        return described | {
            "direction": "undirected" if plan.undirected else "directed",
            "attributes": [name for name, value in attributes.items() if value is not None],
            "features": _feature_names(plan),
            "relations": plan.relation is not None,
            "symmetry": source.table.is_symmetric,
        }

    first = traits(sources[0], plans[0])
    for source, plan in zip(sources[1:], plans[1:], strict=True):
        for key, value in traits(source, plan).items():
            if value != first[key]:
                raise ValueError(
                    f"{sources[0].table.path} and {source.table.path} are both edges of "
                    f"{title_of(plan.type)}, but differ in their {key}: {first[key]} and "
                    f"{value}. Make them agree, or give each its own --edge-type."
                )


def _check_join(node_type: NodeType, plans: Sequence[NodePlan], has_label_rows: bool) -> None:
    """Raises if two tables of a node type both give the same feature, labels, time or split."""
    labelled = [plan for plan in plans if plan.labels or plan.split.is_given]
    if has_label_rows and labelled:
        raise ValueError(
            f"{labelled[0].sources[0]} has labels or a split for {title_of(node_type)}, as the "
            "table of labels has. Give it label: '', and list that column among its features if "
            "it is one."
        )
    owners: dict[str, NodePlan] = {}
    for plan in plans:
        held = [f"the column {name!r}" for name in _feature_names(plan) if name]
        others = {"labels": plan.labels, "times": plan.time, "a split": plan.split.is_given}
        for what in (*held, *(what for what, has_it in others.items() if has_it)):
            if owners.setdefault(what, plan) is not plan:
                raise ValueError(
                    f"{owners[what].sources[0]} and {plan.sources[0]} both have {what} for "
                    f"{title_of(node_type)}. Tables with other columns are joined by id, so only "
                    "one may. If they list different nodes, give them the same columns."
                )


def _feature_names(plan: TablePlan) -> list[str]:
    return [plan.names[column.column] for features in plan.features for column in features.columns]
