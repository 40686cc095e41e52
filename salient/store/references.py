"""This module lets a loaded graph's arrays pickle as references to the store's files."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from salient._arrays import as_array
from salient.graph.checksums import checksum
from salient.graph.graph import OTHER_FIELDS, Graph
from salient.graph.index import CscIndex
from salient.graph.sharing import fingerprint
from salient.store.mapping import StoredArray


class MappedGraph(Graph):
    """A loaded graph pickles as references to its files, plus the values that have changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = copy.copy(self._attributes)
        for store in attributes.stores:
            for name, value in list(store.items()):
                store[name] = _by_reference(value)
        arguments = self._topology, attributes, _by_reference(self.split), self.original_ids
        others = {name: _by_reference(vars(self)[name]) for name in OTHER_FIELDS}
        return self._from_parts, (*arguments, others)


@dataclass(frozen=True, eq=False)
class _MappedIndex(CscIndex):
    files: tuple[StoredArray, StoredArray, StoredArray | None]

    def __reduce__(self) -> tuple[Any, ...]:
        return map_index, (*self.files, self.num_sources)


@dataclass(frozen=True)
class _TensorOrigin:
    """This records how a tensor was opened, and unpickles as the tensor itself."""

    opener: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    fingerprint: Hashable

    def __reduce__(self) -> tuple[Any, ...]:
        return open_tensor, (self.opener, *self.arguments)


_origins = WeakIdKeyDictionary()


def _by_reference(value: Any) -> Any:
    if type(value) is dict:
        return {key: _by_reference(item) for key, item in value.items()}
    origin = _origins.get(value) if isinstance(value, Tensor) else None
    if origin is None or origin.fingerprint is None or value.requires_grad:
        return value
    if origin.fingerprint != fingerprint(value):
        return value
    if type(value) is Tensor:  # torch does not count a write through NumPy or `.data`.
        stored = origin.opener(*origin.arguments)
        if checksum(as_array(value)) != checksum(as_array(stored)):
            return value
    return origin


def is_as_stored(value: Any) -> bool:
    """Tells whether `value` is a store's tensor that has not been changed."""
    return _by_reference(value) is not value


def open_tensor(opener: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Calls `opener`, and remembers the call for a pickle of the graph to repeat."""
    tensor = opener(*arguments)
    _origins[tensor] = _TensorOrigin(opener, arguments, fingerprint(tensor))
    return tensor


def map_tensor(stored: StoredArray) -> Tensor:
    return open_tensor(StoredArray.tensor, stored)


def map_index(
    offsets: StoredArray, sources: StoredArray, edge_ids: StoredArray | None, num_sources: int
) -> CscIndex:
    arrays = offsets.array(), sources.array(), None if edge_ids is None else edge_ids.array()
    index = _MappedIndex(*arrays, num_sources, (offsets, sources, edge_ids))
    if index.offsets[0] != 0 or index.offsets[-1] != index.num_edges:
        raise ValueError(f"{offsets.path} is damaged: it must run from 0 to {index.num_edges}.")
    return index
