"""This module finds out how many cores and how much memory this process may use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MOST_THREADS = 16
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def default_threads() -> int:
    """Returns how many threads this process should use.

    The launcher's cores are divided among the local ranks, within this process's affinity and
    cgroups.
    """
    usable = len(usable_cores())
    cores = min([max(usable, _launchers_cores()), *(math.ceil(quota) for quota in _cpu_quotas())])
    return max(1, min(usable, cores // _local_ranks(), _MOST_THREADS))


def memory_share() -> int:
    """Returns the bytes that this process may use: `total_memory` divided among the local ranks."""
    return total_memory() // _local_ranks()


def free_memory() -> int:
    """Returns how many more bytes this process may take.

    That is the free memory divided among the local ranks, but at most what is left of
    `memory_share`.
    """
    usage = psutil.Process().memory_info()
    held = usage.rss - getattr(usage, "shared", 0)  # Mapped files give way to other needs.
    return int(
        max(0, min(psutil.virtual_memory().available // _local_ranks(), memory_share() - held))
    )


@functools.cache
def total_memory() -> int:
    """Returns the machine's memory in bytes, or the limit of this process's cgroups if lower."""
    limits = [
        *_cgroup_numbers("", "memory.max"),
        *_cgroup_numbers("memory", "memory.limit_in_bytes"),
    ]
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)])


def _local_ranks() -> int:
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, int(ranks)) if ranks.isdecimal() else 1


def _launchers_cores() -> int:
    """Counts the parent process's cores, which exceed a rank's if each is bound to a few of
    them."""
    try:
        return len(os.sched_getaffinity(os.getppid()))
    except (AttributeError, OSError):
        return 0


def _cpu_quotas() -> Iterator[float]:
    for quota, period in _cgroup_numbers("", "cpu.max"):
        yield quota / period
    for quota, period in _cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        yield quota / period


def _cgroup_numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """Yields the numbers in the named files, for each enclosing cgroup that sets a limit.

    Version 2 cgroups have the empty string as their controller.
    """
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            folder = _CGROUP_ROOT / controller / group
            words = [word for name in names for word in _read(folder / name).split()]
            if words and all(word.isdecimal() for word in words):  # No limit is "max" or -1.
                yield [int(word) for word in words]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
