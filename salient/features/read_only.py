"""This module defines tensors that refuse writes, which would reach only a temporary copy."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from salient._arrays import Array
from salient._trees import tree_leaves, tree_map_only

_MAY_REPLACE_DATA = torch.ops.aten._has_compatible_shallow_copy_type.default


class ReadOnly(Tensor):
    """A read-only tensor runs operations on `_plain()`. Only views of it are read-only too."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            values = tree_leaves(given.get(argument.name)) if is_written else ()
            if any(isinstance(value, ReadOnly) for value in values):
                refuse_write()
        # Inference mode sends whole what torch otherwise breaks up, such as a `to` that may be a
        # view, a copy or nothing at all, and the check that guards `other.data = x`.
        needs_self = func.is_view or func is _MAY_REPLACE_DATA
        if needs_self and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        return cls._run(func, args, kwargs)

    # torch does not send the following through its dispatcher.

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse_write()

    def apply_(self, *args: Any) -> NoReturn:
        refuse_write()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._plain()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().__dlpack__(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> Array:
        array = self._plain().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self._plain().tolist()

    def _plain(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def _run(cls, func: Any, args: Any, kwargs: Any) -> Any:
        """Runs an operation that writes to no read-only tensor."""
        plain_args, kwargs = tree_map_only(ReadOnly, lambda tensor: tensor._plain(), (args, kwargs))
        result = func(*plain_args, **kwargs)
        is_view = func.is_view and isinstance(args[0], ReadOnly)
        return tree_map_only(Tensor, ReadOnlyView, result) if is_view else result


class ReadOnlyView(ReadOnly):
    """This holds values that were read from a store, where a plain tensor would have given a
    view."""

    _is_plain_memory = True

    def __new__(cls, values: Tensor) -> "ReadOnlyView":
        return Tensor._make_subclass(cls, values)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._plain().clone()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __format__(self, format_spec: str) -> str:
        return format(self._plain(), format_spec)

    def _plain(self) -> Tensor:
        with torch._C._DisableTorchDispatch():
            return Tensor._make_subclass(Tensor, self)


def refuse_write() -> NoReturn:
    raise RuntimeError(
        "This x is read from its store as needed, so it and its views cannot be changed or "
        "trained. Make a copy first, as in graph.x = graph.x.clone()."
    )
