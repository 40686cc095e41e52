"""Output buffers that are used again once nothing refers to them."""

import functools
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable

import numpy as np
import torch

from salient import _native
from salient._arrays import Allocator, Array, Output, allocate_fresh, as_output, storage_dtype

# Below this, malloc reuses memory by itself.
_LEAST_POOLED_BYTES = 128 << 10
# Below this, malloc usually still has the last epoch's blocks, which a short epoch notices.
_LEAST_MAPPED_BYTES = 8 << 20


def _host_block(size: int) -> Array:
    return np.empty(size, np.uint8) if size < _LEAST_MAPPED_BYTES else _native.empty_pages(size)


class BufferPool(Allocator):
    """Spares each batch the page faults of fresh memory, which cost more than filling it.

    Every tensor has a block to itself, and the block returns when the tensor's storage dies. A
    request never waits: while the user keeps batches, the pool makes new blocks.
    """

    def __init__(
        self,
        new_block: Callable[[int], Array] = _host_block,
        least_pooled_bytes: int = _LEAST_POOLED_BYTES,
    ) -> None:
        self._new_block = new_block
        self._least_pooled_bytes = least_pooled_bytes
        # No lock: a deque's ends are atomic, and blocks may return from within any allocation.
        self._idle: defaultdict[Hashable, deque[Array]] = defaultdict(deque)
        self._leased: dict[int, tuple[object, deque[Array], Array]] = {}
        self._on_death = functools.partial(_shelve, self._leased)

    def __call__(self, purpose: Hashable, shape: tuple[int, ...], dtype: torch.dtype) -> Output:
        size = math.prod(shape) * dtype.itemsize
        if size < self._least_pooled_bytes:
            return allocate_fresh(purpose, shape, dtype)
        shelf = self._idle[purpose]
        try:
            block = shelf.pop()
        except IndexError:
            block = None
        if block is None or not size <= len(block) <= 2 * size:
            del block  # First, so that the old and the new are never held together.
            # The sizes of small batches vary more.
            block = self._new_block(size + max(size // 8, min(size // 3, 1 << 20)))
        # The tensor's storage holds this very array, so the two die together.
        lease = np.ndarray(shape, storage_dtype(dtype), block)
        watch = weakref.ref(lease, self._on_death)
        self._leased[id(watch)] = watch, shelf, block
        return as_output(lease, dtype)

    def release(self) -> None:
        """Frees the idle blocks now, and the others as their tensors die."""
        self._idle = defaultdict(deque)
        self._leased.clear()

    __del__ = release


def _shelve(leased: dict[int, tuple[object, deque[Array], Array]], watch: object) -> None:
    if (entry := leased.pop(id(watch), None)) is not None:
        entry[1].append(entry[2])
