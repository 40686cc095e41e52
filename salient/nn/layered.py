"""This module holds the base class of the models that have one layer per hop, and perhaps a
head."""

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
    """This base class runs one layer per hop. A subclass fills `convs` and defines `_convolve`."""

    convs: torch.nn.ModuleList
    _aggregate: ClassVar[str | None] = None
    """The first layer can take batches that a loader made with this value of `aggregate`."""
    _layer_types: ClassVar[tuple[type, ...]]
    """These are the types of each of `convs` and of its submodules, unless a user replaced some."""
    _head_reads: ClassVar[slice] = slice(0)
    """This selects the states that `_forward_head` takes, among the input and each layer's
    output."""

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
        """Returns one row for each of the batch's seeds."""
        layers = self._layers_of(batch, self.num_layers)
        states = self._states(batch, layers)
        wanted = states[self._head_reads]
        return self._forward_head(wanted, layers[-1].real_targets) if wanted else states[-1]

    def reset_parameters(self) -> None:
        """Draws new weights and forgets batch norm's statistics, as PyG's models do."""
        reset_submodules(self)

    def forward_layer(self, depth: int, x: Tensor, block: Block) -> Tensor:
        """Applies layer number `depth` to `x`, which has a row for each of the block's inputs, and
        returns a row for each of its outputs."""
        if self._is_fused():
            return self._apply_layer(depth, x, Neighbors.of(block))
        return self._call_modules(depth, x, block)

    def _call_modules(self, depth: int, x: Tensor, block: Block) -> Tensor:
        """Applies a layer without fusing, by calling its modules."""
        return self._activated(depth, self.convs[depth](x, block))

    def _convolve(
        self, depth: int, x: Tensor, neighbors: Any, activation: Activation | None
    ) -> Tensor:
        """Applies a fused layer, but not its activation. `activation` is that of the layer before,
        which `x` still lacks."""
        raise NotImplementedError

    def _neighbor_weight(self, depth: int) -> Tensor:
        """Returns the weight by which a layer multiplies its sources' mean or sum. Only a model
        with `_aggregate` defines it."""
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
        """Returns the seeds' rows of the input and of each layer's output.

        The last output is activated. An earlier one lacks its `_activation` if the next layer's
        fused aggregation applies that.
        """
        x, num_seeds, pending = batch.x, layers[-1].num_targets, None
        unfused_blocks = None if self._is_fused() else blocks(batch)
        states = [x[:num_seeds]]
        for depth, neighbors in enumerate(layers):
            if unfused_blocks is not None:
                x = self.forward_layer(depth, x, unfused_blocks[depth])
            else:
                x = self._convolve(depth, x, neighbors, pending)
                module = self._activation(depth)
                pending = None if module is None else module.draw(x.device)
            states.append(x[:num_seeds])
        return [*states[:-1], activate(x, pending)]

    def _is_fused(self) -> bool:
        """Returns whether the layers may be fused. They may not if a user has replaced or hooked a
        module that fusing would bypass."""
        activations = [self._activation(depth) for depth in range(self.num_layers)]
        return (
            type(self).forward_layer is LayeredModel.forward_layer
            and all(_is_plain(layer, self._layer_types) for layer in self.convs)
            and all(module is None or _is_plain(module, (ReluDropout,)) for module in activations)
        )

    def _layers_of(self, batch: Any, count: int) -> list[Neighbors | Reduced]:
        name = type(self).__name__
        if not isinstance(batch, (Data, PaddedBatch)):  # torch 2.7 cannot compile a union.
            raise TypeError(f"{name} takes a loader's homogeneous batch, but got {brief(batch)}.")
        given = getattr(batch, "_aggregate", None)
        if given is not None:
            usable = self._aggregate if self._is_fused() else None
            if given != usable:
                reason = "" if self._is_fused() else ", since it was changed"
                raise ValueError(
                    f"The batch was made with aggregate={given!r}, but this {name}'s first layer "
                    f"needs aggregate={usable!r}{reason}."
                )
        aggregated_hops = 1 if given else 0
        if isinstance(batch, Data) and (hops := len(blocks(batch)) + aggregated_hops) != count:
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
    """Resets the parameters of all submodules. One that has `reset_parameters` is trusted to reset
    those within it."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_submodules(child)
        else:
            reset()


def is_built_in(model: Any) -> bool:
    """Returns whether this is an unchanged built-in model, so that no user code sees the batch or
    takes part in a layer."""
    is_ours = isinstance(model, LayeredModel) and type(model).__module__.startswith("salient.nn.")
    return is_ours and model._is_fused() and not any(map(_has_hooks, model.modules()))


def _is_plain(module: torch.nn.Module, types: tuple[type, ...]) -> bool:
    submodules = list(module.modules())
    return tuple(type(submodule) for submodule in submodules) == types and not any(
        map(_has_hooks, submodules)
    )


def _has_hooks(module: torch.nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)
