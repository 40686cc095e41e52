"""Dividing a store into parts, each with all but `x`, and its own rows of that."""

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
    """Fills `folder` with the parts of the store at `whole`. What they share is hard links, where
    the file system allows."""
    count, topology = options.parts or 1, ordering.map_topology(whole, manifest)
    scans = {each.type: FeatureScan.of(whole, each) for each in manifest.nodes}
    size = sum(scan.features.values.size for scan in filter(None, scans.values()))
    require_disk(folder, size, "Writing the parts")
    total = partitioning.SWEEPS * sum(topology.num_nodes.values())
    with workspace.report.step("Partitioning the nodes", total) as advance:
        owners = partitioning.find_owners(
            topology, ordering.seed_masks(whole, manifest), count, advance
        )
    writers = [StoreWriter(part_folder(folder, number)) for number in range(count)]
    common = [without_features(each) if scans[each.type] else each for each in manifest.nodes]
    shared = list(dataclasses.replace(manifest, nodes=common).arrays())
    shared += filter(None, (scan.features.scales for scan in filter(None, scans.values())))
    for writer in writers:
        writer.folder.mkdir()
        for path in (whole / array.file for array in shared):
            if not writer.link(path):
                writer.copy(path)

    sections = []
    for number, nodes in enumerate(common):
        name, of_type = f"nodes{number}", owners[nodes.type]
        files = [each.write(f"{name}.owners", "uint8", [of_type]) for each in writers]
        shares = map(Share, files, np.bincount(of_type, minlength=count).tolist())
        own = [dataclasses.replace(nodes, share=share) for share in shares]
        if (scan := scans[nodes.type]) is not None:
            features = _deal(scan, of_type, writers, f"{name}.x", options.level, workspace)
            own = [dataclasses.replace(n, features=x) for n, x in zip(own, features, strict=True)]
        sections.append(own)
    identity = xxhash.xxh3_64(manifest.to_text().encode())
    for each in owners.values():
        identity.update(each.tobytes())
    with workspace.report.step("Flushing to disk", None):
        for number, writer in enumerate(writers):
            part, own = Part(number, count, identity.hexdigest()), [s[number] for s in sections]
            writer.finish(dataclasses.replace(manifest, nodes=own, part=part))


def _deal(
    scan: FeatureScan,
    owners: Array,
    writers: list[StoreWriter],
    name: str,
    level: int | None,
    workspace: Workspace,
) -> Iterator[Features]:
    """Each part's rows, which keep their stored order."""
    x, row_of = scan.features, scan.row_of()
    by_row = owners if row_of is None else owners[ordering.inverse(row_of)]
    targets = writers if level is None else [StoreWriter(workspace.scratch)] * len(writers)
    names = [name if level is None else f"part{n}.{name}" for n in range(len(writers))]
    plain = _split(scan, by_row, targets, names, workspace)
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


def _split(
    scan: FeatureScan,
    owners: Array,
    writers: list[StoreWriter],
    names: list[str],
    workspace: Workspace,
) -> list[ArrayFile]:
    """In one pass over the stored rows, of which each has an entry in `owners`."""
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
    return [each.entry for each in files]
