"""This module reads a store's `x` from start to end, as it is stored."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from salient._arrays import Array, storage_dtype
from salient.store.manifest import DTYPES, ArrayFile, Chunks, Features, Nodes
from salient.store.mapping import StoredArray


@dataclass(frozen=True)
class FeatureScan:
    """A scan reads and checks the files of one node type's `x`, without restoring its values."""

    folder: Path
    count: int
    features: Features

    @classmethod
    def of(cls, folder: Path, nodes: Nodes) -> "FeatureScan | None":
        """Returns a scan of the nodes' `x`, or None unless that is a matrix of floats in any
        encoding."""
        if nodes.features is not None:
            return cls(folder, nodes.stored_rows, nodes.features)
        x = nodes.attributes.get("x")
        if x is None or len(x.shape) != 2 or x.shape[1] == 0:
            return None
        return cls.of_plain(folder, x) if DTYPES[x.dtype].is_floating_point else None

    @classmethod
    def of_plain(cls, folder: Path, x: ArrayFile) -> "FeatureScan":
        return cls(folder, x.shape[0], Features(x.dtype, x.shape[1], x, None, None, None))

    @property
    def row_bytes(self) -> int:
        return self.features.width * DTYPES[self.features.dtype].itemsize

    def scales(self) -> Array | None:
        if (entry := self.features.scales) is None:
            return None
        scales = self._map(entry)
        if not np.isfinite(scales).all():
            raise self._damage(entry, "it holds numbers that are not finite")
        return scales

    def row_of(self) -> Array | None:
        if (entry := self.features.row_of) is None:
            return None
        row_of, is_taken = self._map(entry), np.zeros(self.count, bool)
        if 0 <= row_of.min(initial=0) <= row_of.max(initial=0) < self.count:
            is_taken[row_of] = True
        if not is_taken.all():
            raise self._damage(entry, "it must give each node a row of its own")
        return row_of

    def blocks(self, rows: int) -> Iterator[Array]:
        """Yields the stored rows, decompressed, about `rows` at a time."""
        features = self.features
        dtype = storage_dtype(DTYPES[features.dtype])
        contents = (
            self._plain(rows) if features.chunks is None else self._inflated(features.chunks, rows)
        )
        for content in contents:
            yield np.frombuffer(content, dtype).reshape(-1, features.width)

    def _plain(self, rows: int) -> Iterator[bytes]:
        with (self.folder / self.features.values.file).open("rb") as file:
            for start in range(0, self.count, rows):
                yield file.read(min(rows, self.count - start) * self.row_bytes)

    def _inflated(self, chunks: Chunks, rows: int) -> Iterator[bytes]:
        frames, step = self._frames(chunks), max(1, rows // chunks.rows)
        while pieces := list(itertools.islice(frames, step)):
            yield b"".join(pieces)

    def _frames(self, chunks: Chunks) -> Iterator[bytes]:
        import pyarrow as pa  # Only compressed stores need it.

        values, offsets = self.features.values, self._map(chunks.offsets)
        if offsets[0] != 0 or offsets[-1] != values.size or (offsets[1:] <= offsets[:-1]).any():
            raise self._damage(chunks.offsets, f"it must ascend from 0 to {values.size}")
        codec = pa.Codec(chunks.codec)
        with (self.folder / values.file).open("rb") as file:
            for number, length in enumerate(np.diff(offsets)):
                size = min(chunks.rows, self.count - number * chunks.rows) * self.row_bytes
                frame = file.read(length)
                try:
                    yield codec.decompress(frame, size, asbytes=True)
                except (OSError, pa.ArrowException) as error:
                    problem = f"chunk {number} does not decompress to {size} bytes ({error})"
                    raise self._damage(values, problem) from None

    def _map(self, entry: ArrayFile) -> Array:
        return StoredArray(self.folder, entry).array()

    def _damage(self, entry: ArrayFile, problem: str) -> ValueError:
        return ValueError(f"{self.folder / entry.file} is damaged: {problem}.")


def without_features(nodes: Nodes) -> Nodes:
    others = {name: entry for name, entry in nodes.attributes.items() if name != "x"}
    return dataclasses.replace(nodes, attributes=others, features=None)
