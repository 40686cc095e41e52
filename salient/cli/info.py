"""`salient info`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import size_text, user_path
from salient.datasets.convert.reporting import Reporter
from salient.datasets.store import inspecting


def info(
    path: Annotated[Path, typer.Argument(help="A store.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare every checksum, and check the encoding of x.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a store."""
    path = user_path(path)
    summary = inspecting.summarise(path)
    if verify:
        with Reporter().step("Verifying", summary["bytes"]) as advance:
            inspecting.compare_checksums(path, advance)
        if summary["version"] > 1:
            with Reporter().step("Checking the encoding", summary["num_nodes"]) as advance:
                inspecting.check_encodings(path, advance)
    if as_json:
        print(json.dumps(summary | {"verified": verify}, indent=2))
        return
    print(*describe(path, summary), sep="\n")
    if verify:
        print("Every checksum matches.")


def describe(path: Path, summary: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{path}: {summary['num_nodes']:,} nodes, {summary['num_edges']:,} edges, "
        f"{size_text(summary['bytes'])} (format version {summary['version']})"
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
                    yield f"    stored as {_describe_encoding(encoding)}"
            if split := section.get("split"):
                yield "  split: " + ", ".join(f"{part} {size:,}" for part, size in split.items())
            if ids := section.get("original_ids"):
                yield f"  original_ids: {ids}s"
    if summary["extras"]:
        yield "Other attributes: " + ", ".join(extra["name"] for extra in summary["extras"])
    yield f"Made with {json.dumps(summary['made'])}"


def _describe_encoding(encoding: dict[str, Any]) -> str:
    parts = [encoding["dtype"], *["reordered"] * encoding["reordered"]]
    if encoding["codec"] is not None:
        parts.append(f"compressed {encoding['compression_ratio']:.2f}x by {encoding['codec']}")
    return f"{', '.join(parts)}: {size_text(encoding['bytes'])}"
