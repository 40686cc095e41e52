"""This module reads a store's `x` that is reordered, compressed, quantised or left on disk."""

import functools
import math
import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array, Output, as_bytes
from salient.features.cache import number_slots
from salient.features.media import ChunkedFile, MappedRows, PlainFile
from salient.features.slicing import HostRows, Slicing
from salient.graph import values

_FILL_BYTES = 64 << 20


@dataclass(eq=False)
class HostBudget:
    """This is the size of the host cache, which all node types of one loaded graph share."""

    size: int
    is_spent: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return HostBudget, (self.size,)


class RowOrder:
    """This maps each node to its stored row, in an `x` that was reordered."""

    def __init__(self, row_of: Array, path: Path) -> None:
        self.row_of, self._path = row_of, path
        self._source = _native.StridedRows(row_of, 0)

    @functools.cached_property
    def checked(self) -> Array:
        """Returns all of `row_of` after checking it, since a kernel cannot raise."""
        return self._check(self.row_of)

    def look_up(self, ids: Array) -> Array:
        rows = np.empty(len(ids), self.row_of.dtype)
        _native.gather([(self._source, ids, rows)], 1)
        return self._check(rows)

    def _check(self, rows: Array) -> Array:
        if len(rows) > 0 and not 0 <= rows.min() <= rows.max() < len(self.row_of):
            raise ValueError(f"{self._path} is damaged: rows must lie in [0, {len(self.row_of)}).")
        return rows


@dataclass(frozen=True)
class _HostCache:
    rows: _native.StridedRows
    slot_of: Array


@dataclass(eq=False)
class StoreRows(HostRows):
    """This gives rows as they are stored, by node id, to any number of threads at once."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    medium: Array | PlainFile | ChunkedFile
    order: RowOrder | None
    scales: Array | None
    budget: HostBudget | None
    _cache: _HostCache | None = None

    def __post_init__(self) -> None:
        self._mapped = None if self.array is None else _native.StridedRows(self.array, 0)

    @property
    def array(self) -> Array | None:
        return self.medium if isinstance(self.medium, np.ndarray) else None

    def prepare(self, ids: Array, slicing: Slicing) -> Tensor:
        """Returns the rows in a tensor that is filled already, with no job left in `slicing`."""
        out = slicing.allocate((len(ids), *self.shape[1:]), self.dtype)
        slicing.costs["bytes_sliced"] += out.array.nbytes
        if self._mapped is not None:
            _native.gather([(self._mapped, self._stored(ids), out.array)], slicing.threads)
        elif out.array.size > 0:
            self.fetch(*self._serve_hits(ids, out, slicing), out.array, slicing)
        return out.tensor

    def fetch(self, ids: Array, positions: Array, out: Array, slicing: Slicing) -> None:
        """Copies the rows of `ids` to those `positions` of `out`, bypassing the host cache."""
        rows = self._stored(ids)
        if isinstance(self.medium, np.ndarray):
            MappedRows(as_bytes(self.medium)).fetch(rows, positions, as_bytes(out), slicing)
        elif len(rows) > 0:
            ascending = np.argsort(rows)
            rows = rows[ascending].astype(np.int64, copy=False)
            self.medium.fetch(rows, positions[ascending], as_bytes(out), slicing)

    def keep_in_memory(self, nodes: Array) -> None:
        """Fills the host cache, with the rows in their stored order."""
        if len(nodes) == 0 or self._row_bytes == 0:
            return
        nodes = nodes[np.argsort(self._stored(nodes))]
        rows = _native.empty_pages(len(nodes) * self._row_bytes).reshape(len(nodes), -1)
        step = max(1, _FILL_BYTES // self._row_bytes)
        for start in range(0, len(nodes), step):
            block = nodes[start : start + step]
            self.fetch(block, np.arange(len(block)), rows[start : start + step], Slicing())
        self._cache = _HostCache(_native.StridedRows(rows, 0), number_slots(nodes, self.shape[0]))

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def _stored(self, ids: Array) -> Array:
        return ids if self.order is None else self.order.look_up(ids)

    def _serve_hits(self, ids: Array, out: Output, slicing: Slicing) -> tuple[Array, Array]:
        """Copies the host cache's hits into `out`, and returns the misses' ids and positions."""
        cache = self._cache
        if self.budget is not None:
            slicing.costs["host_cache_lookups"] += len(ids)
        if cache is None:
            values.check_range("n_id", ids, self.shape[0])
            return ids, np.arange(len(ids))
        slots, positions, missed = np.empty((3, len(ids)), np.int64)
        count = _native.split_by_cache(cache.slot_of, ids, slots, positions, missed)
        _native.gather([(cache.rows, slots, out.array)], slicing.threads)
        slicing.costs["host_cache_hits"] += len(ids) - count
        return missed[:count], positions[:count]
