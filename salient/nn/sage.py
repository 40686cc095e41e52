"""This module implements GraphSAGE (Hamilton, Ying and Leskovec, 2017) with mean aggregation."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.nn.activation import ReluDropout
from salient.nn.aggregation import mean_beside_own, project, working_dtype
from salient.nn.backends import Activation
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Neighbors, Reduced

_TENSOR_CORE_WIDTH = 8


class SageLayer(torch.nn.Module):
    """This layer computes what PyG's `SAGEConv` does by default, and has the same parameter
    names."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        self.lin_l = torch.nn.Linear(in_channels, out_channels, bias=bias)
        self.lin_r = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(
        self,
        x: Tensor,
        neighbors: Block | Neighbors | Reduced,
        activation: Activation | None = None,
    ) -> Tensor:
        if isinstance(neighbors, Block):  # This calls the submodules, which a user may replace.
            dtype = next(self.parameters()).dtype
            joined = mean_beside_own(x, Neighbors.of(neighbors), activation, ones=0, dtype=dtype)
            mean, root = joined.chunk(2, 1)
            out: Tensor = self.lin_l(mean) + self.lin_r(root)
            return out
        if isinstance(neighbors, Reduced) and neighbors.is_projected:
            root = F.linear(x.to(self.lin_r.weight.dtype), self.lin_r.weight, self.lin_l.bias)
            return root.add_(neighbors.rows)
        # One product, in which the bias multiplies a column of ones, spares two passes over `out`.
        weights = [self.lin_l.weight, self.lin_r.weight]
        if self.lin_l.bias is not None:
            weights.append(self.lin_l.bias.unsqueeze(1))
        weight = torch.cat(weights, 1)
        if not x.is_cpu:
            weight = F.pad(weight, (0, -weight.size(1) % _TENSOR_CORE_WIDTH))
        ones = weight.size(1) - 2 * self.lin_l.in_features
        return project(
            mean_beside_own(x, neighbors, activation, ones, working_dtype(weight)), weight
        )


class GraphSAGE(LayeredModel):
    """This model is GraphSAGE with mean aggregation. `model(batch)` returns one row per seed.

    The batch must have one hop per layer, and its edges in the loader's order. The arguments and
    the `state_dict` are those of PyG's `GraphSAGE` with its defaults.

    Args:
        in_channels: The width of `x`.
        hidden_channels: The width between layers.
        num_layers: The number of layers, which must equal the batches' number of hops.
        out_channels: The width of the output. By default, `hidden_channels`.
        dropout: The fraction of each hidden state that training drops.
    """

    _aggregate = "mean"
    _layer_types = (SageLayer, torch.nn.Linear, torch.nn.Linear)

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

    def _neighbor_weight(self, depth: int) -> Tensor:
        layer: Any = self.convs[depth]
        weight: Tensor = layer.lin_l.weight
        return weight

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Neighbors | Reduced, activation: Activation | None
    ) -> Tensor:
        out: Tensor = self.convs[depth](x, neighbors, activation)
        return out

    def _activation(self, depth: int) -> ReluDropout | None:
        return None if depth == self.num_layers - 1 else self.activation
