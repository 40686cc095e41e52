"""This package can be imported in place of PyG's `torch_geometric.loader`.

The classes in `__all__` run on the native pipeline. Every other name of PyG's is here too, and is
PyG's own class.
"""

from typing import Any

import torch_geometric.loader

from salient.loader.cluster import ClusterData, ClusterLoader
from salient.loader.graph_saint import (
    GraphSAINTEdgeSampler,
    GraphSAINTNodeSampler,
    GraphSAINTRandomWalkSampler,
)
from salient.loader.hgt_loader import HGTLoader
from salient.loader.layer_loader import NeighborSampler
from salient.loader.link_loader import LinkNeighborLoader
from salient.loader.node_loader import NeighborLoader
from salient.loader.shadow import ShaDowKHopSampler

__all__ = [
    "ClusterData",
    "ClusterLoader",
    "GraphSAINTEdgeSampler",
    "GraphSAINTNodeSampler",
    "GraphSAINTRandomWalkSampler",
    "HGTLoader",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "ShaDowKHopSampler",
]


def __getattr__(name: str) -> Any:
    if isinstance(found := getattr(torch_geometric.loader, name, None), type):
        return found
    raise AttributeError(f"module 'salient.loader' has no attribute {name!r}")
