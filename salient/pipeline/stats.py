"""This module records what an epoch cost, and where."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

RangeObserver: TypeAlias = Callable[[str], contextlib.AbstractContextManager[Any]]

_NO_RANGE = contextlib.nullcontext()
_observer: RangeObserver | None = None


@dataclass
class LoaderStats:
    """These are the totals over the batches that an epoch has delivered so far.

    Times are in seconds. Those of sampling and slicing add up over the worker threads.
    """

    batches: int = 0
    nodes: int = 0
    edges: int = 0
    elapsed_seconds: float = 0.0
    """This is the time from `iter(loader)` to the latest request for a batch."""
    wait_seconds: float = 0.0
    """This is how much of the elapsed time the loop spent inside the loader."""
    sample_seconds: float = 0.0
    slice_seconds: float = 0.0
    read_seconds: float = 0.0
    """This is how much of the slicing time went to reading features from their file."""
    decompress_seconds: float = 0.0
    """This is how much of the slicing time went to decompressing features."""
    transform_seconds: float = 0.0
    transfer_seconds: float = 0.0
    """The host took this long to issue the device's copies and kernels, which
    run in the background."""
    bytes_sliced: int = 0
    bytes_copied: int = 0
    """This counts the bytes that were copied to the device."""
    cache_lookups: int = 0
    cache_hits: int = 0
    host_cache_lookups: int = 0
    host_cache_hits: int = 0
    bytes_read: int = 0
    reads: int = 0
    remote_rows: int = 0
    """This counts the rows that were fetched from the ranks that hold other parts."""
    remote_bytes: int = 0
    """This counts the bytes of the fetched rows, and of the ids that asked for them."""
    remote_cache_hits: int = 0
    remote_wait_seconds: float = 0.0
    """This is how much of the loop's wait was for other ranks."""
    serve_seconds: float = 0.0
    """This is how much of the loop's wait went to gathering rows for other ranks."""
    peak_pinned_bytes: int = 0
    """This is the most pinned memory that the loader held at once, before torch rounds it up."""
    sampled_on: str = "host"
    """This says where the batches were sampled: "host" or "device"."""

    @property
    def wait_share(self) -> float:
        """This is the fraction of the elapsed time that the loop spent inside the loader."""
        return self.wait_seconds / self.elapsed_seconds if self.elapsed_seconds else 0.0

    @property
    def cache_hit_rate(self) -> float:
        return self.cache_hits / self.cache_lookups if self.cache_lookups else 0.0

    @property
    def host_cache_hit_rate(self) -> float:
        return self.host_cache_hits / self.host_cache_lookups if self.host_cache_lookups else 0.0

    def _add(self, costs: Mapping[str, Any]) -> None:
        totals = vars(self)
        for name, value in costs.items():
            totals[name] += value


epoch_listeners: list[Callable[[LoaderStats], None]] = []
"""Each listener is given the statistics of every epoch, as the epoch starts."""


def profiler_range(name: str) -> contextlib.AbstractContextManager[Any]:
    """Returns a named range for `torch.profiler` traces, or a null context if none is recorded.

    Opening a real range costs more than making a small batch.
    """
    if (observer := _observer) is not None:
        return observer(name)
    if getattr(torch.autograd.profiler, "_is_profiler_enabled", True):
        return torch.profiler.record_function(name)
    return _NO_RANGE


def are_ranges_observed() -> bool:
    return _observer is not None


@contextlib.contextmanager
def observing_ranges(observer: RangeObserver) -> Iterator[None]:
    """Within the block, `observer` opens every thread's ranges in place of `torch.profiler`."""
    global _observer
    before, _observer = _observer, observer
    try:
        yield
    finally:
        _observer = before
