"""What this process holds, for telling whether it grows."""

import ctypes
import gc
import itertools
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

_MAPS = Path("/proc/self/maps")


class Usage(NamedTuple):
    kilobytes: int
    python_blocks: int
    mappings: int
    threads: int
    descriptors: int

    @classmethod
    def now(cls):
        gc.collect()
        time.sleep(0.05)  # A thread outlives its join by a moment.
        # glibc keeps freed memory, in an arena for each of many threads.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        process = psutil.Process()
        memory = process.memory_info()
        return cls(
            (memory.rss - getattr(memory, "shared", 0)) // 1000,
            sys.getallocatedblocks(),
            len(_MAPS.read_bytes().splitlines()) if _MAPS.exists() else 0,
            process.num_threads(),
            process.num_fds(),
        )

    def __sub__(self, other):
        return Usage(*(own - theirs for own, theirs in zip(self, other, strict=True)))


# The same however long a run is, so a longer one finds smaller leaks.
SLACK = Usage(kilobytes=20_000, python_blocks=1500, mappings=60, threads=0, descriptors=0)


def assert_flat(step, count, warm_up):
    """Calls `step` with `warm_up` numbers, which fill caches and pools, and then `count` more."""
    usages = []
    for numbers in itertools.pairwise([0, warm_up, warm_up + count // 2, warm_up + count]):
        for number in range(*numbers):
            step(number)
        usages.append(Usage.now())
    start, halfway, end = usages
    print(f"\n{count} steps added {end - start}, the second half {end - halfway}")
    # Memory counts from halfway, since pools that are still filling level off and a leak does not.
    growth = (end - start)._replace(kilobytes=(end - halfway).kilobytes)
    assert all(grown <= slack for grown, slack in zip(growth, SLACK, strict=True)), growth
