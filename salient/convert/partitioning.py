"""Deciding which part owns each node, so that parts are balanced and neighbours stay together.

Whole clusters are dealt out first, and then single nodes move to where their neighbours are. The
training nodes of each type and its other nodes are balanced apart, as kinds of their own.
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
# By how much a part's count of a kind may differ from the mean.
_TOLERANCE = 0.01
_KEPT_VOTERS = 4


def find_owners(
    topology: Topology, is_seed: Mapping[NodeType, Array], count: int, advance: Advance
) -> dict[NodeType, Array]:
    """The same on every run. `advance` hears of each node in each sweep."""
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
    members = np.lexsort((labels, -np.bincount(labels)[labels]))  # The largest cluster first.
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
    """`[kinds, parts]`, flat. A kind's remainder starts where the last one's ended."""
    totals = np.cumsum(np.bincount(kinds, minlength=num_kinds))
    quotas: Array = np.diff((totals[:, None] + np.arange(count)[::-1]) // count, axis=0, prepend=0)
    return quotas.ravel()


def _some_of(voters: Array) -> Array:
    """Evenly spaced among those of each row."""
    voters = np.pad(voters, ((0, 0), (0, 1)), constant_values=clustering.NOBODY)
    is_absent = voters == clustering.NOBODY
    places = np.arange(_KEPT_VOTERS) * (~is_absent).sum(1, keepdims=True) // _KEPT_VOTERS
    present_first = np.argsort(is_absent, kind="stable")
    return np.take_along_axis(voters, np.take_along_axis(present_first, places, 1), 1)
