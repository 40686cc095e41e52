"""This module holds a loader's threads, buffers, stream and device memory in this process."""

import functools
import weakref
from typing import Any

from salient._arrays import Allocator, allocate_fresh
from salient._system import memory_share
from salient.features.caching import CacheSupply
from salient.graph.minibatch import Costs
from salient.pipeline import accelerator
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.buffers import BufferPool
from salient.pipeline.offload import Offload
from salient.pipeline.options import DeviceOptions
from salient.pipeline.pinning import PinnedMemory
from salient.pipeline.threads import WorkerSupply
from salient.sampling.engine import Engine

_PREFETCH_MEMORY_DIVISOR = 8
# A batch's Python objects take this much, however few its rows.
_LEAST_BATCH_BYTES = 16 << 10


class Window:
    """A window says how many batches may be prepared ahead, under a cap on their bytes."""

    def __init__(self) -> None:
        self.batches = 1
        self.batch_bytes = 0
        """This is the size of the largest recent batch. Until it is known, the window is 1."""

    def open(self, most_batches: int) -> None:
        self._most_batches = most_batches
        self._most_bytes = memory_share() // _PREFETCH_MEMORY_DIVISOR
        if self.batch_bytes > 0:
            self._resize()

    def observe(self, costs: Costs) -> None:
        # A node has at most an int64 id and tree, and an edge has two ends and an id.
        size = 16 * costs["nodes"] + 24 * costs["edges"] + costs["bytes_sliced"]
        self.batch_bytes = max(size, self.batch_bytes * 7 // 8, _LEAST_BATCH_BYTES)
        self._resize()

    def _resize(self) -> None:
        self.batches = max(1, min(self._most_batches, self._most_bytes // self.batch_bytes))


class Resources:
    """Resources are made on demand and never pickled, so a loader can move to another process."""

    def __init__(self, options: DeviceOptions) -> None:
        self.options = options
        self.device = None if options.device is None else accelerator.open_device(options.device)
        if options.pin_memory and self.device is not None and not self.device.pins:
            raise ValueError("pin_memory=True is for copies to a GPU, but device is the CPU.")
        self.cache_supply = None
        if options.feature_cache is not None and self.device is not None:
            self.cache_supply = CacheSupply(options.feature_cache, self.device)
        self.offload = Offload(options, self.device)
        self.workers = WorkerSupply()
        self.window = Window()
        self.epochs: weakref.WeakSet[Any] = weakref.WeakSet()
        self.engine: Engine | None = None
        """This is the host's sampler, whose scratch space `close` frees along with the buffers."""
        self._pool: BufferPool | None = None

    @functools.cached_property
    def pinner(self) -> Accelerator | None:
        """This is the device for which batches are pinned, or None if they are not pinned."""
        if self.device is not None:
            return self.device if self.device.pins else None
        return accelerator.open_for_pinning() if self.options.pin_memory else None

    @functools.cached_property
    def pinned(self) -> PinnedMemory | None:
        return None if self.pinner is None else PinnedMemory(self.pinner)

    @functools.cached_property
    def stream(self) -> Any:
        return None if self.device is None else self.device.new_stream()

    def allocator(self, *, is_reused: bool, is_seen_on_host: bool) -> Allocator:
        """Returns the allocator for a batch's tensors.

        The pinned pool serves only batches whose every copy we issue ourselves, since it cannot
        know when a user's copy is done.
        """
        if self.pinned is not None and (is_seen_on_host or self.device is None or not is_reused):
            return self.pinned
        if not is_reused:
            return allocate_fresh
        if self._pool is None:
            pinned = self.pinned
            self._pool = BufferPool.shared() if pinned is None else BufferPool(pinned.new_block, 1)
        return self._pool

    def close(self) -> None:
        for epoch in list(self.epochs):
            epoch.close()
        self.workers.close()
        self._pool = None
        if self.engine is not None:
            self.engine.release()
        self.offload.release()
        if self.cache_supply is not None:
            self.cache_supply.release()
