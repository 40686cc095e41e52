"""Calling a model, whole or one layer at a time."""

from typing import Any

import torch
from torch import Tensor

from salient._checks import brief, integer


def unwrap(model: torch.nn.Module) -> torch.nn.Module:
    """Without DDP, whose forward pass would wait for ranks that may have fewer batches."""
    inner = getattr(model, "_orig_mod", model)  # Of torch.compile.
    if isinstance(inner, torch.nn.parallel.DistributedDataParallel):
        module: torch.nn.Module = inner.module
        return module
    return model


def supports_exact(model: Any) -> bool:
    return hasattr(model, "forward_layer") and hasattr(model, "num_layers")


def count_layers(model: Any, purpose: str) -> int:
    if not supports_exact(model):
        raise ValueError(
            f"{purpose} needs a model with num_layers and forward_layer(depth, x, block), as those "
            f"in salient.nn have, but {type(model).__name__} lacks them."
        )
    return integer("The model's num_layers", model.num_layers, least=1)


def states_for_head(model: Any) -> range:
    """Which of the input and the layers' outputs the model's head takes. It may have no head."""
    return range(model.num_layers + 1)[getattr(model, "_head_reads", slice(0))]


def embedding_depth(model: Any) -> int:
    """How many layers lead to the last hidden state."""
    depth = count_layers(model, "Computing embeddings") - (0 if states_for_head(model) else 1)
    if depth == 0:
        raise ValueError(
            f"A {type(model).__name__} with one layer has no hidden state to give as embeddings."
        )
    return depth


def checked_rows(out: Any, count: int, origin: str) -> Tensor:
    if not isinstance(out, Tensor) or out.dim() == 0 or out.size(0) != count:
        raise ValueError(
            f"{origin} must return a tensor with one row for each of the {count} nodes that it "
            f"computes, but returned {brief(out)}."
        )
    return out
