"""Every call that depends on the device. The tests put a simulated device behind this interface."""

import contextlib
from collections.abc import Iterator
from typing import Any

import psutil
import torch
from torch import Tensor

from salient._checks import brief, warn

_STREAMING_TYPES = ("cuda", "xpu")


class Accelerator:
    """A device with streams, events and pinned memory."""

    pins = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def bind_thread(self) -> None:
        """Without this, a new thread's first pinned allocation may claim memory on device 0."""
        torch.accelerator.set_device_index(self.device.index)

    def empty_pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def is_pinned(self, tensor: Tensor) -> bool:
        return tensor.is_pinned()

    def holds(self, tensor: Tensor) -> bool:
        return tensor.device == self.device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def upload(self, value: Any) -> Any:
        """Copies on the current stream, without waiting."""
        return value.to(self.device, non_blocking=True)

    def new_stream(self) -> Any:
        return torch.Stream(self.device)

    def current_stream(self) -> Any:
        return torch.accelerator.current_stream(self.device)

    @contextlib.contextmanager
    def use(self, stream: Any) -> Iterator[None]:
        """Not `with stream`, which keeps what it restores on the stream that threads may share."""
        index, before = torch.accelerator.current_device_index(), self.current_stream()
        torch.accelerator.set_stream(stream)
        try:
            yield
        finally:
            torch.accelerator.set_stream(before)
            torch.accelerator.set_device_index(index)

    def mark(self, stream: Any) -> Any:
        """An event that notes when the stream reaches it. `elapsed_time` is in milliseconds."""
        event = torch.Event(self.device, enable_timing=True)
        event.record(stream)
        return event

    def free_bytes(self) -> int:
        module = torch.get_device_module(self.device)
        unused = module.memory_reserved(self.device) - module.memory_allocated(self.device)
        return int(module.mem_get_info(self.device)[0] + unused)


class _InstantStream:
    """A stream, and its events, on which all work is done by the time it has been issued."""

    def record_event(self) -> "_InstantStream":
        return self

    def query(self) -> bool:
        return True

    def wait_event(self, event: "_InstantStream") -> None:
        pass

    def synchronize(self) -> None:
        pass


class Host(Accelerator):
    """The CPU as a device: the same code runs, with nothing to pin, copy or wait for."""

    pins = False

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def bind_thread(self) -> None:
        pass

    def upload(self, value: Any) -> Any:
        # Blocking, since the source may be on a GPU and the result is read at once.
        return value.to(self.device)

    def new_stream(self) -> Any:
        return _InstantStream()

    def current_stream(self) -> Any:
        return _InstantStream()

    @contextlib.contextmanager
    def use(self, stream: Any) -> Iterator[None]:
        yield

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available


def open_device(value: Any) -> Accelerator:
    """The device that the user named as `device`."""
    try:
        device = torch.device(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"device must be one of this machine's, like 'cuda:0' or 'cpu', but is {brief(value)}."
        ) from error
    if device.type == "cpu":
        return Host()
    if device.type not in _STREAMING_TYPES:
        raise ValueError(
            f"device is {value!r}, but copying ahead needs one of {list(_STREAMING_TYPES)}. Leave "
            f"device out, and call batch.to({device.type!r}) in the loop."
        )
    count = torch.accelerator.device_count() if _present_type() == device.type else 0
    if (device.index or 0) >= count:
        remedy = (
            f"Choose an index below {count}."
            if count
            else "Use device='cpu', or a build of torch and a driver for it."
        )
        raise ValueError(
            f"device is {value!r}, but torch {torch.__version__} finds {count} {device.type} "
            f"devices. {remedy}"
        )
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    return Accelerator(torch.device(device.type, index))


def open_for_pinning() -> Accelerator | None:
    """The current accelerator. Without one, this warns as torch does."""
    if (kind := _present_type()) in _STREAMING_TYPES:
        return open_device(kind)
    warn("pin_memory=True has no effect, since torch finds no accelerator with pinned memory.")
    return None


def _present_type() -> str | None:
    present = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return None if present is None else present.type
