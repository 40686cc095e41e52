"""From a schema to a plan: open its tables, decide about each, and check the whole."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from salient.convert.formats.neo4j import Neo4jRows
from salient.convert.guess import roles
from salient.convert.guess.flag_use import check_use, share_columns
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

# These are about all of a type's edges, so its tables must agree.
_COMMON = "hold_out", "per_source", "undirected", "self_loops", "keep_parallel", "fill", "scale"


def make_plan(schema: Schema, workspace: Workspace) -> Plan:
    """It reads what it must of the files, and writes nothing."""
    with contextlib.ExitStack() as stack:
        return _Planner(schema, Opener(workspace, stack)).plan()


class _Planner:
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
            exports = [a.entry for a in self._edges if isinstance(a.table, Neo4jRows)]
            entries = [Entry(ends(entry.type)[0], entry.files) for entry in exports[:1]]
        self._nodes = opener.open_nodes(
            [(entry, self._options(entry, "nodes")) for entry in entries]
        )
        self._labels = [self._open(entry, "labels") for entry in filter(None, [schema.labels])]
        self._plans: dict[int, Any] = {}

    def plan(self) -> Plan:
        sources = self._edges + self._nodes + self._labels
        self._note_left_out(sources)
        share_columns(self._schema.shared, self._labels, self._nodes, self._edges)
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
            check_use(self._schema.shared, [(a.entry, self._plans[id(a)]) for a in sources])
        for source in sources:
            others = [a for a in sources if a.table.path.resolve() == source.table.path.resolve()]
            used = {name for other in others for name in other.picker.used_names}
            self._report.note(source.picker.summary(used))
        nodes = sorted(self._plans_of(self._nodes), key=lambda a: list(node_types).index(a.type))
        edges = *self._plans_of(self._edges), *(edge for a in nodes for edge in _key_edges(a))
        labels = next(iter(self._plans_of(self._labels)), None)
        return Plan(node_types, tuple(nodes), edges, labels, unit)

    def _plans_of(self, sources: Sequence[OpenTable]) -> list[Any]:
        return [self._plans[id(source)] for source in sources]

    def _like(self, entry: Entry, rows: str) -> Columns | None:
        if self._earlier is None:
            return None
        return (self._earlier.of_edges if rows == "edges" else self._earlier.of_nodes)(entry.type)

    def _options(self, entry: Entry, rows: str) -> TableOptions:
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
        """This comes before columns are chosen, since it may explain why one is missing."""
        for table in (source.table for source in sources):
            others = [a.table for a in sources if a.table.path.resolve() == table.path.resolve()]
            for name, reason in table.left_out:
                if not any(name in other.names for other in others):
                    self._report.note(f"{table.path}: {name} {reason}; not used.")

    def _node_types(self) -> dict[NodeType, bool]:
        uses = [(entry.type, self._options(entry, "nodes")) for entry in self._schema.nodes]
        uses += [(source.entry.type, source.options) for source in self._nodes]
        uses += [(end, source.options) for source in self._edges for end in ends(source.entry.type)]
        uses += [(end, a.options) for a in self._nodes for _, end in a.options.keys or ()]
        return {key: any(a.text_ids for other, a in uses if other == key) for key, _ in uses}

    def _plan_edges(self, sources: list[OpenTable]) -> None:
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
            label_names = source.picker.split(source.options.edge_label or ())
            if source.options.whole_split == "test" and not any(
                map(source.picker.has, label_names)
            ):
                source.options = source.options.but(edge_label=())
            has_node_rows = any(map(source.shares_rows_with, self._nodes))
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
        sources = [source for source in self._nodes if source.entry.type == node_type]
        like = self._like(Entry(node_type, ()), "nodes")
        recipes: dict[int, dict[int, Recipe]] = {id(source): {} for source in sources}
        for position, recipe in enumerate(like.features if like else ()):
            if not sources:
                raise ValueError(
                    f"--like has features for {title_of(node_type)}, but no table has them."
                )
            owner = next((a for a in sources if all(map(a.picker.has, recipe.columns))), sources[0])
            recipes[id(owner)][position] = recipe
        has_label_rows = any(source.entry.type == node_type for source in self._labels)
        for position, source in enumerate(sources):
            if like is not None:
                take_roles(source, like)
                check_features(source, "--features", list(recipes[id(source)].values()))
            if has_label_rows:  # The rows of labels bring their own split.
                source.options = source.options.over(TableOptions(split=()))
            edges = self._plans_of(list(filter(source.shares_rows_with, self._edges)))
            keys = [end for plan in edges for end in (plan.source, plan.target)]
            own = recipes[id(source)]
            self._plans[id(source)] = roles.plan_nodes(source, keys, own, position, self._report)
        _check_join(node_type, self._plans_of(sources), has_label_rows)

    def _plan_labels(self, source: OpenTable) -> None:
        node_type = source.entry.type
        if self._earlier is not None:
            source.like = self._earlier.of_nodes(node_type)
        own = [plan for plan in self._plans_of(self._nodes) if plan.type == node_type]
        names = [plan.names[plan.id] for plan in own if plan.id is not None]
        self._plans[id(source)] = roles.plan_label_rows(source, node_type, names)

    def _make_splits(self, unit: str | None) -> None:
        """A shared `--split-at` is for the labels if there are any, and otherwise for the links."""
        has_labels = False
        for sources in (self._labels, self._nodes, self._edges):
            plans, were_labels = self._plans_of(sources), has_labels
            for source, plan in zip(sources, plans, strict=True):
                options, is_edges = source.options, sources is self._edges
                if were_labels and source.entry.options.split_at is None:
                    options = options.but(split_at=None)
                has_labels |= plan.labels is not None and not is_edges
                is_given = any(a.split.is_given for a in plans if a.type == plan.type)
                if not is_given and (is_edges or plan.labels is not None):
                    fractions = options.link_fractions if is_edges else options.node_fractions
                    self._plans[id(source)] = with_made_split(plan, options, fractions, unit)


def _key_edges(nodes: NodePlan) -> Iterator[EdgePlan]:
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
    def traits(source: OpenTable, plan: EdgePlan) -> dict[str, Any]:
        described = {flag_of(key): getattr(source.options, key) or None for key in _COMMON}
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
    if has_label_rows and (own := [a for a in plans if a.labels or a.split.is_given]):
        raise ValueError(
            f"{own[0].sources[0]} has labels or a split for {title_of(node_type)}, as the table of "
            "labels has. Give it label: '', and list that column among its features if it is one."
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
