"""GAT's attention, as in `csrc/layers/attention.h`. A program takes some targets and one head.

Step -1 of a target's loop is its attention to itself.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import tile_rows
from salient.kernels.dropout import Dropout, factor


class Attention(NamedTuple):
    """All are contiguous."""

    x: Tensor
    sources: Tensor
    bounds: Tensor
    as_source: Tensor
    as_target: Tensor
    slope: float
    dropout: Dropout


def attend(job: Attention, out: Tensor, log_totals: Tensor) -> None:
    (count, heads), width = log_totals.shape, job.x.size(1)
    rows, columns = tile_rows(count, width)
    if count > 0:
        _attend[triton.cdiv(count, rows), heads, triton.cdiv(width, columns)](
            *job[:-1], *job.dropout, out, log_totals, count, heads, width, rows, columns
        )


def attend_backward(
    job: Attention, out: Tensor, log_totals: Tensor, of_out: Tensor, *gradients: Tensor
) -> None:
    (count, heads), width = log_totals.shape, job.x.size(1)
    rows, columns = tile_rows(count, width)
    if count > 0:
        _attend_backward[triton.cdiv(count, rows), heads](
            *job[:-1], *job.dropout, out, log_totals, of_out, *gradients,
            len(job.sources), count, heads, width, rows, columns,
        )  # fmt: skip


@triton.jit(do_not_specialize=("threshold", "count"))
def _attend(
    x: tl.tensor,
    sources: tl.tensor,
    bounds: tl.tensor,
    as_source: tl.tensor,
    as_target: tl.tensor,
    slope: float,
    seed: tl.tensor,
    threshold: int,
    scale: float,
    out: tl.tensor,
    log_totals: tl.tensor,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.program_id(1)
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_row, is_column = row < count, column < WIDTH
    first = tl.load(bounds + row, is_row, 0)
    degree = tl.load(bounds + row + 1, is_row, 0) - first
    own = tl.load(as_target + row * HEADS + head, is_row, 0.0)

    # One pass: the sums so far shrink whenever the largest score grows.
    peak = tl.full((ROWS, 1), -3.0e38, tl.float32)
    divisor = tl.zeros((ROWS, 1), tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    most, step = tl.max(degree), -1
    while step < most:
        is_used, source, key = _visit(sources, row, is_row, first, degree, step)
        score = tl.load(as_source + source * HEADS + head, is_used, 0.0) + own
        score = tl.where(is_used, tl.where(score > 0, score, score * slope), peak)
        higher = tl.maximum(peak, score)
        shrink, weight = tl.exp(peak - higher), tl.where(is_used, tl.exp(score - higher), 0.0)
        peak, divisor = higher, divisor * shrink + weight
        if seed is not None:
            weight *= factor(seed, threshold, scale, key, head)
        value = tl.load(x + source * WIDTH + column, is_used & is_column, 0.0).to(tl.float32)
        total = total * shrink + weight * value
        step += 1

    divisor = tl.where(is_row, divisor, 1.0)
    place = out + (row * HEADS + head) * WIDTH + column
    tl.store(place, (total / divisor).to(out.dtype.element_ty), is_row & is_column)
    if tl.program_id(2) == 0:
        tl.store(log_totals + row * HEADS + head, peak + tl.log(divisor), is_row)


@triton.jit(do_not_specialize=("threshold", "num_edges", "count"))
def _attend_backward(
    x: tl.tensor,
    sources: tl.tensor,
    bounds: tl.tensor,
    as_source: tl.tensor,
    as_target: tl.tensor,
    slope: float,
    seed: tl.tensor,
    threshold: int,
    scale: float,
    out: tl.tensor,
    log_totals: tl.tensor,
    of_out: tl.tensor,
    weights: tl.tensor,
    of_scores: tl.tensor,
    of_targets: tl.tensor,
    num_edges: int,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.program_id(1)
    is_row, entry = row < count, row * HEADS + head
    first = tl.load(bounds + row, is_row, 0)
    degree = tl.load(bounds + row + 1, is_row, 0) - first
    own, log_total = (
        tl.load(as_target + entry, is_row, 0.0),
        tl.load(log_totals + entry, is_row, 0.0),
    )
    upstream = of_out + entry * WIDTH
    mean = dot(upstream, out + entry * WIDTH, is_row, WIDTH, COLUMNS)

    of_target = tl.zeros((ROWS, 1), tl.float32)
    most, step = tl.max(degree), -1
    while step < most:
        is_used, source, key = _visit(sources, row, is_row, first, degree, step)
        score = tl.load(as_source + source * HEADS + head, is_used, 0.0) + own
        leak = tl.where(score > 0, 1.0, slope)
        share = tl.where(is_used, tl.exp(tl.minimum(score * leak - log_total, 0.0)), 0.0)
        weight = share
        if seed is not None:
            weight *= factor(seed, threshold, scale, key, head)
        product = dot(upstream, x + source * WIDTH, is_used, WIDTH, COLUMNS)
        of_score = (weight * product - share * mean) * leak
        slot = tl.where(step < 0, num_edges + row, first + step) * HEADS + head
        tl.store(weights + slot, weight, is_row & (step < degree))
        tl.store(of_scores + slot, of_score, is_row & (step < degree))
        of_target += of_score
        step += 1
    tl.store(of_targets + entry, of_target, is_row)


@triton.jit
def _visit(
    sources: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    first: tl.tensor,
    degree: tl.tensor,
    step: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Whether the step gets any weight, its source, and its row of the dropout mask."""
    edge = first.to(tl.int64) + step
    is_edge = (step >= 0) & (step < degree)
    source = tl.where(is_edge, tl.load(sources + edge, is_edge, 0).to(tl.int64), row)
    is_used = is_row & ((step < 0) | (source != row))
    return is_used, source, tl.where(step < 0, 2 * row + 1, 2 * edge)


@triton.jit
def dot(
    left: tl.tensor, right: tl.tensor, is_row: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    total = tl.zeros(is_row.shape, tl.float32)
    for start in tl.static_range(0, WIDTH, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        mask = is_row & (column < WIDTH)
        a, b = tl.load(left + column, mask, 0.0), tl.load(right + column, mask, 0.0)
        total += tl.sum(a.to(tl.float32) * b.to(tl.float32), 1, keep_dims=True)
    return total
