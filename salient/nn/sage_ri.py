"""This module implements GraphSAGE-RI (Kaler et al., 2022), which has residual layers and a head
that sees all of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ModuleList, Sequential

from salient.nn.activation import BatchNorm, ReluDropout, apply_all
from salient.nn.backends import Activation
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Neighbors, Reduced
from salient.nn.sage import SageLayer

_SLOPE = 0.01


class SAGERI(LayeredModel):
    """This model is GraphSAGE with residual connections and a head that sees every layer.
    `model(batch)` returns one row per seed.

    Each GraphSAGE layer is followed by batch norm, leaky ReLU and dropout, and then its input is
    added back. A perceptron over the seed's features and every layer's output gives the result.

    Args:
        in_channels, hidden_channels, num_layers, out_channels, dropout: As for `GraphSAGE`.
    """

    _aggregate = "mean"
    _layer_types = (SageLayer, Linear, Linear)
    _head_reads = slice(None)

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        hidden = self.hidden_channels
        widths = [self.in_channels, *[hidden] * self.num_layers]
        self.convs = ModuleList(SageLayer(width, hidden, bias=False) for width in widths[:-1])
        self.norms = ModuleList(BatchNorm(hidden) for _ in self.convs)
        self.activation = ReluDropout(dropout, _SLOPE)
        self.shortcut = Linear(self.in_channels, hidden)
        self.head = Sequential(
            Linear(sum(widths), hidden, bias=False),
            BatchNorm(hidden),
            ReluDropout(dropout, _SLOPE),
            Linear(hidden, self.out_channels),
        )

    def _neighbor_weight(self, depth: int) -> Tensor:
        layer: Any = self.convs[depth]
        weight: Tensor = layer.lin_l.weight
        return weight

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Neighbors | Reduced, activation: Activation | None
    ) -> Tensor:
        return self._with_residual(
            depth, x, self.convs[depth](x, neighbors), neighbors.real_targets
        )

    def _call_modules(self, depth: int, x: Tensor, block: Block) -> Tensor:
        return self._with_residual(depth, x, self.convs[depth](x, block), None)

    def _with_residual(
        self, depth: int, x: Tensor, out: Tensor, real_rows: Tensor | None
    ) -> Tensor:
        out = apply_all((self.norms[depth], self.activation), out, real_rows)
        target_rows = x[: out.size(0)].to(self.shortcut.weight.dtype)
        residual: Tensor = target_rows if depth else self.shortcut(target_rows)
        return out + residual

    def _forward_head(self, states: Sequence[Tensor], real_rows: Tensor | None = None) -> Tensor:
        dtype = self.shortcut.weight.dtype
        return apply_all(self.head, torch.cat([state.to(dtype) for state in states], 1), real_rows)
