"""Sums over each target's sources, as `csrc/layers/aggregation.h` describes them."""

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import tile_rows
from salient.kernels.dropout import Dropout, factor


def aggregate(
    x: Tensor,
    neighbors: tuple[Tensor, Tensor] | None,
    out: Tensor,
    *,
    mean: bool = False,
    weights: Tensor | None = None,
    added: Tensor | None = None,
    activation: tuple[float, Dropout, Tensor | None] | None = None,
    gate: Tensor | None = None,
) -> None:
    """`neighbors` is (sources, bounds). The rows of all matrices but `x` are contiguous."""
    count, width = out.shape
    if out.numel() == 0:
        return
    rows, columns = tile_rows(count, width)
    slope, dropout, row_ids = activation or (None, Dropout(None, 0, 1.0), None)
    _aggregate[triton.cdiv(count, rows), triton.cdiv(width, columns)](
        x, *x.stride(), *(neighbors or (None, None)), weights,
        added, *((0, 0) if added is None else (len(added), added.stride(0))),
        gate, 0 if gate is None else gate.stride(0), *dropout, row_ids,
        out, out.stride(0), count, width, mean, slope, rows, columns,
    )  # fmt: skip


@triton.jit(do_not_specialize=("added_rows", "threshold", "count"))
def _aggregate(
    x: tl.tensor,
    x_stride: int,
    x_step: tl.tensor,  # As `int`, a 1 would not be compiled in, nor the loads vectorised.
    sources: tl.tensor,
    bounds: tl.tensor,
    weights: tl.tensor,
    added: tl.tensor,
    added_rows: int,
    added_stride: int,
    gate: tl.tensor,
    gate_stride: int,
    seed: tl.tensor,
    threshold: int,
    scale: float,
    row_ids: tl.tensor,
    out: tl.tensor,
    out_stride: int,
    count: int,
    WIDTH: tl.constexpr,
    MEAN: tl.constexpr,
    SLOPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_row, is_column = row < count, column < WIDTH
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if sources is not None:
        first = tl.load(bounds + row, is_row, 0)
        degree = tl.load(bounds + row + 1, is_row, 0) - first
        most, step = tl.max(degree), 0
        while step < most:
            is_edge = step < degree
            source = tl.load(sources + first + step, is_edge, 0).to(tl.int64)
            place = x + source * x_stride + column * x_step
            value = tl.load(place, is_edge & is_column, 0.0).to(tl.float32)
            if SLOPE is not None and gate is None:
                key = _mask_row(row_ids, source, is_edge)
                value = _activate(value, seed, threshold, scale, key, column, SLOPE)
            if weights is not None:
                value *= tl.load(weights + first + step, is_edge, 0.0)
            total += value
            step += 1
        if MEAN:
            total = divide(total, degree)
    if added is not None:
        place = added + row * added_stride + column
        own = tl.load(place, is_row & (row < added_rows) & is_column, 0.0).to(tl.float32)
        if SLOPE is not None and gate is None:
            key = _mask_row(row_ids, row, is_row & (row < added_rows))
            own = _activate(own, seed, threshold, scale, key, column, SLOPE)
        total += own
    if gate is not None:
        before = tl.load(gate + row * gate_stride + column, is_row & is_column, 0.0).to(tl.float32)
        total = tl.where(before <= 0, total * SLOPE, total)
        if seed is not None:
            total *= factor(seed, threshold, scale, _mask_row(row_ids, row, is_row), column)
    tl.store(out + row * out_stride + column, total.to(out.dtype.element_ty), is_row & is_column)


@triton.jit
def divide(total: tl.tensor, degree: tl.tensor) -> tl.tensor:
    """Rounds as the host does, which `/` does not."""
    divisor = tl.broadcast_to(tl.maximum(degree, 1).to(tl.float32), total.shape)
    return tl.div_rn(total, divisor)


@triton.jit
def _mask_row(row_ids: tl.tensor, row: tl.tensor, is_row: tl.tensor) -> tl.tensor:
    if row_ids is not None:
        row = tl.load(row_ids + row, is_row, 0).to(tl.int64)
    return row


@triton.jit
def _activate(
    value: tl.tensor,
    seed: tl.tensor,
    threshold: int,
    scale: float,
    row: tl.tensor,
    column: tl.tensor,
    SLOPE: tl.constexpr,
) -> tl.tensor:
    value = tl.where(value <= 0, 0.0 if SLOPE == 0 else value * SLOPE, value)
    if seed is not None:
        value *= factor(seed, threshold, scale, row, column)
    return value
