"""This module reads a schema, which describes a graph's tables in YAML."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from salient._checks import brief, user_path
from salient._yaml import read_yaml, refuse_repeated_keys
from salient.convert.guess.options import (
    EDGE_KEYS,
    KEYS,
    NODE_KEYS,
    Entry,
    Schema,
    TableOptions,
    edge_type_of,
)
from salient.convert.plan import VERSION

# An entry of edges may use these other spellings of keys.
_EDGE_ALIASES = {"features": "edge_features", "label": "edge_label", "edge_type": "type"}
_HELD_OUT_FILES = {"valid_edges": "valid", "test_edges": "test"}
_NOT_FOR_LABELS = "features", "categorical", "keys", "fill", "scale", "max_categories"


class _Mapping(dict[str, Any]):
    """This is a YAML mapping that remembers its line, for error messages."""

    line = 1


class _Loader(yaml.BaseLoader):
    """This loader keeps every value as text, so that a column may be named `no` or `010`."""

    def construct_scalar(self, node: Any) -> Any:
        return "" if node.value in ("~", "null") and not node.style else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        refuse_repeated_keys(node)
        mapping = _Mapping(super().construct_mapping(node, deep))  # type: ignore[arg-type]
        mapping.line = node.start_mark.line + 1
        return mapping


def read_schema(path: Path, shared: TableOptions, like: Path | None = None) -> Schema:
    """Returns the schema in a YAML file. `shared` and `like` come from the command's flags."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    reader, document = _Reader(path), read_yaml(path, _Loader)
    sections = reader.mapping(document, ("version", "like", "nodes", "edges", "labels"))
    if (version := sections.get("version", str(VERSION))) != str(VERSION):
        raise ValueError(f"{path} has version {version}, but this release reads version {VERSION}.")
    nodes = [
        reader.nodes(table, name)
        for name, tables in reader.mapping(sections.get("nodes")).items()
        for table in _items(tables) or [None]
    ]
    edges = [entry for table in _items(sections.get("edges")) for entry in reader.edges(table)]
    if not (edges or any(entry.options.keys for entry in nodes)):
        raise ValueError(
            f"{path} lists no edges. List a table under edges, or give a table of nodes foreign "
            "keys, as in keys: {user_id: user}."
        )
    labels = reader.labels(sections["labels"]) if sections.get("labels") else None
    like = like or next(iter(reader.files(sections, "like")), None)
    return Schema(nodes, edges, shared, like, labels)


class _Reader:
    """This class turns the parsed YAML of a schema into entries, and checks their keys."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def nodes(self, table: Any, node_type: str) -> Entry:
        given = self.mapping(table, ["file", *(key for key in KEYS if key not in EDGE_KEYS)])
        return self._entry(given, node_type, needs_file=bool(given.keys() - {"text_ids"}))

    def labels(self, table: Any) -> Entry:
        keys = [key for key in KEYS if key not in (*EDGE_KEYS, *_NOT_FOR_LABELS)]
        given = self.mapping(table, ["file", "node", *keys])
        return self._entry(given, "".join(self._texts(given, "node")) or None)

    def edges(self, table: Any) -> list[Entry]:
        """Returns the entry of an edge table, followed by one for each held-out split's files."""
        keys = ["file", "type", *_HELD_OUT_FILES, *(key for key in KEYS if key not in NODE_KEYS)]
        given = self.mapping(table, keys, _EDGE_ALIASES)
        words = self._texts(given, "type")
        held_out = {split: self.files(given, key) for key, split in _HELD_OUT_FILES.items()}
        entry = self._entry(given, words[0].split(",") if len(words) == 1 else words or None)
        return [
            entry,
            *(entry.holding_out(split, files) for split, files in held_out.items() if files),
        ]

    def mapping(
        self, value: Any, keys: Collection[str] = (), renames: dict[str, str] | None = None
    ) -> _Mapping:
        """Returns a YAML mapping with normalised keys. If `keys` is given, it refuses others."""
        result, renames = _Mapping(), renames or {}
        if value and not isinstance(value, _Mapping):
            raise ValueError(
                f"{self._path} has {brief(value)} where it needs keys with values, as in "
                "{file: users.csv}."
            )
        result.line = value.line if value else 1
        for key, item in (value or {}).items():
            name = key.replace("-", "_") if keys else key
            if (name := renames.get(name, name)) in result or not name:
                raise self._fault(result, f"the key {key!r} is repeated or empty.")
            if keys and name not in keys:
                near = difflib.get_close_matches(name, [*keys, *renames], 1)
                hint = f"Did you mean {near[0]}?" if near else f"The keys are {list(keys)}."
                raise self._fault(result, f"{key!r} is no key here. {hint}")
            result[name] = item
        return result

    def _entry(self, given: _Mapping, kind: Any, *, needs_file: bool = True) -> Entry:
        files = self.files(given, "file")
        try:
            if needs_file and not files:
                raise ValueError("this entry needs a file.")
            kind = edge_type_of(kind) if isinstance(kind, list) else kind
            return Entry(kind, files, TableOptions.parse(given))
        except ValueError as error:
            raise self._fault(given, str(error)) from None

    def files(self, given: _Mapping, key: str) -> tuple[Path, ...]:
        """Removes `key` from the mapping, and returns its paths, which start at the schema."""
        return tuple(self._path.parent / user_path(text) for text in self._texts(given, key))

    def _texts(self, given: _Mapping, key: str) -> list[str]:
        """Removes `key` from the mapping, and returns its value as a list of strings."""
        texts = _items(given.pop(key, None))
        if not all(isinstance(text, str) for text in texts):
            raise self._fault(given, f"{key} must be text, or a list of it.")
        return texts

    def _fault(self, mapping: _Mapping, problem: str) -> ValueError:
        return ValueError(f"{self._path}, line {mapping.line}: {problem}")


def _items(value: Any) -> list[Any]:
    """Returns a YAML value as a list, which is empty if the value is."""
    if isinstance(value, list):
        return value
    return [value] if value else []
