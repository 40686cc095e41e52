"""Deciding which part owns each node, so that parts are balanced and neighbours stay together.

Whole clusters are dealt out first, and then single nodes move to where their neighbours are. The
training nodes of each type and its other nodes are balanced apart, as kinds of their own.
"""

from collections.abc import Mapping

import numba
import numpy as np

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
        _keep_some(voters, kept[first : first + len(voters)])
    members = np.lexsort((labels, -np.bincount(labels)[labels]))  # The largest cluster first.
    bounds = np.flatnonzero(np.diff(labels[members], prepend=-1, append=-1))
    owners = np.full(len(labels), count, np.int16)
    for _ in range(_DEALS):
        room = _quotas(kinds, len(mean), count)
        _deal(members, bounds, kept, labels, kinds, owners, room)

    loads = _quotas(kinds, len(mean), count)
    for sweep in range(_MOVES):
        for first, voters in clustering.voter_blocks(topology, 1 + 3 * sweep, advance):
            _move(voters, first, kinds, owners, loads, least, most)
    cuts = np.cumsum(list(topology.num_nodes.values()))[:-1]
    return dict(zip(types, np.split(owners.astype(np.uint8), cuts), strict=True))


def _quotas(kinds: Array, num_kinds: int, count: int) -> Array:
    """`[kinds, parts]`. Each kind's remainder goes on from the part where the last one's ended."""
    totals = np.cumsum(np.bincount(kinds, minlength=num_kinds))
    quotas: Array = np.diff((totals[:, None] + np.arange(count)[::-1]) // count, axis=0, prepend=0)
    return quotas


@numba.njit(nogil=True)
def _keep_some(voters: Array, kept: Array) -> None:
    for row in range(len(voters)):
        present = voters[row][voters[row] != clustering.NOBODY]
        for slot in range(_KEPT_VOTERS):
            at = slot * len(present) // _KEPT_VOTERS
            kept[row, slot] = present[at] if len(present) > 0 else clustering.NOBODY


@numba.njit(nogil=True)
def _deal(
    members: Array,
    bounds: Array,
    voters: Array,
    labels: Array,
    kinds: Array,
    owners: Array,
    room: Array,
) -> None:
    """Fills the parts anew. A cluster goes where its votes times the room are greatest, as in
    restreamed LDG (Nishimura and Ugander, KDD 2013), and overflows into the next best."""
    count = room.shape[1]
    free, votes = room.sum(axis=0), np.empty(count + 1)
    for cluster in range(len(bounds) - 1):
        nodes = members[bounds[cluster] : bounds[cluster + 1]]
        votes[:] = 1e-3  # Without any, the emptiest part wins.
        for node in nodes:
            for voter in voters[node]:
                if voter != clustering.NOBODY and labels[voter] != labels[node]:
                    votes[owners[voter]] += 1
        preferred = np.argsort(-votes[:count] * free)
        for node in nodes:
            for part in preferred:
                if room[kinds[node], part] > 0:
                    owners[node] = part
                    room[kinds[node], part] -= 1
                    free[part] -= 1
                    break


@numba.njit(nogil=True)
def _move(
    voters: Array, first: int, kinds: Array, owners: Array, loads: Array, least: Array, most: Array
) -> None:
    """Moves each node to the part that most of its voters are in, as far as the balance allows."""
    votes = np.zeros(loads.shape[1], np.int64)
    for row in range(len(voters)):
        node = first + row
        kind, own = kinds[node], owners[node]
        if loads[kind, own] <= least[kind]:
            continue
        votes[:] = 0
        for voter in voters[row]:
            if voter != clustering.NOBODY and voter != node:
                votes[owners[voter]] += 1
        best = own
        for part in range(len(votes)):
            if votes[part] > votes[best] and loads[kind, part] < most[kind]:
                best = part
        loads[kind, own] -= 1
        loads[kind, best] += 1
        owners[node] = best
