"""Finding clusters of related nodes, by label propagation with a cap on a cluster's size.

Each sweep reads the edges from start to end, so they need not fit in memory.
"""

import itertools
from collections.abc import Iterator

import numba
import numpy as np

from salient._arrays import Array
from salient.convert.reporting import Advance
from salient.graph.index import id_dtype
from salient.graph.topology import NodeType, Topology, ends

SWEEPS = 10
# Of each type of edge. It bounds the time that a node takes.
_VOTERS = 16
# On a cluster's size. It doubles with each sweep, so that small communities form before a label
# can flood its neighbours.
_FIRST_CAP = 16
_NODES_PER_BLOCK = 1 << 12
NOBODY = -1


def find_clusters(topology: Topology, advance: Advance) -> dict[NodeType, Array]:
    """A label for each node, the same on every run. `advance` hears of each node in each sweep."""
    counts, firsts = topology.num_nodes, _first_numbers(topology)
    total = sum(counts.values())
    labels = np.arange(total, dtype=id_dtype(total))
    sizes, has_voters = np.ones(total, np.int32), np.zeros(total, bool)
    for sweep in range(SWEEPS):
        for first, voters in voter_blocks(topology, sweep, advance):
            _vote(voters, first, sweep, labels, sizes, has_voters)
    return {key: labels[firsts[key] : firsts[key] + count] for key, count in counts.items()}


def voter_blocks(topology: Topology, sweep: int, advance: Advance) -> Iterator[tuple[int, Array]]:
    """The first node of each block, and a row of some neighbours for each of its nodes. Nodes are
    numbered through all types."""
    firsts = _first_numbers(topology)
    for node_type, count in topology.num_nodes.items():
        inward = [each for each in topology.indexes if ends(each)[1] == node_type]
        for start in range(0, count, _NODES_PER_BLOCK):
            stop = min(start + _NODES_PER_BLOCK, count)
            voters = np.empty((stop - start, len(inward), _VOTERS), np.int64)
            for number, edge_type in enumerate(inward):
                index, source_type = topology.indexes[edge_type], ends(edge_type)[0]
                edges = index.offsets[start : stop + 1], index.sources, index.num_sources
                _choose_voters(*edges, firsts[source_type], sweep, voters, number)
            yield firsts[node_type] + start, voters.reshape(stop - start, len(inward) * _VOTERS)
            advance(stop - start)


def _first_numbers(topology: Topology) -> dict[NodeType, int]:
    counts = topology.num_nodes
    return dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))


@numba.njit(nogil=True)
def _choose_voters(
    offsets: Array, sources: Array, num_sources: int, first: int, sweep: int, voters: Array, at: int
) -> None:
    """Fills `voters[:, at]` with evenly spaced neighbours, which differ from sweep to sweep."""
    for node in range(len(voters)):
        begin, end = offsets[node], offsets[node + 1]
        if not 0 <= begin <= end <= len(sources):
            raise ValueError("The store's index is damaged: an offset is out of range.")
        degree = end - begin
        taken = min(degree, _VOTERS)
        for slot in range(_VOTERS):
            voters[node, at, slot] = NOBODY
        stride = degree / max(taken, 1)
        for slot in range(taken):
            source = sources[begin + int((slot + sweep / SWEEPS) * stride)]
            if not 0 <= source < num_sources:
                raise ValueError("The store's index is damaged: a source is out of range.")
            voters[node, at, slot] = first + source


@numba.njit(nogil=True)
def _vote(
    voters: Array, first: int, sweep: int, labels: Array, sizes: Array, has_voters: Array
) -> None:
    """Moves each node to the cluster with room that most of its voters are in."""
    votes = np.empty(voters.shape[1], labels.dtype)
    for row in range(len(voters)):
        node, cast = first + row, 0
        for voter in voters[row]:
            if voter != NOBODY and voter != node:
                votes[cast] = labels[voter]
                cast += 1
        has_voters[node] |= cast > 0
        best = _winner(votes[:cast], labels[node], sweep, sizes)
        _move(node, best, labels, sizes)
        # A node that no edge leads into would stay alone, so it follows those that sample it.
        for voter in voters[row]:
            if sweep == SWEEPS - 1 and voter != NOBODY and not has_voters[voter]:
                _move(voter, best, labels, sizes)


@numba.njit(nogil=True, inline="always")
def _winner(votes: Array, own: int, sweep: int, sizes: Array) -> int:
    best, best_score = own, 0
    for label in votes:
        tally = 0
        for i in range(len(votes)):
            tally += votes[i] == label
        # Ties go by a hash, since a node's number must not decide where its label spreads.
        score = (tally << 32) + ((label + sweep) * 0x9E3779B1 & 0xFFFFFFFF)
        if score > best_score and (label == own or sizes[label] < _FIRST_CAP << sweep):
            best, best_score = label, score
            if 2 * tally > len(votes):
                break
    return best


@numba.njit(nogil=True, inline="always")
def _move(node: int, label: int, labels: Array, sizes: Array) -> None:
    sizes[labels[node]] -= 1
    sizes[label] += 1
    labels[node] = label
