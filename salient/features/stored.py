"""The `x` of a store whose file does not hold it as a plain, mapped matrix."""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from salient._arrays import Array
from salient._checks import size_text
from salient._system import memory_share
from salient.features.quantised import RESTORED_DTYPE, restore_on_host
from salient.features.slicing import Slicing
from salient.features.store_rows import StoreRows

_aten = torch.ops.aten


class StoredFeatures(Tensor):
    """A read-only tensor that holds no values.

    Indexing reads the rows that it names, and gives a plain copy of them. Any other operation
    reads all rows first, so `x.clone()` is the whole matrix.
    """

    rows: StoreRows

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, rows: StoreRows) -> "StoredFeatures":
        dtype = rows.dtype if rows.scales is None else RESTORED_DTYPE
        cpu = torch.device("cpu")
        features = Tensor._make_wrapper_subclass(cls, rows.shape, dtype=dtype, device=cpu)
        features.rows = rows
        return features

    def __getitem__(self, index: Any) -> Tensor:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice) and (first.step is None or first.step > 0):
            return self._take(np.arange(*first.indices(len(self))))[(slice(None), *rest)]
        ids = self._ids_in(first)
        if ids is None:
            return self._whole()[index]
        rows = self._take(ids.reshape(-1))
        if ids.ndim == 0:
            return rows[(0, *rest)]
        if not rest:
            return rows.view(*ids.shape, *self.shape[1:])
        return rows[(torch.arange(ids.size).view(ids.shape), *rest)]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written and any(type(v) is cls for v in tree_leaves(given.get(argument.name))):
                _refuse_write()
        if func in (_aten.detach.default, _aten.alias.default):
            return cls(args[0].rows)
        if func.overloadpacket is _aten.index_select and type(args[0]) is cls and args[1] == 0:
            rows = args[0][args[2].reshape(-1)]
            return func(rows, 0, torch.arange(len(rows)), **kwargs)
        args, kwargs = tree_map_only(cls, cls._whole, (args, kwargs))
        return func(*args, **kwargs)

    # What torch does without its dispatcher.

    def __setitem__(self, index: Any, value: Any) -> None:
        _refuse_write()

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._whole().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._whole()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._whole().__dlpack__(*args, **kwargs)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"StoredFeatures(size={tuple(self.shape)}, dtype={self.dtype})"

    def numpy(self, *, force: bool = False) -> Array:
        return self._whole().numpy()

    def tolist(self) -> Any:
        return self._whole().tolist()

    def share_memory_(self) -> "StoredFeatures":
        """Every process can read the store already."""
        return self

    def requires_grad_(self, requires_grad: bool = True) -> "StoredFeatures":
        return _refuse_write() if requires_grad else self

    def _ids_in(self, index: Any) -> Array | None:
        """None unless `index` picks rows by number, or by a mask."""
        if type(index) is bool or not isinstance(
            index, int | np.integer | list | range | np.ndarray | Tensor
        ):
            return None
        ids = index.numpy(force=True) if isinstance(index, Tensor) else np.asarray(index)
        if ids.dtype == bool and ids.shape == (len(self),):
            return np.flatnonzero(ids)
        if ids.dtype.kind != "i":
            return None
        ids = ids.astype(np.int64)
        if (wrong := ids[(ids < -len(self)) | (ids >= len(self))]).size > 0:
            raise IndexError(f"Row {wrong[0]} is out of range, since x has {len(self)} rows.")
        return np.where(ids < 0, ids + len(self), ids)

    def _take(self, ids: Array) -> Tensor:
        size = len(ids) * self.shape[1:].numel() * self.dtype.itemsize
        if size > memory_share():
            raise MemoryError(
                f"This would read {size_text(size)} of x at once, which is more than the memory. "
                "Index fewer rows, as in x[ids]."
            )
        slicing, scales = Slicing(), self.rows.scales
        rows = self.rows.plan(ids, slicing)
        return rows if scales is None else restore_on_host(rows, scales, slicing)

    def _whole(self) -> Tensor:
        return self[:]


def _refuse_write() -> NoReturn:
    raise RuntimeError(
        "This x is read from its store as needed, so it cannot be changed or trained. Put a copy "
        "in its place first: graph.x = graph.x.clone()."
    )
