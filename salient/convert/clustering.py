"""This module clusters related nodes, by label propagation with a cap on a cluster's size.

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
# At most this many neighbours per edge type vote on a node's label, which bounds the time per node.
_VOTERS = 16
# The cap on a cluster's size doubles with each sweep, so that small communities form before a label
# can flood its neighbours.
_FIRST_CAP = 16
_NODES_PER_BLOCK = 1 << 12
NOBODY = -1


def find_clusters(topology: Topology, advance: Advance) -> dict[NodeType, Array]:
    """Returns a cluster label for each node, which is the same on every run.

    `advance` counts every node once per sweep.
    """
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
    """Yields blocks of nodes, each as its first node and a row of voters for each of its nodes.

    A node's voters are a sample of its neighbours, which differs from sweep to sweep. Nodes are
    numbered consecutively across all types.
    """
    firsts = _first_numbers(topology)
    for node_type, count in topology.num_nodes.items():
        inward = [key for key in topology.indexes if ends(key)[1] == node_type]
        for start in range(0, count, _NODES_PER_BLOCK):
            stop = min(start + _NODES_PER_BLOCK, count)
            voters = np.empty((len(inward), stop - start, _VOTERS), np.int64)
            for edge_type, of_type in zip(inward, voters, strict=True):
                index, shift = topology.indexes[edge_type].native(), firsts[ends(edge_type)[0]]
                _native.choose_voters(index, start, _VOTERS, shift, sweep / SWEEPS, of_type.ravel())
            yield firsts[node_type] + start, voters.swapaxes(0, 1).reshape(stop - start, -1)
            advance(stop - start)


def _first_numbers(topology: Topology) -> dict[NodeType, int]:
    """Returns the number of each type's first node, if nodes are numbered across all types."""
    counts = topology.num_nodes
    return dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
