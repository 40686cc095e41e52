"""This module turns the flags of `salient convert` into a `Schema`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from salient._checks import choice, user_path
from salient.convert.guess.options import Entry, Schema, TableOptions, edge_type_of, flag_of
from salient.convert.guess.schema import read_schema
from salient.graph.topology import ends

_ENTRY_KEYS = "edges", "nodes", "edge_type", "node_type", "valid_edges", "test_edges"
REPEATED = (*_ENTRY_KEYS, "src", "dst", "weight", "relation", "id")
"""These flags may be given once for each table."""


def schema_of_flags(flags: Mapping[str, Any], note: Callable[[str], None]) -> Schema:
    """Returns the schema that the flags describe, or that `--schema` names.

    A flag that is given once applies to every table. One that is repeated goes to the tables in
    order.
    """
    given = dict(flags)
    like, schema, labels = (given.pop(key, None) for key in ("like", "schema", "labels"))
    if like:
        like = user_path(like)
    label_type = given.pop("label_type", None)
    if label_type is not None and labels is None:
        raise ValueError("--label-type is about --labels, which is not given.")
    labels = None if labels is None else Entry(label_type, _files("labels", [labels]))
    repeated = {key: list(given.pop(key, ())) for key in REPEATED}
    if schema is not None:
        for key, values in repeated.items():
            if len(values) > (0 if key in _ENTRY_KEYS else 1):
                raise ValueError(f"With --schema, what {flag_of(key)} says belongs in its entries.")
            if values:
                given[key] = values[0]
        described = read_schema(user_path(schema), TableOptions(**given), like)
        return replace(described, labels=labels or described.labels)

    edges = _entries("edge", ("src", "dst", "weight", "relation"), repeated, given, note)
    edges = [
        replace(entry, type=edge_type_of(entry.type.split(","))) if entry.type else entry
        for entry in edges
    ]
    nodes: list[Entry] = []
    if repeated["nodes"] or not labels:
        nodes = _entries("node", ("id",), repeated, given, note)
    if labels is not None and not nodes and repeated["id"]:
        given["id"] = repeated["id"][-1]
    known = list(dict.fromkeys(end for entry in edges for end in ends(entry.type) if end))
    for node_type in (entry.type for entry in nodes):
        if node_type is None and len(known) > 1:
            raise ValueError("Say with --node-type which end of --edge-type --nodes lists.")
        if node_type is not None and known:
            choice("--node-type", node_type, known)
        elif node_type is not None and not repeated["relation"]:
            raise ValueError("--node-type names one end of --edge-type, which is not given.")
    held_out = []
    for split in ("valid", "test"):
        files = _files(f"{split}-edges", repeated[f"{split}_edges"])
        if files and len(files) != len(edges) > 1:
            raise ValueError(f"--{split}-edges must be given once for each of --edges.")
        owners = edges * len(files) if len(edges) == 1 else edges
        held_out += [
            entry.holding_out(split, (file,)) for entry, file in zip(owners, files, strict=False)
        ]
    return Schema(nodes, edges + held_out, TableOptions(**given), like, labels)


def _entries(
    kind: str,
    keys: tuple[str, ...],
    repeated: Mapping[str, list[Any]],
    shared: dict[str, Any],
    note: Callable[[str], None],
) -> list[Entry]:
    """Returns an entry for each `--nodes` or `--edges`, as `kind` says.

    Flags that are given only once are added to `shared` instead of to the entries.
    """
    files = _files(f"{kind}s", repeated[f"{kind}s"])
    per_file: list[dict[str, Any]] = [{} for _ in files]
    for key in (f"{kind}_type", *keys):
        values = repeated[key]
        if values and not files:
            raise ValueError(f"{flag_of(key)} is about --{kind}s, which is not given.")
        if len(values) > len(files) == 1:
            note(f"Warning: {flag_of(key)} is repeated, and only the last counts.")
            values = values[-1:]
        if len(values) == 1 and key in keys:
            shared[key] = values[0]
        elif len(values) in (1, len(files)):
            for number, options in enumerate(per_file):
                options[key] = values[number % len(values)]
        elif values:
            raise ValueError(
                f"{flag_of(key)} is given {len(values)} times for {len(files)} of --{kind}s. "
                "Give it once, or once for each."
            )
    return [
        Entry(options.pop(f"{kind}_type", None), (path,), TableOptions(**options))
        for path, options in zip(files, per_file, strict=True)
    ]


def _files(flag: str, paths: list[Any]) -> tuple[Path, ...]:
    if "" in paths:
        raise ValueError(f"--{flag} needs a file, but is empty.")
    return tuple(map(user_path, paths))
