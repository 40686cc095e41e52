"""This module finds out how a model can be called, whole or one layer at a time."""

from typing import Any

import torch
from torch import Tensor

from salient._checks import brief, integer
from salient.features.aggregation import DTYPES, why_not_aggregated
from salient.nn.hetero import HeteroModel
from salient.nn.layered import is_built_in


def unwrap(model: torch.nn.Module) -> torch.nn.Module:
    """Returns the model without DDP, whose forward pass would wait for ranks that may have fewer
    batches."""
    inner = getattr(model, "_orig_mod", model)  # This is how torch.compile holds it.
    if isinstance(inner, torch.nn.parallel.DistributedDataParallel):
        module: torch.nn.Module = inner.module
        return module
    return model


def has_own_layers(model: Any) -> bool:
    """Returns whether the model can apply one layer at a time, as those in `salient.nn` can."""
    is_layered = hasattr(model, "forward_layer") and hasattr(model, "num_layers")
    return is_layered or isinstance(model, HeteroModel)


def count_layers(model: Any) -> int:
    return integer("The model's num_layers", model.num_layers, least=1)


def states_for_head(model: Any) -> range:
    """Returns the numbers of the states that the model's head takes, where 0 is the input and the
    layers' outputs follow. The range is empty for a model without a head."""
    return range(model.num_layers + 1)[getattr(model, "_head_reads", slice(0))]


def embedding_depth(model: Any) -> int:
    """Returns how many layers lead to the last hidden state."""
    depth = count_layers(model) - (0 if states_for_head(model) else 1)
    if depth == 0:
        raise ValueError(
            f"A {type(model).__name__} with one layer has no hidden state to give as embeddings."
        )
    return depth


def checked_rows(out: Any, count: int, origin: str) -> Tensor:
    """Returns `out` if it is a tensor of `count` rows, and otherwise blames `origin` in an
    error."""
    if not isinstance(out, Tensor) or out.dim() == 0 or out.size(0) != count:
        raise ValueError(
            f"{origin} must return a tensor with one row for each of the {count} nodes that it "
            f"computes, but returned {brief(out)}."
        )
    return out


def aggregate_of(model: Any, x: Any) -> str | None:
    """Returns the value of the loaders' `aggregate` with which the model gives the same results, if
    there is one."""
    is_usable = is_built_in(model) and next(model.parameters()).dtype in DTYPES
    return model._aggregate if is_usable and why_not_aggregated(x) is None else None
