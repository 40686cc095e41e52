"""This module stores and looks up the ids that nodes had in the user's files."""

import functools
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from salient._arrays import Array, spans
from salient._checks import brief
from salient.graph import values
from salient.store.mapping import StoredArray

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_HASHED_AT_ONCE = 1 << 16


class OriginalIds:
    """The ids are indexed like a NumPy vector of int64 or `str`. Only those asked for are read."""

    def __init__(
        self, ids: StoredArray, offsets: StoredArray | None, lookup: StoredArray | None = None
    ) -> None:
        self._files = ids, offsets, lookup
        self._stored_lookup = None if lookup is None else lookup.array()
        self._values = ids.array()
        self._offsets = None if offsets is None else offsets.array()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if self._offsets is None else object)

    @property
    def checksum(self) -> str:
        """Returns a checksum that is the same for the same ids in the same order."""
        return "".join(file.entry.checksum for file in self._files[:2] if file is not None)

    def __len__(self) -> int:
        return len(self._values) if self._offsets is None else len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Tensor):  # NumPy would take a tensor of one entry for a scalar.
            index = index.numpy(force=True)
        if self._offsets is None:
            return self._values[index]
        starts, stops = self._offsets[:-1][index], self._offsets[1:][index]
        bounds = zip(np.ravel(starts).tolist(), np.ravel(stops).tolist(), strict=True)
        texts = np.array([self._text(start, stop) for start, stop in bounds], object)
        return texts.reshape(np.shape(starts))[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return OriginalIds, self._files

    def __repr__(self) -> str:
        return f"OriginalIds({len(self)} ids, starting {self[:3].tolist()})"

    def _nodes_of(self, texts: Sequence[str]) -> Array:
        """Returns each id's node, or -1 if no node has that id, or -2 if several do."""
        if self._offsets is None:
            wanted, may_exist = as_integers(texts)
        else:
            wanted, may_exist = _keys_of(*_encoded(texts)), np.ones(len(texts), bool)
        keys, nodes = self._lookup
        starts, stops = (keys.searchsorted(wanted, side) for side in ("left", "right"))
        counts = (stops - starts) * may_exist
        # Strings that differ may share a key, so each candidate is compared.
        owners, candidates = np.repeat(np.arange(len(texts)), counts), nodes[spans(starts, counts)]
        values.check_range("The store is damaged: its lookup of ids", candidates, len(self))
        given = wanted if self._offsets is None else np.array(texts, object)
        is_same = self[candidates] == given[owners]
        found = np.full(len(texts), -1)
        found[owners[is_same]] = candidates[is_same]
        found[np.bincount(owners[is_same], minlength=len(texts)) > 1] = -2
        return found

    @functools.cached_property
    def _lookup(self) -> Array:
        stored = self._stored_lookup
        return lookup_of(self._values, self._offsets) if stored is None else stored

    def _text(self, start: int, stop: int) -> str:
        if 0 <= start <= stop <= len(self._values):
            try:
                return str(self._values.data[start:stop], "utf-8")
            except UnicodeDecodeError:
                pass
        raise ValueError(
            f"{self._files[0].path} or its offsets are damaged: bytes {start} to {stop} are not "
            "an id."
        )


def encode_ids(name: str, ids: Any, count: int) -> tuple[Array, Array | None]:
    """Returns the values and offsets that a store holds for a sequence of integers or of
    strings."""
    if isinstance(ids, OriginalIds):
        encoded = ids._values, ids._offsets
    elif not isinstance(ids, Tensor | np.ndarray | list | tuple):
        return encode_ids(name, np.atleast_1d(ids), count)
    elif len(ids) > 0 and all(isinstance(value, str) for value in ids):
        encoded = _encoded(ids)
    else:
        encoded = values.integers(name, ids, "or string ids"), None
        values.check_vector(name, encoded[0])
    if len(ids) != count:
        raise ValueError(f"{name} must have one entry per node ({count}), but is {brief(ids)}.")
    return encoded


def lookup_of(content: Array, offsets: Array | None) -> Array:
    """Builds the table that finds a node by id: a row of ascending keys, and a row of their
    nodes."""
    keys = _keys_of(content, offsets)
    order = keys.argsort(kind="stable")
    table = np.empty((2, len(keys)), np.int64)
    keys.take(order, out=table[0], mode="clip")  # This mode spares a copy.
    table[1] = order
    return table


def _keys_of(content: Array, offsets: Array | None) -> Array:
    """Returns the keys that ids are looked up by: an integer itself, or the hash of a string."""
    if offsets is None:
        return np.asarray(content, np.int64)
    keys, data = np.empty(len(offsets) - 1, np.uint64), np.ascontiguousarray(content).data
    for first in range(0, len(keys), _HASHED_AT_ONCE):
        bounds = pairwise(offsets[first : first + _HASHED_AT_ONCE + 1].tolist())
        hashes = [xxhash.xxh3_64_intdigest(data[start:stop]) for start, stop in bounds]
        keys[first : first + len(hashes)] = np.array(hashes, np.uint64)
    return keys.view(np.int64)


def as_integers(texts: Sequence[str]) -> tuple[Array, Array]:
    """Returns the texts as int64, and a mask of those that spell one plainly. The others give 0."""
    numbers = [int(text) if _INTEGER.fullmatch(text) else 2**63 for text in texts]
    fits = [-(2**63) <= number < 2**63 for number in numbers]
    kept = [number if does_fit else 0 for number, does_fit in zip(numbers, fits, strict=True)]
    return np.array(kept, np.int64), np.array(fits, bool)


def _encoded(texts: Any) -> tuple[Array, Array]:
    pieces = [text.encode() for text in texts]
    return np.frombuffer(b"".join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)])
