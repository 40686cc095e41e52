"""This module makes a stored `x` act as a tensor.

It and `read_only` lean on private names of torch, so nothing imports them until a store needs them.
"""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.features.quantised import RESTORED_DTYPE
from salient.features.read_only import ReadOnly, ReadOnlyView, refuse_write
from salient.features.slicing import HostRows
from salient.features.stored import StoredFeatures

_aten = torch.ops.aten


class StoredTensor(ReadOnly, StoredFeatures):
    """This read-only tensor holds no values, and reads them from its store as needed.

    Indexing reads the rows that it names. Any other operation reads all rows first, so `x.clone()`
    is the whole matrix.
    """

    def __new__(cls, rows: HostRows) -> "StoredTensor":
        dtype = rows.dtype if rows.scales is None else RESTORED_DTYPE
        # It is a meta tensor that only says that it is on the CPU, so that torch refuses
        # `other.data = x`, which would give `other` a null pointer.
        with torch.inference_mode(False):
            features = Tensor._make_wrapper_subclass(
                cls, rows.shape, dtype=dtype, device=torch.device("meta"), dispatch_device=True
            )
        torch._C._set_throw_on_mutable_data_ptr(features)
        features.rows = rows
        return features

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __getitem__(self, index: Any) -> Tensor:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice) and (first.step is None or first.step > 0):
            rows = self._take(np.arange(*first.indices(len(self))))
            return ReadOnlyView(rows)[(slice(None), *rest)]
        ids = self._ids_in(first)
        if ids is None:
            return ReadOnlyView(self._plain())[index]
        rows = self._take(ids.reshape(-1))
        if ids.ndim == 0:
            return ReadOnlyView(rows)[(0, *rest)]
        if not rest:
            return rows.view(*ids.shape, *self.shape[1:])
        return rows[(torch.arange(ids.size).view(ids.shape), *rest)]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            self.requires_grad_(value)
        elif name != "data":
            super().__setattr__(name, value)
        elif not (isinstance(value, StoredFeatures) and value.rows is self.rows):
            refuse_write()

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"StoredFeatures(size={tuple(self.shape)}, dtype={self.dtype})"

    def data_ptr(self) -> NoReturn:
        raise RuntimeError(
            "This x is read from its store as needed, so it has no address. x.clone() has one."
        )

    const_data_ptr = data_ptr

    def new(self, *args: Any, **kwargs: Any) -> Any:
        """This and `new_tensor` do not ask for the device, and would give meta tensors."""
        return self[[]].new(*args, **kwargs)

    def new_tensor(self, *args: Any, **kwargs: Any) -> Any:
        return self[[]].new_tensor(*args, **kwargs)

    def share_memory_(self) -> "StoredTensor":
        """Every process can read the store already."""
        return self

    def requires_grad_(self, requires_grad: bool = True) -> "StoredTensor":
        return refuse_write() if requires_grad else self

    @classmethod
    def _run(cls, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.ops.prim.device.default:
            return torch.device("cpu")
        if func in (_aten.detach.default, _aten.alias.default):
            return cls(args[0].rows)
        if func.overloadpacket is _aten.index_select and type(args[0]) is cls and args[1] == 0:
            features, _, ids = args
            # Unlike indexing, this takes no masks and no negative ids. Torch says so itself.
            torch.zeros((), dtype=torch.bool).expand(len(features)).index_select(0, ids)
            rows = features[ids.reshape(-1)]
            return func(rows, 0, torch.arange(len(rows)), **kwargs)
        return super()._run(func, args, kwargs)

    def _ids_in(self, index: Any) -> Array | None:
        """Returns the rows that `index` picks by number or by mask, or None for any other index."""
        if type(index) is bool or not isinstance(
            index, int | np.integer | list | range | np.ndarray | Tensor
        ):
            return None
        if isinstance(index, list) and not all(isinstance(i, int | np.generic) for i in index):
            return None  # Torch may take it for a tuple.
        ids = index.numpy(force=True) if isinstance(index, Tensor) else np.asarray(index)
        if ids.dtype == bool and ids.shape == (len(self),):
            return np.flatnonzero(ids)
        is_empty_list = isinstance(index, list | range) and not index
        if not is_empty_list and (ids.dtype.kind not in "iu" or ids.dtype == np.uint8):
            return None
        ids = ids.astype(np.int64)
        if (wrong := ids[(ids < -len(self)) | (ids >= len(self))]).size > 0:
            raise IndexError(f"Row {wrong[0]} is out of range, since x has {len(self)} rows.")
        return np.where(ids < 0, ids + len(self), ids)

    def _plain(self) -> Tensor:
        return self._take(np.arange(len(self)))
