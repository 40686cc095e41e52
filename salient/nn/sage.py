"""GraphSAGE (Hamilton, Ying and Leskovec, 2017) with mean aggregation."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from salient._checks import integer
from salient.nn.layer_blocks import Block, blocks

_UNORDERED = "GraphSAGE needs a batch's edges in the loader's order, by target."


class _SageLayer(torch.nn.Module):
    """Its parameters are named as in PyG's `SAGEConv`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin_l = torch.nn.Linear(in_channels, out_channels)
        self.lin_r = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        sources, targets = block.edge_index
        count = block.size[1]
        # A batch's edges ascend by target, so each target's sources are one bag, and no tensor with
        # a row per edge is ever made.
        torch._assert_async((targets[1:] >= targets[:-1]).all(), _UNORDERED)
        bounds = torch.arange(count, dtype=targets.dtype, device=targets.device)
        starts = torch.searchsorted(targets, bounds, out_int32=targets.dtype == torch.int32)
        mean = F.embedding_bag(sources, x, starts, mode="mean")
        out: Tensor = self.lin_l(mean) + self.lin_r(x[:count])
        return out


class GraphSAGE(torch.nn.Module):
    """`model(batch)` gives one row per seed.

    The batch must have one hop per layer, and its edges in the loader's order. The arguments and
    the `state_dict` are those of PyG's `GraphSAGE` with its defaults.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        hidden = integer("hidden_channels", hidden_channels, least=1)
        widths = [
            integer("in_channels", in_channels, least=1),
            *[hidden] * (integer("num_layers", num_layers, least=1) - 1),
            hidden if out_channels is None else integer("out_channels", out_channels, least=1),
        ]
        self.convs = torch.nn.ModuleList(_SageLayer(*pair) for pair in pairwise(widths))
        self.dropout = torch.nn.Dropout(dropout)

    def forward(self, batch: Data) -> Tensor:
        layers = blocks(batch)
        if len(layers) != len(self.convs):
            raise ValueError(
                f"The model has {len(self.convs)} layers, but the batch has {len(layers)} hops. "
                "Give num_neighbors one entry per layer."
            )
        x: Tensor = batch.x
        for depth, (conv, block) in enumerate(zip(self.convs, layers, strict=True)):
            if depth > 0:
                x = self.dropout(x.relu_())
            x = conv(x, block)
        return x
