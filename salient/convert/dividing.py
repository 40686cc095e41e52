"""This module divides a store into the parts of `--parts`.

Each part has the rows of `x` for the nodes that it owns, and all of every other array.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from salient._arrays import Array
from salient.convert import compressing, ordering, partitioning
from salient.convert.options import ConvertOptions
from salient.convert.workspace import Workspace, require_disk
from salient.store.manifest import ArrayFile, Features, Manifest, Part, Share
from salient.store.parts import part_folder
from salient.store.scanning import FeatureScan, without_features
from salient.store.writing import StoreWriter


def divide(
    whole: Path, manifest: Manifest, folder: Path, options: ConvertOptions, workspace: Workspace
) -> None:
    """Fills `folder` with the parts of the store at `whole`.

    Files that all parts have in common are hard links, where the file system allows.
    """
    count, topology = options.parts or 1, ordering.map_topology(whole, manifest)
    scans = {nodes.type: FeatureScan.of(whole, nodes) for nodes in manifest.nodes}
    size = sum(scan.features.values.size for scan in filter(None, scans.values()))
    require_disk(folder, size, "Writing the parts")
    total = partitioning.SWEEPS * sum(topology.num_nodes.values())
    with workspace.report.step("Partitioning the nodes", total) as advance:
        owners = partitioning.find_owners(
            topology, ordering.seed_masks(whole, manifest), count, advance
        )
    writers = [StoreWriter(part_folder(folder, number)) for number in range(count)]
    common = [without_features(nodes) if scans[nodes.type] else nodes for nodes in manifest.nodes]
    shared = list(dataclasses.replace(manifest, nodes=common).arrays())
    shared += filter(None, (scan.features.scales for scan in filter(None, scans.values())))
    for writer in writers:
        writer.folder.mkdir()
        for path in (whole / array.file for array in shared):
            if not writer.link(path):
                writer.copy(path)

    nodes_by_type = []
    for number, nodes in enumerate(common):
        name, of_type = f"nodes{number}", owners[nodes.type]
        files = [writer.write(f"{name}.owners", "uint8", [of_type]) for writer in writers]
        shares = map(Share, files, np.bincount(of_type, minlength=count).tolist())
        by_part = [dataclasses.replace(nodes, share=share) for share in shares]
        if (scan := scans[nodes.type]) is not None:
            features = _write_features(
                scan, of_type, writers, f"{name}.x", options.level, workspace
            )
            by_part = [
                dataclasses.replace(owned, features=x)
                for owned, x in zip(by_part, features, strict=True)
            ]
        nodes_by_type.append(by_part)
    identity = xxhash.xxh3_64(manifest.to_text().encode())
    for of_type in owners.values():
        identity.update(of_type.tobytes())
    with workspace.report.step("Flushing to disk", None):
        for number, writer in enumerate(writers):
            part = Part(number, count, identity.hexdigest())
            part_nodes = [by_part[number] for by_part in nodes_by_type]
            writer.finish(dataclasses.replace(manifest, nodes=part_nodes, part=part))


def _write_features(
    scan: FeatureScan,
    owners: Array,
    writers: list[StoreWriter],
    name: str,
    level: int | None,
    workspace: Workspace,
) -> Iterator[Features]:
    """Writes each part's rows of `x` in their stored order, and yields each part's `Features`."""
    x, row_of = scan.features, scan.row_of()
    by_row = owners if row_of is None else owners[ordering.inverse(row_of)]
    targets = writers if level is None else [StoreWriter(workspace.scratch)] * len(writers)
    names = [name if level is None else f"part{number}.{name}" for number in range(len(writers))]
    plain = _distribute_rows(scan, by_row, targets, names, workspace)
    for number, (writer, values) in enumerate(zip(writers, plain, strict=True)):
        chunks = order = None
        if level is not None:
            waiting = FeatureScan.of_plain(workspace.scratch, values)
            blocks = waiting.blocks(workspace.rows_per_block(scan.row_bytes))
            values, chunks = compressing.write_chunks(writer, name, blocks, scan.row_bytes, level)
        if row_of is not None:
            places = ordering.inverse(np.argsort(row_of[owners == number]))
            order = writer.write(f"{name}.row_of", places.dtype.name, [places])
        yield dataclasses.replace(x, values=values, row_of=order, chunks=chunks)


def _distribute_rows(
    scan: FeatureScan,
    owners: Array,
    writers: list[StoreWriter],
    names: list[str],
    workspace: Workspace,
) -> list[ArrayFile]:
    """Copies each stored row to its owner's file in one pass. `owners` is indexed by stored row."""
    x, done = scan.features, 0
    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(workspace.report.step("Dividing x", scan.count))
        files = [
            stack.enter_context(writer.open(name, x.dtype, [x.width]))
            for writer, name in zip(writers, names, strict=True)
        ]
        for block in scan.blocks(workspace.rows_per_block(scan.row_bytes)):
            of_block, done = owners[done : done + len(block)], done + len(block)
            for number in np.unique(of_block):
                files[number].append(block[of_block == number])
            advance(len(block))
    return [file.entry for file in files]
