"""This module defines the fused operators that deferred layers run, and their gradients.

Each backward pass is a kernel too. When it must itself be differentiated, it is plain torch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.lazy.indexes import Selection
from salient.lazy.rows import RowBlock, Rows
from salient.nn import operators
from salient.nn.backends import Activation, backend_for, has_kernels_for

# From this many values on, a CPU spends longer on a result's fresh pages than on a call in Python.
_LEAST_POOLED_VALUES = 1 << 18


def take(block: RowBlock, rows: Rows) -> Tensor:
    """Returns `block.take(rows)`. For the first rows of a large block on a CPU, the gradient goes
    into pooled memory."""
    values = block.values
    is_cut = rows.count < block.rows.count and rows.is_prefix and block.axis == 0
    if is_cut and values.requires_grad and _is_pooled(values, values.numel()):
        first: Tensor = _FirstRows.apply(values, rows.count)
        return first
    return block.take(rows)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes `F.linear`, into pooled memory if the tensors are large and on a CPU."""
    if not _is_pooled(x, len(x) * max(weight.shape)):
        return F.linear(x, weight, bias)
    out: Tensor = operators.project(x, weight)
    return out if bias is None else out.add_(bias)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """Applies ReLU and dropout to a tensor of any dtype and device, whose rows lie along its first
    axis."""
    rows = as_matrix(x)
    if has_kernels_for(x):
        out: Tensor = _Activate.apply(rows, activation)
        return out.view(x.shape)
    slope, (seed, p), row_ids = activation
    assert seed is not None
    on_host = Activation(1.0, activation.dropout._replace(seed=seed.cpu()), _on_host(row_ids))
    is_kept: Tensor = _Activate.apply(torch.ones(rows.shape, dtype=torch.float32), on_host) != 0
    return F.leaky_relu(x, slope) * is_kept.view(x.shape).to(x.device) / (1 - p)


def sum_neighbors(
    x: Tensor,
    sources: Tensor,
    selection: Selection,
    weights: Tensor | None,
    activation: Activation | None,
    *,
    is_mean: bool,
    dtype: torch.dtype,
) -> Tensor:
    """Returns each target's sum or mean over the activated rows of its sources. The weights, one
    for each edge, get no gradient."""
    out: Tensor = _SumNeighbors.apply(x, sources, selection, weights, activation, is_mean, dtype)
    return out


def sum_by_head(
    x: Tensor,
    weights: Tensor,
    sources: Tensor,
    selection: Selection,
    width: int,
    dtype: torch.dtype,
) -> Tensor:
    """Returns each target's weighted sums over its sources, one for each head, side by side.

    `weights` has a row for each edge and a column for each head. A head's sum has `width` columns,
    and if `x` has no more than that, all heads sum the same ones.
    """
    out: Tensor = _SumByHead.apply(x, weights.float(), sources, selection, width, dtype)
    return out


def as_matrix(x: Tensor) -> Tensor:
    """Returns `x` as a matrix, each of whose rows is contiguous."""
    x = x.flatten(1) if x.dim() > 1 else x.unsqueeze(1)
    return x if x.stride(1) == 1 else x.contiguous()


class _FirstRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, count: int) -> Tensor:
        ctx.shape = x.shape
        return x[:count].detach()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        shape, count = ctx.shape, len(grad_output)
        grad = _empty(grad_output, shape[0], shape[1:].numel(), grad_output.dtype).view(shape)
        grad[count:].zero_()
        grad[:count].copy_(grad_output)
        return grad, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        ctx.activation = activation
        ctx.save_for_backward(_gate(x, activation))
        out = _empty_like(x)
        backend_for(x).aggregate(x, None, out, added=x, activation=activation)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return _ActivateGradient.apply(grad_output, *ctx.saved_tensors, ctx.activation), None


class _ActivateGradient(torch.autograd.Function):
    """This multiplies by the activation's derivative at `gate`, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, gate: Tensor | None, activation: Activation) -> Tensor:
        ctx.activation, grad = activation, as_matrix(grad)
        ctx.save_for_backward(gate)
        out = _empty_like(grad)
        backend_for(grad).aggregate(grad, None, out, added=grad, activation=activation, gate=gate)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return _ActivateGradient.apply(grad_output, *ctx.saved_tensors, ctx.activation), None, None


class _SumNeighbors(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        sources: Tensor,
        selection: Selection,
        weights: Tensor | None,
        activation: Activation | None,
        is_mean: bool,
        dtype: torch.dtype,
    ) -> Tensor:
        order, bounds = selection.grouping
        ctx.options = len(x), x.dtype, activation, is_mean
        gate = None if activation is None else x
        ctx.save_for_backward(gate, sources, selection.positions, bounds, weights)
        out = _empty(x, selection.targets.count, x.size(1), dtype)
        neighbors = _ordered(sources, order), bounds
        weights = None if weights is None else _ordered(weights, order)
        backend_for(x).aggregate(
            x, neighbors, out, mean=is_mean, weights=weights, activation=activation
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gate, sources, targets, bounds, weights = ctx.saved_tensors
        count, dtype, activation, is_mean = ctx.options
        if is_mean:
            fractions = bounds.diff().float().reciprocal().index_select(0, targets)
            weights = fractions if weights is None else weights * fractions
        if torch.is_grad_enabled():
            messages = grad_output.index_select(0, targets)
            messages = messages if weights is None else messages * weights.unsqueeze(1)
            grad = _sum_into(messages, sources, count).to(dtype)
            if activation is not None:
                grad = _ActivateGradient.apply(grad, gate, activation)
            return grad, *[None] * 6
        backend = backend_for(grad_output)
        order, reverse_bounds = backend.group_by(sources, count)
        grad = _empty(grad_output, count, grad_output.size(1), dtype)
        backend.aggregate(
            as_matrix(grad_output),
            (_ordered(targets, order), reverse_bounds),
            grad,
            weights=None if weights is None else _ordered(weights, order),
            activation=activation,
            gate=gate,
        )
        return grad, *[None] * 6


class _SumByHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor,
        sources: Tensor,
        selection: Selection,
        width: int,
        dtype: torch.dtype,
    ) -> Tensor:
        order, bounds = selection.grouping
        ctx.width = width
        ctx.save_for_backward(x, weights, sources, selection.positions)
        out = _empty(x, selection.targets.count, weights.size(1) * width, dtype)
        neighbors = _ordered(sources, order), bounds
        backend_for(x).sum_by_head(x.contiguous(), neighbors, weights.contiguous(), order, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, sources, targets = ctx.saved_tensors
        grad_x = grad_weights = None
        if torch.is_grad_enabled():
            by_edge = grad_output.index_select(0, targets).unflatten(1, (-1, ctx.width))
            values = x.index_select(0, sources).unflatten(1, (-1, ctx.width))
            messages = (by_edge * weights.unsqueeze(2)).sum_to_size(values.shape).flatten(1)
            grad_x, grad_weights = _sum_into(messages, sources, len(x)), (by_edge * values).sum(2)
            return grad_x.to(x.dtype), grad_weights.float(), *[None] * 4
        backend, grad_output = backend_for(x), grad_output.contiguous()
        if ctx.needs_input_grad[0]:
            order, bounds = backend.group_by(sources, len(x))
            grad_x = _empty_like(x)
            neighbors = _ordered(targets, order), bounds
            backend.sum_by_head(grad_output, neighbors, weights.contiguous(), order, grad_x)
        if ctx.needs_input_grad[1]:
            grad_weights = _empty_like(weights)
            backend.dot_by_head(x.contiguous(), sources, grad_output, targets, grad_weights)
        return grad_x, grad_weights, *[None] * 4


def _is_pooled(like: Tensor, count: int) -> bool:
    return like.is_cpu and count >= _LEAST_POOLED_VALUES


def _empty(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    if _is_pooled(like, rows * columns):
        return backend_for(like).empty(like, (rows, columns), dtype)
    return like.new_empty((rows, columns), dtype=dtype)


def _empty_like(matrix: Tensor) -> Tensor:
    return _empty(matrix, matrix.size(0), matrix.size(1), matrix.dtype)


def _gate(x: Tensor, activation: Activation) -> Tensor | None:
    """Returns the input that the activation's gradient needs. Dropout alone is linear, and needs
    none."""
    return None if activation.slope == 1 else x


def _ordered(values: Tensor, order: Tensor | None) -> Tensor:
    return values.contiguous() if order is None else values.index_select(0, order)


def _sum_into(messages: Tensor, targets: Tensor, count: int) -> Tensor:
    return messages.new_zeros((count, messages.size(1))).index_add(0, targets, messages)


def _on_host(ids: Tensor | None) -> Tensor | None:
    return None if ids is None else ids.cpu()
