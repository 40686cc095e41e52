"""This module reads the kernel's account of a thread's time, to reveal a mapped file's reads."""

import contextlib
import os
import resource
import time
import weakref
from typing import NamedTuple

_BLOCK_BYTES = 512
# No disk takes longer over a page, so the rest of such a wait was for something else.
_LONGEST_FAULT_SECONDS = 0.05


class Usage(NamedTuple):
    """A usage holds a thread's totals, or the difference between two readings of them."""

    seconds: float
    user_seconds: float = 0.0
    queued_seconds: float = 0.0
    """The thread was ready to run for this long, but had no core."""
    faults: int = 0
    """This counts the page faults that waited for a disk."""
    disk_bytes: int = 0

    def without(self, other: "Usage") -> "Usage":
        return Usage._make(ours - theirs for ours, theirs in zip(self, other, strict=True))

    @property
    def paging_seconds(self) -> float:
        """This estimates what page faults took in the kernel and on the disk.

        It includes a proportional amount of the time spent waiting for a core.
        """
        unqueued = self.seconds - self.queued_seconds
        paging = min(unqueued - self.user_seconds, self.faults * _LONGEST_FAULT_SECONDS)
        return self.seconds * paging / unqueued if paging > 0 else 0.0


class UsageMeter:
    """A meter reads the usage of the thread that made it. Only Linux tells more than the time."""

    def __init__(self) -> None:
        # The file stays open, since each system call gives up the GIL and may wait to get it back.
        self._scheduler_totals: int | None = None
        with contextlib.suppress(OSError):
            self._scheduler_totals = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            weakref.finalize(self, os.close, self._scheduler_totals)

    def read(self) -> Usage:
        if not hasattr(resource, "RUSAGE_THREAD"):
            return Usage(time.perf_counter())
        totals, queued = resource.getrusage(resource.RUSAGE_THREAD), 0.0
        if self._scheduler_totals is not None:
            queued = int(os.pread(self._scheduler_totals, 128, 0).split()[1]) / 1e9
        disk_bytes = totals.ru_inblock * _BLOCK_BYTES
        return Usage(time.perf_counter(), totals.ru_utime, queued, totals.ru_majflt, disk_bytes)
