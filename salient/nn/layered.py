"""What the models share: one layer per hop, and perhaps a head."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from salient._checks import brief, integer
from salient.nn.layer_blocks import Block, blocks


class LayeredModel(torch.nn.Module):
    """A subclass fills `convs` and defines `forward_layer`, which exact inference calls too."""

    convs: torch.nn.ModuleList
    _head_reads: ClassVar[slice] = slice(0)
    """The states that `_forward_head` takes, among the input and each layer's output."""

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int, out_channels: int | None
    ) -> None:
        super().__init__()
        self.in_channels = integer("in_channels", in_channels, least=1)
        self.hidden_channels = integer("hidden_channels", hidden_channels, least=1)
        self.num_layers = integer("num_layers", num_layers, least=1)
        self.out_channels = integer(
            "out_channels", hidden_channels if out_channels is None else out_channels, least=1
        )

    def forward(self, batch: Data) -> Tensor:
        """One row per seed."""
        if not isinstance(batch, Data):
            raise TypeError(
                f"{type(self).__name__} takes a loader's homogeneous batch, but got {brief(batch)}."
            )
        layers = blocks(batch)
        if len(layers) != self.num_layers:
            raise ValueError(
                f"The model has {self.num_layers} layers, but the batch has {len(layers)} hops. "
                "Give num_neighbors one entry per layer."
            )
        x: Tensor = batch.x
        self._check_features(x)
        num_seeds = layers[-1].size[1]
        wanted = range(self.num_layers + 1)[self._head_reads]
        states = []
        for depth, block in enumerate(layers):
            if depth in wanted:
                states.append(x[:num_seeds])
            x = self.forward_layer(depth, x, block)
        return self._forward_head([*states, x]) if wanted else x

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        """From a row for each of the block's inputs to one for each of its outputs."""
        raise NotImplementedError

    def _forward_head(self, states: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def _check_features(self, x: Tensor | None) -> None:
        if x is None or x.dim() != 2 or x.size(1) != self.in_channels:
            raise ValueError(
                f"The model needs x with {self.in_channels} columns, but x is {brief(x)}."
            )
