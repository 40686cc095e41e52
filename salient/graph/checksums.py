"""This module computes checksums of users' arrays, to detect writes that torch does not count."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xxhash

from salient._arrays import Array
from salient._system import default_threads

_BLOCK_BYTES = 16 << 20


def checksum(array: Array) -> bytes:
    """Returns a hash of the array. It reads every value, at about the speed of the memory."""
    if array.ndim > 1 and array[:1].nbytes > _BLOCK_BYTES:  # Such as the rows of an edge_index.
        digests = list(map(checksum, array))
    elif array.nbytes <= _BLOCK_BYTES:
        digests = [_digest(array)]
    else:
        with ThreadPoolExecutor(default_threads()) as pool:
            blocks = np.array_split(array, array.nbytes // _BLOCK_BYTES)
            digests = list(pool.map(_digest, blocks))
    return xxhash.xxh3_128_digest(repr((array.shape, array.dtype, digests)).encode())


def _digest(block: Array) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
