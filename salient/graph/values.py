"""This module reads users' ids, times and weights into checked NumPy arrays."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import INT64_MAX, brief
from salient._limits import BYTES_PER_SEED_NODE, require_memory


def check_dense(name: str, value: Tensor) -> None:
    if value.layout != torch.strided or value.is_meta or value.is_nested or value.is_quantized:
        raise TypeError(f"{name} must be a dense tensor that holds data, but is not.")


def to_numpy(name: str, value: Any) -> Array:
    """Returns the value as an array, without a copy if it is on the CPU."""
    if isinstance(value, Tensor):
        check_dense(name, value)
        # PyG's EdgeIndex and Index wrap a plain tensor.
        plain: Tensor = value.as_tensor() if hasattr(value, "as_tensor") else value
        if plain.is_floating_point() and plain.dtype.itemsize < 4:
            _require_copy(name, 4 * plain.numel())
            plain = plain.float()
        return plain.numpy(force=True)
    if isinstance(value, range):
        check_seed_count(name, (value.stop - value.start) // value.step)
        return np.arange(value.start, value.stop, value.step)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be an array of numbers, but is {brief(value)}.") from error
    # NumPy takes an empty list for floats.
    return np.empty(array.shape, np.int64) if array.size == 0 and array is not value else array


def integers(name: str, value: Any, what: str) -> Array:
    """Returns the value as an int32 or int64 array that the native core can read."""
    array = to_numpy(name, value)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integer {what}, but is {brief(value)}.")
    if array.dtype in (np.int32, np.int64) and array.flags.aligned:
        return array
    _require_copy(name, 8 * array.size)
    if array.size > 0 and int(array.max()) > INT64_MAX:
        raise ValueError(f"{name} holds {array.max()}, but {what} must fit in int64.")
    return array.astype(np.int64)


def seed_ids(name: str, value: Any) -> Array:
    """Returns seeds as integers.

    It accepts whole floats, as `torch.cat` with an empty tensor gives.
    """
    array = to_numpy(name, value)
    if array.dtype.kind == "f":
        dtype: Any = value.dtype if isinstance(value, Tensor) else array.dtype
        finfo: Any = torch.finfo if isinstance(value, Tensor) else np.finfo
        exact_below = 2 / float(finfo(dtype).eps)
        is_id = (array == np.floor(array)) & (np.abs(array) < min(exact_below, 2.0**62))
        if not is_id.all():
            raise TypeError(
                f"{name} must hold integer node ids, but holds {array[~is_id][0]}, which is not "
                f"whole or is too large for {dtype} to hold exactly."
            )
        array = array.astype(np.int64)
    return integers(name, array if array.dtype.kind in "iu" else value, "node ids")


def check_seed_count(name: str, count: int, bytes_each: int = BYTES_PER_SEED_NODE) -> None:
    require_memory(count * bytes_each, f"The {count} seeds of {name}", "Pass fewer of them.")


def check_vector(name: str, array: Array, length: int | None = None, per: str = "") -> None:
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {list(array.shape)}.")
    if length is not None and len(array) != length:
        raise ValueError(f"{name} must have one entry per {per} ({length}), but has {len(array)}.")


def check_range(name: str, ids: Array, limit: int, what: str = "node ids") -> None:
    # Read as unsigned, a negative id is huge, so that one pass checks both ends.
    unsigned = ids.view(f"u{ids.itemsize}")
    bound = min(limit, np.iinfo(ids.dtype).max + 1)
    if ids.size > 0 and int(unsigned.max()) >= bound:
        position = int(np.argmax(unsigned >= bound))
        raise ValueError(
            f"{name} holds {ids[position]} at position {position}, but {what} must lie in "
            f"[0, {limit})."
        )


def node_ids(name: str, value: Any, num_nodes: int) -> Array:
    ids = integers(name, value, "node ids")
    check_vector(name, ids)
    check_range(name, ids, num_nodes)
    return ids


def link_ids(name: str, value: Any, num_sources: int, num_targets: int) -> Array:
    ids = integers(name, value, "node ids")
    if ids.ndim != 2 or len(ids) != 2:
        raise ValueError(f"{name} must have shape [2, n], but has shape {list(ids.shape)}.")
    check_range(f"{name}[0]", ids[0], num_sources)
    check_range(f"{name}[1]", ids[1], num_targets)
    return ids


def times(name: str, value: Any, length: int, per: str) -> Array:
    array = integers(name, value, "times")
    check_vector(name, array, length, per)
    return array.astype(np.int64, copy=False)


def weights(name: str, value: Any, length: int, per: str) -> Array:
    """Returns the value as a float32 or float64 array of finite weights that are not negative."""
    array = to_numpy(name, value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real weights, but is {brief(value)}.")
    check_vector(name, array, length, per)
    if array.dtype != np.float32:
        array = array.astype(np.float64, copy=False)
    if array.size > 0 and not (array.min() >= 0 and array.max() < np.inf):
        position = int(np.argmin((array >= 0) & (array < np.inf)))
        raise ValueError(
            f"{name} holds {array[position]} at position {position}, but weights must be finite "
            "and not negative."
        )
    return array


def per_seed(name: str, value: Any, num_seeds: int, what: str) -> Array | None:
    """Returns an int64 copy of an optional argument that has an entry per seed."""
    if value is None:
        return None
    array = integers(name, value, what)
    check_vector(name, array, num_seeds, "seed")
    return array.astype(np.int64)


def _require_copy(name: str, size: int) -> None:
    """Raises unless a copy fits, since a mapped or expanded array may be far larger than memory."""
    require_memory(size, f"A copy of {name} in another dtype", "Pass fewer values.")
