"""What a loader holds in this process: threads, buffers, a stream and caches."""

import functools
import weakref
from typing import Any

from salient._arrays import Allocator, allocate_fresh
from salient.loader.caching import CacheSupply
from salient.loader.threads import WorkerSupply
from salient.pipeline import accelerator
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.buffers import BufferPool
from salient.pipeline.iterator import EpochIterator
from salient.pipeline.pinning import PinnedMemory
from salient.pipeline.prefetch import Window


class Resources:
    """Made on demand and never pickled, so that a loader can move to another process."""

    def __init__(self, device: Any, pin_memory: bool, feature_cache: Any) -> None:
        self.arguments = device, pin_memory, feature_cache
        self.device = None if device is None else accelerator.open_device(device)
        if feature_cache is not None and self.device is None:
            raise ValueError("feature_cache needs device, to say where the cache lies.")
        if pin_memory and self.device is not None and not self.device.pins:
            raise ValueError("pin_memory=True serves copies to a GPU, but device is the CPU.")
        self.cache_supply = None
        if feature_cache is not None and self.device is not None:
            self.cache_supply = CacheSupply(feature_cache, self.device)
        self.workers = WorkerSupply()
        self.window = Window(0)
        self.iterators: weakref.WeakSet[EpochIterator] = weakref.WeakSet()
        self._pin_memory = pin_memory
        self._pool: BufferPool | None = None

    @property
    def copies_to_device(self) -> bool:
        return self.device is not None and self.device.pins

    @functools.cached_property
    def pinner(self) -> Accelerator | None:
        """The device for which batches are pinned."""
        if self.device is not None:
            return self.device if self.device.pins else None
        return accelerator.open_for_pinning() if self._pin_memory else None

    @functools.cached_property
    def pinned(self) -> PinnedMemory | None:
        return None if self.pinner is None else PinnedMemory(self.pinner)

    @functools.cached_property
    def copy_stream(self) -> Any:
        return None if self.device is None else self.device.new_stream()

    def allocator(self, *, is_reused: bool, is_seen_on_host: bool) -> Allocator:
        """Our pinned pool serves only batches whose every copy we issue ourselves."""
        if self.pinned is not None and (is_seen_on_host or self.device is None or not is_reused):
            return self.pinned
        if not is_reused:
            return allocate_fresh
        if self._pool is None:
            self._pool = (
                BufferPool() if self.pinned is None else BufferPool(self.pinned.new_block, 1)
            )
        return self._pool

    def release_buffers(self) -> None:
        if self._pool is not None:
            self._pool.release()

    def close(self) -> None:
        for iterator in list(self.iterators):
            iterator.close()
        self.workers.close()
        self.release_buffers()
        if self.cache_supply is not None:
            self.cache_supply.release()
