"""This module presents a batch as one bipartite graph per layer."""

from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._checks import brief

_EdgeType = tuple[str, str, str]


class Block(NamedTuple):
    """A block is the bipartite graph over which one layer passes messages."""

    edge_index: Tensor
    size: tuple[int, int]
    """The layer reads the batch's first `size[0]` nodes, and computes the first `size[1]`."""
    edge_slice: slice
    """This slice selects the layer's entries of an edge attribute."""


class HeteroBlock(NamedTuple):
    """This holds each field of a `Block` as a dict by edge type, as `HeteroConv` takes them."""

    edge_index: dict[_EdgeType, Tensor]
    size: dict[_EdgeType, tuple[int, int]]
    edge_slice: dict[_EdgeType, slice]


def blocks(batch: Data | HeteroData) -> list[Any]:
    """Returns a view of the batch for each layer, input layer first. It makes no copies, and does
    not synchronise with the device.

    A layer needs outputs only for the nodes within the remaining hops of the seeds:

        for conv, (edge_index, size, _) in zip(convs, salient.blocks(batch)):
            x = conv((x, x[: size[1]]), edge_index, size=size)

    For a heterogeneous batch, each of the three fields is a dict by edge type:

        for conv, (edge_index, size, _) in zip(hetero_convs, salient.blocks(batch)):
            pairs = {key: (x[key[0]], x[key[2]][: size[key][1]]) for key in size}
            x = conv(pairs, edge_index)

    Like PyG's `trim_to_layer`, this changes the result of layers that normalise over the whole
    batch, such as `GCNConv`, or batch norm in training.

    Args:
        batch: A batch from a loader with directional subgraphs. Its edges must still be in the
            loader's order.
    """
    if getattr(batch, "_is_backward", False):
        raise ValueError(
            "blocks and salient.nn need edges that lead towards the seeds, but this batch has "
            "sample_direction='backward'."
        )
    if isinstance(batch, Data):
        return _blocks_between(batch, batch, batch)
    if not isinstance(batch, HeteroData):
        raise TypeError(f"blocks needs a loader's Data or HeteroData, but got {brief(batch)}.")
    by_type = {
        key: _blocks_between(batch[key[0]], store, batch[key[2]])
        for key, store in batch.edge_items()
        if not _holds_only_seed_links(store)
    }
    if not by_type:
        raise ValueError("blocks needs edge_index, but the batch has no edge types.")
    layers = []
    for layer_blocks in zip(*by_type.values(), strict=True):
        fields = zip(*layer_blocks, strict=True)
        layers.append(HeteroBlock(*(dict(zip(by_type, field, strict=True)) for field in fields)))
    return layers


def block_of_type(block: HeteroBlock, edge_type: _EdgeType) -> Block:
    """Returns one edge type of a heterogeneous block, as a bipartite block of its own."""
    return Block(block.edge_index[edge_type], block.size[edge_type], block.edge_slice[edge_type])


def _blocks_between(sources: Any, links: Any, targets: Any) -> list[Block]:
    inputs, outputs = (_hop_ends(store, "num_sampled_nodes") for store in (sources, targets))
    edges = _hop_ends(links, "num_sampled_edges")
    edge_index = getattr(links, "edge_index", None)
    if edge_index is None:
        raise ValueError("blocks needs edge_index, but the batch has only a sparse matrix.")
    if len(inputs) != len(edges) + 1 or edge_index.size(1) != (edges[-1] if edges else 0):
        raise ValueError(
            f"The hop counts {links.num_sampled_edges} do not describe the batch's "
            f"{edge_index.size(1)} edges. Has a transform added or removed some?"
        )
    return [
        Block(edge_index[:, : edges[hop]], (inputs[hop + 1], outputs[hop]), slice(0, edges[hop]))
        for hop in reversed(range(len(edges)))
    ]


def _holds_only_seed_links(store: Any) -> bool:
    """Returns whether the store has a link loader's seeds but no edges, as happens when the graph
    lacks the seeds' edge type."""
    return "input_id" in store and not any(name in store for name in ("edge_index", "adj", "adj_t"))


def _hop_ends(store: Any, name: str) -> list[int]:
    counts = getattr(store, name, None)
    if counts is None:
        raise ValueError(
            f"blocks needs {name}, which only a loader's batches have, and only with "
            "subgraph_type='directional'."
        )
    return list(accumulate(counts))
