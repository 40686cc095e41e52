"""Finding clusters of related nodes, by label propagation with a cap on a cluster's size.

Each sweep reads the edges from start to end, so they need not fit in memory.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from salient import _native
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
            rule = sweep, _FIRST_CAP << sweep, sweep == SWEEPS - 1
            _native.vote_on_clusters(
                voters.ravel(), len(voters), first, *rule, labels, sizes, has_voters
            )
    return {key: labels[firsts[key] : firsts[key] + count] for key, count in counts.items()}


def voter_blocks(topology: Topology, sweep: int, advance: Advance) -> Iterator[tuple[int, Array]]:
    """The first node of each block, and a row of neighbours, other ones in each sweep, for each of
    its nodes. Nodes are numbered through all types."""
    firsts = _first_numbers(topology)
    for node_type, count in topology.num_nodes.items():
        inward = [each for each in topology.indexes if ends(each)[1] == node_type]
        for start in range(0, count, _NODES_PER_BLOCK):
            stop = min(start + _NODES_PER_BLOCK, count)
            voters = np.empty((len(inward), stop - start, _VOTERS), np.int64)
            for edge_type, own in zip(inward, voters, strict=True):
                index, shift = topology.indexes[edge_type].native(), firsts[ends(edge_type)[0]]
                _native.choose_voters(index, start, _VOTERS, shift, sweep / SWEEPS, own.ravel())
            yield firsts[node_type] + start, voters.swapaxes(0, 1).reshape(stop - start, -1)
            advance(stop - start)


def _first_numbers(topology: Topology) -> dict[NodeType, int]:
    counts = topology.num_nodes
    return dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
