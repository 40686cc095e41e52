"""This module makes a store from another store, with its features in a different encoding."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from salient.convert import encoding, ordering
from salient.convert.builder import Builder, build_store
from salient.convert.options import ConvertOptions
from salient.convert.reporting import Reporter
from salient.graph.topology import NodeType
from salient.store.inspecting import compare_checksums
from salient.store.manifest import DTYPES, Manifest, read_manifest
from salient.store.mapping import StoredArray
from salient.store.parts import any_part
from salient.store.publishing import watching
from salient.store.scanning import FeatureScan, without_features
from salient.store.writing import provenance

_FROM_COARSE_TO_FINE = ("int8", "bfloat16", "float16", "float32", "float64")


def recode(
    source: Path,
    dest: Path,
    options: ConvertOptions,
    *,
    overwrite: bool = False,
    report: Reporter | None = None,
) -> None:
    """Copies the store at `source` to `dest`, with its features encoded as `options` say.

    `dest` is reordered or compressed only if `options` say so, even if `source` is. Without a
    dtype, the features keep their values. Files that do not change are hard links, where the file
    system allows. With `overwrite`, `dest` may be `source`.
    """
    if flags := options.edge_flags():
        raise ValueError(
            f"{flags[0]} changes the edges, but from a store only the features are converted. "
            f"Convert the files that {source} was made from."
        )
    if read_manifest(any_part(source)).part is not None:
        raise ValueError(f"{source} is in parts. Convert the store or the files that it came from.")
    with build_store(dest, options, overwrite, report) as builder, watching(source) as is_same:
        old = read_manifest(source)
        for array in old.arrays():
            StoredArray(source, array).check_size()
        scans = _features_to_encode(source, old, builder)
        nodes = [without_features(entry) if entry.type in scans else entry for entry in old.nodes]
        made = old.made | provenance(options=_outcome(old, scans, options))
        builder.manifest = new = dataclasses.replace(old, made=made, nodes=nodes)

        workspace = builder.workspace
        unlinked = [array for array in new.arrays() if not builder.writer.link(source / array.file)]
        divided = [entry.attributes.get("x") for entry in nodes if options.parts is not None]
        _announce(scans, sum(array.size for array in (*unlinked, *filter(None, divided))), builder)
        # Without this check, damaged features would be written out under new, matching checksums.
        with workspace.report.step(f"Verifying {source}", old.size) as advance:
            compare_checksums(source, advance)
        for array in unlinked:
            with workspace.report.step(f"Copying {array.file}", None):
                builder.writer.copy(source / array.file)
        encoding.encode_features(new, scans, options, builder.writer, workspace)
        if not is_same():
            raise ValueError(f"{source} was replaced while it was being read. Try again.")


def _features_to_encode(
    source: Path, manifest: Manifest, builder: Builder
) -> dict[NodeType, FeatureScan]:
    """Returns a scan of the features of each node type whose `x` must be written anew."""
    options, scans, unfit = builder.options, {}, []
    for nodes in manifest.nodes:
        if (scan := FeatureScan.of(source, nodes)) is not None:
            scans[nodes.type] = scan
        elif (x := nodes.attributes.get("x")) is not None:
            unfit.append(f"x{f' of {nodes.type}' if nodes.type else ''} is {x.dtype} {x.shape}")
    if flags := options.feature_flags():
        if not scans:
            raise ValueError(
                f"{flags[0]} needs an x that is a matrix of floats, but in {source} "
                f"{' and '.join(unfit) or 'there is no x'}."
            )
        for description in unfit:
            builder.workspace.report.note(
                f"{description}, not a matrix of floats, so it stays as it is."
            )
    if options.reorder and any(scan.features.row_of is None for scan in scans.values()):
        num_nodes = sum(nodes.count for nodes in manifest.nodes)
        ordering.require_memory(num_nodes, options, builder.workspace)
    plain = {nodes.type for nodes in manifest.nodes if nodes.features is None}
    return {
        key: scan
        for key, scan in scans.items()
        if options.encodes or key not in plain or options.dtype not in (None, scan.features.dtype)
    }


def _announce(scans: Mapping[NodeType, FeatureScan], copied: int, builder: Builder) -> None:
    """Reports and checks the disk needed for the new features and `copied` other bytes."""
    options, store, scratch = builder.options, copied, 0
    for scan in scans.values():
        old = scan.features
        size = scan.count * old.width * DTYPES[options.dtype or old.dtype].itemsize
        moves_rows = options.reorder == (old.row_of is None)
        needs = encoding.disk_needed(
            scan.count, size, options, builder.workspace, moves_rows=moves_rows
        )
        store, scratch = store + needs[0], max(scratch, needs[1])
    builder.announce_disk(store, scratch, is_exact=True)


def _outcome(
    old: Manifest, scans: Mapping[NodeType, FeatureScan], options: ConvertOptions
) -> dict[str, Any]:
    """Returns the options to record, as if the new store had been converted in one step.

    If the features once had a coarser dtype than the new one, `rounded_to` records it.
    """
    earlier = old.made.get("options")
    outcome = dict(earlier) if isinstance(earlier, dict) else {}
    outcome = {key: value for key, value in outcome.items() if key not in ("reorder", "compress")}
    if options.dtype is not None:
        past = [outcome.pop("rounded_to", None), *(scan.features.dtype for scan in scans.values())]
        coarsest = next(dtype for dtype in _FROM_COARSE_TO_FINE if dtype in (*past, options.dtype))
        outcome["dtype"] = options.dtype
        if coarsest != options.dtype:
            outcome["rounded_to"] = coarsest
    return outcome | options.order_and_compression
