"""Fast drop-in neighbour loaders for PyTorch Geometric.

The names in `__all__` here and in `salient.nn` are the public interface. Every other module is
private, and may change in any release.
"""

from salient import nn
from salient.graph.graph import Graph
from salient.inference.api import infer
from salient.loader.link_loader import LinkNeighborLoader
from salient.loader.node_loader import NeighborLoader
from salient.nn.layer_blocks import blocks
from salient.sampling.sampler import NeighborSampler
from salient.store.loading import load
from salient.store.saving import save

__all__ = [
    "Graph",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "blocks",
    "infer",
    "load",
    "nn",
    "save",
]
