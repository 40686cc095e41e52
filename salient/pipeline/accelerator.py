"""This module holds every call that depends on the device, so that tests can simulate one."""

import contextlib
import gc
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import torch
from torch import Tensor

from salient._checks import brief, size_text, warn

_STREAMING_TYPES = ("cuda", "xpu")
_LOCK_FLAGS = 0x1 | 0x2  # cudaHostRegisterPortable and cudaHostRegisterMapped
_LOCK_READ_ONLY = 0x8
_LEAST_CAPABILITY = 7, 0
# torch allows one capture in a process, during which no thread may wait for the whole device.
_capturing = threading.RLock()


class Accelerator:
    """An accelerator is a device with streams, events and pinned memory."""

    pins = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def bind_thread(self) -> None:
        """Makes this device current on the calling thread.

        Otherwise a new thread's first pinned allocation may claim memory on device 0.
        """
        torch.accelerator.set_device_index(self.device.index)

    def empty_pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def is_pinned(self, tensor: Tensor) -> bool:
        return tensor.is_pinned()

    def holds(self, tensor: Tensor) -> bool:
        return tensor.device == self.device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        try:
            return torch.empty(shape, dtype=dtype, device=self.device)
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"The loader needs {size_text(math.prod(shape) * dtype.itemsize)} more, but "
                f"{self.device} has {size_text(self.free_bytes())} free. Lower batch_size, "
                "num_neighbors or feature_cache."
            ) from error

    def upload(self, value: Any) -> Any:
        """Copies `value` to the device on the current stream, without waiting."""
        return value.to(self.device, non_blocking=True)

    def download_later(self, tensor: Tensor) -> Tensor:
        """Starts a copy to the host, which may be read only once the stream has done it."""
        return tensor.to("cpu", non_blocking=True)  # torch pins the result.

    def wait_for(self, event: Any) -> None:
        if not event.query():
            event.synchronize()

    def new_stream(self) -> Any:
        """Returns a stream that outranks the model's, since the host needs its results first."""
        return torch.Stream(self.device, priority=-1)

    def current_stream(self) -> Any:
        return torch.accelerator.current_stream(self.device)

    @contextlib.contextmanager
    def use(self, stream: Any) -> Iterator[None]:
        """Makes `stream` current within the block.

        `with stream` would not do: it saves the previous stream on `stream`, which threads may
        share.
        """
        with self._as_current():
            before = self.current_stream()
            torch.accelerator.set_stream(stream)
            try:
                yield
            finally:
                torch.accelerator.set_stream(before)

    def _as_current(self) -> Any:
        """Returns a context in which this device is current.

        Unlike `set_device_index`, it claims no memory on the device to which it returns.
        """
        return torch.get_device_module(self.device).device(self.device.index)

    def mark(self, stream: Any) -> Any:
        """Records a timing event on `stream`. The event's `elapsed_time` is in milliseconds."""
        event = torch.Event(self.device, enable_timing=True)
        event.record(stream)
        return event

    def free_bytes(self) -> int:
        module = torch.get_device_module(self.device)
        unused = module.memory_reserved(self.device) - module.memory_allocated(self.device)
        return int(module.mem_get_info(self.device)[0] + unused)

    def why_no_kernels(self, are_interpreted: bool) -> str | None:
        """Returns why Triton's kernels cannot run here, as the end of a sentence, or
        None if they can."""
        if self.device.type != "cuda" or torch.version.hip:
            return f"needs an NVIDIA GPU, but device is {self.device}"
        if are_interpreted:
            return "cannot use a GPU while TRITON_INTERPRET is set"
        if torch.cuda.get_device_capability(self.device) < _LEAST_CAPABILITY:
            return (
                f"needs a V100 or a later GPU, but has a {torch.cuda.get_device_name(self.device)}"
            )
        try:
            import triton

            with self._as_current():
                triton.runtime.driver.active.get_current_target()  # Builds Triton's launcher.
        except Exception as error:
            return f"needs a C compiler and Python's headers for Triton, which says: {error}"
        return None

    def lock(self, address: int, size: int, *, is_writable: bool) -> Callable[[], None]:
        """Page-locks host memory so that kernels can read it, and returns what unlocks it."""
        runtime, process = torch.cuda.cudart(), os.getpid()
        flags = _LOCK_FLAGS if is_writable else _LOCK_FLAGS | _LOCK_READ_ONLY
        # CUDA keeps a failure for the thread's next kernel to report, so a new thread takes it.
        with ThreadPoolExecutor(1, initializer=self.bind_thread) as thread:
            status = thread.submit(runtime.cudaHostRegister, address, size, flags).result()
        if status != runtime.cudaError.success:
            raise OSError(runtime.cudaGetErrorString(status))

        def unlock() -> None:
            if os.getpid() == process:  # A forked child cannot use CUDA.
                with _capturing, self._as_current():
                    torch.cuda.synchronize()
                    runtime.cudaHostUnregister(address)

        return unlock

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Records `launches` as a CUDA graph, and returns the function that replays it."""
        launches()  # A kernel's first launch compiles and loads it, which a capture forbids.
        graph = torch.cuda.CUDAGraph()
        # This must not be a loader's stream, on which a worker that frees pinned memory records
        # events. torch hands its streams out in turn, from a pool for each priority.
        stream = torch.cuda.Stream(self.device, priority=-2)
        with _capturing:
            collects = gc.isenabled()
            gc.disable()  # A finalizer's CUDA call on this thread would spoil the capture.
            try:
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    launches()
            finally:
                if collects:
                    gc.enable()
        return graph.replay


class _InstantStream:
    """This stands for a stream, and for its events, on which work is done once it is issued."""

    def record_event(self) -> "_InstantStream":
        return self

    def query(self) -> bool:
        return True

    def wait_event(self, event: "_InstantStream") -> None:
        pass

    def synchronize(self) -> None:
        pass


_INSTANT = _InstantStream()


class Host(Accelerator):
    """This treats the CPU as a device: the same code runs, with nothing to pin,
    copy or wait for."""

    pins = False

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def bind_thread(self) -> None:
        pass

    def upload(self, value: Any) -> Any:
        # The copy blocks, since the source may be on a GPU and the result is read at once.
        return value.to(self.device)

    def download_later(self, tensor: Tensor) -> Tensor:
        return tensor

    def new_stream(self) -> Any:
        return _INSTANT

    current_stream = new_stream

    @contextlib.contextmanager
    def use(self, stream: Any) -> Iterator[None]:
        yield

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

    def why_no_kernels(self, are_interpreted: bool) -> str | None:
        return None if are_interpreted else "needs a GPU, or TRITON_INTERPRET=1 when Python starts"

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        return launches


def open_device(value: Any) -> Accelerator:
    """Checks the user's `device` argument, and returns that device."""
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
    """Returns the current accelerator. If there is none, it warns as torch
    does and returns None."""
    if (kind := _present_type()) in _STREAMING_TYPES:
        return open_device(kind)
    warn("pin_memory=True has no effect, since torch finds no accelerator with pinned memory.")
    return None


def _present_type() -> str | None:
    present = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return None if present is None else present.type
