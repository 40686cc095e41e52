"""This module keeps the value that a tensor had when an operation on it was deferred."""

import torch
from torch import Tensor

_MOST_COPIED_BYTES = 1 << 20


class InputSnapshot:
    """A snapshot copies a small tensor or a weight. Of a large tensor it only watches the version
    counter, as autograd does, and `get` raises an error if that has changed.

    Weights are always copied, since fused optimisers and `.data` change them without a trace.
    """

    __slots__ = ("__weakref__", "_tensor", "_version")

    def __init__(self, tensor: Tensor, *, copies_small: bool = True) -> None:
        self._tensor = tensor
        self._version: int | None = None
        base = tensor if tensor._base is None else tensor._base
        is_small = copies_small and tensor.numel() * tensor.element_size() <= _MOST_COPIED_BYTES
        if is_small or isinstance(base, torch.nn.Parameter) or tensor.is_inference():
            self._tensor = _copy(tensor)
        else:
            self._version = tensor._version

    @property
    def is_watching(self) -> bool:
        return self._version is not None

    @property
    def is_intact(self) -> bool:
        return self._version is None or self._version == self._tensor._version

    def get(self) -> Tensor:
        if not self.is_intact:
            raise RuntimeError(
                f"A tensor of shape {list(self._tensor.shape)} was changed in place after an "
                "accelerated model was given it, and before the rows that depend on it were read. "
                "Slice or index the model's output first, or give the model a clone of that tensor."
            )
        return self._tensor

    def preserve_from(self, written: Tensor) -> None:
        """Takes a copy if a write to `written` could change the watched tensor."""
        if self.is_watching and self.is_intact and shares_memory(self._tensor, written):
            with torch.inference_mode(False), torch.enable_grad():
                self._tensor, self._version = _copy(self._tensor), None


def shares_memory(first: Tensor, second: Tensor) -> bool:
    return torch._C._is_alias_of(first, second)  # type: ignore[attr-defined, no-any-return]


def _copy(tensor: Tensor) -> Tensor:
    """Clones a tensor. An expanded one stays expanded, or its copy would be many times its size."""
    if 0 not in tensor.stride() or tensor.requires_grad:
        return tensor.clone()
    distinct = tuple(slice(None) if stride else slice(0, 1) for stride in tensor.stride())
    return tensor[distinct].clone().expand(tensor.shape)
