"""This module writes `x` with the dtype, row order and compression that a conversion asks for."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from salient._arrays import Array, storage_dtype
from salient.convert import casting, compressing, ordering, permuting, quantising
from salient.convert.options import ConvertOptions
from salient.convert.reporting import Advance
from salient.convert.streams import map_in_threads
from salient.convert.workspace import Workspace
from salient.graph.index import id_dtype
from salient.graph.topology import NodeType
from salient.store.manifest import DTYPES, Features, Manifest, Nodes
from salient.store.scanning import FeatureScan
from salient.store.writing import StoreWriter

# Quantising holds a block several times over, as float32.
_WORKING_BYTES_PER_VALUE = 8


def disk_needed(
    count: int, size: int, options: ConvertOptions, workspace: Workspace, *, moves_rows: bool
) -> tuple[int, int]:
    """Returns upper bounds on store and scratch bytes, for `count` rows totalling `size`."""
    store = size if options.compress is None else compressing.most_compressed_bytes(size)
    if options.reorder:
        store += count * np.dtype(id_dtype(count)).itemsize
    scratch = permuting.scratch_bytes(count, size, workspace) if moves_rows else 0
    if options.parts is not None:
        scratch += store  # The undivided store is written to scratch first.
        if options.compress is not None:
            scratch += size  # Each part's rows wait there until they are compressed.
    return store, scratch


def encode_features(
    manifest: Manifest,
    scans: Mapping[NodeType, FeatureScan],
    options: ConvertOptions,
    writer: StoreWriter,
    workspace: Workspace,
) -> None:
    """Encodes the features in `scans`, and adds them to the manifest's node types.

    Every other array of the store must already be written.
    """
    encoders = {key: _Encoder(key, scan, options, workspace) for key, scan in scans.items()}
    # Scales come before the slow ordering, so that a value too large for int8 is refused early.
    scales = {key: encoder.find_scales() for key, encoder in encoders.items()}
    rows_of = {key: encoder.old_row_of for key, encoder in encoders.items() if options.reorder}
    if unordered := [key for key, row_of in rows_of.items() if row_of is None]:
        rows_of |= ordering.order_rows(writer.folder, manifest, unordered, workspace)
    for number, nodes in enumerate(manifest.nodes):
        if (key := nodes.type) in encoders:
            x = encoders[key].write(writer, f"nodes{number}.x", scales[key], rows_of.get(key))
            manifest.nodes[number] = _with_features(nodes, x)


def _with_features(nodes: Nodes, x: Features) -> Nodes:
    """Returns `nodes` with the features `x`, as an ordinary attribute if they are one array."""
    if list(x.arrays()) == [x.values]:
        return dataclasses.replace(nodes, attributes={"x": x.values} | nodes.attributes)
    return dataclasses.replace(nodes, features=x)


class _Encoder:
    """An encoder casts, reorders and compresses the features of one node type."""

    def __init__(
        self, node_type: NodeType, scan: FeatureScan, options: ConvertOptions, workspace: Workspace
    ) -> None:
        self._scan, self._level, self._workspace = scan, options.level, workspace
        self._name = "x" if node_type is None else f"x of {node_type}"
        self._origin = str(scan.folder / scan.features.values.file)
        self._width, self._old_dtype = scan.features.width, scan.features.dtype
        self._dtype = options.dtype or self._old_dtype
        self._old_scales, self.old_row_of = scan.scales(), scan.row_of()

    def find_scales(self) -> Array | None:
        """Returns the shifts and scales for int8, or None for any other dtype."""
        if self._dtype != "int8":
            return None
        if self._old_dtype == "int8":
            return self._old_scales
        with self._workspace.report.step(f"Measuring {self._name}", self._scan.count) as advance:
            blocks = map_in_threads(self._rounded, self._numbered_blocks())
            return quantising.fit_scales(_counted(blocks, advance), self._width)

    def write(
        self, writer: StoreWriter, name: str, scales: Array | None, row_of: Array | None
    ) -> Features:
        """Writes the encoded features.

        `row_of` has each node's new row, or is None for node order.
        """
        workspace, width = self._workspace, self._width
        row = np.dtype((storage_dtype(DTYPES[self._dtype]), (width,)))
        places = self._places(row_of)
        total = self._scan.count * (1 if places is None else 2)
        with workspace.report.step(f"Encoding {self._name}", total) as advance:
            blocks = map_in_threads(functools.partial(self._cast, scales), self._numbered_blocks())
            if places is not None:
                blocks = permuting.permuted(blocks, places, row, workspace, advance)
            blocks = _counted(blocks, advance)
            if self._level is None:
                values, chunks = writer.write(name, self._dtype, blocks, [width]), None
            else:
                values, chunks = compressing.write_chunks(
                    writer, name, blocks, row.itemsize, self._level
                )
        scales_file, row_of_file = (
            None
            if array is None
            else writer.write(f"{name}.{suffix}", array.dtype.name, [array], array.shape[1:])
            for suffix, array in (("scales", scales), ("row_of", row_of))
        )
        return Features(self._dtype, width, values, scales_file, row_of_file, chunks)

    def _places(self, row_of: Array | None) -> Array | None:
        """Returns the new position of each stored row, or None if no row moves.

        An existing order is either kept or undone, and never replaced by another.
        """
        if self.old_row_of is None:
            return row_of
        return ordering.inverse(self.old_row_of) if row_of is None else None

    def _numbered_blocks(self) -> Iterator[tuple[int, Array]]:
        """Yields each block of stored rows with the number of its first row."""
        rows, start = self._workspace.rows_per_block(_WORKING_BYTES_PER_VALUE * self._width), 0
        for block in self._scan.blocks(rows):
            yield start, block
            start += len(block)

    def _cast(self, scales: Array | None, numbered: tuple[int, Array]) -> Array:
        if self._dtype == self._old_dtype:
            return numbered[1]
        if scales is not None:
            return quantising.quantise(self._rounded(numbered), scales)
        return casting.narrow(self._origin, self._floats(numbered[1]), self._dtype)

    def _rounded(self, numbered: tuple[int, Array]) -> Array:
        """Returns the block's values rounded to float16, as float32."""
        start, block = numbered
        half = quantising.rounded(
            self._origin, self._floats(block), lambda row: self._node_in(start + row)
        )
        return casting.widen(half, quantising.ROUNDED_DTYPE)

    def _floats(self, block: Array) -> Array:
        """Returns a stored block's values as float32 or wider, undoing any quantisation."""
        if self._old_scales is None:
            return casting.widen(block, self._old_dtype)
        return casting.widen(quantising.restore(block, self._old_scales), quantising.ROUNDED_DTYPE)

    def _node_in(self, row: int) -> int:
        """Returns the node whose features are in the stored `row`."""
        return row if self.old_row_of is None else int(np.argmax(self.old_row_of == row))


def _counted(blocks: Iterable[Array], advance: Advance) -> Iterator[Array]:
    for block in blocks:
        yield block
        advance(len(block))
