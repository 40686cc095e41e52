"""What the models share: one layer per hop, and perhaps a head."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from salient._checks import brief, integer
from salient.graph.minibatch import PaddedBatch
from salient.nn.activation import ReluDropout
from salient.nn.aggregation import activate
from salient.nn.backends import Activation, Memory
from salient.nn.layer_blocks import Block, blocks
from salient.nn.neighbors import Neighbors, Reduced, layers_of


class LayeredModel(torch.nn.Module):
    """A subclass fills `convs` and defines `_convolve`."""

    convs: torch.nn.ModuleList
    _aggregate: ClassVar[str | None] = None
    """The loaders' `aggregate` that the first layer can take."""
    _layer_types: ClassVar[tuple[type, ...]]
    """Of each of `convs` and its submodules, as built."""
    _head_reads: ClassVar[slice] = slice(0)
    """The states that `_forward_head` takes, among the input and each layer's output."""

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int, out_channels: int | None
    ) -> None:
        super().__init__()
        self._memory = Memory.shared()
        self.in_channels = integer("in_channels", in_channels, least=1)
        self.hidden_channels = integer("hidden_channels", hidden_channels, least=1)
        self.num_layers = integer("num_layers", num_layers, least=1)
        self.out_channels = integer(
            "out_channels", hidden_channels if out_channels is None else out_channels, least=1
        )

    def forward(self, batch: Data) -> Tensor:
        """One row for each of the batch's seeds."""
        layers = self._layers_of(batch, self.num_layers)
        states = self._states(batch, layers)
        wanted = states[self._head_reads]
        return self._forward_head(wanted, layers[-1].real_targets) if wanted else states[-1]

    def reset_parameters(self) -> None:
        """Draws new weights and forgets batch norm's statistics, as PyG's models do."""
        reset_submodules(self)

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        """Layer number `depth`: from `x`, a row for each of the block's inputs, to its outputs."""
        if self._is_fused():
            return self._apply_layer(depth, x, Neighbors.of(block))
        return self._call_modules(depth, x, block)

    def _call_modules(self, depth: int, x: Tensor, block: Block) -> Tensor:
        """A layer that is not fused."""
        return self._activated(depth, self.convs[depth](x, block))

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Any, activation: Activation | None
    ) -> Tensor:
        """A fused layer without its activation. `x` still lacks that of the layer before."""
        raise NotImplementedError

    def _neighbor_weight(self, depth: int) -> Tensor:
        """What a layer multiplies its sources' mean or sum by, if the model has `_aggregate`."""
        raise NotImplementedError

    def _activation(self, depth: int) -> ReluDropout | None:
        return None

    def _forward_head(self, states: Sequence[Tensor], real_rows: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def _apply_layer(self, depth: int, x: Tensor, neighbors: Neighbors | Reduced) -> Tensor:
        return self._activated(depth, self._convolve(depth, x, neighbors, None))

    def _activated(self, depth: int, x: Tensor) -> Tensor:
        module = self._activation(depth)
        return x if module is None else module(x)

    def _states(self, batch: Any, layers: Sequence[Neighbors | Reduced]) -> list[Tensor]:
        """The seeds' input, and their output of each layer. The last is activated, and the others
        are if the model has no `_activation` to leave to the next layer."""
        x, num_seeds, pending = batch.x, layers[-1].num_targets, None
        own_blocks = None if self._is_fused() else blocks(batch)
        states = [x[:num_seeds]]
        for depth, neighbors in enumerate(layers):
            if own_blocks is not None:
                x = self.forward_layer(depth, x, own_blocks[depth])
            else:
                x = self._convolve(depth, x, neighbors, pending)
                module = self._activation(depth)
                pending = None if module is None else module.draw(x.device)
            states.append(x[:num_seeds])
        return [*states[:-1], activate(x, pending)]

    def _is_fused(self) -> bool:
        """Unless a user has replaced or hooked a module that fusing would bypass."""
        activations = [self._activation(depth) for depth in range(self.num_layers)]
        return (
            type(self).forward_layer is LayeredModel.forward_layer
            and all(_is_plain(layer, self._layer_types) for layer in self.convs)
            and all(each is None or _is_plain(each, (ReluDropout,)) for each in activations)
        )

    def _layers_of(self, batch: Any, count: int) -> list[Neighbors | Reduced]:
        name = type(self).__name__
        if not isinstance(batch, (Data, PaddedBatch)):  # torch 2.7 cannot compile a union.
            raise TypeError(f"{name} takes a loader's homogeneous batch, but got {brief(batch)}.")
        given = getattr(batch, "_aggregate", None)
        if given is not None and given != (usable := self._aggregate if self._is_fused() else None):
            raise ValueError(
                f"The batch was made with aggregate={given!r}, but this {name}'s first layer needs "
                f"aggregate={usable!r}{'' if self._is_fused() else ', since it was changed'}."
            )
        if isinstance(batch, Data) and (hops := len(blocks(batch)) + bool(given)) != count:
            raise ValueError(
                f"The model has {count} layers, but the batch has {hops} hops. Give num_neighbors "
                "one entry per layer."
            )
        self._check_features(batch.x)
        if given is not None:
            self._check_features(batch.x_neighbors, "x_neighbors")
        return layers_of(batch)

    def _check_features(self, x: Tensor | None, name: str = "x") -> None:
        if x is None or x.dim() != 2 or x.size(1) != self.in_channels:
            raise ValueError(
                f"The model needs {name} with {self.in_channels} columns, but {name} is {brief(x)}."
            )


def reset_submodules(module: torch.nn.Module) -> None:
    """A submodule that can reset itself answers for those within it."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_submodules(child)
        else:
            reset()


def is_built_in(model: Any) -> bool:
    """Whether no code of a user's sees the batch or takes part in a layer."""
    is_ours = isinstance(model, LayeredModel) and type(model).__module__.startswith("salient.nn.")
    return is_ours and model._is_fused() and not any(map(_has_hooks, model.modules()))


def _is_plain(module: torch.nn.Module, types: tuple[type, ...]) -> bool:
    parts = list(module.modules())
    return tuple(type(each) for each in parts) == types and not any(map(_has_hooks, parts))


def _has_hooks(module: torch.nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)
