"""`--like`: taking the columns, statistics and classes that another store records."""

from pathlib import Path
from typing import Any

from salient._checks import user_path
from salient.convert.tables.names import ColumnPicker
from salient.convert.tables.options import TableOptions, flag_of
from salient.graph.topology import ends
from salient.store.columns import Columns, Labels, Recipe, parse_columns
from salient.store.manifest import Edges, Nodes, read_manifest
from salient.store.parts import any_part

_DECIDED = (
    *("features", "edge_features", "categorical", "max_categories", "separator"),
    *("fill", "scale", "label_kind"),
)


class Model:
    """The store that new data is to be like."""

    def __init__(self, path: Path) -> None:
        self._path = user_path(path)
        self._manifest = read_manifest(any_part(self._path))

    def of_nodes(self, node_type: Any) -> Columns:
        sections = self._manifest.nodes
        return self._columns([each for each in sections if each.type == node_type], node_type)

    def of_edges(self, edge_type: Any, has_relations: bool) -> Columns:
        sections = [
            each
            for each in self._manifest.edges
            if each.type == edge_type or (has_relations and ends(each.type) == ends(edge_type))
        ]
        return self._columns(sections, edge_type)

    def _columns(self, sections: list[Nodes] | list[Edges], kind: Any) -> Columns:
        if not sections:
            known = [each.type for each in self._manifest.edges][:20]
            raise ValueError(f"--like {self._path} has no type {kind!r}. Its edges are {known}.")
        section, made = sections[0], self._manifest.made
        if section.columns is not None:
            return parse_columns(section.columns, self._path)
        # Early stores record only names, and those that `salient.save` wrote not even those.
        arrays, labels, recipes = section.attributes, None, []
        if "y" in arrays:
            kind = "class" if arrays["y"].dtype == "int64" else "number"
            labels = Labels(kind, made.get("class_names"))
        encoded = getattr(section, "features", None)
        if encoded is not None or "x" in arrays:
            names = made.get("feature_names") or []
            if [len(names)] != ([encoded.width] if encoded else arrays["x"].shape[1:]):
                raise ValueError(f"--like {self._path} does not record how its x was made.")
            recipes = [Recipe(names, ["number"] * len(names), [1] * len(names))]
        label = made.get("reading", {}).get("label") if labels else None
        return Columns({"label": label.split(",")} if label else {}, labels, recipes, {}, 0)


def options_like(
    options: TableOptions, picker: ColumnPicker, like: Columns, *, of_edges: bool
) -> TableOptions:
    """With the recorded columns, for those that the options leave open and the table has."""
    if clashes := [key for key in _DECIDED if getattr(options, key)]:
        raise ValueError(f"--like decides what {flag_of(clashes[0])} would. Leave one of them out.")
    recorded: dict[str, Any] = {
        key: tuple(names)
        for key, names in like.roles.items()
        if key != "split" and hasattr(options, key) and all(map(picker.has, names))
    }
    if like.labels is None:
        recorded["label"] = ()
    features = tuple(like.features[0].columns) if of_edges and like.features else ()
    recorded["edge_features" if of_edges else "features"] = features
    return options.over(TableOptions(**recorded))
