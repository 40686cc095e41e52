"""This module implements `--like`, which reuses another store's options and statistics."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from salient._checks import user_path
from salient.convert.guess.options import Schema, TableOptions
from salient.convert.guess.sources import OpenTable
from salient.convert.options import ConvertOptions
from salient.convert.plan import LabelPlan, TimePlan
from salient.graph.topology import ends
from salient.store.columns import Columns, Recipe, parse_columns
from salient.store.manifest import Edges, Nodes, read_manifest
from salient.store.parts import any_part

# These options say how to read a table. Options that make a split are not inherited.
_INHERITED = (
    *("text_ids", "unknown_ends", "undirected", "self_loops", "keep_parallel", "adjacency"),
    *("header", "skip_lines", "footer", "delimiter", "decimal", "encoding", "comment"),
    *("date_format", "time_unit", "no_label", "separator", "keys", "time_from"),
)


def settings_of(
    source: OpenTable, time: TimePlan | None, labels: LabelPlan | None
) -> dict[str, Any]:
    """Returns what a store records of how the table was read."""
    settings = {key: value for key, value in source.options.given.items() if key in _INHERITED}
    if time is not None and time.date_format is not None:
        settings["dates"] = time.date_format
    if labels is not None:
        settings["no_label"] = labels.markers
        if labels.separator:
            settings["separator"] = labels.separator
    return settings


class EarlierStore:
    """This class reads what the store of `--like` records about its conversion."""

    def __init__(self, path: Path) -> None:
        self._path = user_path(path)
        self._manifest = read_manifest(any_part(self._path))
        self.time_unit: str | None = self._manifest.made.get("time_unit")

    def with_encoding(self, options: ConvertOptions) -> ConvertOptions:
        """Returns the options with this store's encoding of the features, where they have none."""
        made = self._manifest.made.get("options", {})
        dtype = None if made.get("dtype") == "float32" else made.get("dtype")
        return dataclasses.replace(
            options,
            dtype=options.dtype or dtype,
            reorder=options.reorder or bool(made.get("reorder")),
            compress=options.compress or made.get("compress"),
        )

    def of_nodes(self, node_type: Any) -> Columns:
        """Returns what the store records of the columns of this node type."""
        return self._columns(
            [nodes for nodes in self._manifest.nodes if nodes.type == node_type], node_type
        )

    def of_edges(self, edge_type: Any) -> Columns:
        """Returns what the store records of the columns of this edge type.

        A table of triples made one type per relation, so any such type with these ends will do.
        """
        exact = [edges for edges in self._manifest.edges if edges.type == edge_type]
        alike = [edges for edges in self._manifest.edges if ends(edges.type) == ends(edge_type)]
        of_triples = [
            edges for edges in alike if "relation" in (edges.columns or {}).get("roles", ())
        ]
        return self._columns(exact or of_triples, edge_type)

    @property
    def triples_type(self) -> str | None:
        """Returns the only node type if a table of triples made edges, or else None."""
        roles = [(edges.columns or {}).get("roles", ()) for edges in self._manifest.edges]
        is_one_type = len(self._manifest.nodes) == 1 and any("relation" in names for names in roles)
        return self._manifest.nodes[0].type if is_one_type else None

    def with_edge_type(self, schema: Schema) -> Schema:
        """Gives untyped tables of edges this store's type, if it has one that came from a table."""
        from_tables = [edges.type for edges in self._manifest.edges if _has_own_table(edges)]
        if len(from_tables) != 1 or self.triples_type is not None:
            return schema
        edges = [
            dataclasses.replace(entry, type=entry.type or from_tables[0]) for entry in schema.edges
        ]
        if len(set(ends(from_tables[0]))) > 1 and any(entry.type is None for entry in schema.nodes):
            return schema
        return dataclasses.replace(schema, edges=edges)

    def options_for(self, like: Columns) -> TableOptions:
        """Returns the reading options that the store records for one table.

        Stores before version 5 record their options only for all tables together.
        """
        made = self._manifest.made
        earlier = made.get("reading", {}) | made.get("options", {})
        recorded = earlier if like.settings is None else like.settings
        return TableOptions.parse({key: recorded[key] for key in _INHERITED if key in recorded})

    def _columns(self, sections: Sequence[Nodes | Edges], kind: Any) -> Columns:
        """Returns the first section's record of columns, and raises if it cannot be reused."""
        if not sections:
            known = [edges.type for edges in self._manifest.edges][:20]
            problem = (
                "has types, but these tables have none" if kind is None else f"has no type {kind!r}"
            )
            raise ValueError(
                f"--like {self._path} {problem}. Its edges are {known}. "
                "Name the types with --edge-type and --node-type."
            )
        section = sections[0]
        record = section.columns
        columns = (
            Columns({}, None, [], {}, 0) if record is None else parse_columns(record, self._path)
        )
        encoded, plain = getattr(section, "features", None), section.attributes.get("x")
        width = None
        if encoded:
            width = encoded.width
        elif plain:
            width = plain.shape[-1]
        if width not in (None, sum(recipe.width for recipe in columns.features)):
            raise ValueError(
                f"--like {self._path} does not record how its x was made. "
                "Name a store that was converted from tables."
            )
        return columns


def _has_own_table(edges: Edges) -> bool:
    """Returns whether the edges came from an edge table, unlike reverses and foreign keys."""
    return "src" in (edges.columns or {}).get("roles", ())


def take_roles(source: OpenTable, like: Columns) -> None:
    """Sets a table's unset column options to the recorded columns, where it has them."""
    recorded: dict[str, Any] = {
        key: tuple(names)
        for key, names in like.roles.items()
        if key != "split" and hasattr(source.options, key) and all(map(source.picker.has, names))
    }
    if like.roles:
        recorded |= {key: () for key in ("time", "weight") if key not in like.roles}
    if like.labels is None:
        recorded["label"] = ()
    source.options, source.like = source.options.over(TableOptions(**recorded)), like


def check_features(source: OpenTable, option: str, recipes: Sequence[Recipe]) -> None:
    """Raises if an option about features differs from what made the store of `--like`."""
    options, picker = source.options, source.picker

    def names(flag: str, given: Any) -> set[str]:
        return {source.table.name_of(column) for column in picker.find(flag, given)}

    given = options.features if option == "--features" else options.edge_features
    numeric = [recipe for recipe in recipes if any(recipe.widths)]
    fills = {recipe.fill.method if recipe.fill else None for recipe in numeric}
    scales = {recipe.scale.method if recipe.scale else None for recipe in numeric}
    columns = {name for recipe in recipes for name in recipe.columns}
    categorical = {name for recipe in recipes for name in recipe.categorical}
    differs = {
        option: not names(option, given) <= columns,
        "--categorical": not names("--categorical", options.categorical) <= categorical,
        "--fill": options.fill is not None and any(fill != options.fill for fill in fills),
        "--scale": options.scale is not None and any(scale != options.scale for scale in scales),
    }
    for flag, is_different in differs.items():
        if is_different:
            raise ValueError(
                f"--like decides what {flag} would, and the two differ for {source.table.path}. "
                "Leave one of them out."
            )
