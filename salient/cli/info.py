"""This module implements `salient info`."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import size_text, user_path
from salient._text import printable
from salient.convert.reporting import Reporter
from salient.store import inspecting
from salient.store.columns import Columns, parse_columns
from salient.store.parts import parts_in
from salient.store.publishing import read_whole

_MOST_LISTED = 24


def info(
    path: Annotated[Path, typer.Argument(help="A store, or a folder of parts.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare every checksum, and check the encoding of x.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a store."""
    path = user_path(path)
    stores = parts_in(path)
    summaries = [
        read_whole(store, functools.partial(_inspect, store, verify)) for store in stores or [path]
    ]
    if len({summary.get("part", {}).get("whole") for summary in summaries}) > 1:
        raise ValueError(
            f"{path} holds parts of different stores. Copy all parts from one conversion."
        )
    if as_json:
        whole = {"parts": summaries} if stores else summaries[0]
        print(json.dumps(whole | {"verified": verify}, indent=2))
        return
    print(*describe(path, summaries), sep="\n")
    if verify:
        print("Every checksum matches.")


def _inspect(path: Path, verify: bool) -> dict[str, Any]:
    summary = inspecting.summarise(path)
    if verify:
        with Reporter().step("Verifying", summary["bytes"]) as advance:
            inspecting.compare_checksums(path, advance)
        if summary["version"] > 1:
            with Reporter().step("Checking the encoding", summary["num_nodes"]) as advance:
                inspecting.check_encodings(path, advance)
    return summary


def describe(path: Path, summaries: list[dict[str, Any]]) -> Iterator[str]:
    """Yields the lines that describe a store, or some of its partitions."""
    return map(printable, _lines(path, summaries))


def _lines(path: Path, summaries: list[dict[str, Any]]) -> Iterator[str]:
    summary = summaries[0]
    size = "" if "part" in summary else f", {size_text(summary['bytes'])}"
    yield (
        f"{path}: {summary['num_nodes']:,} nodes, {summary['num_edges']:,} edges"
        f"{size} (format version {summary['version']})"
    )
    for kind in ("nodes", "edges"):
        for section in summary[kind]:
            name = section["type"]
            if name is not None:
                label = name if isinstance(name, str) else " ".join(name)
                yield f"{label}: {section['count']:,} {kind}"
            for key, array in section["attributes"].items():
                yield f"  {key}: {array['dtype']} {array['shape']}"
                if encoding := array.get("encoding"):
                    where = f"in part-{summary['part']['number']}, " if "part" in summary else ""
                    yield f"    {where}stored as {_describe_encoding(encoding)}"
            if split := section.get("split"):
                yield "  split: " + ", ".join(
                    f"{split_name} {size:,}" for split_name, size in split.items()
                )
            if ids := section.get("original_ids"):
                yield f"  original_ids: {ids}s"
            if held := section.get("held_out"):
                yield "  held out: " + ", ".join(
                    f"{split_name} {size:,}" for split_name, size in held.items()
                )
            if section["columns"] is not None:
                yield from _describe_columns(parse_columns(section["columns"], path))
    for partition in summaries:
        if "part" not in partition:
            continue
        owned = sum(section["owned"] for section in partition["nodes"])
        yield (
            f"part-{partition['part']['number']} of {partition['part']['count']}: {owned:,} rows, "
            f"{size_text(partition['bytes'])} in all"
        )
    if summary["extras"]:
        yield "Other attributes: " + ", ".join(extra["name"] for extra in summary["extras"])
    made, source = summary["made"], summary["made"].get("source")
    if unit := made.get("time_unit"):
        yield f"Times count in {unit} since 1970."
    if source:
        names = _few(source) if isinstance(source, list) else [source]
        yield f"Made from {', '.join(map(str, names))}."
    options = made.get("options")
    if isinstance(options, dict):
        for key, value in options.items():
            if value and value != "float32":
                yield f"  --{key.replace('_', '-')}" + ("" if value is True else f" {value}")


def _describe_columns(columns: Columns) -> Iterator[str]:
    roles = (f"{role} {_few(names)}" for role, names in columns.roles.items())
    if columns.roles:
        yield f"  from the columns: {', '.join(roles)}"
    if columns.labels is not None and columns.labels.class_names is not None:
        yield f"  classes: {_few(columns.labels.class_names)}"
    for recipe in columns.features:
        yield f"  features: {_few(recipe.columns)}"
        for column, known in zip(recipe.categorical, recipe.categories, strict=True):
            others = " and others" if known.has_other else ""
            yield f"    categorical {column!r}: {_few(known.names)}{others}"
        if recipe.fill is not None:
            marked = _few([recipe.columns[column] for column in recipe.fill.marked])
            yield f"    fill: {recipe.fill.method}, with marks for {marked}"
        if recipe.scale is not None:
            yield f"    scale: {recipe.scale.method}"
    if columns.splitting:
        yield "  split with: " + ", ".join(
            f"{key} {value}" for key, value in columns.splitting.items()
        )
    if columns.dropped:
        yield f"  dropped: {columns.dropped:,} edges with an empty or unknown end"


def _few(names: Any) -> Any:
    """Returns the first few names of a long list, and how many more `--json` would show."""
    if not isinstance(names, list) or len(names) <= _MOST_LISTED:
        return names
    return [*names[:_MOST_LISTED], f"and {len(names) - _MOST_LISTED:,} more"]


def _describe_encoding(encoding: dict[str, Any]) -> str:
    traits = [encoding["dtype"]]
    if encoding["reordered"]:
        traits.append("reordered")
    if encoding["codec"] is not None:
        traits.append(f"compressed {encoding['compression_ratio']:.2f}x by {encoding['codec']}")
    return f"{', '.join(traits)}: {size_text(encoding['bytes'])}"
