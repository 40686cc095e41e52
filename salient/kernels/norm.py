"""These kernels are batch norm's passes over a contiguous matrix, whose rows from `real_rows` on
are padding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import tile_rows

BLOCK_ROWS = 256


def block_moments(x: Tensor, real_rows: Tensor) -> Tensor:
    """Returns `[2, blocks, width]`: each block's means, and its sums of squares around them."""
    return _sum_blocks(x, None, None, real_rows)


def block_gradient_sums(x: Tensor, mean: Tensor, grad: Tensor, real_rows: Tensor) -> Tensor:
    """Returns `[2, blocks, width]`: each block's sums of `grad` and of `grad * (x - mean)`."""
    return _sum_blocks(x, mean, grad, real_rows)


def combine(x: Tensor, grad: Tensor | None, columns: list[Tensor], real_rows: Tensor) -> Tensor:
    """Returns `(x - mean) * x_factor + shift + grad * grad_factor`, and zeros for the padding.

    `columns` has the mean, `x_factor`, the shift and, with `grad`, `grad_factor`.
    """
    (count, width), out = x.shape, torch.empty_like(x)
    tile = tile_rows(count, width)
    _combine[triton.cdiv(count, tile[0]), triton.cdiv(width, tile[1])](
        x, grad, torch.stack(columns).float(), real_rows, out, count, width, *tile
    )
    return out


def _sum_blocks(x: Tensor, mean: Tensor | None, grad: Tensor | None, real_rows: Tensor) -> Tensor:
    count, width = x.shape
    blocks, (rows, columns) = triton.cdiv(count, BLOCK_ROWS), tile_rows(count, width)
    out = x.new_empty((2, blocks, width), dtype=torch.float32)
    _column_sums[blocks, triton.cdiv(width, columns)](
        x, mean, grad, real_rows, *out, width, BLOCK_ROWS, min(rows, BLOCK_ROWS), columns
    )
    return out


@triton.jit
def _column_sums(
    x: tl.tensor,
    mean: tl.tensor,
    grad: tl.tensor,
    real_rows: tl.tensor,
    sums_out: tl.tensor,
    products_out: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    block = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_column, count = column < WIDTH, tl.minimum(tl.load(real_rows) - block * BLOCK, BLOCK)
    start = block * BLOCK * WIDTH + column
    if grad is None:  # Squares around the block's first row lose little to rounding.
        center = tl.load(x + start, column < tl.where(count > 0, WIDTH, 0), 0.0).to(tl.float32)
    else:
        center = tl.load(mean + column, is_column, 0.0)
    sums, products = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    done = 0
    while done < count:
        row = done + tl.arange(0, ROWS)[:, None]
        offset, is_real = start + row * WIDTH, (row < count) & is_column
        centred = tl.where(is_real, tl.load(x + offset, is_real, 0.0).to(tl.float32) - center, 0.0)
        value = centred if grad is None else tl.load(grad + offset, is_real, 0.0).to(tl.float32)
        sums += value
        products += value * centred
        done += ROWS
    total, product = tl.sum(sums, 0, keep_dims=True), tl.sum(products, 0, keep_dims=True)
    if grad is None:
        distance = total / tl.maximum(count, 1).to(tl.float32)
        product = tl.maximum(product - total * distance, 0.0)
        total = center + distance
    tl.store(sums_out + block * WIDTH + column, total, is_column)
    tl.store(products_out + block * WIDTH + column, product, is_column)


@triton.jit(do_not_specialize=("count",))
def _combine(
    x: tl.tensor,
    grad: tl.tensor,
    factors: tl.tensor,
    real_rows: tl.tensor,
    out: tl.tensor,
    count: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    offset, is_column = row * WIDTH + column, column < WIDTH
    is_real = (row < tl.load(real_rows)) & is_column
    value = tl.load(x + offset, is_real, 0.0).to(tl.float32)
    value -= tl.load(factors + column, is_column, 0.0)
    value *= tl.load(factors + WIDTH + column, is_column, 0.0)
    value += tl.load(factors + 2 * WIDTH + column, is_column, 0.0)
    if grad is not None:
        grad_factor = tl.load(factors + 3 * WIDTH + column, is_column, 0.0)
        value += tl.load(grad + offset, is_real, 0.0).to(tl.float32) * grad_factor
    value = tl.where(is_real, value, 0.0).to(out.dtype.element_ty)
    tl.store(out + offset, value, (row < count) & is_column)
