"""This module pools output buffers, which are used again once nothing refers to them."""

import math
import weakref
from collections.abc import Callable

import numpy as np
import torch

from salient import _native
from salient._arrays import Allocator, Array, Output, allocate_fresh, as_output, storage_dtype
from salient._system import memory_share

_IDLE_MEMORY_DIVISOR = 8
_MOST_IDLE_BLOCKS = 256
# Below this, malloc reuses memory by itself.
_LEAST_POOLED_BYTES = 128 << 10
# Below this, malloc usually still has the last epoch's blocks, which a short epoch notices.
_LEAST_MAPPED_BYTES = 8 << 20


def _host_block(size: int) -> Array:
    return np.empty(size, np.uint8) if size < _LEAST_MAPPED_BYTES else _native.empty_pages(size)


class BufferPool(Allocator):
    """A pool spares each batch the page faults of fresh memory, which cost more than filling it.

    Every tensor has a block to itself, and the block returns when the tensor's storage dies. A
    request never waits: while the user keeps batches, the pool makes new blocks.
    """

    _shared: "weakref.ref[BufferPool] | None" = None

    def __init__(
        self,
        new_block: Callable[[int], Array] = _host_block,
        least_pooled_bytes: int = _LEAST_POOLED_BYTES,
    ) -> None:
        self._new_block, self._least_pooled_bytes = new_block, least_pooled_bytes
        self._shelves = _Shelves(memory_share() // _IDLE_MEMORY_DIVISOR)

    @classmethod
    def shared(cls) -> "BufferPool":
        """Returns the process's common pool, which lives as long as someone holds it."""
        pool = None if cls._shared is None else cls._shared()
        if pool is None:
            cls._shared = weakref.ref(pool := cls())
        return pool

    def __call__(self, shape: tuple[int, ...], dtype: torch.dtype) -> Output:
        size = math.prod(shape) * dtype.itemsize
        if size < self._least_pooled_bytes:
            return allocate_fresh(shape, dtype)
        if (block := self._shelves.take(size)) is None:
            # The sizes of small batches vary more.
            block = self._new_block(size + max(size // 8, min(size // 3, 1 << 20)))
        # The tensor's storage holds this very array, so the two die together.
        lease = np.ndarray(shape, storage_dtype(dtype), block)
        self._shelves.lend(lease, block)
        return as_output(lease, dtype)

    def __del__(self) -> None:
        """Frees the idle blocks now, and the others as their tensors die."""
        self._shelves.clear()


class _Shelves:
    """This keeps track of a pool's idle blocks and of those that it has lent.

    It has no lock, since blocks may return from within any allocation. Instead, a block belongs to
    whoever pops it from a dict.
    """

    def __init__(self, most_idle_bytes: int) -> None:
        self._most_idle_bytes = most_idle_bytes
        self._idle: dict[int, Array] = {}
        """The idle blocks are kept in the order of their return."""
        self._lent: dict[int, tuple[object, Array]] = {}

    def take(self, size: int) -> Array | None:
        idle, outgrown = self._idle.copy(), None
        for key in reversed(idle):
            if size <= len(idle[key]) <= 2 * size and self._idle.pop(key, None) is not None:
                return idle[key]
            if size // 2 <= len(idle[key]) < size:
                outgrown = key
        if outgrown is not None:  # The new block takes its place.
            self._idle.pop(outgrown, None)
        return None

    def lend(self, lease: Array, block: Array) -> None:
        watch = weakref.ref(lease, self._take_back)
        self._lent[id(watch)] = watch, block

    def clear(self) -> None:
        self._lent.clear()
        self._idle.clear()

    def _take_back(self, watch: object) -> None:
        if (entry := self._lent.pop(id(watch), None)) is None:
            return
        self._idle[id(entry[1])] = entry[1]
        idle = self._idle.copy()
        size, count = sum(map(len, idle.values())), len(idle)
        for key, block in idle.items():  # The oldest go first.
            if size <= self._most_idle_bytes and count <= _MOST_IDLE_BLOCKS:
                break
            self._idle.pop(key, None)
            size, count = size - len(block), count - 1
