"""Feature rows that stay on the device, so that the host slices and copies only the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array, Output
from salient.features.slicing import DeviceRows, Rows, Slicing
from salient.graph import values
from salient.graph.index import id_dtype

_UPLOAD_BYTES = 64 << 20
# Rows are merged as plain integers, which torch's indexing supports on every device.
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


@dataclass(frozen=True, eq=False)
class FeatureCache:
    """A snapshot of some rows of one node attribute, as they are stored."""

    rows: Tensor
    slot_of: Array | None
    """For each node, its place in `rows` or -1. None if `rows` is all of them, in order."""
    dtype: torch.dtype

    @classmethod
    def fill(
        cls,
        source: Rows,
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
            piece = source.plan(nodes[start : start + step], slicing)
            slicing.finish()
            rows[start : start + step].copy_(piece.view(bits))  # Blocks until it has arrived.
        return cls(rows, slot_of, source.dtype)

    def plan(self, source: Rows, ids: Output, slicing: Slicing) -> "CachedRows":
        """Like `source.plan`, but only the rows that are not cached are gathered."""
        shape = (len(ids.array),)
        slicing.costs.cache_lookups += shape[0]
        if self.slot_of is None:
            values.check_range("n_id", ids.array, len(self.rows))
            slicing.costs.cache_hits += shape[0]
            return CachedRows(self, ids.tensor, None)
        slot_dtype = torch.int32 if self.slot_of.dtype == np.int32 else torch.int64
        slots = slicing.allocate((id(self), "slots"), shape, slot_dtype)
        positions = slicing.allocate((id(self), "miss positions"), shape, torch.int64)
        missed = np.empty(shape, ids.array.dtype)
        count = _native.split_by_cache(
            self.slot_of, ids.array, slots.array, positions.array, missed
        )
        slicing.costs.cache_hits += shape[0] - count
        misses = positions.tensor[:count], source.plan(missed[:count], slicing)
        return CachedRows(self, slots.tensor, misses if count > 0 else None)


@dataclass(frozen=True, slots=True)
class CachedRows(DeviceRows):
    cache: FeatureCache
    slots: Tensor
    misses: tuple[Tensor, Tensor] | None
    """Their positions in the batch, and their rows."""

    def assemble(self, upload: Callable[[Tensor], Tensor]) -> Tensor:
        rows = self.cache.rows.index_select(0, upload(self.slots))
        if self.misses is not None:
            positions, missed = map(upload, self.misses)
            rows.index_copy_(0, positions, missed.view(rows.dtype))
        return rows.view(self.cache.dtype)


def number_slots(nodes: Array, num_nodes: int) -> Array:
    """For each node, its place in `nodes` or -1."""
    slot_of = np.full(num_nodes, -1, id_dtype(len(nodes)))
    slot_of[nodes] = np.arange(len(nodes))
    return slot_of
