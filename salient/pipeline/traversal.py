"""This module visits everything in a batch that can move to a device."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

_SCALARS = frozenset({int, float, bool, str, type(None)})


def is_bytes_on_host(value: Any) -> bool:
    """Returns whether `value` is a plain host tensor, which any stream or thread
    may copy as bytes."""
    return (
        type(value) is Tensor
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
    )


def map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Applies `convert` to the leaves of a batch, or of whatever a transform returned.

    A batch's attribute storages change in place, since they are its own. Containers within them are
    rebuilt, since other batches share them.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, BaseData):
        for store in value.stores:
            for name, item in list(store.items()):
                owned = copy.copy(item) if isinstance(item, BaseData) else item
                if (converted := map_leaves(owned, convert)) is not item:
                    store[name] = converted
        return value
    if isinstance(value, dict):
        converted = copy.copy(value)
        converted.update({key: map_leaves(item, convert) for key, item in value.items()})
        return converted
    if isinstance(value, list | tuple):
        items = [map_leaves(item, convert) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return convert(value)
