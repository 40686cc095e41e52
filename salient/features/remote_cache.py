"""This module caches the likeliest rows of the other parts.

It follows SALIENT++ (Kaler et al., MLSys 2023).
"""

from collections.abc import Callable, Mapping

from salient._arrays import Array, as_array
from salient.features.budgeting import choose_nodes
from salient.features.exchange import fetch
from salient.features.part_rows import Partition
from salient.graph.topology import NodeType


def fill_remote_cache(
    partition: Partition, popularity: Callable[[], Mapping[NodeType, Array]], timeout: float | None
) -> None:
    """Fills the remote cache, unless a loader has done so already. All ranks must call this."""
    if partition.cache_bytes == 0:
        return
    features = partition.features
    remote = {key: ~rows.is_held for key, rows in features.items()}
    for key, nodes in choose_nodes(features, partition.cache_bytes, popularity, remote).items():
        assert nodes is not None
        features[key].keep(nodes, as_array(fetch(features[key], nodes, timeout)))
    partition.cache_bytes = 0
