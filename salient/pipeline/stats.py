"""What an epoch cost, and where."""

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
    """Totals over the batches that an epoch has delivered so far.

    Times are in seconds. Those of sampling and slicing add up over the worker threads.
    """

    batches: int = 0
    nodes: int = 0
    edges: int = 0
    elapsed_seconds: float = 0.0
    """From `iter(loader)` to the latest request for a batch."""
    wait_seconds: float = 0.0
    """The part of that which the loop spent inside the loader."""
    sample_seconds: float = 0.0
    slice_seconds: float = 0.0
    read_seconds: float = 0.0
    """The part of slicing spent reading features from their file."""
    decompress_seconds: float = 0.0
    """The part of slicing spent decompressing them."""
    transform_seconds: float = 0.0
    transfer_seconds: float = 0.0
    """The host's time to issue the device's copies and kernels, which run in the background."""
    bytes_sliced: int = 0
    bytes_copied: int = 0
    """To the device."""
    cache_lookups: int = 0
    cache_hits: int = 0
    host_cache_lookups: int = 0
    host_cache_hits: int = 0
    bytes_read: int = 0
    reads: int = 0
    remote_rows: int = 0
    """Fetched from the ranks that hold other parts."""
    remote_bytes: int = 0
    """Of those rows, and of the ids that asked for them."""
    remote_cache_hits: int = 0
    remote_wait_seconds: float = 0.0
    """The part of the loop's wait that was for other ranks."""
    serve_seconds: float = 0.0
    """The part that went to gathering rows for them."""
    peak_pinned_bytes: int = 0
    """The most pinned memory that the loader held at once, before any rounding up by torch."""
    sampled_on: str = "host"
    """Or "device"."""

    @property
    def wait_share(self) -> float:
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
"""Each is given the statistics of every epoch, as it starts."""


def profiler_range(name: str) -> contextlib.AbstractContextManager[Any]:
    """A named range in `torch.profiler` traces. Opening one costs more than a small batch."""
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
