"""This module lets loaders share what they derive from the same tensor, such as its index."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from salient._arrays import Array
from salient.graph.checksums import checksum

T = TypeVar("T")


def fingerprint(source: Any) -> Hashable:
    """Returns a value that changes when torch writes to the tensor or moves it.

    Other writes, such as those through NumPy, show only in a checksum.
    """
    if not isinstance(source, Tensor) or source.is_inference():
        return None
    if isinstance(source, EdgeIndex | Index):  # The tensor within has a counter of its own.
        return source._version, fingerprint(source.as_tensor())
    is_plain = type(source) is Tensor and source.layout == torch.strided
    return source._version, source.shape, source.data_ptr() if is_plain else None


class Snapshot:
    """A snapshot tells whether some values are still the same objects and have not been written
    to."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._seen = [(value, fingerprint(value)) for value in values]

    def matches(self, values: Collection[Any]) -> bool:
        return len(values) == len(self._seen) and all(
            value is seen and fingerprint(value) == mark
            for value, (seen, mark) in zip(values, self._seen, strict=True)
        )


class SharedResults(Generic[T]):
    """This cache finds results by the identity and fingerprint of their source.

    It keeps neither the sources nor the results alive.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[weakref.ref[Any], weakref.ref[T]]] = {}

    def find(self, source: Any, variant: Hashable) -> T | None:
        entry = self._entries.get((id(source), fingerprint(source), variant))
        return None if entry is None else entry[1]()

    def add(self, source: Any, variant: Hashable, result: T) -> T:
        key = (id(source), fingerprint(source), variant)

        def forget(reference: object) -> None:
            # A newer entry may have taken this key.
            if any(reference is current for current in self._entries.get(key, ())):
                self._entries.pop(key, None)

        self._entries[key] = weakref.ref(source, forget), weakref.ref(result, forget)
        return result

    def get(self, source: Any, values: Array, variant: Hashable, build: Callable[[], T]) -> T:
        """Returns the cached result, or else builds and caches it.

        `values` are the contents of `source` from which the result is built.
        """
        if fingerprint(source) is None:
            return build()
        variant = variant, checksum(values)
        found = self.find(source, variant)
        return self.add(source, variant, build()) if found is None else found
