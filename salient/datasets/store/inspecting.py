"""Describing a store, and checking every byte of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from salient.datasets.store.loading import load
from salient.datasets.store.manifest import (
    FILE_NAME,
    ArrayFile,
    Nodes,
    checksum_of,
    read_document,
    read_manifest,
)

_BLOCK_BYTES = 1 << 20


def summarise(folder: Path) -> dict[str, Any]:
    """What `salient info --json` prints. The store is checked as `load` checks it."""
    graph, manifest = load(folder), read_manifest(folder)
    return {
        "version": manifest.version,
        "num_nodes": graph.num_nodes,
        "num_edges": graph.num_edges,
        "bytes": sum(array.size for array in manifest.arrays()),
        "nodes": [
            {
                "type": nodes.type,
                "count": nodes.count,
                "attributes": _describe(nodes.attributes),
                "split": {part: array.shape[0] for part, array in nodes.split.items()},
                "original_ids": _kind_of_ids(nodes),
            }
            for nodes in manifest.nodes
        ],
        "edges": [
            {"type": edges.type, "count": edges.count, "attributes": _describe(edges.attributes)}
            for edges in manifest.edges
        ],
        "extras": [{"owner": extra.owner, "name": extra.name} for extra in manifest.extras],
        "made": manifest.made,
    }


def verify(folder: Path, advance: Callable[[int], None]) -> None:
    """Names every file that differs from what was written. `advance` hears of the bytes read."""
    document = read_document(folder)
    altered = [] if document.get("checksum") == checksum_of(document) else [FILE_NAME]
    for array in read_manifest(folder).arrays():
        digest = xxhash.xxh3_64()
        with (folder / array.file).open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
                advance(len(block))
        if digest.hexdigest() != array.checksum:
            altered.append(array.file)
    if altered:
        raise ValueError(
            f"{folder} is damaged: the checksum of {', '.join(altered)} does not match. "
            "Convert or copy the store again."
        )


def _describe(attributes: dict[str, ArrayFile]) -> dict[str, Any]:
    return {name: {"dtype": each.dtype, "shape": each.shape} for name, each in attributes.items()}


def _kind_of_ids(nodes: Nodes) -> str | None:
    if nodes.original_ids is None:
        return None
    return "integer" if nodes.original_ids.offsets is None else "string"
