"""Reading scattered pieces of a file of features."""

import contextlib
import errno
import fcntl
import os
import time
import weakref
from collections import deque
from pathlib import Path

from salient import _native
from salient._arrays import Array
from salient.features.slicing import Slicing

# Reads under way per thread, and the largest gap that costs less to read than to skip.
_DIRECT = 64, 16 << 10
_THROUGH_PAGE_CACHE = 1, 0


class FeatureFile:
    """Any number of threads may read at once. It stays the same file if its store is replaced."""

    def __init__(self, path: Path, *, is_direct: bool) -> None:
        """Direct reads pass the page cache by, where the file system allows that."""
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._settings = _DIRECT if is_direct and self._make_direct() else _THROUGH_PAGE_CACHE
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
        slicing.costs["read_seconds"] += time.perf_counter() - started
        slicing.costs["bytes_read"] += bytes_read
        slicing.costs["reads"] += reads

    def _make_direct(self) -> bool:
        with contextlib.suppress(OSError):
            if hasattr(os, "O_DIRECT"):
                fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_DIRECT)
                return True
            if hasattr(fcntl, "F_NOCACHE"):  # macOS
                fcntl.fcntl(self._descriptor, fcntl.F_NOCACHE, 1)
                return True
        return False
