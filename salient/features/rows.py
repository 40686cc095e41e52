"""This module takes an attribute's rows: natively from plain memory, and otherwise by torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.typing import SparseTensor, TensorFrame

from salient import _native
from salient._arrays import Array, as_array, torch_dtype
from salient._checks import brief
from salient.features.slicing import HostRows, Slicing
from salient.graph.attributes import Attribute

# Block layouts become COO, since a batch's row count need not suit their blocks.
_RESTORED_LAYOUTS = (torch.sparse_csr, torch.sparse_csc)


def is_plain_memory(value: Any) -> bool:
    """Tells whether the value can be sliced by copying the bytes of its rows."""
    if isinstance(value, np.ndarray):
        whole_strides = all(stride % max(value.itemsize, 1) == 0 for stride in value.strides)
        return torch_dtype(value.dtype) is not None and whole_strides
    return (
        (type(value) in (Tensor, torch.nn.Parameter) or hasattr(type(value), "_is_plain_memory"))
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
        and not (value.is_conj() or value.is_neg())
    )


class NativeRows(HostRows):
    """Worker threads gather these rows straight from the user's memory."""

    def __init__(self, attribute: Attribute) -> None:
        self._attribute = attribute
        self.order = self.scales = None
        self._bind()

    def prepare(self, ids: Array, slicing: Slicing) -> Tensor:
        self._follow()
        out = slicing.allocate((*self._before, len(ids), *self._after), self.dtype)
        slicing.jobs.append((self._source, ids, out.array))
        slicing.costs["bytes_sliced"] += out.array.nbytes
        return out.tensor

    @property
    def array(self) -> Array:
        self._follow()
        return self._array

    def _follow(self) -> None:
        if self._address is not None and self._attribute.value.data_ptr() != self._address:
            self._bind()  # share_memory_() moves a tensor's bytes and frees the old ones.

    def _bind(self) -> None:
        value, axis = self._attribute.value, self._attribute.axis
        is_tensor = isinstance(value, Tensor)
        self._array = array = as_array(value) if is_tensor else np.asarray(value)
        self.shape: tuple[int, ...] = array.shape
        self.dtype: Any = value.dtype if is_tensor else torch_dtype(value.dtype)
        self._before, self._after = array.shape[:axis], array.shape[axis + 1 :]
        self._source = _native.StridedRows(array, axis)
        self._address = value.data_ptr() if is_tensor else None


def check_selectable(attribute: Attribute) -> None:
    """Raises if the attribute is a list or an array of text, which cannot be sliced."""
    value = attribute.value
    is_text = isinstance(value, np.ndarray) and torch_dtype(value.dtype.newbyteorder("=")) is None
    if is_text or isinstance(value, list | tuple):
        raise ValueError(
            f"{attribute.label} has an entry per {attribute.level}, but is {brief(value)}, which "
            "cannot be sliced into a batch. Make it a tensor, or keep it outside data and look "
            f"its entries up by batch.{attribute.level[0]}_id."
        )


def select_rows(value: Any, axis: int, ids: Tensor) -> Any:
    """Slices a value that is not plain memory. `ids` may be on the CPU or on the value's device."""
    if isinstance(value, np.ndarray):
        rows = value.take(ids.numpy(force=True), axis)
        return torch.from_numpy(rows.astype(rows.dtype.newbyteorder("=")))
    ids = ids.to(device_of(value), torch.int64)
    if isinstance(value, TensorFrame):
        return value[ids]
    if isinstance(value, SparseTensor):
        return value.index_select(axis, ids)
    if isinstance(value, EdgeIndex | Index):
        value = value.as_tensor()
    if value.is_nested:
        pieces = value.unbind()
        return torch.nested.as_nested_tensor([pieces[i] for i in ids.tolist()], layout=value.layout)
    if value.layout in (torch.strided, torch.sparse_coo):
        return value.index_select(axis, ids)
    # torch cannot slice its compressed layouts.
    rows = value.to_sparse_coo().index_select(axis, ids)
    return rows.to_sparse(layout=value.layout) if value.layout in _RESTORED_LAYOUTS else rows


def device_of(value: Any) -> torch.device:
    device = value.device() if isinstance(value, SparseTensor) else getattr(value, "device", None)
    return torch.device(device or "cpu")
