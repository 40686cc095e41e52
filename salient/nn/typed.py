"""This module presents the layers of homogeneous and heterogeneous batches in one form, as dicts by
type. For a homogeneous batch, the only key is None."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import HeteroData

from salient.nn.layer_blocks import Block, block_of_type, blocks
from salient.nn.neighbors import Neighbors


class TypedLayer(NamedTuple):
    """This describes what one layer computes, by node type and edge type."""

    counts: dict[Any, int]
    """The layer computes this many rows of each node type, if any."""
    neighbors: dict[Any, Neighbors]
    """This holds the layer's edges, which are the batch's first, for each edge type that has
    any."""


def typed_layers(batch: Any, num_layers: int) -> Iterator[TypedLayer]:
    """Yields a description of each of the batch's layers, input layer first."""
    if len(layers := blocks(batch)) != num_layers:
        raise ValueError(
            f"The model has {num_layers} layers, but the batch has {len(layers)} hops."
        )
    hop_ends = {
        key: list(accumulate(store.num_sampled_nodes)) for key, store in node_stores(batch).items()
    }
    for depth, block in enumerate(layers):
        counts = {key: ends[-2 - depth] for key, ends in hop_ends.items() if ends[-2 - depth] > 0}
        typed_blocks: dict[Any, Block] = {None: block}
        if isinstance(batch, HeteroData):
            typed_blocks = {key: block_of_type(block, key) for key in block.size}
        neighbors = {
            key: Neighbors.of(typed_block)
            for key, typed_block in typed_blocks.items()
            if typed_block.edge_index.size(1) > 0
        }
        yield TypedLayer(counts, neighbors)


def node_stores(batch: Any) -> dict[Any, Any]:
    return dict(batch.node_items()) if isinstance(batch, HeteroData) else {None: batch}


def by_type(value: Any) -> dict[Any, Any]:
    """Returns the value as a dict by type. The types are sorted, so that a model's weights fit a
    store that lists them in another order."""
    return dict(sorted(value.items(), key=str)) if isinstance(value, Mapping) else {None: value}


def untyped(rows: dict[Any, Tensor]) -> Any:
    """Returns the one tensor of a homogeneous result, or a heterogeneous result's dict as it is."""
    return rows.get(None, rows)
