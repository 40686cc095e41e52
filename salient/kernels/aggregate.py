"""These kernels sum over each target's sources, as `csrc/layers/aggregation.h` describes."""

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import ARE_INTERPRETED, tile_rows
from salient.kernels.dropout import KernelDropout, factor
from salient.kernels.rows import alignment_of, empty_pieces, row_start, start_sums

_IS_COMPILED = tl.constexpr(not ARE_INTERPRETED)


def aggregate(
    x: Tensor,
    neighbors: tuple[Tensor, Tensor] | None,
    out: Tensor,
    *,
    mean: bool = False,
    weights: Tensor | None = None,
    added: Tensor | None = None,
    activation: tuple[float, KernelDropout, Tensor | None] | None = None,
    gate: Tensor | None = None,
) -> None:
    """Fills each row of `out` with the sum or mean of its sources' rows of `x`, plus its row of
    `added`.

    `neighbors` is (sources, bounds). The activation applies to rows as they are read. With a
    `gate`, each result is instead multiplied by the activation's derivative at the gate, which is
    the backward pass. The rows of all matrices but `x` must be contiguous.
    """
    if out.numel() == 0:
        return
    pieces = None if neighbors is None else empty_pieces(neighbors[0], out.size(1))
    if pieces is not None:  # With a gate, the activation applies to a whole sum and not to a value.
        of_values = activation if gate is None else None
        _launch(x, neighbors, weights, of_values, pieces, sums_pieces=True)
    _launch(
        x,
        neighbors,
        weights,
        activation,
        out,
        sums_pieces=False,
        pieces=pieces,
        mean=mean,
        added=added,
        gate=gate,
    )


def _launch(
    x: Tensor,
    neighbors: tuple[Tensor, Tensor] | None,
    weights: Tensor | None,
    activation: tuple[float, KernelDropout, Tensor | None] | None,
    out: Tensor,
    sums_pieces: bool,
    pieces: Tensor | None = None,
    mean: bool = False,
    added: Tensor | None = None,
    gate: Tensor | None = None,
) -> None:
    count, width = out.shape
    rows, columns = tile_rows(count, width)
    slope, dropout, row_ids = activation or (None, KernelDropout(None, 0, 1.0), None)
    edges = (None, None, 0) if neighbors is None else (*neighbors, len(neighbors[1]) - 1)
    _aggregate[triton.cdiv(count, rows), triton.cdiv(width, columns)](
        x, *x.stride(), *edges, weights, pieces,
        added, *((0, 0) if added is None else (len(added), added.stride(0))),
        gate, 0 if gate is None else gate.stride(0), *dropout, row_ids,
        out, out.stride(0), count, width, mean, slope,
        sums_pieces, alignment_of(x, added, gate, out), rows, columns,
    )  # fmt: skip


@triton.jit(do_not_specialize=("num_targets", "added_rows", "threshold", "count"))
def _aggregate(
    x: tl.tensor,
    x_stride: int,
    x_step: tl.tensor,  # As `int`, a 1 would not be compiled in, nor the loads vectorised.
    sources: tl.tensor,
    bounds: tl.tensor,
    num_targets: int,
    weights: tl.tensor,
    pieces: tl.tensor,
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
    SUMS_PIECES: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_row, is_column = row < count, column < WIDTH
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if sources is not None:
        total, first, edges, degree = start_sums(
            bounds, num_targets, pieces, row, is_row, column, is_column, WIDTH, SUMS_PIECES
        )
        if SUMS_PIECES:
            is_row = edges > 0
        most, step = tl.max(edges), 0
        while step < most:
            is_edge = step < edges
            source = tl.load(sources + first + step, is_edge, 0).to(tl.int64)
            place = row_start(x, source, x_stride, ALIGNMENT) + column * x_step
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
        added_place = row_start(added, row, added_stride, ALIGNMENT) + column
        addend = tl.load(added_place, is_row & (row < added_rows) & is_column, 0.0).to(tl.float32)
        if SLOPE is not None and gate is None:
            key = _mask_row(row_ids, row, is_row & (row < added_rows))
            addend = _activate(addend, seed, threshold, scale, key, column, SLOPE)
        total += addend
    if gate is not None:
        gate_place = row_start(gate, row, gate_stride, ALIGNMENT) + column
        before = tl.load(gate_place, is_row & is_column, 0.0).to(tl.float32)
        total = tl.where(before <= 0, total * SLOPE, total)
        if seed is not None:
            total *= factor(seed, threshold, scale, _mask_row(row_ids, row, is_row), column)
    target = row_start(out, row, out_stride, ALIGNMENT) + column
    tl.store(target, total.to(out.dtype.element_ty), is_row & is_column)


@triton.jit
def divide(total: tl.tensor, degree: tl.tensor) -> tl.tensor:
    """Divides by the degree, or by 1 if that is 0. It rounds as the host does, which `/` does
    not."""
    divisor = tl.broadcast_to(tl.maximum(degree, 1).to(tl.float32), total.shape)
    if _IS_COMPILED:  # Before Triton 3.6, `div_rn` turns a subnormal number into zero.
        operands = total, divisor
        quotient = tl.inline_asm_elementwise(
            "div.rn.f32 $0, $1, $2;", "=f,f,f", operands, tl.float32, is_pure=True, pack=1
        )
    else:
        quotient = tl.div_rn(total, divisor)
    return quotient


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
