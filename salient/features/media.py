"""This module reads stored rows from memory, from a plain file or from compressed chunks."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from salient import _native
from salient._arrays import Array
from salient.features.files import FeatureFile
from salient.features.slicing import Slicing

# Chunks are decompressed this much at a time, which bounds a worker's memory.
_SLAB_BYTES = 8 << 20


@dataclass(frozen=True)
class MappedRows:
    matrix: Array
    """The matrix holds each row as bytes."""

    def fetch(self, rows: Array, positions: Array, out: Array, slicing: Slicing) -> None:
        """Copies rows as `PlainFile.fetch` does, but takes them in any order."""
        _native.move_rows(self.matrix, rows, out, positions, slicing.threads)


@dataclass(frozen=True)
class PlainFile:
    file: FeatureFile

    def fetch(self, rows: Array, positions: Array, out: Array, slicing: Slicing) -> None:
        """Copies the ascending stored `rows` to those `positions` of `out`, a matrix of bytes."""
        row_bytes = out.shape[1]
        sizes = np.broadcast_to(np.int64(row_bytes), len(rows))
        self.file.read(rows * row_bytes, sizes, positions * row_bytes, out, slicing)


@dataclass(frozen=True)
class ChunkedFile:
    """This file holds its rows in compressed chunks, each of which is one zstd frame."""

    file: FeatureFile
    size: int
    offsets: Array
    offsets_path: Path
    chunk_rows: int
    num_rows: int

    def fetch(self, rows: Array, positions: Array, out: Array, slicing: Slicing) -> None:
        """Copies rows as `PlainFile.fetch` does, decompressing only the chunks that hold them."""
        chunk_of, row_in_chunk = np.divmod(rows, self.chunk_rows)
        is_first = np.diff(chunk_of, prepend=-1) > 0
        chunks, chunk_place = chunk_of[is_first], np.cumsum(is_first) - 1
        step = max(1, _SLAB_BYTES // (self.chunk_rows * out.shape[1]))
        for first in range(0, len(chunks), step):
            slab = self._decompress(chunks[first : first + step], out.shape[1], slicing)
            span = slice(*np.searchsorted(chunk_place, [first, first + step]))
            in_slab = (chunk_place[span] - first) * self.chunk_rows + row_in_chunk[span]
            out[positions[span]] = slab.take(in_slab, axis=0)

    def _decompress(self, chunks: Array, row_bytes: int, slicing: Slicing) -> Array:
        import pyarrow  # Slow to import, and only compressed stores need it.

        frames = self._read(chunks, slicing)
        missing = max(0, (int(chunks[-1]) + 1) * self.chunk_rows - self.num_rows)
        size = (len(chunks) * self.chunk_rows - missing) * row_bytes
        started = time.perf_counter()
        try:
            with slicing.trace("salient.decompress"):
                slab = pyarrow.Codec("zstd").decompress(frames, size)
        except OSError as error:
            raise ValueError(f"{self.file.path} is damaged: {error}") from None
        slicing.costs["decompress_seconds"] += time.perf_counter() - started
        return np.frombuffer(slab, np.uint8).reshape(-1, row_bytes)

    def _read(self, chunks: Array, slicing: Slicing) -> Array:
        begins, ends = self.offsets[chunks], self.offsets[chunks + 1]
        ascends = (begins < ends).all() and (ends[:-1] <= begins[1:]).all()
        if not (ascends and begins[0] >= 0 and ends[-1] <= self.size):
            raise ValueError(
                f"{self.offsets_path} is damaged: it must ascend from 0 to {self.size}."
            )
        sizes = ends - begins
        frames = np.empty(sizes.sum(), np.uint8)
        self.file.read(begins, sizes, np.cumsum(sizes) - sizes, frames, slicing)
        return frames
