"""This module registers the fused layers and their gradients as torch operators, so that
`torch.compile` keeps working.

A backward pass is the same sum over the reversed edges. It needs no atomics, so it is repeatable.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.nn.backends import Activation, Dropout, backend_for


@torch.library.custom_op("salient::aggregate", mutates_args=())
def aggregate(
    x: Tensor,
    sources: Tensor | None,
    targets: Tensor | None,
    bounds: Tensor | None,
    seed: Tensor | None,
    p: float,
    slope: float | None,
    ones: int | None,
    dtype: torch.dtype,
) -> Tensor:
    """Activates `x` if there is a `slope`, and gives each target its own row plus its sources'.

    With `ones`, it instead gives the sources' mean, the own row and that many ones, side by side.
    Without edges, every row is a target.
    """
    backend, x, activation = backend_for(x), _with_contiguous_rows(x), _activation(seed, p, slope)
    out = backend.empty(x, _aggregated_shape(x, bounds, ones), dtype)
    neighbors = None if sources is None or bounds is None else (sources, bounds)
    if ones is None:
        backend.aggregate(x, neighbors, out, added=x, activation=activation)
        return out
    means, target_rows, rest = out.tensor_split([x.size(1), 2 * x.size(1)], 1)
    backend.aggregate(x, neighbors, means, mean=True, activation=activation)
    backend.aggregate(x, None, target_rows, added=x, activation=activation)
    rest.fill_(1)
    return out


@torch.library.custom_op("salient::aggregate_backward", mutates_args=())
def aggregate_backward(
    grad_output: Tensor,
    x: Tensor,
    sources: Tensor | None,
    targets: Tensor | None,
    bounds: Tensor | None,
    seed: Tensor | None,
    p: float,
    slope: float | None,
    ones: int | None,
) -> Tensor:
    backend, width, grad_output = backend_for(x), x.size(1), _with_contiguous_rows(grad_output)
    reverse = weights = None
    if sources is not None and targets is not None and bounds is not None:
        reverse = _reversed(x, sources, targets, bounds)
        weights = None if ones is None else _mean_weights(bounds, reverse[0])
    out = backend.empty(x, (len(x), width), x.dtype)
    backend.aggregate(
        grad_output[:, :width],
        reverse,
        out,
        weights=weights,
        added=grad_output if ones is None else grad_output[:, width : 2 * width],
        activation=_activation(seed, p, slope),
        gate=None if slope is None else _with_contiguous_rows(x),
    )
    return out


@torch.library.custom_op("salient::mean", mutates_args=())
def mean(x: Tensor, sources: Tensor, targets: Tensor, bounds: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the mean of each target's sources."""
    backend = backend_for(x)
    out = backend.empty(x, _aggregated_shape(x, bounds, None), dtype)
    backend.aggregate(_with_contiguous_rows(x), (sources, bounds), out, mean=True)
    return out


@torch.library.custom_op("salient::mean_backward", mutates_args=())
def mean_backward(
    grad_output: Tensor, x: Tensor, sources: Tensor, targets: Tensor, bounds: Tensor
) -> Tensor:
    backend, reverse = backend_for(x), _reversed(x, sources, targets, bounds)
    out = backend.empty(x, (len(x), x.size(1)), x.dtype)
    weights = _mean_weights(bounds, reverse[0])
    backend.aggregate(_with_contiguous_rows(grad_output), reverse, out, weights=weights)
    return out


@torch.library.custom_op("salient::join", mutates_args=())
def join(means: Tensor, x: Tensor, ones: int, dtype: torch.dtype) -> Tensor:
    """Returns what `aggregate` would with `ones`, from means that are known. It has no gradient."""
    out = backend_for(x).empty(x, _aggregated_shape(x, None, ones), dtype)
    out_means, out_x, out_ones = out.tensor_split([x.size(1), 2 * x.size(1)], 1)
    out_means.copy_(means)
    out_x.copy_(x)
    out_ones.fill_(1)
    return out


@torch.library.custom_op("salient::project", mutates_args=())
def project(x: Tensor, weight: Tensor) -> Tensor:
    """Computes `x @ weight.T` into the backend's memory."""
    return torch.mm(x, weight.T, out=backend_for(x).empty(x, (len(x), len(weight)), x.dtype))


@torch.library.custom_op("salient::attend", mutates_args=())
def attend(
    x: Tensor,
    as_source: Tensor,
    as_target: Tensor,
    sources: Tensor,
    targets: Tensor,
    bounds: Tensor,
    seed: Tensor | None,
    p: float,
    slope: float,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Returns each head's weighted sum, side by side, and the logarithm of each softmax's
    divisor."""
    backend, (count, heads) = backend_for(x), as_target.shape
    out = backend.empty(x, (count, heads * x.size(1)), dtype)
    log_totals = as_target.new_empty((count, heads))
    job = _attention(x, sources, bounds, as_source, as_target, slope, Dropout(seed, p))
    backend.attend(job, out, log_totals)
    return out, log_totals


@torch.library.custom_op("salient::attend_backward", mutates_args=())
def attend_backward(
    grad_output: Tensor,
    out: Tensor,
    log_totals: Tensor,
    x: Tensor,
    as_source: Tensor,
    as_target: Tensor,
    sources: Tensor,
    targets: Tensor,
    bounds: Tensor,
    seed: Tensor | None,
    p: float,
    slope: float,
    needs_x: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    backend, (count, heads), grad_output = backend_for(x), as_target.shape, grad_output.contiguous()
    weights, grad_scores = as_target.new_empty((2, len(sources) + count, heads))
    grad_as_target = as_target.new_empty((count, heads))
    grad_as_source = x.new_empty((len(x), heads), dtype=torch.float32)
    job = _attention(x, sources, bounds, as_source, as_target, slope, Dropout(seed, p))
    backend.attend_backward(job, out, log_totals, grad_output, weights, grad_scores, grad_as_target)

    loops = torch.arange(count, dtype=sources.dtype, device=x.device)
    order, reverse_bounds = backend.group_by(
        torch.cat([_keys(sources, bounds, len(x)), loops]), len(x)
    )
    backend.aggregate(grad_scores, (order, reverse_bounds), grad_as_source)
    grad_x = backend.empty(x, (len(x) if needs_x else 0, x.size(1)), x.dtype)
    if needs_x:  # grad_output is viewed with a row for each target and head.
        first_rows = torch.cat([targets, loops])[order, None] * heads
        head_rows = first_rows + torch.arange(heads, device=x.device)
        neighbors = head_rows.view(-1), reverse_bounds * heads
        backend.aggregate(
            grad_output.view(-1, x.size(1)), neighbors, grad_x, weights=weights[order].view(-1)
        )
    return grad_x, grad_as_source, grad_as_target


def _activation(seed: Tensor | None, p: float, slope: float | None) -> Activation | None:
    return None if slope is None else Activation(slope, Dropout(seed, p))


def _attention(*job: Any) -> tuple[Any, ...]:
    return tuple(value.contiguous() if isinstance(value, Tensor) else value for value in job)


def _aggregated_shape(x: Tensor, bounds: Tensor | None, ones: int | None) -> tuple[int, int]:
    count = x.size(0) if bounds is None else bounds.size(0) - 1
    return count, x.size(1) if ones is None else 2 * x.size(1) + ones


def _reversed(x: Tensor, sources: Tensor, targets: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the reversed edges: the targets of each row of `x`, and their bounds."""
    order, reverse_bounds = backend_for(x).group_by(_keys(sources, bounds, len(x)), len(x))
    return targets[order], reverse_bounds


def _mean_weights(bounds: Tensor, targets: Tensor) -> Tensor:
    """Returns each edge's weight in its target's mean."""
    fractions = bounds.diff().float().reciprocal()
    return fractions[targets.clamp(0, len(fractions) - 1)]  # Padding may hold any target.


def _keys(sources: Tensor, bounds: Tensor, count: int) -> Tensor:
    """Returns the keys by which to group the edges to reverse them. Those are the sources, but
    padding gets `count`, which belongs to no row."""
    is_real = torch.arange(len(sources), device=sources.device) < bounds[-1]
    return torch.where(is_real, sources, count)


def _with_contiguous_rows(x: Tensor) -> Tensor:
    return x if x.stride(1) == 1 else x.contiguous()


# Tracing needs the shapes of the results.

aggregate.register_fake(
    lambda x, sources, targets, bounds, seed, p, slope, ones, dtype: x.new_empty(
        _aggregated_shape(x, bounds, ones), dtype=dtype
    )
)
aggregate_backward.register_fake(lambda grad_output, x, *_: x.new_empty(x.shape))
mean.register_fake(
    lambda x, sources, targets, bounds, dtype: x.new_empty(
        _aggregated_shape(x, bounds, None), dtype=dtype
    )
)
mean_backward.register_fake(lambda grad_output, x, *_: x.new_empty(x.shape))
join.register_fake(
    lambda means, x, ones, dtype: x.new_empty(_aggregated_shape(x, None, ones), dtype=dtype)
)
project.register_fake(lambda x, weight: x.new_empty((x.size(0), weight.size(0))))
attend.register_fake(
    lambda x, as_source, as_target, *rest: (
        x.new_empty((as_target.size(0), as_target.size(1) * x.size(1)), dtype=rest[-1]),
        as_target.new_empty(as_target.shape),
    )
)
attend_backward.register_fake(
    lambda grad_output, out, log_totals, x, as_source, as_target, *rest: (
        x.new_empty((x.size(0) if rest[-1] else 0, x.size(1))),
        as_source.new_empty(as_source.shape),
        as_target.new_empty(as_target.shape),
    )
)


# These are the operators' gradients.


def _saving(count: int) -> Any:
    """Returns a `setup_context` that saves an operator's first `count` inputs, which are tensors,
    and keeps the others as `ctx.options`. A tuple of outputs is saved before them."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else ()
        ctx.save_for_backward(*outputs, *inputs[:count])
        ctx.options = inputs[count:]

    return save


def _aggregate_gradient(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    return aggregate_backward(grad_output, *ctx.saved_tensors, *ctx.options[:-1]), *[None] * 8


def _aggregate_second_gradient(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    (grad_output, x, *edges, seed), (p, slope, ones) = ctx.saved_tensors, ctx.options
    gated = aggregate_backward(upstream, x, None, None, None, seed, p, slope, None)
    result = aggregate(
        gated, *edges, None, 0.0, None, None if ones is None else 0, grad_output.dtype
    )
    return F.pad(result, (0, ones or 0)), *[None] * 8


def _mean_gradient(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    return mean_backward(grad_output, *ctx.saved_tensors), *[None] * 4


def _project_gradient(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (x, weight), (needs_x, needs_weight) = ctx.saved_tensors, ctx.needs_input_grad
    grad_x = project(grad_output, weight.T) if needs_x else None
    grad_weight = grad_output.T @ x if needs_weight else None
    return grad_x, grad_weight


def _attend_gradient(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    needs_x = ctx.needs_input_grad[0]
    grad_x, *grad_scores = attend_backward(
        grad_output, *ctx.saved_tensors, *ctx.options[:-1], needs_x
    )
    return grad_x if needs_x else None, *grad_scores, *[None] * 7


aggregate.register_autograd(_aggregate_gradient, setup_context=_saving(5))
aggregate_backward.register_autograd(_aggregate_second_gradient, setup_context=_saving(6))
mean.register_autograd(_mean_gradient, setup_context=_saving(4))
project.register_autograd(_project_gradient, setup_context=_saving(2))
attend.register_autograd(_attend_gradient, setup_context=_saving(7))
