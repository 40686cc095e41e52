"""These kernels compute GAT's attention, as `csrc/layers/attention.h` does. A program takes some
targets and one head.

Step -1 of a target's loop is its attention to itself. A piece of a long row is attended to like one
source, whose value is the piece's own result and whose score is the logarithm of its divisor.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import tile_rows
from salient.kernels.dropout import KernelDropout, factor
from salient.kernels.rows import PIECE, empty_pieces, find_piece, split_row


class Attention(NamedTuple):
    """This holds the inputs of an attention layer. All its tensors must be contiguous."""

    x: Tensor
    sources: Tensor
    bounds: Tensor
    as_source: Tensor
    as_target: Tensor
    slope: float
    dropout: KernelDropout


def attend(job: Attention, out: Tensor, log_totals: Tensor) -> None:
    """Fills `out` with each head's weighted sum, and `log_totals` with the logarithm of each
    softmax's divisor."""
    (count, heads), width = log_totals.shape, job.x.size(1)
    if count == 0:
        return
    pieces = empty_pieces(job.sources, heads * width), empty_pieces(job.sources, heads)

    def launch(attended: tuple[Tensor | None, ...], *results: Any) -> None:
        size, takes_pieces = len(results[0]), results[0] is not out
        rows, columns = tile_rows(size, width)
        _attend[triton.cdiv(size, rows), heads, triton.cdiv(width, columns)](
            *job[:-1], *job.dropout, *attended, *results, count, size,
            heads, width, takes_pieces, rows, columns,
        )  # fmt: skip

    if pieces[0] is not None:
        launch((None, None), *pieces)
    launch(pieces, out, log_totals)


def attend_backward(
    job: Attention, out: Tensor, log_totals: Tensor, grad_output: Tensor, *gradients: Tensor
) -> None:
    """Fills the three `gradients`: the attention weights and the scores' gradients, both for each
    edge and then each self-loop, and the gradient of `as_target`."""
    (count, heads), width = log_totals.shape, job.x.size(1)
    if count == 0:
        return
    *by_edge, by_target = gradients
    pieces = empty_pieces(job.sources, heads)

    def launch(summed: Tensor | None, result: Tensor) -> None:
        rows, columns = tile_rows(len(result), width)
        _attend_backward[triton.cdiv(len(result), rows), heads](
            *job[:-1], *job.dropout, out, log_totals, grad_output, *by_edge, summed, result,
            len(job.sources), count, len(result), heads, width, result is pieces, rows, columns,
        )  # fmt: skip

    if pieces is not None:
        launch(None, pieces)
    launch(pieces, by_target)


@triton.jit(do_not_specialize=("threshold", "num_targets", "count"))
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
    piece_outs: tl.tensor,
    piece_log_totals: tl.tensor,
    out: tl.tensor,
    log_totals: tl.tensor,
    num_targets: int,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    TAKES_PIECES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    out_row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    head, column = tl.program_id(1), tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row, is_row, first, degree, first_piece, num_pieces = _edges_of(
        bounds, out_row, out_row < count, num_targets, TAKES_PIECES
    )
    is_column = column < WIDTH
    target_score = tl.load(as_target + row * HEADS + head, is_row, 0.0)

    # This is an online softmax: the sums so far shrink whenever the largest score grows.
    peak = tl.full((ROWS, 1), -3.0e38, tl.float32)
    divisor = tl.zeros((ROWS, 1), tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    most, step = tl.max(degree), 0 if TAKES_PIECES else -1
    while step < most:
        is_used, source, key = _visit(sources, row, is_row, first, degree, step)
        score = tl.load(as_source + source * HEADS + head, is_used, 0.0) + target_score
        score = tl.where(is_used, tl.where(score > 0, score, score * slope), peak)
        higher = tl.maximum(peak, score)
        shrink, weight = tl.exp(peak - higher), tl.where(is_used, tl.exp(score - higher), 0.0)
        peak, divisor = higher, divisor * shrink + weight
        if seed is not None:
            weight *= factor(seed, threshold, scale, key, head)
        value = tl.load(x + source * WIDTH + column, is_used & is_column, 0.0).to(tl.float32)
        total = total * shrink + weight * value
        step += 1

    if piece_outs is not None:
        most_pieces, piece = tl.max(num_pieces), 0
        while piece < most_pieces:
            is_piece, entry = piece < num_pieces, (first_piece + piece) * HEADS + head
            log_total = tl.load(piece_log_totals + entry, is_piece, -3.0e38)
            new_peak = tl.maximum(peak, log_total)
            kept, added = tl.exp(peak - new_peak), tl.exp(log_total - new_peak)
            peak, divisor = new_peak, divisor * kept + added
            result = tl.load(piece_outs + entry * WIDTH + column, is_piece & is_column, 0.0)
            total = total * kept + added * result
            piece += 1

    divisor = tl.where(divisor == 0, 1.0, divisor)  # A piece may have nothing but self-loops.
    place = out + (out_row * HEADS + head) * WIDTH + column
    tl.store(place, (total / divisor).to(out.dtype.element_ty), is_row & is_column)
    if tl.program_id(2) == 0:
        tl.store(log_totals + out_row * HEADS + head, peak + tl.log(divisor), is_row)


@triton.jit(do_not_specialize=("threshold", "num_edges", "num_targets", "count"))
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
    grad_output: tl.tensor,
    weights: tl.tensor,
    grad_scores: tl.tensor,
    pieces: tl.tensor,
    grad_targets: tl.tensor,
    num_edges: int,
    num_targets: int,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    TAKES_PIECES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    out_row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    row, is_row, first, degree, first_piece, num_pieces = _edges_of(
        bounds, out_row, out_row < count, num_targets, TAKES_PIECES
    )
    head = tl.program_id(1)
    entry = row * HEADS + head
    target_score, log_total = (
        tl.load(as_target + entry, is_row, 0.0),
        tl.load(log_totals + entry, is_row, 0.0),
    )
    upstream = grad_output + entry * WIDTH
    mean = dot(upstream, out + entry * WIDTH, is_row, WIDTH, COLUMNS)

    grad_target = tl.zeros((ROWS, 1), tl.float32)
    most, step = tl.max(degree), 0 if TAKES_PIECES else -1
    while step < most:
        is_used, source, key = _visit(sources, row, is_row, first, degree, step)
        score = tl.load(as_source + source * HEADS + head, is_used, 0.0) + target_score
        leak = tl.where(score > 0, 1.0, slope)
        probability = tl.where(is_used, tl.exp(tl.minimum(score * leak - log_total, 0.0)), 0.0)
        weight = probability
        if seed is not None:
            weight *= factor(seed, threshold, scale, key, head)
        product = dot(upstream, x + source * WIDTH, is_used, WIDTH, COLUMNS)
        grad_score = (weight * product - probability * mean) * leak
        slot = tl.where(step < 0, num_edges + row, first + step) * HEADS + head
        tl.store(weights + slot, weight, is_row & (step < degree))
        tl.store(grad_scores + slot, grad_score, is_row & (step < degree))
        grad_target += grad_score
        step += 1
    if pieces is not None:
        most_pieces, piece = tl.max(num_pieces), 0
        while piece < most_pieces:
            place = pieces + (first_piece + piece) * HEADS + head
            grad_target += tl.load(place, piece < num_pieces, 0.0)
            piece += 1
    tl.store(grad_targets + out_row * HEADS + head, grad_target, is_row)


@triton.jit
def _edges_of(
    bounds: tl.tensor,
    out_row: tl.tensor,
    is_row: tl.tensor,
    num_targets: int,
    TAKES_PIECES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Returns a row's target, whether it has one, and the first and the number of its edges and of
    its pieces."""
    if TAKES_PIECES:
        target, first, is_piece = find_piece(bounds, out_row, num_targets)
        is_row = is_row & is_piece
        degree = tl.where(is_row, PIECE, 0)
        first_piece, num_pieces = degree * 0, degree * 0
    else:
        target = out_row
        first_piece, num_pieces, first, degree = split_row(bounds, out_row, is_row)
    return target, is_row, first, degree, first_piece, num_pieces


@triton.jit
def _visit(
    sources: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    first: tl.tensor,
    degree: tl.tensor,
    step: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns whether the step gets any weight, its source, and its row of the dropout mask."""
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
        left_values, right_values = (
            tl.load(left + column, mask, 0.0),
            tl.load(right + column, mask, 0.0),
        )
        total += tl.sum(left_values.to(tl.float32) * right_values.to(tl.float32), 1, keep_dims=True)
    return total
