"""Triton's launches. A kernel is compiled for a real card, and its PTX runs on the CPU.

`STANDIN_ARCHITECTURE` chooses the card, which is 90 for an H100 by default.
"""

import ctypes
import os
import struct

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.standin.compiling import load_kernel
from tests.standin.counting import longest_loops, narrowest_loads, totals
from tests.standin.memory import blocks_of, map_tensors, on_host, tensors_in
from tests.standin.operators import note, save_for_capture
from tests.standin.order import FaultError, backend, lock
from tests.standin.ptx import Translation

_compile = triton.JITFunction.run
_launchers = {}


class _Extent(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64) for name in ("begin", "end", "loaded", "stored", "narrowest_load")
    )


class _Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return None

    def get_current_target(self):
        return GPUTarget("cuda", int(os.environ.get("STANDIN_ARCHITECTURE", 90)), 32)


def install():
    triton.runtime.driver.set_active(_Driver())
    triton.JITFunction.run = _launch


def _launch(kernel, *arguments, grid, warmup, **options):
    with lock:
        compiled = _compile(kernel, *arguments, grid=grid, warmup=True, **options)
        if compiled.hash not in _launchers:
            code = Translation(compiled.asm["ptx"])
            sizes = {"THREADS": code.threads, "REGISTERS": len(code.registers)}
            shared = compiled.metadata.shared
            _launchers[compiled.hash] = load_kernel(code.body, SHARED=shared, **sizes)
    name, device = compiled.name, torch.cuda.current_device()
    for tensor in tensors_in(arguments):
        if tensor.is_cpu and tensor.data_ptr() and not backend.is_pinned(tensor.data_ptr(), 1):
            raise FaultError(
                f"{name}: Pointer argument cannot be accessed from Triton (cpu tensor?)"
            )
        if tensor.is_cuda and tensor.device.index != device:
            raise FaultError(f"{name} is launched on cuda:{device}, but reads {tensor.device}.")
    given, stream = (
        dict(zip(kernel.arg_names, arguments, strict=True)),
        backend.current_stream(device),
    )
    on_link = {key for key, value in given.items() if torch.is_tensor(value) and value.is_cpu}
    with lock, torch._C._AutoDispatchBelowADInplaceOrView():
        used, hosted = blocks_of(arguments), map_tensors(on_host, given)
        save_for_capture(stream, used)
        written = blocks_of([given[key] for key in _run(compiled, grid, hosted, on_link)])
        note(stream, name, used, written, lambda: _run(compiled, grid, hosted, on_link))


def _run(compiled, grid, arguments, on_link):
    """Runs the kernel on CPU tensors, and returns the names of those that it wrote to."""
    kinds = compiled.src.signature
    words = [
        _bits(kinds[key], value) for key, value in arguments.items() if kinds[key] != "constexpr"
    ]
    storages = {key: a.untyped_storage() for key, a in arguments.items() if torch.is_tensor(a)}
    ranges = [(a.data_ptr(), a.data_ptr() + a.nbytes()) for a in storages.values()]
    extents, turns = (_Extent * len(ranges))(*ranges), ctypes.c_uint64()
    fault = _launchers[
        compiled.hash
    ](
        (ctypes.c_uint64 * (len(words) + 2))(*words),  # Triton adds two pointers of its own.
        (ctypes.c_int * 3)(*(*grid, 1, 1)[:3]),
        extents,
        len(extents),
        ctypes.byref(turns),
    )
    if fault:
        problem = "a warp diverged" if fault == 1 else f"illegal address {fault % 2**63:#x}"
        raise FaultError(f"{compiled.name}: {problem}.")
    longest_loops[compiled.name] = max(longest_loops[compiled.name], turns.value)
    for key, extent in zip(storages, extents, strict=True):
        totals["bytes_to_device" if key in on_link else "kernel_bytes"] += (
            extent.loaded + extent.stored
        )
        if size := extent.narrowest_load:
            narrowest_loads[compiled.name, key] = min(
                size, narrowest_loads.get((compiled.name, key), size)
            )
    return [key for key, extent in zip(storages, extents, strict=True) if extent.stored]


def _bits(kind, value):
    if kind[0] == "*":
        return value.data_ptr()
    return struct.unpack("I", struct.pack("f", value))[0] if kind == "fp32" else int(value) % 2**64
