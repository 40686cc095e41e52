"""This module reads scattered pieces of a file of features."""

import contextlib
import errno
import fcntl
import mmap
import os
import time
import warnings
import weakref
from collections import deque
from pathlib import Path

import numpy as np

from salient import _native
from salient._arrays import Array
from salient.features.slicing import Slicing

# Each pair is the reads in flight per thread, and the largest gap that is read and not skipped.
_DIRECT = 64, 16 << 10
_THROUGH_PAGE_CACHE = 1, 0
# A file system may demand these alignments of direct reads. A disk reads a whole page in any case.
_BLOCKS = [4096 << doublings for doublings in range(7)]


class FeatureFile:
    """Any number of threads may read this file at once. It stays open if its store is replaced."""

    def __init__(self, path: Path, *, is_direct: bool) -> None:
        """With `is_direct`, reads bypass the page cache, where the file system allows that."""
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        block = self._make_direct() if is_direct else None
        self._settings = (*_DIRECT, block) if block else (*_THROUGH_PAGE_CACHE, _BLOCKS[0])
        self._idle: deque[_native.ExtentReader] = deque()

    def read(
        self, begins: Array, sizes: Array, destinations: Array, out: Array, slicing: Slicing
    ) -> None:
        """Copies pieces, in ascending order, to their destinations among the bytes of `out`."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = _native.ExtentReader(self._descriptor, *self._settings)
        started = time.perf_counter()
        try:
            with slicing.trace("salient.read"):
                bytes_read, reads = reader.read(begins, sizes, destinations, out)
        except OSError as error:
            problem = f"Could not read features ({error.strerror})"
            raise OSError(error.errno, problem, str(self.path)) from None
        except IndexError as error:
            raise OSError(errno.EIO, f"Could not read features ({error})", str(self.path)) from None
        self._idle.append(reader)
        if reader.was_refused_a_queue:
            self._warn("the kernel refused a queue of reads (see the setting fs.aio-max-nr)")
        slicing.costs["read_seconds"] += time.perf_counter() - started
        slicing.costs["bytes_read"] += bytes_read
        slicing.costs["reads"] += reads

    def _make_direct(self) -> int | None:
        """Turns on direct reads, and returns the smallest block size that works, or else None."""
        if hasattr(fcntl, "F_NOCACHE"):  # macOS
            fcntl.fcntl(self._descriptor, fcntl.F_NOCACHE, 1)
            return _BLOCKS[0]
        pages = np.frombuffer(mmap.mmap(-1, 2 * _BLOCKS[-1]), np.uint8)
        aligned = pages[-pages.ctypes.data % _BLOCKS[-1] :].data
        for block in _BLOCKS:
            with contextlib.suppress(OSError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_DIRECT)
                os.preadv(self._descriptor, [aligned[:block]], 0)
                return block
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)
        self._warn("its file system refuses direct reads. Move the store to a local disk")
        return None

    def _warn(self, cause: str) -> None:
        warnings.warn(f"{self.path} is read slowly, a piece at a time: {cause}.", stacklevel=1)
