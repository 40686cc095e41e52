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
