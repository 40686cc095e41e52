"""This module allocates pinned host memory through torch's allocator."""

import weakref
from collections.abc import Container
from typing import Any

import torch

from salient._arrays import Allocator, Array, Output, as_array
from salient._checks import size_text
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.traversal import is_bytes_on_host, map_leaves


class PinnedMemory(Allocator):
    """This allocator gives pinned tensors that are safe to hand to a user.

    Only torch's allocator knows of a user's own `non_blocking` copies, and it delays reusing memory
    until they are done.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._held: dict[int, int] = {}
        self.peak_bytes = 0

    def __call__(self, shape: tuple[int, ...], dtype: torch.dtype) -> Output:
        try:
            tensor = self._accelerator.empty_pinned(shape, dtype)
        except RuntimeError as error:
            size = torch.Size(shape).numel() * dtype.itemsize
            raise MemoryError(
                f"Could not pin {size_text(size)} of host memory on top of "
                f"{size_text(self._held_bytes())}. Lower batch_size, num_workers or "
                f"prefetch_factor, or leave out device and pin_memory. The cause: {error}"
            ) from error
        storage = tensor.untyped_storage()
        self._held[id(storage)] = tensor.nbytes
        weakref.finalize(storage, self._held.pop, id(storage)).atexit = False
        self.peak_bytes = max(self.peak_bytes, self._held_bytes())
        return Output(tensor, as_array(tensor))

    def new_block(self, size: int) -> Array:
        """Returns a pinned block of `size` bytes, for a `BufferPool`."""
        return self((size,), torch.uint8).array

    def pin_rest(self, batch: Any, spared: Container[int] = ()) -> Any:
        """Pins every tensor in `batch` that is not pinned yet, unless its `id` is in `spared`."""
        return map_leaves(batch, lambda value: value if id(value) in spared else self._pin(value))

    def _pin(self, value: Any) -> Any:
        if not is_bytes_on_host(value) or value.numel() == 0 or self._accelerator.is_pinned(value):
            return value
        return self(tuple(value.shape), value.dtype).tensor.copy_(value)

    def _held_bytes(self) -> int:
        return sum(self._held.copy().values())
