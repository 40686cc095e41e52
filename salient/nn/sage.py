"""GraphSAGE (Hamilton, Ying and Leskovec, 2017) with mean aggregation."""

from itertools import pairwise

import torch
from torch import Tensor

from salient.nn.activation import ReluDropout
from salient.nn.aggregation import sum_and_own
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel


class SageLayer(torch.nn.Module):
    """Its parameters are named as in PyG's `SAGEConv`."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        self.lin_l = torch.nn.Linear(in_channels, out_channels, bias=bias)
        self.lin_r = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        # Sums are taken in the weights' precision, since in float16 they would overflow.
        mean, own = sum_and_own(x.to(self.lin_l.weight.dtype), block, mean=True)
        out: Tensor = self.lin_l(mean)
        # Autocast leaves in-place operations alone.
        return out.addmm_(own.to(out.dtype), self.lin_r.weight.to(out.dtype).T)


class GraphSAGE(LayeredModel):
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
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        hidden = [self.hidden_channels] * (self.num_layers - 1)
        widths = [self.in_channels, *hidden, self.out_channels]
        self.convs = torch.nn.ModuleList(SageLayer(*pair) for pair in pairwise(widths))
        self.activation = ReluDropout(dropout)

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        x = self.convs[depth](x, block)
        out: Tensor = x if depth == self.num_layers - 1 else self.activation(x)
        return out
