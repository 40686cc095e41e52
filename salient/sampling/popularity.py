"""This module estimates how likely each node is to be in a batch."""

from collections.abc import Mapping, Sequence

import numpy as np

from salient import _native
from salient._arrays import Array
from salient._limits import BYTES_PER_RANKED_NODE, require_memory
from salient.graph.topology import EdgeType, NodeType, Topology, ends

USUAL_FANOUT = (15, 10, 5)
"""This fanout is assumed for ranking nodes where the sampler is not known."""


def propagate(
    topology: Topology,
    fanouts: Mapping[EdgeType, Sequence[int]],
    seed_rates: Mapping[NodeType, Array],
) -> dict[NodeType, Array]:
    """Returns each node's chance of being in a batch, given how often each is a batch's seed.

    This is the estimate of SALIENT++ (Kaler et al., MLSys 2023), which takes draws to be
    independent and uniform.
    """
    counts = topology.num_nodes
    require_memory(
        sum(counts.values()) * BYTES_PER_RANKED_NODE,
        f"Ranking {sum(counts.values())} nodes",
        "Leave feature_cache out, and pass host_cache='0B' to keep x on disk.",
    )
    fresh = {
        key: np.minimum(seed_rates.get(key, np.zeros(count)), 1.0) for key, count in counts.items()
    }
    reached = {key: chance.copy() for key, chance in fresh.items()}
    for hop in range(max(map(len, fanouts.values()), default=0)):
        draws = {key: np.zeros(count) for key, count in counts.items()}
        for edge_type, index in topology.indexes.items():
            source, target = ends(edge_type)
            fanout = fanouts[edge_type][hop]
            _native.spread_draws(index.native(), fresh[target], fanout, draws[source])
        for key in counts:
            # A node is expanded only in the hop after it is first found.
            fresh[key] = -np.expm1(-draws[key]) * (1 - reached[key])
            reached[key] += fresh[key]
    return reached
