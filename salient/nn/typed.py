"""A batch's layers in one form, whether it has types or not. Without types, each key is None."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import HeteroData

from salient.nn.layer_blocks import blocks
from salient.nn.neighbors import Neighbors, bounds_of


class TypedLayer(NamedTuple):
    counts: dict[Any, int]
    """The layer computes this many rows of each node type, if any."""
    neighbors: dict[Any, Neighbors]
    """These are the edge types that have edges in the layer, which are the first of the batch's."""


def typed_layers(batch: Any, num_layers: int) -> Iterator[TypedLayer]:
    """The input layer comes first."""
    if len(layers := blocks(batch)) != num_layers:
        raise ValueError(f"The model has {num_layers} layers, but the batch {len(layers)} hops.")
    hop_ends = {key: list(accumulate(a.num_sampled_nodes)) for key, a in node_stores(batch).items()}
    for depth, block in enumerate(layers):
        counts = {key: own[-2 - depth] for key, own in hop_ends.items() if own[-2 - depth] > 0}
        edges = block.edge_index if isinstance(batch, HeteroData) else {None: block.edge_index}
        neighbors = {}
        for key, edge_index in edges.items():
            if edge_index.size(1) > 0:
                sources, targets = edge_index.contiguous()
                neighbors[key] = Neighbors(
                    sources, targets, bounds_of(targets, counts[key and key[2]])
                )
        yield TypedLayer(counts, neighbors)


def node_stores(batch: Any) -> dict[Any, Any]:
    return dict(batch.node_items()) if isinstance(batch, HeteroData) else {None: batch}


def by_type(value: Any) -> dict[Any, Any]:
    """Sorts the types, so that the weights fit a store that lists them in another order."""
    return dict(sorted(value.items(), key=str)) if isinstance(value, Mapping) else {None: value}


def untyped(rows: dict[Any, Tensor]) -> Any:
    return rows.get(None, rows)
