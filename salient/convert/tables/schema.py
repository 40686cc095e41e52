"""Describing a graph's tables: from a YAML file, or from the flags of a command."""

import dataclasses
import difflib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from salient._checks import choice, user_path
from salient.convert.tables.options import (
    COLUMN_KEYS,
    EDGE_KEYS,
    NODE_KEYS,
    Entry,
    TableOptions,
    edge_type_of,
    flag_of,
)
from salient.graph.topology import ends

_KINDS = {field.name: field.type for field in dataclasses.fields(TableOptions)}
# In an entry of edges, these need no prefix.
_OF_EDGES = {"features": "edge_features", "label": "edge_label"}


def entries_of_flags(
    repeated: Mapping[str, list[Any]], shared: TableOptions, warn: Callable[[str], None]
) -> tuple[list[Entry], list[Entry], TableOptions]:
    """The nodes, the edges and what they share.

    A flag that is given once is for every table, and one that is given per table goes by order.
    """
    entries: dict[str, list[Entry]] = {}
    for kind, keys in (("edge", ("src", "dst", "weight", "relation")), ("node", ("id",))):
        files = repeated[f"{kind}s"]
        if "" in files:
            raise ValueError(f"--{kind}s needs a file, but is empty.")
        own: list[dict[str, Any]] = [{} for _ in files]
        for key in (f"{kind}_type", *keys):
            values = repeated[key]
            if values and not files:
                raise ValueError(f"{flag_of(key)} is about --{kind}s, which is not given.")
            if len(values) > len(files) == 1:
                warn(f"Warning: {flag_of(key)} is repeated, and only the last counts.")
                values = values[-1:]
            if len(values) == 1 and key in keys:
                shared = shared.but(**{key: values[0]})
            elif len(values) in (1, len(files)):
                for number, each in enumerate(own):
                    each[key] = values[number % len(values)]
            elif values:
                raise ValueError(
                    f"{flag_of(key)} is given {len(values)} times for {len(files)} of --{kind}s. "
                    "Give it once, or once for each."
                )
        entries[kind] = [
            Entry(each.pop(f"{kind}_type", None), (user_path(path),), TableOptions(**each))
            for path, each in zip(files, own, strict=True)
        ]
    edges = [
        dataclasses.replace(each, type=each.type and edge_type_of(each.type.split(",")))
        for each in entries["edge"]
    ]
    known = list(dict.fromkeys(end for each in edges for end in ends(each.type) if end))
    for node_type in (entry.type for entry in entries["node"]):
        if node_type is None and len(known) > 1:
            raise ValueError("Say with --node-type which end of --edge-type --nodes lists.")
        if node_type is not None and known:
            choice("--node-type", node_type, known)
        elif node_type is not None and not repeated["relation"]:
            raise ValueError("--node-type names one end of --edge-type, which is not given.")
    return entries["node"], edges, shared


def read_schema(path: Path) -> tuple[list[Entry], list[Entry]]:
    """The nodes and the edges."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    try:
        # As a tree of text, so that a column named `no` or `010` stays so.
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if root is None:
        raise ValueError(f"{path} is empty, but a schema needs edges.")
    reader = _Reader(path)
    sections = reader.mapping(root, ("nodes", "edges"))
    nodes = []
    for name, tables in reader.mapping(sections.get("nodes")).items():
        nodes += [reader.entry(each, name) for each in _items(tables) or [None]]
    edges = [reader.entry(each, None) for each in _items(sections.get("edges"))]
    if not edges:
        raise ValueError(f"{path} lists no edges.")
    return nodes, edges


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path

    def entry(self, node: Any, node_type: str | None) -> Entry:
        """Of edges, unless it has a `node_type`."""
        keys = [key for key in _KINDS if key not in (EDGE_KEYS if node_type else NODE_KEYS)]
        renames = {} if node_type else _OF_EDGES | {"edge_type": "type"}
        given = self.mapping(node, ["file", *keys, *["type"] * (not node_type)], renames)
        files = [
            self._path.parent / user_path(each) for each in self._texts(given.pop("file", None))
        ]
        parts = self._texts(given.pop("type", None))
        values = {key: self._value(key, value) for key, value in given.items()}
        try:
            if not files and (not node_type or values.keys() - {"text_ids"}):
                raise ValueError("this entry needs a file.")
            parts = parts[0].split(",") if len(parts) == 1 else parts
            kind = edge_type_of(parts) if parts else node_type
            return Entry(kind, tuple(files), TableOptions(**values))
        except ValueError as error:
            raise self._fault(node, str(error)) from None

    def mapping(
        self, node: Any, keys: Collection[str] = (), renames: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """With any keys, unless `keys` lists them."""
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._fault(node, "expected keys with values, as in {file: users.csv}.")
        result = {}
        for key, value in node.value:
            name = self._text(key).replace("-", "_") if keys else self._text(key)
            name = (renames or {}).get(name, name)
            if name in result or not name:
                raise self._fault(key, f"the key {key.value!r} is repeated or empty.")
            if keys and name not in keys:
                near = difflib.get_close_matches(name, [*keys, *(renames or ())], 1)
                hint = f"Did you mean {near[0]}?" if near else f"The keys are {list(keys)}."
                raise self._fault(key, f"{key.value!r} is no key here. {hint}")
            result[name] = value
        return result

    def _value(self, key: str, node: Any) -> Any:
        if key in COLUMN_KEYS:
            return tuple(self._texts(node)) if isinstance(node.value, list) else self._text(node)
        if key in ("make_split", "hold_out"):
            shares = ",".join(self._texts(node))
            return "" if shares.lower() == "false" else shares
        text = self._text(node)
        if _KINDS[key] == str | None:
            return text
        if _KINDS[key] == int | None and text.isdecimal():
            return int(text)
        if _KINDS[key] == bool | None and text.lower() in yaml.SafeLoader.bool_values:
            return yaml.SafeLoader.bool_values[text.lower()]
        wanted = "true or false" if _KINDS[key] == bool | None else "a whole number"
        raise self._fault(node, f"{key} must be {wanted}, but is {text!r}.")

    def _texts(self, node: Any) -> list[str]:
        return [self._text(each) for each in _items(node)]

    def _text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._fault(node, "expected a single value.")
        return "" if _is_null(node) else str(node.value)

    def _fault(self, node: Any, problem: str) -> ValueError:
        return ValueError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")


def _items(node: Any) -> list[Any]:
    return node.value if isinstance(node, yaml.SequenceNode) else [] if _is_null(node) else [node]


def _is_null(node: Any) -> bool:
    return node is None or (node.value in ("", "~", "null") and not node.style)
