"""A batch as one bipartite graph per layer."""

from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import Data

from salient._checks import brief


class Block(NamedTuple):
    edge_index: Tensor
    size: tuple[int, int]
    """How many of the batch's first nodes are the layer's inputs, and how many its outputs."""
    edge_slice: slice
    """Selects the layer's entries of an edge attribute."""


def blocks(batch: Data) -> list[Block]:
    """Views of a batch for each layer, input layer first, without copies or device syncs.

    A layer needs outputs only for the nodes within the remaining hops of the seeds:

        for conv, (edge_index, size, _) in zip(convs, salient.blocks(batch)):
            x = conv((x, x[: size[1]]), edge_index, size=size)

    Like PyG's `trim_to_layer`, this changes the result of layers that normalise over the whole
    batch, such as `GCNConv`, or batch norm in training.
    """
    if not isinstance(batch, Data):
        raise TypeError(f"blocks needs a homogeneous batch, but got {brief(batch)}.")
    nodes, edges = _hop_ends(batch, "num_sampled_nodes"), _hop_ends(batch, "num_sampled_edges")
    if "edge_index" not in batch:
        raise ValueError("blocks needs edge_index, but the batch has only a sparse matrix.")
    edge_index = batch.edge_index
    if len(nodes) != len(edges) + 1 or edge_index.size(1) != (edges[-1] if edges else 0):
        raise ValueError(
            f"The hop counts {batch.num_sampled_edges} do not describe the batch's "
            f"{edge_index.size(1)} edges. Has a transform added or removed some?"
        )
    return [
        Block(edge_index[:, : edges[hop]], (nodes[hop + 1], nodes[hop]), slice(0, edges[hop]))
        for hop in reversed(range(len(edges)))
    ]


def _hop_ends(store: Any, name: str) -> list[int]:
    if name not in store:
        raise ValueError(
            f"blocks needs {name}, which only a loader's batches have, and only with "
            "subgraph_type='directional'."
        )
    return list(accumulate(store[name]))
