"""What a user may say about their tables, as flags or in a schema."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from salient._checks import choice
from salient.graph.topology import EdgeType, NodeType

Names: TypeAlias = str | tuple[str, ...]
"""Columns, as a list or with commas between them. Empty, it says that there are none."""

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
CHOICES = {
    "decimal": (".", ","),
    "label_kind": ("class", "number"),
    "unknown_ends": ("drop", "add"),
    "fill": ("mean", "median", "zero"),
    "scale": ("standard", "minmax", "quantile"),
}
REPEATED = "edges", "nodes", "edge_type", "node_type", "src", "dst", "weight", "relation", "id"
"""The flags that may be given once for each table."""
NODE_KEYS = ("id", "label", "features", "make_split")
EDGE_KEYS = (
    *("src", "dst", "weight", "relation", "edge_label", "edge_features", "unknown_ends"),
    *("hold_out", "per_source", "undirected", "self_loops", "keep_parallel"),
)


@dataclass(frozen=True)
class TableOptions:
    """Each field is the flag of the same name. None leaves it to be worked out from the file."""

    src: Names | None = None
    dst: Names | None = None
    weight: Names | None = None
    relation: Names | None = None
    edge_label: Names | None = None
    edge_features: Names | None = None
    id: Names | None = None
    label: Names | None = None
    features: Names | None = None
    time: Names | None = None
    split: Names | None = None
    categorical: Names | None = None

    text_ids: bool | None = None
    label_kind: str | None = None
    unknown_ends: str | None = None
    undirected: bool | None = None
    self_loops: bool | None = None
    keep_parallel: bool | None = None

    max_categories: int | None = None
    separator: str | None = None
    fill: str | None = None
    scale: str | None = None
    make_split: str | None = None
    hold_out: str | None = None
    per_source: bool | None = None
    seed: int | None = None

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    comment: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        for key, allowed in CHOICES.items():
            if (value := getattr(self, key)) is not None:
                choice(flag_of(key), value, allowed)
        for key, least in (("max_categories", 1), ("seed", 0)):
            if (value := getattr(self, key)) is not None and not least <= value < 2**63:
                raise ValueError(f"{flag_of(key)} must be from {least} to 2^63, but is {value}.")
        if self.make_split and not math.isclose(sum(self.node_shares), 1, abs_tol=1e-6):
            raise ValueError(f"--make-split must add up to 1, but is {self.make_split}.")
        if self.hold_out and not 0 < sum(self.link_shares) < 1:
            raise ValueError(f"--hold-out must add up to between 0 and 1, but is {self.hold_out}.")
        if (mark := self.delimiter) is not None and mark not in DELIMITER_NAMES:
            is_word = len(mark) > 1 and any(map(str.isalnum, mark))
            if not mark or is_word or not mark.isascii() or set(mark) & set('"\r\n\0'):
                raise ValueError(
                    f"--delimiter must be one character, marks such as '::', 'tab' or 'space', "
                    f"but is {mark!r}."
                )
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"--encoding {self.encoding!r} is not a known encoding.") from None

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    @property
    def column_names(self) -> list[str]:
        lists = [self.given.get(key, ()) for key in COLUMN_KEYS]
        return [name for each in lists for name in (each.split(",") if type(each) is str else each)]

    @property
    def node_shares(self) -> list[float]:
        return _shares("--make-split", self.make_split, "0.8,0.1,0.1")

    @property
    def link_shares(self) -> list[float]:
        return _shares("--hold-out", self.hold_out, "0.05,0.1")

    def but(self, **changes: Any) -> "TableOptions":
        return dataclasses.replace(self, **changes)

    def over(self, defaults: "TableOptions") -> "TableOptions":
        return defaults.but(**self.given)


COLUMN_KEYS = [f.name for f in dataclasses.fields(TableOptions) if f.type == Names | None]


@dataclass(frozen=True)
class Entry:
    """One table, of nodes or of edges."""

    type: Any
    """A `NodeType` or an `EdgeType`."""
    files: tuple[Path, ...]
    """Its rows are in these files, folders and patterns. A node type may have none."""
    options: TableOptions = TableOptions()


@dataclass(frozen=True)
class Schema:
    nodes: list[Entry]
    edges: list[Entry]
    shared: TableOptions
    """For every table that they fit."""
    like: Path | None = None


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def edge_type_of(parts: list[str]) -> EdgeType:
    names = [part.strip() for part in parts]
    if len(names) != 3 or not all(names):
        raise ValueError(f"--edge-type must be like user,rates,movie, but is {','.join(parts)!r}.")
    return names[0], names[1], names[2]


def title_of(kind: NodeType | EdgeType) -> str:
    return "the graph" if kind is None else kind if isinstance(kind, str) else " ".join(kind)


def _shares(flag: str, text: str | None, example: str) -> list[float]:
    try:
        shares = [float(part) for part in (text or "").split(",")]
    except ValueError:
        shares = []
    if len(shares) != example.count(",") + 1 or not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"{flag} must be shares such as {example}, but is {text!r}.")
    return shares
