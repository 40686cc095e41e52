"""This module defines what samplers and row sources may ask of a device.

`pipeline/accelerator.py` implements it.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

Upload: TypeAlias = Callable[[Any], Any]
"""An upload starts a host tensor's copy to the device, and keeps it alive until that is done."""


class Device(Protocol):
    """A device allocates memory and runs work, always on its current stream."""

    device: torch.device
    pins: bool
    """This is False for the CPU, whose kernels read the host's memory without page-locking it."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor: ...

    def free_bytes(self) -> int: ...

    def download_later(self, tensor: Tensor) -> Tensor:
        """Returns a host copy of the tensor, which is filled once the stream gets to it."""

    def current_stream(self) -> Any: ...

    def wait_for(self, event: Any) -> None:
        """Makes the host wait, unless the event has passed."""

    def is_pinned(self, tensor: Tensor) -> bool: ...

    def lock(self, address: int, size: int, *, is_writable: bool) -> Callable[[], None]:
        """Page-locks host memory so that kernels can read it, until the result is called."""

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Records the launches, which must not vary, and returns a function that replays them.

        Recording may also run them once.
        """


def download(device: Device, tensor: Tensor) -> Tensor:
    """Copies a tensor to the host, and waits until it has arrived."""
    copy = device.download_later(tensor)
    device.wait_for(device.current_stream().record_event())
    return copy


def as_words(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns a flat view of a contiguous tensor as `dtype`.

    `view` alone refuses some tensors that have few elements.
    """
    return tensor.as_strided((tensor.numel(),), (1,)).view(dtype)


def require_same(made: Any, expected: Any, label: str, remedy: str) -> None:
    """Compares what the device made with the host's result. Tensors must have the same bits."""
    if isinstance(made, Tensor):
        is_same = made.shape == expected.shape and torch.equal(
            as_words(made, torch.uint8), as_words(expected, torch.uint8)
        )
    else:
        is_same = made == expected
    if not is_same:
        raise RuntimeError(
            f"The device's first batch differs from the host's in {label}. Unless data was changed "
            f"meanwhile, this is a fault in Salient, Triton or the driver. Use {remedy}."
        )
