"""This module lets a device read the host's arrays, by copying or by page-locking them."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import size_text
from salient._device import Device
from salient._limits import require_memory
from salient._system import total_memory

# Up to this size, malloc may put other data on an array's pages, and a copy takes milliseconds.
MOST_COPIED_BYTES = 32 << 20
# The model's needs are not known yet, so a copy leaves it the other half.
_SHARE_OF_FREE_MEMORY = 0.5


class _Extent(NamedTuple):
    address: int
    size: int

    def shared_with(self, other: "_Extent") -> int:
        """Returns the number of bytes in both extents, which is not positive if they are apart."""
        return min(sum(self), sum(other)) - max(self.address, other.address)


class Resident:
    """A resident is a whole host allocation, or a copy of it, that the device's kernels can
    read."""

    def __init__(self, array: Array, device: Device, *, is_copy: bool) -> None:
        self.is_copy = is_copy
        self._owner, self._extent = _allocation_of(array)
        # Through ctypes, since torch warns of an array that is read-only.
        view = (ctypes.c_uint8 * self._extent.size).from_address(self._extent.address)
        self._bytes = torch.from_numpy(np.ctypeslib.as_array(view))
        if is_copy:
            self._bytes = device.empty((self._extent.size,), torch.uint8).copy_(self._bytes)

    @property
    def has_moved(self) -> bool:
        """Tells whether `share_memory_()` has moved the tensor's bytes and freed the old ones."""
        is_torchs = isinstance(self._owner, torch.UntypedStorage)
        return is_torchs and self._owner.data_ptr() != self._extent.address

    def start_of(self, array: Array, dtype: torch.dtype) -> Tensor:
        """Returns the array's first element, for a kernel to use as a pointer.

        The pointer is valid only while this object lives.
        """
        offset = self.offset_of(array)
        return self._bytes[offset : offset + dtype.itemsize].view(dtype)

    def offset_of(self, array: Array) -> int:
        return int(array.ctypes.data - self._extent.address)


_shared: weakref.WeakValueDictionary[Hashable, Resident] = weakref.WeakValueDictionary()
_locked: dict[_Extent, tuple[weakref.ref[Resident], Callable[[], None]]] = {}
_sharing = threading.RLock()


def place_constant(array: Array, device: Device, label: str, remedy: str) -> Resident:
    """Makes an array that never changes readable by the device, once for all loaders.

    It is copied to the device if it fits, and page-locked otherwise.
    """
    extent = _allocation_of(array)[1]
    with _sharing:
        resident = _shared.get((extent, device.device))
        if resident is None:
            most = max(device.free_bytes() * _SHARE_OF_FREE_MEMORY, MOST_COPIED_BYTES)
            if device.pins and extent.size <= most:
                resident = Resident(array, device, is_copy=True)
            else:
                resident = _lock(array, device, label, remedy)
            _shared[extent, device.device] = resident
        return resident


def place_values(array: Array, device: Device, label: str, remedy: str) -> Resident:
    """Makes a user's array, which may change, readable by the device.

    A large array is page-locked and read in place. A small one is copied again on every call.
    """
    if device.pins and _allocation_of(array)[1].size <= MOST_COPIED_BYTES:
        return Resident(array, device, is_copy=True)
    return _lock(array, device, label, remedy)


def _lock(array: Array, device: Device, label: str, remedy: str) -> Resident:
    extent = _allocation_of(array)[1]
    if not device.pins:
        return Resident(array, device, is_copy=False)
    with _sharing:  # Memory can be locked only once, for every device.
        _unlock_unused()
        overlaps = [
            (locked.shared_with(extent), reference())
            for locked, (reference, _) in _locked.copy().items()
        ]
        for size, holder in overlaps:
            if size == extent.size and holder is not None:
                return holder
        resident = Resident(array, device, is_copy=False)
        is_ours = any(size > 0 for size, _ in overlaps)
        if not is_ours and device.is_pinned(resident._bytes):
            return resident
        # All ranks lock the same pages of a file that is mapped for reading.
        is_shared = not array.flags.writeable and extent.size <= total_memory()
        if not is_shared:
            require_memory(extent.size, f"Page-locking {label}", remedy)
        try:
            unlock = device.lock(*extent, is_writable=array.flags.writeable)
        except OSError as error:
            raise MemoryError(
                f"Could not page-lock the {size_text(extent.size)} of {label} ({error}). It may be "
                f"a mapped file, locked in part already, or over the system's limit. {remedy}"
            ) from error
        _locked[extent] = weakref.ref(resident), unlock
        weakref.finalize(resident, _unlock_unused).atexit = False
        return resident


def _unlock_unused() -> None:
    with _sharing:
        for extent, (reference, unlock) in _locked.copy().items():
            resident = reference()
            is_unused = resident is None or resident.has_moved
            if is_unused and _locked.pop(extent, None) is not None:
                unlock()


def _allocation_of(array: Array) -> tuple[Any, _Extent]:
    """Returns the owner of the array's memory and the whole of that allocation.

    The whole is needed because CUDA cannot copy a range that is only partly locked.
    """
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array.base, Tensor):
        storage = array.base.untyped_storage()
        return storage, _Extent(storage.data_ptr(), storage.nbytes())
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    first = array.ctypes.data + sum(span for span in spans if span < 0)
    return array, _Extent(first, sum(map(abs, spans)) + array.itemsize)
