"""This module gathers the rows of an `x` that is in parts.

A rank has its own rows and those that it has cached, and leaves gaps for the rest.
"""

import os
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array, as_bytes
from salient.features.cache import number_slots
from salient.features.media import MappedRows
from salient.features.slicing import HostRows, Slicing
from salient.features.store_rows import StoreRows
from salient.graph import values
from salient.graph.index import id_dtype
from salient.graph.minibatch import Gap
from salient.graph.topology import NodeType


@dataclass(eq=False)
class Partition:
    """A partition says how a loaded graph's parts lie over the ranks of the default group."""

    store: str
    """This fingerprint tells the store's parts from those of any other."""
    rank: int
    parts: tuple[int, ...]
    """This gives the number of each rank's part."""
    cache_bytes: int
    """The remote cache has this many bytes left to spend."""
    owners: dict[NodeType, Array] = field(default_factory=dict)
    features: dict[NodeType, "PartRows"] = field(default_factory=dict)
    process: int = field(default_factory=os.getpid)

    @property
    def part(self) -> int:
        return self.parts[self.rank]

    def servers(self) -> Array:
        """Returns the rank to ask for each part.

        Ranks that hold the same part ask different ones.
        """
        turn, parts = self.parts[: self.rank].count(self.part), np.array(self.parts)
        holders = (np.flatnonzero(parts == part) for part in range(parts.max() + 1))
        return np.array([ranks[turn % len(ranks)] for ranks in holders], np.uint16)


class PartRows(HostRows):
    """This gives the rows of an `x` in parts, to any number of threads at once.

    Rows that another rank holds are left as gaps, which only an `Exchange` can fill.
    """

    def __init__(self, own: StoreRows, partition: Partition, node_type: NodeType) -> None:
        """`own` has the rows of the nodes that this part owns, in ascending order of id."""
        self._own, self.partition, self.node_type = own, partition, node_type
        owners = partition.owners[node_type]
        self.shape, self.dtype = (len(owners), *own.shape[1:]), own.dtype
        self.order, self.scales = None, own.scales
        self.row_bytes = own.shape[1] * own.dtype.itemsize
        slot_of = number_slots(np.flatnonzero(owners == partition.part), len(owners))
        self._slot_of = slot_of.astype(id_dtype(len(owners)), copy=False)
        """This gives each node's slot, or -1. The cache's slots follow those of the part's rows."""
        self._cache = MappedRows(np.empty((0, self.row_bytes), np.uint8))

    @property
    def array(self) -> None:
        return None

    @property
    def is_held(self) -> Array:
        """Returns a mask of the nodes whose rows this rank owns or has cached."""
        return self._slot_of >= 0

    def prepare(self, ids: Array, slicing: Slicing) -> Tensor:
        values.check_range("n_id", ids, self.shape[0])
        out = slicing.allocate((len(ids), self.shape[1]), self.dtype)
        slicing.costs["bytes_sliced"] += out.array.nbytes
        slots, owned = self._slot_of.take(ids), self._own.shape[0]
        is_remote, is_cached = slots < 0, slots >= owned
        local, cached, remote = map(
            np.flatnonzero, (~(is_remote | is_cached), is_cached, is_remote)
        )
        self._own.fetch(slots.take(local), local, out.array, slicing)
        self._cache.fetch(slots.take(cached) - owned, cached, as_bytes(out.array), slicing)
        slicing.costs["remote_cache_hits"] += len(cached)
        if len(remote) > 0:
            slicing.gaps.append(Gap(self.node_type, ids.take(remote), remote, out))
        return out.tensor

    def serve(self, ids: Array, slicing: Slicing) -> Tensor:
        """Returns, as bytes, the rows of nodes that this part owns."""
        out = slicing.allocate((len(ids), self.row_bytes), torch.uint8)
        self._own.fetch(self._slot_of.take(ids), np.arange(len(ids)), out.array, slicing)
        return out.tensor

    def keep(self, nodes: Array, rows: Array) -> None:
        """Makes `rows`, which belong to `nodes`, the remote cache."""
        self._cache = MappedRows(as_bytes(rows))
        self._slot_of[nodes] = self._own.shape[0] + np.arange(len(nodes))
