"""This module keeps feature rows on the device, so the host slices and copies only the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array
from salient._device import Upload
from salient.features.slicing import HostRows, RowSource, Slicing
from salient.graph import values
from salient.graph.index import id_dtype
from salient.graph.minibatch import Costs

_UPLOAD_BYTES = 64 << 20
# Rows are merged as plain integers, which torch's indexing supports on every device.
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


@dataclass(frozen=True, eq=False)
class FeatureCache:
    """A cache holds a snapshot of some rows of one node attribute, as they are stored."""

    rows: Tensor
    slot_of: Array | None
    """This gives each node's place in `rows`, or -1. It is None if `rows` has all, in order."""
    dtype: torch.dtype

    @classmethod
    def fill(
        cls,
        source: HostRows,
        nodes: Array | None,
        empty: Callable[[tuple[int, ...], torch.dtype], Tensor],
    ) -> "FeatureCache":
        """Copies the rows of `nodes`, or all rows, into memory from `empty`."""
        num_nodes, *row_shape = source.shape
        slot_of = None if nodes is None else number_slots(nodes, num_nodes)
        nodes = np.arange(num_nodes) if nodes is None else nodes
        bits = _BITS[source.dtype.itemsize]
        rows = empty((len(nodes), *row_shape), bits)
        step = max(1, _UPLOAD_BYTES // max(1, math.prod(row_shape) * bits.itemsize))
        for start in range(0, len(nodes), step):
            slicing = Slicing()
            piece = source.prepare(nodes[start : start + step], slicing)
            slicing.finish()
            rows[start : start + step].copy_(piece.view(bits))  # Blocks until it has arrived.
        return cls(rows, slot_of, source.dtype)


@dataclass(frozen=True)
class CachedRows(RowSource):
    """The host gathers only the rows that are not cached, and the device merges the two."""

    cache: FeatureCache
    source: HostRows

    def prepare(self, ids: Array, slicing: Slicing) -> tuple[Tensor, Tensor, Tensor] | None:
        """Returns each row's slot in the cache, and the positions and rows of the misses.

        It returns None if the cache holds the whole attribute.
        """
        slot_of, shape = self.cache.slot_of, (len(ids),)
        slicing.costs["cache_lookups"] += len(ids)
        if slot_of is None:
            values.check_range("n_id", ids, len(self.cache.rows))
            slicing.costs["cache_hits"] += len(ids)
            return None
        slot_dtype = torch.int32 if slot_of.dtype == np.int32 else torch.int64
        slots = slicing.allocate(shape, slot_dtype)
        positions = slicing.allocate(shape, torch.int64)
        missed = np.empty(shape, ids.dtype)
        count = _native.split_by_cache(slot_of, ids, slots.array, positions.array, missed)
        slicing.costs["cache_hits"] += len(ids) - count
        return slots.tensor, positions.tensor[:count], self.source.prepare(missed[:count], slicing)

    def launch(self, prepared: Any, ids: Tensor, upload: Upload, costs: Costs) -> Tensor:
        if prepared is None:
            return self.cache.rows.index_select(0, ids).view(self.cache.dtype)
        slots, positions, missed = prepared
        rows = self.cache.rows.index_select(0, upload(slots))
        if len(positions) > 0:
            rows.index_copy_(0, upload(positions), upload(missed).view(rows.dtype))
        return rows.view(self.cache.dtype)


def number_slots(nodes: Array, num_nodes: int) -> Array:
    """Returns, for each node of the graph, its place in `nodes` or -1."""
    slot_of = np.full(num_nodes, -1, id_dtype(len(nodes)))
    slot_of[nodes] = np.arange(len(nodes))
    return slot_of
