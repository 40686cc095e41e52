"""The graph isomorphism network (Xu et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential

from salient.nn.activation import BatchNorm, ReluDropout
from salient.nn.aggregation import sum_and_own
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel


class GIN(LayeredModel):
    """`model(batch)` gives one row per seed.

    Each layer adds a node's row to the sum of its neighbours' rows and applies a two-layer
    perceptron with batch norm. Another perceptron, with `dropout`, gives the output.

    A sum grows with the fanout, so infer with the fanout that trained the model.
    """

    _head_reads = slice(-1, None)

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        hidden = self.hidden_channels
        self.convs = torch.nn.ModuleList(
            Sequential(
                Linear(hidden if depth else self.in_channels, hidden, bias=False),
                BatchNorm(hidden),
                ReLU(inplace=True),
                Linear(hidden, hidden),
                ReLU(inplace=True),
            )
            for depth in range(self.num_layers)
        )
        self.head = Sequential(
            Linear(hidden, hidden), ReluDropout(dropout), Linear(hidden, self.out_channels)
        )

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        first: Any = self.head[0]
        total, own = sum_and_own(x.to(first.weight.dtype), block, mean=False)
        out: Tensor = self.convs[depth](total.add_(own))
        return out

    def _forward_head(self, states: Sequence[Tensor]) -> Tensor:
        out: Tensor = self.head(states[0])
        return out
