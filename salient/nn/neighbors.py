"""This module describes what each layer of a model aggregates over, for any kind of batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from salient.graph.minibatch import PaddedBatch
from salient.nn.layer_blocks import Block, blocks

_UNORDERED = "The models in salient.nn need a batch's edges in the loader's order, by target."


# These are dataclasses, since torch 2.7 fails to compile NamedTuples.
@dataclass
class Neighbors:
    """This holds a layer's edges, sorted by target."""

    sources: Tensor
    targets: Tensor
    bounds: Tensor
    """Target `t` owns the edges from `bounds[t]` up to `bounds[t + 1]`. Any others are padding."""
    real_targets: Tensor | None = None
    """In a padded batch, this is the number of targets that are not padding."""

    @classmethod
    def of(cls, block: Block) -> "Neighbors":
        """Returns the block's edges, after checking their order."""
        sources, targets = block.edge_index[0].contiguous(), block.edge_index[1].contiguous()
        torch._assert_async((targets[1:] >= targets[:-1]).all(), _UNORDERED)
        if not sources.is_cpu:  # Only the native kernels check what they read.
            torch._assert_async(((sources >= 0) & (sources < block.size[0])).all())
        return cls(sources, targets, bounds_of(targets, block.size[1]))

    @property
    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.sources, self.targets, self.bounds

    @property
    def num_targets(self) -> int:
        return self.bounds.size(0) - 1


@dataclass
class Reduced:
    """This holds the means or sums of a layer's neighbours, which the loader has already
    computed."""

    rows: Tensor
    real_targets: Tensor | None = None
    is_projected: bool = False
    """This is true if the rows were already multiplied by the layer's `_neighbor_weight`."""

    @property
    def num_targets(self) -> int:
        return self.rows.size(0)


def layers_of(batch: Data | PaddedBatch) -> list[Neighbors | Reduced]:
    """Returns what each layer aggregates over, input layer first."""
    if isinstance(batch, PaddedBatch):
        return _padded_layers(batch)
    layers: list[Neighbors | Reduced] = [Neighbors.of(block) for block in blocks(batch)]
    is_aggregated = getattr(batch, "_aggregate", None) is not None
    return [Reduced(batch.x_neighbors), *layers] if is_aggregated else layers


def bounds_of(ascending: Tensor, count: int) -> Tensor:
    """Returns the CSR offsets of the ids below `count` in a sorted vector."""
    ids = torch.arange(count + 1, dtype=ascending.dtype, device=ascending.device)
    return torch.searchsorted(ascending, ids, out_int32=ascending.dtype == torch.int32)


def _padded_layers(batch: PaddedBatch) -> list[Neighbors | Reduced]:
    layers: list[Neighbors | Reduced] = []
    for hop in reversed(range(len(batch.capacities) - 1)):
        real_targets, real_edges = batch.counts[0, hop], batch.counts[1, hop + 1]
        if batch.x_neighbors is not None and not layers:
            layers.append(Reduced(batch.x_neighbors, real_targets))
            continue
        sources, targets = batch.edge_index[:, : batch.capacities[hop + 1][1]]
        # Rows past the real targets may be later hops' nodes, whose edges this layer lacks.
        bounds = torch.minimum(batch.bounds[: batch.capacities[hop][0] + 1], real_edges)
        layers.append(Neighbors(sources, targets, bounds, real_targets))
    return layers
