"""This module finds a file's own pages behind a copy-on-write mapping of it.

Page-locking such a mapping makes Linux copy every page, once for each process. A read-only mapping
of the same file can be locked in place, and holds the same values until something is written.
"""

import weakref

import numpy as np
import psutil

from salient._arrays import Array

_read_only_at: dict[int, Array] = {}


def pair_mappings(copy_on_write: Array, read_only: Array) -> None:
    """Notes that the two flat arrays map the same file, for as long as the first lives."""
    address = copy_on_write.ctypes.data
    _read_only_at[address] = read_only
    weakref.finalize(copy_on_write, _read_only_at.pop, address, None).atexit = False


def in_file_pages(array: Array) -> Array | None:
    """Returns the same view of the read-only mapping, unless it has none or was written to."""
    for start, read_only in _read_only_at.copy().items():
        offset = array.ctypes.data - start
        if 0 <= offset < read_only.nbytes and not _has_own_pages(start, read_only.nbytes):
            return np.ndarray(array.shape, array.dtype, read_only, offset, array.strides)
    return None


def _has_own_pages(start: int, size: int) -> bool:
    """Tells whether a write has copied any page in this range. Linux sees even NumPy's writes."""
    return any(
        region.anonymous + region.swap > 0
        for region in psutil.Process().memory_maps(grouped=False)
        if start <= int(region.addr.partition("-")[0], 16) < start + size
    )
