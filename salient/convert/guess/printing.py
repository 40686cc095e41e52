"""Writing a plan as a schema that leaves nothing open, and so converts to the same store."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from salient.convert.guess.options import DELIMITER_NAMES
from salient.convert.options import EDGE_OPTIONS
from salient.convert.plan import EdgePlan, FilePlan, NodePlan, Plan, TablePlan


def as_schema(plan: Plan, like: Path | None) -> str:
    """Its paths are absolute, so that it can be saved anywhere."""
    nodes: dict[str, Any] = {}
    for node_type, as_text in plan.node_types.items():
        entries = [_nodes(table) for table in plan.nodes if table.type == node_type]
        entries = [entry | {"text_ids": as_text} for entry in entries or [{}]]
        nodes[node_type or "node"] = entries[0] if len(entries) == 1 else entries
    schema: dict[str, Any] = {"version": plan.version}
    if like is not None:
        schema["like"] = str(like.absolute())
    schema["nodes"] = nodes
    schema["edges"] = [_edges(table) for table in plan.edges if not table.is_key]
    if (labels := plan.labels) is not None:
        entry = {"node": labels.type or "node"} | _nodes(labels)
        schema["labels"] = {key: value for key, value in entry.items() if key != "features"}
    return yaml.safe_dump(schema, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _nodes(plan: NodePlan) -> dict[str, Any]:
    entry = _common(plan, {"id": _names(plan, [plan.id])})
    if plan.keys:
        entry["keys"] = {_names(plan, [column])[0]: target for column, target in plan.keys}
    if (fractions := plan.split.fractions) is not None:
        entry["make_split"] = [round(1 - sum(fractions), 12), *fractions]
    return entry


def _edges(plan: EdgePlan) -> dict[str, Any]:
    columns = {"src": plan.source, "dst": plan.target, "weight": plan.weight}
    columns |= {"relation": plan.relation, "edge_id": plan.edge_id}
    entry = {} if plan.type is None else {"type": list(plan.type)}
    roles = {key: _names(plan, [column]) for key, column in columns.items()}
    flags = {key: getattr(plan, key) for key in EDGE_OPTIONS}
    if plan.files[0].format in ("text", "adjacency list"):
        flags["adjacency"] = plan.files[0].format != "text"
    if (fractions := plan.split.fractions) is not None:
        flags |= {"hold_out": list(fractions), "per_source": plan.split.per_source}
    return entry | _common(plan, roles) | flags


def _common(plan: TablePlan, roles: dict[str, list[str]]) -> dict[str, Any]:
    split, time, labels = plan.split, plan.time, plan.labels
    columns = [column for features in plan.features for column in features.columns]
    entry: dict[str, Any] = {"file": [str(path.absolute()) for path in plan.sources]} | roles
    entry["time"] = _names(plan, [] if time is None or time.is_key else [time.column])
    entry["label"] = _names(plan, labels.columns if labels else ())
    entry["split"] = _names(plan, [split.column, *(column for _, column in split.masks)])
    entry["features"] = _names(plan, [column.column for column in columns])
    others: dict[str, Any] = {
        "categorical": _names(plan, [a.column for a in columns if a.kind == "category"]) or None,
        "unknown_ends": plan.unknown_ends,
        "whole_split": split.whole,
        "split_at": split.moments and list(split.moments),
        "seed": split.seed if split.fractions else None,
    }
    for features in plan.features[:1]:
        has_numbers = any(column.width for column in columns)
        others |= {key: getattr(features, key) for key in ("fill", "scale") if has_numbers}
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
        others |= {"separator": labels.separator} if labels.separator else {}
    layouts = list(map(_layout, plan.files))
    others |= {key: a for key, a in layouts[0].items() if all(b.get(key) == a for b in layouts)}
    return entry | {key: value for key, value in others.items() if value is not None}


def _layout(file: FilePlan) -> dict[str, Any]:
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
    """A column without a name of its own goes by its number."""
    counts = Counter(plan.names)
    named = [(plan.names[column], column) for column in columns if column is not None]
    return [name if name and counts[name] == 1 else str(column + 1) for name, column in named]
