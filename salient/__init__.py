"""Salient provides fast drop-in neighbour loaders for PyTorch Geometric.

The names in `__all__` here, in `salient.loader` and in `salient.nn` are the public interface.
Every other module is private, and may change in any release.
"""

from typing import TYPE_CHECKING, Any

from salient import _migrations, loader, nn
from salient.graph.graph import Graph
from salient.inference.api import infer
from salient.lazy.api import accelerate, explain
from salient.loader.link_loader import LinkNeighborLoader
from salient.loader.node_loader import NeighborLoader
from salient.nn.layer_blocks import blocks
from salient.patching.api import patch
from salient.sampling.sampler import NeighborSampler
from salient.store.loading import load
from salient.store.saving import save

if TYPE_CHECKING:
    from salient.serving.run import load_run

__all__ = [
    "Graph",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "accelerate",
    "blocks",
    "explain",
    "infer",
    "load",
    "load_run",
    "loader",
    "nn",
    "patch",
    "save",
]

_migrations.alias_moved_classes()


def __getattr__(name: str) -> Any:
    """Imports `load_run` on first use, since the loaders need none of training's modules."""
    if name != "load_run":
        raise AttributeError(f"module 'salient' has no attribute {name!r}")
    from salient.serving.run import load_run

    return load_run
