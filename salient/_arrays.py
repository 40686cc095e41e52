"""This module converts between torch tensors and the NumPy arrays that the native core uses."""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array: TypeAlias = NDArray[Any]

_NUMPY_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_TORCH_DTYPES = {numpy_dtype: dtype for dtype, numpy_dtype in _NUMPY_DTYPES.items()}
# Stand-ins, by size, for what NumPy lacks: bfloat16, the float8s and complex32.
_STAND_INS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class Output(NamedTuple):
    """An output is one block of memory, as the user's tensor and as the native core's array."""

    tensor: Tensor
    array: Array


class Allocator(Protocol):
    def __call__(self, shape: tuple[int, ...], dtype: torch.dtype) -> Output:
        """Returns uninitialised, contiguous memory."""


def storage_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """Returns the NumPy dtype that holds the bytes of `dtype`."""
    return _NUMPY_DTYPES[dtype if dtype in _NUMPY_DTYPES else _STAND_INS[dtype.itemsize]]


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype | None:
    return _TORCH_DTYPES.get(dtype)


def as_array(tensor: Tensor) -> Array:
    """Returns a view of a dense CPU tensor's bytes, which keeps them alive."""
    if tensor.dtype not in _NUMPY_DTYPES:
        tensor = tensor.view(_STAND_INS[tensor.dtype.itemsize])
    return tensor.numpy()


def as_bytes(rows: Array) -> Array:
    """Returns a view of a contiguous array as a matrix of bytes, with the same rows."""
    return rows.reshape(len(rows), math.prod(rows.shape[1:])).view(np.uint8)


def as_output(array: Array, dtype: torch.dtype) -> Output:
    tensor = torch.from_numpy(array)
    return Output(tensor if dtype in _NUMPY_DTYPES else tensor.view(dtype), array)


def allocate_fresh(shape: tuple[int, ...], dtype: torch.dtype) -> Output:
    """Allocates new memory on every call. This is the `Allocator` that reuses nothing."""
    return as_output(np.empty(shape, storage_dtype(dtype)), dtype)


def spans(starts: Array, counts: Array) -> Array:
    """Returns the ranges from each start up to that start plus its count, concatenated."""
    positions: Array = np.repeat(starts - np.cumsum(counts) + counts, counts)
    return positions + np.arange(len(positions))


def mixed_bits(*columns: Array) -> Array:
    """Returns a hash of each row of these columns of integers, as int64."""
    bits = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = scrambled(bits + np.uint64(0x9E3779B97F4A7C15) ^ column.astype(np.uint64))
    return bits.view(np.int64)


def scrambled(bits: Array) -> Array:
    """This is SplitMix64's finaliser, which maps uint64 one to one."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))
