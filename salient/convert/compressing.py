"""This module compresses rows in chunks that can be read independently."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from salient._arrays import Array
from salient.convert.options import CODEC
from salient.convert.streams import map_in_threads
from salient.store.manifest import ArrayFile, Chunks
from salient.store.writing import StoreWriter

# Reading one row costs its whole chunk, and smaller chunks compress worse.
_CHUNK_BYTES = 8 << 10
# This covers a chunk's offset, and the bytes that zstd adds to 8 KiB that it cannot compress.
_CHUNK_OVERHEAD = 32


def most_compressed_bytes(size: int) -> int:
    """Returns an upper bound on the compressed size of `size` bytes of rows."""
    # Every chunk but the last is over half full.
    return size + _CHUNK_OVERHEAD * (2 * size // _CHUNK_BYTES + 1)


def write_chunks(
    writer: StoreWriter, name: str, blocks: Iterable[Array], row_bytes: int, level: int
) -> tuple[ArrayFile, Chunks]:
    """Writes the rows compressed, and returns their file and the index of its chunks."""
    rows = max(1, _CHUNK_BYTES // row_bytes)
    compress = functools.partial(_compress, rows=rows, level=level)
    with writer.open(name, "uint8") as values, writer.open(f"{name}.offsets", "int64") as offsets:
        offsets.append(np.zeros(1))
        for frames in map_in_threads(compress, _whole_chunks(blocks, rows)):
            offsets.append(values.rows + np.cumsum([len(frame) for frame in frames]))
            values.append(np.frombuffer(b"".join(frames), np.uint8))
    return values.entry, Chunks(CODEC, rows, offsets.entry)


def _whole_chunks(blocks: Iterable[Array], rows: int) -> Iterator[Array]:
    """Regroups the rows into blocks of whole chunks, except that the last may be shorter."""
    rest = None
    for block in blocks:
        held = block if rest is None else np.concatenate([rest, block])
        whole, rest = np.split(held, [len(held) // rows * rows])
        if len(whole) > 0:
            yield whole
    if rest is not None and len(rest) > 0:
        yield rest


def _compress(block: Array, rows: int, level: int) -> list[bytes]:
    import pyarrow as pa  # Only compressed stores need it.

    codec = pa.Codec(CODEC, level)
    chunks = (block[start : start + rows] for start in range(0, len(block), rows))
    return [codec.compress(chunk.tobytes(), asbytes=True) for chunk in chunks]
