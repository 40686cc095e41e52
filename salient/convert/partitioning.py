"""This module assigns nodes to partitions, keeping sizes balanced and neighbours together.

Whole clusters are assigned first, and then single nodes move to where their neighbours are. Each
node type has two kinds of node, training nodes and the rest, and every kind is balanced separately.
"""

from collections.abc import Mapping

import numpy as np

from salient import _native
from salient._arrays import Array
from salient.convert import clustering
from salient.convert.reporting import Advance
from salient.graph.topology import NodeType, Topology

_DEALS, _MOVES = 4, 3
SWEEPS = clustering.SWEEPS + 1 + _MOVES
# A partition's count of each kind of node may differ from the mean by this fraction.
_TOLERANCE = 0.01
_KEPT_VOTERS = 4


def find_owners(
    topology: Topology, is_seed: Mapping[NodeType, Array], count: int, advance: Advance
) -> dict[NodeType, Array]:
    """Returns which of `count` partitions owns each node, which is the same on every run.

    `advance` counts every node once per sweep.
    """
    labels = np.concatenate(list(clustering.find_clusters(topology, advance).values()))
    types = list(topology.num_nodes)
    kinds = np.concatenate([is_seed[key] + np.int16(2 * types.index(key)) for key in types])
    mean = np.bincount(kinds, minlength=2 * len(types)) / count
    least = np.floor(mean * (1 - _TOLERANCE)).astype(np.int64)
    most = np.ceil(mean * (1 + _TOLERANCE)).astype(np.int64)

    # A cluster's members lie all over the index, so a few voters of each are kept in memory.
    kept = np.empty((len(labels), _KEPT_VOTERS), labels.dtype)
    for first, voters in clustering.voter_blocks(topology, 0, advance):
        kept[first : first + len(voters)] = _some_of(voters)
    members = np.lexsort((labels, -np.bincount(labels)[labels]))  # Large clusters come first.
    bounds = np.flatnonzero(np.diff(labels[members], prepend=-1, append=-1))
    owners = np.full(len(labels), count, np.int16)
    for _ in range(_DEALS):
        room = _quotas(kinds, len(mean), count)
        _native.deal_clusters(members, bounds, kept.ravel(), labels, kinds, owners, count, room)

    loads = _quotas(kinds, len(mean), count)
    for sweep in range(_MOVES):
        for first, voters in clustering.voter_blocks(topology, 1 + 3 * sweep, advance):
            _native.vote_on_parts(
                voters.ravel(), len(voters), first, kinds, owners, count, loads, least, most
            )
    cuts = np.cumsum(list(topology.num_nodes.values()))[:-1]
    return dict(zip(types, np.split(owners.astype(np.uint8), cuts), strict=True))


def _quotas(kinds: Array, num_kinds: int, count: int) -> Array:
    """Returns how many nodes of each kind each partition gets, as flattened `[kinds, count]`.

    The remainder of one kind starts at the partition where that of the previous kind ended.
    """
    totals = np.cumsum(np.bincount(kinds, minlength=num_kinds))
    quotas: Array = np.diff((totals[:, None] + np.arange(count)[::-1]) // count, axis=0, prepend=0)
    return quotas.ravel()


def _some_of(voters: Array) -> Array:
    """Returns `_KEPT_VOTERS` voters from each row, evenly spaced among those that are present."""
    voters = np.pad(voters, ((0, 0), (0, 1)), constant_values=clustering.NOBODY)
    is_absent = voters == clustering.NOBODY
    places = np.arange(_KEPT_VOTERS) * (~is_absent).sum(1, keepdims=True) // _KEPT_VOTERS
    present_first = np.argsort(is_absent, kind="stable")
    return np.take_along_axis(voters, np.take_along_axis(present_first, places, 1), 1)
