"""This module implements batch norm in training for a batch that is padded for CUDA graph capture.
Its rows from `real_rows` on are padding."""

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("salient::padded_batch_norm", mutates_args=())
def normalize(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    real_rows: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and the mean and the variance that it used."""
    from salient.kernels import norm

    with torch.cuda.device_of(x):
        means, squares = norm.block_moments(x := x.contiguous(), real_rows)
        starts = torch.arange(0, len(x), norm.BLOCK_ROWS, device=x.device)
        sizes = (real_rows - starts).clamp(0, norm.BLOCK_ROWS).unsqueeze(1)
        mean = (sizes * means).sum(0) / real_rows
        variance = (squares + sizes * (means - mean).square()).sum(0) / real_rows
        mean = torch.where(real_rows > 1, mean, running_mean)
        variance = torch.where(real_rows > 1, variance, running_var)
        scale = weight * (variance + eps).rsqrt()
        return norm.combine(x, None, [mean, scale, bias], real_rows), mean, variance


@torch.library.custom_op("salient::padded_batch_norm_backward", mutates_args=())
def _normalize_backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    mean: Tensor,
    variance: Tensor,
    real_rows: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    from salient.kernels import norm

    x, grad_output, inverse = x.contiguous(), grad_output.contiguous(), (variance + eps).rsqrt()
    with torch.cuda.device_of(x):
        sums, products = norm.block_gradient_sums(x, mean, grad_output, real_rows).sum(1)
        scale = weight * inverse
        # The running statistics, which a single row gets, do not depend on it.
        through_statistics = torch.where(real_rows > 1, -scale / real_rows, 0)
        x_factor = through_statistics * products * inverse.square()
        columns = [mean, x_factor, through_statistics * sums, scale]
        return norm.combine(x, grad_output, columns, real_rows), products * inverse, sums.clone()


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, weight, *_, real_rows, ctx.eps = inputs
    ctx.save_for_backward(x, weight, *output[1:], real_rows)


def _gradient(ctx: Any, grad_output: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return *_normalize_backward(grad_output, *ctx.saved_tensors, ctx.eps), *[None] * 4


normalize.register_autograd(_gradient, setup_context=_save)
