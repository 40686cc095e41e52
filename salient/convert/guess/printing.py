"""This module writes a plan as a schema that needs no guessing and gives the same store."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from salient.convert.guess.options import DELIMITER_NAMES
from salient.convert.options import EDGE_OPTIONS
from salient.convert.plan import EdgePlan, FilePlan, NodePlan, Plan, TablePlan


def as_schema(plan: Plan, like: Path | None) -> str:
    """Returns the plan as YAML. Its paths are absolute, so that it can be saved anywhere."""
    nodes: dict[str, Any] = {}
    for node_type, as_text in plan.node_types.items():
        entries = [_node_entry(table) for table in plan.nodes if table.type == node_type]
        entries = [entry | {"text_ids": as_text} for entry in entries or [{}]]
        nodes[node_type or "node"] = entries[0] if len(entries) == 1 else entries
    schema: dict[str, Any] = {"version": plan.version}
    if like is not None:
        schema["like"] = str(like.absolute())
    schema["nodes"] = nodes
    schema["edges"] = [_edge_entry(table) for table in plan.edges if not table.is_key]
    if (labels := plan.labels) is not None:
        entry = {"node": labels.type or "node"} | _node_entry(labels)
        schema["labels"] = {key: value for key, value in entry.items() if key != "features"}
    return yaml.safe_dump(schema, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _node_entry(plan: NodePlan) -> dict[str, Any]:
    entry = _common_keys(plan, {"id": _names(plan, [plan.id])})
    if plan.keys:
        entry["keys"] = {_names(plan, [column])[0]: target for column, target in plan.keys}
    if (fractions := plan.split.fractions) is not None:
        entry["make_split"] = [round(1 - sum(fractions), 12), *fractions]
    return entry


def _edge_entry(plan: EdgePlan) -> dict[str, Any]:
    columns = {"src": plan.source, "dst": plan.target, "weight": plan.weight}
    columns |= {"relation": plan.relation, "edge_id": plan.edge_id}
    entry = {} if plan.type is None else {"type": list(plan.type)}
    roles = {key: _names(plan, [column]) for key, column in columns.items()}
    flags = {key: getattr(plan, key) for key in EDGE_OPTIONS}
    if plan.files[0].format in ("text", "adjacency list"):
        flags["adjacency"] = plan.files[0].format != "text"
    if (fractions := plan.split.fractions) is not None:
        flags |= {"hold_out": list(fractions), "per_source": plan.split.per_source}
    return entry | _common_keys(plan, roles) | flags


def _common_keys(plan: TablePlan, roles: dict[str, list[str]]) -> dict[str, Any]:
    """Returns the schema keys that tables of nodes and of edges both have."""
    split, time, labels = plan.split, plan.time, plan.labels
    columns = [column for features in plan.features for column in features.columns]
    entry: dict[str, Any] = {"file": [str(path.absolute()) for path in plan.sources]} | roles
    entry["time"] = _names(plan, [] if time is None or time.is_key else [time.column])
    entry["label"] = _names(plan, labels.columns if labels else ())
    entry["split"] = _names(plan, [split.column, *(column for _, column in split.masks)])
    entry["features"] = _names(plan, [column.column for column in columns])
    others: dict[str, Any] = {
        "categorical": _names(
            plan, [column.column for column in columns if column.kind == "category"]
        )
        or None,
        "unknown_ends": plan.unknown_ends,
        "whole_split": split.whole,
        "split_at": None if split.moments is None else list(split.moments),
        "seed": split.seed if split.fractions else None,
    }
    if plan.features:
        features = plan.features[0]
        has_numbers = any(column.width for column in columns)
        if has_numbers:
            others |= {"fill": features.fill, "scale": features.scale}
        if others["categorical"]:
            others |= {key: getattr(features, key) for key in ("max_categories", "separator")}
    formats: set[str | None] = {column.date_format for column in columns if column.date_format}
    if time is not None and time.is_key:
        others["time_from"] = _names(plan, [time.column])
    elif time is not None:
        formats.add(time.date_format)
        others["time_unit"] = None if time.date_format else time.unit
    others["date_format"] = formats.pop() if len(formats) == 1 else None
    if labels is not None:
        kind, names = labels.labels.kind, labels.labels.class_names
        others["label_kind"] = "numbered" if kind == "class" and names is None else kind
        others["no_label"] = list(labels.markers)
        if labels.separator:
            others["separator"] = labels.separator
    dialects = list(map(_dialect_keys, plan.files))
    others |= {
        key: value
        for key, value in dialects[0].items()
        if all(dialect.get(key) == value for dialect in dialects)
    }
    return entry | {key: value for key, value in others.items() if value is not None}


def _dialect_keys(file: FilePlan) -> dict[str, Any]:
    """Returns the schema keys that say how to read a text file."""
    if (dialect := file.dialect) is None:
        return {}
    if file.format != "text":
        return {"encoding": dialect.encoding}
    names = {mark: name for name, mark in DELIMITER_NAMES.items() if name.isalpha()}
    return {
        "encoding": dialect.encoding,
        "delimiter": names.get(dialect.delimiter, dialect.delimiter),
        "decimal": dialect.decimal,
        "comment": dialect.comment,
        "skip_lines": dialect.title_lines,
        "header": dialect.first_line > dialect.title_lines + 1,
        "footer": dialect.footer_line is not None,
    }


def _names(plan: TablePlan, columns: Iterable[int | None]) -> list[str]:
    """Returns the names of the columns, or the number of one that has no unique name."""
    counts = Counter(plan.names)
    named = [(plan.names[column], column) for column in columns if column is not None]
    return [name if name and counts[name] == 1 else str(column + 1) for name, column in named]
