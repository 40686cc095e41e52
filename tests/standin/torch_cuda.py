"""The rest of `torch.cuda`."""

import contextlib
import os
import types

import torch

from tests.standin.graphs import CUDAGraph, capturing
from tests.standin.memory import blocks
from tests.standin.operators import generators
from tests.standin.order import backend, state


def _memory():
    """By default it is small, so that what is larger stays on the host."""
    return int(os.environ.get("STANDIN_GIGABYTES", 2)) << 30


def _index(device=None):
    if device is not None and not isinstance(device, int):
        device = torch.device(device).index
    return torch._C._accelerator_getDeviceIndex() if device is None else device


def _exchange_device(index):
    before = _index()
    if index >= 0:
        torch._C._accelerator_setDeviceIndex(index)
    return before if index >= 0 else -1


class Stream(torch.Stream):
    def __new__(cls, device=None, priority=0):
        return super().__new__(cls, torch.device("cuda", _index(device)), priority=priority)


@contextlib.contextmanager
def _using(stream):
    with torch.cuda.device(stream.device):
        before = torch.accelerator.current_stream()
        torch.accelerator.set_stream(stream)
        try:
            yield
        finally:
            torch.accelerator.set_stream(before)


def _register(address, size, flags):
    if backend.is_pinned(address, size):
        return "part or all of the requested memory range is already mapped"
    backend.pin(address, size)
    return "no error"


def _seed(seed):
    for each in generators:
        each.manual_seed(int(seed))


def _allocated(device=None):
    return sum(e.host.nbytes() for e in list(blocks.values()) if e.stream // 1000 == _index(device))


_cudart = types.SimpleNamespace(
    cudaError=types.SimpleNamespace(success="no error"),
    cudaGetErrorString=str,
    cudaHostRegister=_register,
    cudaHostUnregister=backend.unpin,
)
_properties = types.SimpleNamespace(
    name="stand-in", major=9, minor=0, total_memory=_memory(), multi_processor_count=132
)


def install():
    vars(torch.cuda).update(
        _exchange_device=_exchange_device,
        _lazy_init=lambda: None,
        _maybe_exchange_device=_exchange_device,
        _sleep=lambda cycles: None,
        CUDAGraph=CUDAGraph,
        cudart=lambda: _cudart,
        current_device=_index,
        current_stream=lambda device=None: torch.accelerator.current_stream(_index(device)),
        device_count=lambda: 2,
        get_device_properties=lambda device=None: _properties,
        get_rng_state=lambda device=None: generators[_index(device)].get_state(),
        graph=capturing,
        is_available=lambda: True,
        is_bf16_supported=lambda **_: True,
        is_current_stream_capturing=lambda: state.capture is not None,
        manual_seed_all=_seed,
        mem_get_info=lambda device=None: (_memory() - _allocated(device), _memory()),
        memory_allocated=_allocated,
        memory_reserved=_allocated,
        set_device=lambda device: _exchange_device(_index(device)),
        set_rng_state=lambda state, device=None: generators[_index(device)].set_state(state),
        set_sync_debug_mode=lambda mode: setattr(state, "refuses_waits", mode == "error"),
        Stream=Stream,
        stream=_using,
        synchronize=lambda device=None: torch._C._accelerator_synchronizeDevice(_index(device)),
    )
    torch.backends.cuda.is_built = lambda: True
