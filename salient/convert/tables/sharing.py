"""Giving each table the flags that fit it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from salient.convert.tables.names import ColumnPicker
from salient.convert.tables.options import (
    COLUMN_KEYS,
    EDGE_KEYS,
    NODE_KEYS,
    Entry,
    TableOptions,
    flag_of,
)

# A table that lacks the column which one of these names finds its own.
_ALWAYS_NEEDED = "src", "dst", "id"
_WHAT_IS_NEEDED = {
    **dict.fromkeys(("header", "delimiter", "comment"), "is about delimited text, but no file is"),
    "encoding": "is about text, but no file is",
    "date_format": "needs a column of times. Name it with --time",
    "label_kind": "needs a column of labels. Name it with --label",
    **dict.fromkeys(("fill", "scale"), "needs features that are numbers, but there are none"),
    **dict.fromkeys(("max_categories", "separator"), "needs --categorical"),
    "make_split": "needs nodes that have labels and no split. To pass over theirs, add --split ''",
    "hold_out": "needs edges that have no split. To pass over theirs, add --split ''",
    "per_source": "needs --hold-out",
    "seed": "needs --make-split or --hold-out",
}


@dataclass
class Source:
    """An entry whose table is open."""

    entry: Entry
    picker: ColumnPicker
    options: TableOptions
    """Its own, over the shared ones."""


def share_columns(shared: TableOptions, nodes: list[Source], edges: list[Source]) -> None:
    """A column that a flag names goes to the tables that have it."""
    for key, given in shared.given.items():
        if key in NODE_KEYS and not nodes:
            instead = f" For edges, pass --edge-{key}." * (key in ("label", "features"))
            raise ValueError(f"{flag_of(key)} is about --nodes, which is not given.{instead}")
        if key not in COLUMN_KEYS:
            continue
        kinds = [nodes] if key in NODE_KEYS else [edges] if key in EDGE_KEYS else [nodes, edges]
        _share(key, given, kinds[::-1] if key == "time" else kinds)


def check_use(options: TableOptions, used: Collection[str], where: str = "") -> None:
    for key in options.given.keys() & _WHAT_IS_NEEDED.keys() - set(used):
        if options.given[key] != "" or key == "comment":
            raise ValueError(f"{where}{flag_of(key)} {_WHAT_IS_NEEDED[key]}.")


def _share(key: str, given: Any, kinds: list[list[Source]]) -> None:
    """The first kind of table that has a column gets it."""
    everyone = [source for kind in kinds for source in kind]
    names = min((source.picker.split(given) for source in everyone), key=len)
    found: dict[int, list[str]] = {id(source): [] for source in everyone}
    for name in names:
        having = next(filter(None, (_having(name, kind) for kind in kinds)), None)
        if having is None:
            contents = ", and ".join(source.picker.contents() for source in everyone)
            raise ValueError(f"{flag_of(key)} names the column {name!r}, but {contents}.")
        for source in having:
            found[id(source)].append(name)
    for source in everyone:
        own, value = getattr(source.entry.options, key), tuple(found[id(source)])
        if own is not None:
            value = (*source.picker.split(own), *value) if key == "categorical" else own
        is_open = key in _ALWAYS_NEEDED and names and not value
        source.options = source.options.but(**{key: None if is_open else value})


def _having(name: str, sources: Iterable[Source]) -> list[Source]:
    return [source for source in sources if source.picker.has(name)]
