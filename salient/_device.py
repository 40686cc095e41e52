"""What samplers and row sources may ask of a device. `pipeline/accelerator.py` provides it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

Upload: TypeAlias = Callable[[Any], Any]
"""Starts a host tensor's copy to the device, and keeps it alive until that is done."""


class Device(Protocol):
    """Work goes to the current stream."""

    device: torch.device
    pins: bool
    """False for the CPU, whose kernels read any of the host's memory as it is."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor: ...

    def free_bytes(self) -> int: ...

    def download_later(self, tensor: Tensor) -> Tensor:
        """A host copy that is filled once the stream gets there."""

    def current_stream(self) -> Any: ...

    def wait_for(self, event: Any) -> None:
        """Makes the host wait, unless the event has passed."""

    def is_pinned(self, tensor: Tensor) -> bool: ...

    def lock(self, address: int, size: int, *, is_writable: bool) -> Callable[[], None]:
        """Page-locks host memory so that kernels can read it, until the result is called."""

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A replay of the launches, which must not vary. They may also be run once."""


def download(device: Device, tensor: Tensor) -> Tensor:
    """The host waits for it."""
    copy = device.download_later(tensor)
    device.wait_for(device.current_stream().record_event())
    return copy


def as_words(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A flat view of a contiguous tensor. `view` alone refuses some that have few elements."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(dtype)


def require_same(made: Any, expected: Any, label: str, remedy: str) -> None:
    """Compares what the device made with the host's result. Tensors must have the same bits."""
    if isinstance(made, Tensor):
        is_same = made.shape == expected.shape and torch.equal(
            *(as_words(each, torch.uint8) for each in (made, expected))
        )
    else:
        is_same = made == expected
    if not is_same:
        raise RuntimeError(
            f"The device's first batch differs from the host's in {label}. Unless data was changed "
            f"meanwhile, this is a fault in Salient, Triton or the driver. Use {remedy}."
        )
