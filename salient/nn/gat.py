"""This module implements the graph attention network (Veličković et al., 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import integer
from salient.nn.activation import ReluDropout, draw_dropout
from salient.nn.aggregation import activate, attend, project, working_dtype
from salient.nn.backends import Activation
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Neighbors

_SLOPE = 0.2


class GatLayer(torch.nn.Module):
    """This layer computes what PyG's `GATConv` does, and has the same parameter names.

    Attention is linear in the values, so this projects each target's weighted sum and not each
    source: a block has several times fewer targets.
    """

    def __init__(
        self, in_channels: int, head_channels: int, heads: int, dropout: float, *, concat: bool
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.concat = heads, dropout, concat
        self.lin = torch.nn.Linear(in_channels, heads * head_channels, bias=False)
        self.att_src = torch.nn.Parameter(torch.empty(1, heads, head_channels))
        self.att_dst = torch.nn.Parameter(torch.empty(1, heads, head_channels))
        self.bias = torch.nn.Parameter(torch.empty(head_channels * (heads if concat else 1)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.lin.weight)
        bound = math.sqrt(6 / (self.heads + self.att_src.size(2)))
        for attention in (self.att_src, self.att_dst):
            torch.nn.init.uniform_(attention, -bound, bound)
        if hasattr(self, "bias"):
            torch.nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, neighbors: Block | Neighbors, activation: Activation | None = None
    ) -> Tensor:
        neighbors = Neighbors.of(neighbors) if isinstance(neighbors, Block) else neighbors
        x, weight = activate(x, activation), self.lin.weight  # Unfused, as the scores need it too.
        rows = x.to(working_dtype(weight))
        as_source = self.scores(rows, self.att_src, weight)
        as_target = self.scores(rows[: neighbors.num_targets], self.att_dst, weight)
        return self.attended(x, as_source, as_target, neighbors, weight).add_(self.bias)

    def scores(self, x: Tensor, attention: Tensor, weight: Tensor) -> Tensor:
        """Returns each row's score for each head. It folds `attention` into `weight`, so that `x`
        need not be projected."""
        folded = torch.einsum("hc,hci->hi", attention[0], weight.unflatten(0, (self.heads, -1)))
        return F.linear(x.to(working_dtype(weight)), folded)

    def attended(
        self, x: Tensor, as_source: Tensor, as_target: Tensor, neighbors: Neighbors, weight: Tensor
    ) -> Tensor:
        """Returns the projection of each target's attention-weighted sum, without the bias."""
        projections, dtype = weight.unflatten(0, (self.heads, -1)), working_dtype(weight)
        dropout = draw_dropout(self.dropout, self.training, x.device)
        sums = attend(x, as_source, as_target, neighbors, _SLOPE, dropout, dtype)
        if self.concat and self.heads > 1:
            out = torch.einsum("thi,hci->thc", sums.unflatten(1, (self.heads, -1)), projections)
            return out.flatten(1)
        return project(sums, projections.transpose(0, 1).flatten(1) / self.heads)


def head_width(hidden_channels: int, heads: int) -> int:
    """Returns the number of channels for each head, and checks that `heads` divides them evenly."""
    if hidden_channels % integer("heads", heads, least=1):
        raise ValueError(
            f"hidden_channels must be a multiple of heads ({heads}), but is {hidden_channels}."
        )
    return hidden_channels // int(heads)


class GAT(LayeredModel):
    """This model is a graph attention network. `model(batch)` returns one row per seed.

    The arguments and the `state_dict` are those of PyG's `GAT`: hidden layers join their heads,
    a last layer with `out_channels` averages them, and `dropout` applies to attention too.

    Args:
        in_channels, hidden_channels, num_layers, out_channels, dropout: As for `GraphSAGE`.
        heads: How many attention heads each layer has. They divide `hidden_channels` among them.
    """

    _layer_types = (GatLayer, torch.nn.Linear)

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        heads: int = 1,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        hidden, heads = head_width(self.hidden_channels, heads), int(heads)
        self.convs = torch.nn.ModuleList()
        self.activation = ReluDropout(dropout)
        for depth in range(self.num_layers):
            concat = out_channels is None or depth < self.num_layers - 1
            width = self.hidden_channels if depth else self.in_channels
            head_channels = hidden if concat else self.out_channels
            self.convs.append(GatLayer(width, head_channels, heads, dropout, concat=concat))

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Neighbors, activation: Activation | None
    ) -> Tensor:
        out: Tensor = self.convs[depth](x, neighbors, activation)
        return out

    def _activation(self, depth: int) -> ReluDropout | None:
        return None if depth == self.num_layers - 1 else self.activation
