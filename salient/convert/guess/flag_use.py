"""This module gives each table the flags that apply to it, and refuses unused flags."""

from collections.abc import Collection, Sequence
from typing import Any

from salient.convert.guess.options import (
    COLUMN_KEYS,
    EDGE_KEYS,
    NODE_KEYS,
    Entry,
    TableOptions,
    flag_of,
)
from salient.convert.guess.sources import OpenTable
from salient.convert.plan import EdgePlan, TablePlan

# If a table lacks the column that one of these options names, its column is guessed instead.
_FOUND_ANYWAY = "src", "dst", "id", "time"
_TEXT_KEYS = "header", "delimiter", "comment", "skip_lines", "footer"
_WHAT_IS_NEEDED = {
    **dict.fromkeys(_TEXT_KEYS, "is about delimited text, but no file is delimited text"),
    **dict.fromkeys(("encoding", "adjacency"), "is about text, but no file is text"),
    **dict.fromkeys(("date_format", "time_unit"), "needs a column of times. Name it with --time"),
    **dict.fromkeys(("label_kind", "no_label"), "needs a column of labels. Name it with --label"),
    **dict.fromkeys(("fill", "scale"), "needs features that are numbers, but there are none"),
    **dict.fromkeys(("max_categories", "separator"), "needs --categorical"),
    "make_split": "needs nodes that have labels and no split. To pass over theirs, add --split ''",
    "hold_out": "needs edges that have no split. To pass over theirs, add --split ''",
    "split_at": "needs labels or edges that have no split. To pass over theirs, add --split ''",
    "per_source": "needs --hold-out",
    "seed": "needs --make-split or --hold-out",
}


def assign_columns(
    shared: TableOptions, labels: list[OpenTable], nodes: list[OpenTable], edges: list[OpenTable]
) -> None:
    """Gives each column that a flag names to the first kind of table that has it.

    The kinds are tried in the order labels, nodes, edges, except that `--time` tries edges before
    nodes.
    """
    for key, given in shared.given.items():
        if key in NODE_KEYS and not (nodes or labels):
            instead = f" For edges, pass --edge-{key}." if key in ("label", "features") else ""
            raise ValueError(f"{flag_of(key)} is about --nodes, which is not given.{instead}")
        if key in ("id", "time"):
            _assign(key, given, [labels + nodes] if key == "id" else [labels + edges, nodes])
        elif key in ("features", "categorical"):
            _assign(key, given, [nodes] if key == "features" else [nodes, edges])
        elif key in COLUMN_KEYS:
            kinds = [] if key in EDGE_KEYS else [labels, nodes]
            _assign(key, given, kinds if key in NODE_KEYS else [*kinds, edges])


def check_use(shared: TableOptions, tables: Sequence[tuple[Entry, TablePlan]]) -> None:
    """Raises if an option was given that had no effect on any table's plan."""
    for entry, plan in tables:
        _require_use(entry.options, _consumed(plan), f"{entry.files[0]}: ")
    _require_use(shared, set().union(*(_consumed(plan) for _, plan in tables)), "")


def _consumed(plan: TablePlan) -> set[str]:
    """Returns the keys of `_WHAT_IS_NEEDED` that have an effect on this table."""
    kinds = {column.kind for features in plan.features for column in features.columns}
    fractions, is_edges = plan.split.fractions is not None, isinstance(plan, EdgePlan)
    conditions = {
        _TEXT_KEYS: any(file.format == "text" for file in plan.files),
        ("header", "comment"): any(file.format.endswith("list") for file in plan.files),
        ("encoding", "adjacency"): any(file.dialect for file in plan.files),
        ("label_kind", "no_label", "separator"): plan.labels is not None,
        ("fill", "scale"): bool(kinds - {"category"}),
        ("max_categories", "separator"): "category" in kinds,
        ("date_format", "time_unit"): "date" in kinds or plan.time is not None,
        ("hold_out", "per_source", "seed"): fractions and is_edges,
        ("make_split", "seed"): fractions and not is_edges,
        ("split_at",): plan.split.moments is not None,
    }
    return {key for keys, holds in conditions.items() if holds for key in keys}


def _require_use(options: TableOptions, used: Collection[str], where: str) -> None:
    for key, value in options.given.items():
        is_asked = value not in ("", ()) or key == "comment"
        if is_asked and key in _WHAT_IS_NEEDED and key not in used:
            raise ValueError(f"{where}{flag_of(key)} {_WHAT_IS_NEEDED[key]}.")


def _assign(key: str, given: Any, kinds: list[list[OpenTable]]) -> None:
    """Sets the option `key` of each table to those of the `given` columns that it gets.

    `kinds` has groups of tables. A column goes to the tables of the first group that has it.
    """
    tables = [source for kind in kinds for source in kind]
    if not tables:
        raise ValueError(f"{flag_of(key)} fits none of the tables that are given.")
    names = min((source.picker.names_in(given) for source in tables), key=len)
    found: dict[int, list[str]] = {id(source): [] for source in tables}
    for name in names:
        owners: list[OpenTable] = []
        for kind in kinds:
            owners = [source for source in kind if source.picker.has(name)]
            if owners:
                break
        if not owners:
            contents = ", and ".join(source.picker.contents() for source in tables)
            raise ValueError(f"{flag_of(key)} names the column {name!r}, but {contents}.")
        for source in owners:
            found[id(source)].append(name)
    for source in tables:
        own, value = getattr(source.entry.options, key), tuple(found[id(source)])
        if own is not None:
            value = (*source.picker.names_in(own), *value) if key == "categorical" else own
        is_guessed = key in _FOUND_ANYWAY and bool(names) and not value and own is None
        source.options = source.options.but(**{key: None if is_guessed else value})
