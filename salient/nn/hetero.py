"""This module implements GraphSAGE and GAT for heterogeneous graphs.

A layer gives each node a linear map of its own row, plus one message for each edge type that ends
at its type. A message is linear in the sources' rows, so the first layer aggregates the features
as they are, and each type's input projection multiplies its weights and not every sampled node.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch_geometric.data import HeteroData

from salient._checks import brief, integer
from salient.nn.activation import ReluDropout
from salient.nn.aggregation import mean, project, working_dtype
from salient.nn.gat import GatLayer, head_width
from salient.nn.layer_blocks import block_of_type, blocks
from salient.nn.layered import reset_submodules
from salient.nn.neighbors import Neighbors

_EdgeType = tuple[str, str, str]
Metadata = tuple[Sequence[str], Sequence[_EdgeType]]


class HeteroModel(Module):
    """This is the base of the heterogeneous models. `model(batch)` returns a dict by node type,
    with one row per seed."""

    def __init__(
        self,
        in_channels: Mapping[str, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float,
        metadata: Metadata,
    ) -> None:
        super().__init__()
        # Sorted, so that the weights fit a store that lists its types in another order.
        self.node_types, self.edge_types = sorted(metadata[0]), sorted(metadata[1])
        self.num_layers = integer("num_layers", num_layers, least=1)
        widths = [*[hidden_channels] * (num_layers - 1), out_channels]
        self.inputs = ModuleList(
            Linear(in_channels[key], hidden_channels, bias=False) for key in self.node_types
        )
        self._reset_inputs()
        self.roots = ModuleList(
            ModuleList(Linear(hidden_channels, width) for _ in self.node_types) for width in widths
        )
        self.messages = ModuleList(
            ModuleList(
                self._new_message(hidden_channels, width, dropout, depth == num_layers)
                for _ in self.edge_types
            )
            for depth, width in enumerate(widths, 1)
        )
        self.activation = ReluDropout(dropout)

    def reset_parameters(self) -> None:
        """Draws new weights, as PyG's models do."""
        reset_submodules(self)
        self._reset_inputs()

    def _reset_inputs(self) -> None:
        for weight in self.inputs.parameters():  # No activation follows, so it keeps the variance.
            torch.nn.init.kaiming_uniform_(weight, nonlinearity="linear")

    def _new_message(self, hidden: int, width: int, dropout: float, is_last: bool) -> Module:
        raise NotImplementedError

    def forward(self, batch: HeteroData) -> dict[str, Tensor]:
        if (hops := len(blocks(batch))) != self.num_layers:
            raise ValueError(
                f"The model has {self.num_layers} layers, but the batch has {hops} hops."
            )
        return self.forward_from(0, batch)

    def forward_from(self, first: int, batch: HeteroData) -> dict[str, Tensor]:
        """Applies one layer for each of the batch's hops, starting with the layer `first`, whose
        input the batch's `x` must be."""
        x = {key: store.x for key, store in batch.node_items() if "x" in store}
        hop_ends = {key: list(accumulate(batch[key].num_sampled_nodes)) for key in self.node_types}
        for step, block in enumerate(blocks(batch)):
            counts = {key: ends[-2 - step] for key, ends in hop_ends.items() if ends[-2 - step] > 0}
            x = {
                key: self._layer(first + step, key, x, block, count)
                for key, count in counts.items()
            }
        return x

    def _layer(
        self, depth: int, node_type: str, x: dict[str, Tensor], block: Any, count: int
    ) -> Tensor:
        roots: Any = self.roots[depth]
        root = roots[self.node_types.index(node_type)]
        target_rows, target_input = x[node_type][:count], self._input(depth, node_type, x)
        dtype = working_dtype(root.weight)
        out = project(target_rows.to(dtype), _after(root.weight, target_input)).add_(root.bias)
        messages: Any = self.messages[depth]
        for edge_type, message in zip(self.edge_types, messages, strict=True):
            source, _, target = edge_type
            if target == node_type and block.edge_index[edge_type].size(1) > 0:
                neighbors = Neighbors.of(block_of_type(block, edge_type))
                inputs = self._input(depth, source, x), target_input
                out = message(out, x[source], target_rows, neighbors, *inputs)
        return out if depth == self.num_layers - 1 else self.activation(out)

    def _input(self, depth: int, node_type: str, x: dict[str, Tensor]) -> Tensor | None:
        """Returns the input projection that the node type's rows still lack. Only the first layer
        has one."""
        if depth > 0:
            return None
        linear: Any = self.inputs[self.node_types.index(node_type)]
        if (rows := x.get(node_type)) is None or rows.shape[1:] != (linear.in_features,):
            raise ValueError(
                f"The model needs x with {linear.in_features} columns for {node_type!r}, but it "
                f"is {brief(rows)}."
            )
        weight: Tensor = linear.weight
        return weight


class _MeanMessage(Linear):
    def forward(  # type: ignore[override]
        self,
        out: Tensor,
        x: Tensor,
        target_rows: Tensor,
        neighbors: Neighbors,
        *inputs: Tensor | None,
    ) -> Tensor:
        weight = _after(self.weight, inputs[0]).to(out.dtype)
        return out.addmm_(mean(x, neighbors, out.dtype), weight.T)


class HeteroSAGE(HeteroModel):
    """This is GraphSAGE with a separate mean and linear map for each edge type."""

    def _new_message(self, hidden: int, width: int, dropout: float, is_last: bool) -> Module:
        return _MeanMessage(hidden, width, bias=False)


class _AttentionMessage(GatLayer):
    def __init__(self, *arguments: Any, concat: bool) -> None:
        super().__init__(*arguments, concat=concat)
        del self.bias  # The node's own map has one.

    def forward(  # type: ignore[override]
        self,
        out: Tensor,
        x: Tensor,
        target_rows: Tensor,
        neighbors: Neighbors,
        *inputs: Tensor | None,
    ) -> Tensor:
        source_weight, target_weight = (
            _after(self.lin.weight, projection) for projection in inputs
        )
        as_source = self.scores(x, self.att_src, source_weight).float()
        as_target = self.scores(target_rows, self.att_dst, target_weight)
        # The kernels let target t attend to row t. Rows of zeros with a very low score go there,
        # so that only a node without neighbours gives them any weight.
        x = torch.cat([x.new_zeros(len(target_rows), x.size(1)), x])
        as_source = F.pad(as_source, (0, 0, len(target_rows), 0), value=-1e30)
        shifted = dataclasses.replace(neighbors, sources=neighbors.sources + len(target_rows))
        return out.add_(self.attended(x, as_source, as_target, shifted, source_weight))


class HeteroGAT(HeteroModel):
    """This is GAT with separate attention for each edge type."""

    def __init__(self, *shape: Any, heads: int = 1, **named: Any) -> None:
        self._heads = heads
        super().__init__(*shape, **named)

    def _new_message(self, hidden: int, width: int, dropout: float, is_last: bool) -> Module:
        head_channels = head_width(hidden, self._heads)
        return _AttentionMessage(
            hidden, width if is_last else head_channels, self._heads, dropout, concat=not is_last
        )


def _after(weight: Tensor, projection: Tensor | None) -> Tensor:
    """Returns the weight that applies `projection`, if there is one, and then `weight`."""
    return weight if projection is None else weight @ projection
