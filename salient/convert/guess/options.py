"""This module defines the options that describe a user's tables, as flags or in a schema."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pydantic

from salient._checks import brief, choice
from salient.graph.moments import TICKS_PER_DAY
from salient.graph.topology import EdgeType

ColumnNames: TypeAlias = str | tuple[str, ...]
"""Columns are named in a tuple, or in a string with commas. An empty value means no column."""

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
CHOICES = {
    "decimal": (".", ","),
    "label_kind": ("class", "numbered", "number", "several"),
    "unknown_ends": ("drop", "add"),
    "fill": ("mean", "median", "zero"),
    "scale": ("standard", "minmax", "quantile"),
    "time_unit": tuple(TICKS_PER_DAY),
    "whole_split": ("train", "valid", "test"),
}
NODE_KEYS = ("id", "label", "features", "keys", "make_split")
EDGE_KEYS = (
    *("src", "dst", "weight", "relation", "edge_id", "edge_label", "edge_features", "adjacency"),
    *("hold_out", "per_source", "whole_split", "undirected", "self_loops", "keep_parallel"),
)
COLUMN_KEYS = (
    *("src", "dst", "weight", "relation", "edge_id", "edge_label", "edge_features"),
    *("id", "label", "features", "time", "split", "categorical"),
)
_MAY_BE_EMPTY = (
    *COLUMN_KEYS,
    "no_label",
    "comment",
    "separator",
    "make_split",
    "hold_out",
    "split_at",
)
_EXPECTED = {"bool": "true or false", "int": "a whole number", "string": "text"}


@dataclass(frozen=True)
class TableOptions:
    """Each field is the flag of the same name. None leaves it to be worked out from the file."""

    src: ColumnNames | None = None
    dst: ColumnNames | None = None
    weight: ColumnNames | None = None
    relation: ColumnNames | None = None
    edge_id: ColumnNames | None = None
    edge_label: ColumnNames | None = None
    edge_features: ColumnNames | None = None
    id: ColumnNames | None = None
    label: ColumnNames | None = None
    features: ColumnNames | None = None
    time: ColumnNames | None = None
    split: ColumnNames | None = None
    categorical: ColumnNames | None = None
    keys: tuple[tuple[str, str], ...] | None = None
    """Each of these columns names a node of that type. Only a schema has this key and the next."""
    time_from: ColumnNames | None = None

    text_ids: bool | None = None
    label_kind: str | None = None
    no_label: ColumnNames | None = None
    unknown_ends: str | None = None
    undirected: bool | None = None
    self_loops: bool | None = None
    keep_parallel: bool | None = None

    max_categories: int | None = None
    separator: str | None = None
    fill: str | None = None
    scale: str | None = None
    make_split: ColumnNames | None = None
    hold_out: ColumnNames | None = None
    split_at: ColumnNames | None = None
    whole_split: str | None = None
    """All of the table's rows are in this split, as those of `--test-edges` are."""
    per_source: bool | None = None
    seed: int | None = None

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    comment: str | None = None
    date_format: str | None = None
    time_unit: str | None = None
    skip_lines: int | None = None
    footer: bool | None = None
    adjacency: bool | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "TableOptions":
        """Reads the keys of a schema's entry, whose values may all be text."""
        values = dict(given)
        if isinstance(keys := values.get("keys"), Mapping):
            values["keys"] = tuple(keys.items())
        for key, value in given.items():
            if key in ("make_split", "hold_out", "split_at") and str(value).lower() == "false":
                values[key] = ""
            elif value == "" and key not in _MAY_BE_EMPTY:
                del values[key]
        try:
            return pydantic.TypeAdapter(cls).validate_python(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        if fault["type"] == "value_error":
            raise ValueError(str(fault["ctx"]["error"]))
        key, expected = str(fault["loc"][0]), _EXPECTED.get(fault["type"].partition("_")[0])
        if key == "keys":
            expected = "columns with their node types, as in {userId: user}"
        raise ValueError(f"{key} must be {expected or 'text'}, but is {brief(given[key])}.")

    def __post_init__(self) -> None:
        for key, allowed in CHOICES.items():
            if (value := getattr(self, key)) is not None:
                choice(flag_of(key), value, allowed)
        for key, least in (("max_categories", 1), ("seed", 0), ("skip_lines", 0)):
            if (value := getattr(self, key)) is not None and not least <= value < 2**63:
                raise ValueError(f"{flag_of(key)} must be from {least} to 2^63, but is {value}.")
        _ = self.node_fractions, self.link_fractions  # Reading them checks them.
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
        """Returns the options that are set, by their keys."""
        return {key: value for key, value in vars(self).items() if value is not None}

    @property
    def column_names(self) -> list[str]:
        """Returns every column name that the options mention."""
        named = [name for key in COLUMN_KEYS for name in self.listed(key)]
        return named + [column for column, _ in self.keys or ()]

    @property
    def node_fractions(self) -> tuple[float, float] | None:
        """Returns the fractions of the labels that are for validation and for test."""
        if not self.make_split:
            return None
        train, valid, test = _fractions("--make-split", self.listed("make_split"), "0.8,0.1,0.1")
        if not math.isclose(train + valid + test, 1, abs_tol=1e-6):
            raise ValueError(f"--make-split must add up to 1, but is {train:g},{valid:g},{test:g}.")
        return valid, test

    @property
    def link_fractions(self) -> tuple[float, float] | None:
        """Returns the fractions of the edges that are held out for validation and for test."""
        if not self.hold_out:
            return None
        valid, test = _fractions("--hold-out", self.listed("hold_out"), "0.05,0.1")
        if not 0 < valid + test < 1:
            raise ValueError(
                f"--hold-out must add up to between 0 and 1, but is {valid:g},{test:g}."
            )
        return valid, test

    def listed(self, key: str) -> list[str]:
        """Returns the items of an option, splitting a string at its commas."""
        value = getattr(self, key) or ()
        return [item.strip() for item in (value.split(",") if isinstance(value, str) else value)]

    def but(self, **changes: Any) -> "TableOptions":
        """Returns a copy with these options changed."""
        return dataclasses.replace(self, **changes)

    def over(self, defaults: "TableOptions") -> "TableOptions":
        """Returns these options, with `defaults` for those that are not set."""
        return defaults.but(**self.given)


KEYS = tuple(field.name for field in dataclasses.fields(TableOptions))


@dataclass(frozen=True)
class Entry:
    """An entry describes one table of nodes, edges or labels."""

    type: Any
    """This is a `NodeType` or an `EdgeType`."""
    files: tuple[Path, ...]
    """Its rows are in these files, folders and patterns. A node type may have none."""
    options: TableOptions = TableOptions()

    def holding_out(self, split: str, files: tuple[Path, ...]) -> "Entry":
        """Returns an entry with the same options for files that hold that split's edges."""
        return Entry(self.type, files, self.options.but(whole_split=split))


@dataclass(frozen=True)
class Schema:
    """A schema describes all of a graph's tables, whether it came from flags or from YAML."""

    nodes: list[Entry]
    edges: list[Entry]
    shared: TableOptions
    """These options apply to every table that they fit."""
    like: Path | None = None
    labels: Entry | None = None


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def edge_type_of(words: list[str]) -> EdgeType:
    """Returns the edge type of a source type, a relation and a destination type."""
    names = [word.strip() for word in words]
    if len(names) != 3 or not all(names):
        raise ValueError(f"--edge-type must be like user,rates,movie, but is {','.join(words)!r}.")
    return names[0], names[1], names[2]


def _fractions(flag: str, texts: list[str], example: str) -> list[float]:
    """Parses a flag's fractions, of which there must be as many as in `example`."""
    try:
        fractions = list(map(float, texts))
    except ValueError:
        fractions = []
    if len(fractions) != example.count(",") + 1 or not all(0 <= value <= 1 for value in fractions):
        raise ValueError(f"{flag} must be fractions such as {example}, but is {','.join(texts)!r}.")
    return fractions
