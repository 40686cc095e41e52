"""This module implements the graph isomorphism network (Xu et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential

from salient.nn.activation import BatchNorm, ReluDropout, apply_all
from salient.nn.aggregation import sum_with_own, working_dtype
from salient.nn.backends import Activation
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Neighbors, Reduced

_RELU = ReluDropout(0)


class GIN(LayeredModel):
    """This model is a graph isomorphism network. `model(batch)` returns one row per seed.

    Each layer adds a node's row to the sum of its neighbours' rows and applies a two-layer
    perceptron with batch norm. Another perceptron, with `dropout`, gives the output.

    A sum grows with the fanout, so infer with the fanout that trained the model.

    Args:
        in_channels, hidden_channels, num_layers, out_channels, dropout: As for `GraphSAGE`.
    """

    _aggregate = "sum"
    _layer_types = (Sequential, Linear, BatchNorm, ReLU, Linear, ReLU)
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
                ReLU(inplace=True),  # `_RELU` stands in for it.
            )
            for depth in range(self.num_layers)
        )
        self.head = Sequential(
            Linear(hidden, hidden), ReluDropout(dropout), Linear(hidden, self.out_channels)
        )

    def _neighbor_weight(self, depth: int) -> Tensor:
        perceptron: Any = self.convs[depth]
        weight: Tensor = perceptron[0].weight
        return weight

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Neighbors | Reduced, activation: Activation | None
    ) -> Tensor:
        perceptron: Any = self.convs[depth]
        first, *rest, _ = perceptron
        if isinstance(neighbors, Reduced) and neighbors.is_projected:
            out = first(x.to(first.weight.dtype)).add_(neighbors.rows)
        else:
            out = first(sum_with_own(x, neighbors, activation, working_dtype(first.weight)))
        return apply_all(rest, out, neighbors.real_targets)

    def _call_modules(self, depth: int, x: Tensor, block: Block) -> Tensor:
        dtype = next(self.parameters()).dtype
        out: Tensor = self.convs[depth](sum_with_own(x, Neighbors.of(block), None, dtype))
        return out

    def _activation(self, depth: int) -> ReluDropout:
        return _RELU

    def _forward_head(self, states: Sequence[Tensor], real_rows: Tensor | None = None) -> Tensor:
        out: Tensor = self.head(states[0])
        return out
