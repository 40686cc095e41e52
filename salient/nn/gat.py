"""The graph attention network (Veličković et al., 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import integer
from salient.nn.activation import ReluDropout
from salient.nn.aggregation import Neighbours
from salient.nn.layer_blocks import Block
from salient.nn.layered import LayeredModel

_SLOPE = 0.2


class _GatLayer(torch.nn.Module):
    """Computes what PyG's `GATConv` does, and names its parameters alike.

    Attention is linear in the values, so this projects each target's weighted sum and not each
    source: a block has several times fewer targets.
    """

    def __init__(
        self, in_channels: int, head_channels: int, heads: int, dropout: float, *, concat: bool
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.concat = heads, dropout, concat
        self.lin = torch.nn.Linear(in_channels, heads * head_channels, bias=False)
        torch.nn.init.xavier_uniform_(self.lin.weight)
        bound = math.sqrt(6 / (heads + head_channels))
        self.att_src, self.att_dst = (
            torch.nn.Parameter(torch.empty(1, heads, head_channels).uniform_(-bound, bound))
            for _ in range(2)
        )
        self.bias = torch.nn.Parameter(torch.zeros(head_channels * (heads if concat else 1)))

    def forward(self, x: Tensor, block: Block) -> Tensor:
        projections = self.lin.weight.unflatten(0, (self.heads, -1))
        x = x.to(projections.dtype)
        own, neighbours = x[: block.size[1]], Neighbours.of(block)
        as_source = F.linear(x, torch.einsum("hc,hci->hi", self.att_src[0], projections))
        as_target = F.linear(own, torch.einsum("hc,hci->hi", self.att_dst[0], projections))
        of_edges, of_own = self._attend(as_source.to(x.dtype), as_target.to(x.dtype), neighbours)
        outputs = [
            F.linear(
                neighbours.sum(x, of_edges[:, head].contiguous()).addcmul(
                    own, of_own[:, head, None]
                ),
                projections[head],
            )
            for head in range(self.heads)
        ]
        joined = torch.cat(outputs, dim=1) if self.concat else torch.stack(outputs).mean(0)
        return joined + self.bias

    def _attend(
        self, as_source: Tensor, as_target: Tensor, neighbours: Neighbours
    ) -> tuple[Tensor, Tensor]:
        """A softmax over each target's edges and itself: `[edges, heads]`, `[targets, heads]`."""
        sources, targets = neighbours.sources, neighbours.targets.long()
        of_own = F.leaky_relu(as_source[: as_target.size(0)] + as_target, _SLOPE)
        of_edges = as_source.index_select(0, sources) + as_target.index_select(0, targets)
        # A node attends to itself once. Removing its loops would make the host wait for a count.
        is_loop = (sources == targets).unsqueeze(1)
        of_edges = F.leaky_relu(of_edges, _SLOPE).masked_fill(is_loop, -math.inf)
        owners = targets.unsqueeze(1).expand_as(of_edges)
        peak = of_own.detach().scatter_reduce(0, owners, of_edges.detach(), "amax")
        of_edges, of_own = (of_edges - peak.index_select(0, targets)).exp(), (of_own - peak).exp()
        total = of_own.scatter_add(0, owners, of_edges)
        return (
            F.dropout(of_edges / total.index_select(0, targets), self.dropout, self.training),
            F.dropout(of_own / total, self.dropout, self.training),
        )


class GAT(LayeredModel):
    """`model(batch)` gives one row per seed.

    The arguments and the `state_dict` are those of PyG's `GAT`: hidden layers join their heads,
    a last layer with `out_channels` averages them, and `dropout` applies to attention too.
    """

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
        heads = integer("heads", heads, least=1)
        if self.hidden_channels % heads:
            raise ValueError(
                f"hidden_channels must be a multiple of heads ({heads}), but is {hidden_channels}."
            )
        self.convs = torch.nn.ModuleList()
        self.activation = ReluDropout(dropout)
        for depth in range(self.num_layers):
            concat = out_channels is None or depth < self.num_layers - 1
            width = self.hidden_channels if depth else self.in_channels
            head_width = self.hidden_channels // heads if concat else self.out_channels
            self.convs.append(_GatLayer(width, head_width, heads, dropout, concat=concat))

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        x = self.convs[depth](x, block)
        out: Tensor = x if depth == self.num_layers - 1 else self.activation(x)
        return out
