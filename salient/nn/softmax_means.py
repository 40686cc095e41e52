"""This module averages messages, one for each edge, with the weights of a softmax by target.

Each message has one target, so the backward pass need not reverse the edges, as GAT's must.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from salient.nn.backends import backend_for, has_kernels_for
from salient.nn.neighbors import Neighbors


def softmax_means(messages: Tensor, logits: Tensor, edges: Neighbors) -> Tensor:
    """Returns each head's weighted mean of a target's messages, with the heads side by side.

    `logits` has a row for each edge and a column for each head. A target without edges gets zeros.
    """
    if has_kernels_for(messages):
        means: Tensor = _means(messages, logits.float(), edges.targets, edges.bounds)[0]
        return means
    targets, count = edges.targets.long(), edges.num_targets
    weights = softmax(logits, targets, num_nodes=count)
    by_head = (weights.unsqueeze(2) * messages.unsqueeze(1)).flatten(1)
    sums: Tensor = scatter(by_head, targets, dim_size=count)
    return sums.to(messages.dtype)


@torch.library.custom_op("salient::softmax_means", mutates_args=())
def _means(
    messages: Tensor, logits: Tensor, targets: Tensor, bounds: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the means, and the weights that gave them."""
    backend, count, heads = backend_for(messages), len(bounds) - 1, logits.size(1)
    by_target = _numbers(len(targets), targets), bounds
    owners = targets.long().unsqueeze(1).expand_as(logits)
    peaks = logits.new_full((count, heads), -torch.inf).scatter_reduce_(0, owners, logits, "amax")
    weights = (logits - peaks.index_select(0, targets)).exp_().contiguous()
    weights /= _totals_of_targets(weights, by_target, targets)
    means = backend.empty(messages, (count, heads * messages.size(1)), messages.dtype)
    backend.sum_by_head(messages.contiguous(), by_target, weights, None, means)
    return means, weights


@torch.library.custom_op("salient::softmax_means_backward", mutates_args=())
def _means_backward(
    grad_output: Tensor, weights: Tensor, messages: Tensor, targets: Tensor, bounds: Tensor
) -> tuple[Tensor, Tensor]:
    backend, grad_output = backend_for(messages), grad_output.contiguous()
    one_each = _numbers(len(targets) + 1, targets)  # These bounds give each message its one edge.
    grad_messages = backend.empty(messages, (len(messages), messages.size(1)), messages.dtype)
    backend.sum_by_head(grad_output, (targets, one_each), weights, None, grad_messages)
    grad_logits = torch.empty_like(weights)
    backend.dot_by_head(messages.contiguous(), one_each[:-1], grad_output, targets, grad_logits)
    grad_logits *= weights
    grad_logits -= weights * _totals_of_targets(grad_logits, (one_each[:-1], bounds), targets)
    return grad_messages, grad_logits


def _numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _totals_of_targets(values: Tensor, by_target: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
    """Gives each edge the sum of `values` over its target's edges, without a GPU's atomics."""
    totals = values.new_empty((len(by_target[1]) - 1, values.size(1)))
    backend_for(values).aggregate(values, by_target, totals)
    return totals.index_select(0, targets)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    messages, _, targets, bounds = inputs
    ctx.save_for_backward(output[1], messages, targets, bounds)


def _gradient(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_means_backward(grad_output, *ctx.saved_tensors), None, None


_means.register_autograd(_gradient, setup_context=_save)
_means.register_fake(
    lambda messages, logits, targets, bounds: (
        messages.new_empty((bounds.size(0) - 1, logits.size(1) * messages.size(1))),
        logits.new_empty(logits.shape),
    )
)
_means_backward.register_fake(
    lambda grad_output, weights, messages, *_: (
        messages.new_empty(messages.shape),
        weights.new_empty(weights.shape),
    )
)
