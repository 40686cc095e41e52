"""This module describes a store, and checks every byte of it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from salient.store.loading import load, map_graph
from salient.store.manifest import (
    DTYPES,
    FILE_NAME,
    ArrayFile,
    Nodes,
    checksum_of,
    read_document,
    read_manifest,
)
from salient.store.mapping import StoredArray
from salient.store.scanning import FeatureScan

_BLOCK_BYTES = 1 << 20


def summarise(folder: Path) -> dict[str, Any]:
    """Returns what `salient info --json` prints. The store is checked as `load` checks it."""
    manifest = read_manifest(folder)
    graph = map_graph(folder, manifest, lambda *_: None) if manifest.part else load(folder)
    for array in manifest.arrays():
        StoredArray(folder, array).check_size()
    return {
        "version": read_document(folder)["version"],
        "num_nodes": graph.num_nodes,
        "num_edges": graph.num_edges,
        "bytes": manifest.size,
        **({"part": dataclasses.asdict(manifest.part)} if manifest.part else {}),
        "nodes": [
            {
                "type": nodes.type,
                "count": nodes.count,
                "attributes": _describe_encoded(nodes) | _describe(nodes.attributes),
                "split": {name: seeds.ids.shape[0] for name, seeds in nodes.seeds.items()},
                "original_ids": _kind_of_ids(nodes),
                "columns": nodes.columns,
                **({"owned": nodes.share.count} if nodes.share else {}),
            }
            for nodes in manifest.nodes
        ],
        "edges": [
            {
                "type": edges.type,
                "count": edges.count,
                "attributes": _describe(edges.attributes),
                "held_out": {name: seeds.ids.shape[1] for name, seeds in edges.seeds.items()},
                "columns": edges.columns,
            }
            for edges in manifest.edges
        ],
        "extras": [{"owner": extra.owner, "name": extra.name} for extra in manifest.extras],
        "made": manifest.made,
    }


def check_encodings(folder: Path, advance: Callable[[int], None]) -> None:
    """Decodes each encoded `x`, to find faults that checksums cannot show.

    `advance` is called with the number of nodes that each step has checked.
    """
    for nodes in read_manifest(folder).nodes:
        if nodes.features is not None:
            scan = FeatureScan(folder, nodes.stored_rows, nodes.features)
            scan.scales()
            scan.row_of()
            if (chunks := nodes.features.chunks) is not None:
                for block in scan.blocks(chunks.rows):
                    advance(len(block))
                continue
        advance(nodes.count)


def compare_checksums(folder: Path, advance: Callable[[int], None]) -> None:
    """Raises an error that names every file which differs from what was written.

    `advance` is called with the number of bytes that each step has read.
    """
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
    return {
        name: {"dtype": entry.dtype, "shape": entry.shape} for name, entry in attributes.items()
    }


def _describe_encoded(nodes: Nodes) -> dict[str, Any]:
    """Describes an encoded `x`, with the dtype and shape that the user sees."""
    if (x := nodes.features) is None:
        return {}
    uncompressed = nodes.stored_rows * x.width * DTYPES[x.dtype].itemsize
    encoding = {
        "dtype": x.dtype,
        "reordered": x.row_of is not None,
        "codec": None if x.chunks is None else x.chunks.codec,
        "compression_ratio": uncompressed / x.values.size if x.values.size else 1.0,
        "bytes": sum(array.size for array in x.arrays()),
    }
    dtype = x.dtype if x.scales is None else "float16"
    return {"x": {"dtype": dtype, "shape": [nodes.count, x.width], "encoding": encoding}}


def _kind_of_ids(nodes: Nodes) -> str | None:
    if nodes.original_ids is None:
        return None
    return "integer" if nodes.original_ids.offsets is None else "string"
