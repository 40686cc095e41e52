"""These kernels sum with a weight for each edge and head, as `csrc/layers/heads.h` describes."""

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import tile_rows
from salient.kernels.attention import dot
from salient.kernels.rows import empty_pieces, start_sums


def sum_by_head(
    x: Tensor, neighbors: tuple[Tensor, Tensor], weights: Tensor, order: Tensor | None, out: Tensor
) -> None:
    """Fills `out` with each target's weighted sums over its sources' rows of `x`. `neighbors` is
    (sources, bounds), and all tensors must be contiguous."""
    if out.numel() == 0:
        return
    heads, pieces = weights.size(1), empty_pieces(neighbors[0], out.size(1))
    width = max(x.size(1), out.size(1)) // heads
    groups = x.size(1) // width, out.size(1) // width

    def launch(summed: Tensor | None, result: Tensor) -> None:
        rows, columns = tile_rows(len(result), width)
        _sum_by_head[triton.cdiv(len(result), rows), groups[1], triton.cdiv(width, columns)](
            x, *neighbors, len(out), weights, order, summed, result, len(result),
            heads, width, *groups, result is pieces, rows, columns,
        )  # fmt: skip

    if pieces is not None:
        launch(None, pieces)
    launch(pieces, out)


def dot_by_head(x: Tensor, sources: Tensor, y: Tensor, targets: Tensor, out: Tensor) -> None:
    """Fills `out[edge, head]` with the dot product of the source's row of `x` and the target's row
    of `y`, over that head's columns. All tensors must be contiguous."""
    if out.numel() == 0:
        return
    count, heads = out.shape
    width = max(x.size(1), y.size(1)) // heads
    rows, columns = tile_rows(count, width)
    _dot_by_head[triton.cdiv(count, rows),](
        x, sources, y, targets, out, count,
        heads, width, x.size(1) // width, y.size(1) // width, rows, columns,
    )  # fmt: skip


@triton.jit(do_not_specialize=("num_targets", "count"))
def _sum_by_head(
    x: tl.tensor,
    sources: tl.tensor,
    bounds: tl.tensor,
    num_targets: int,
    weights: tl.tensor,
    order: tl.tensor,
    pieces: tl.tensor,
    out: tl.tensor,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    X_GROUPS: tl.constexpr,
    OUT_GROUPS: tl.constexpr,
    SUMS_PIECES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program fills one group of columns, to which one head or all heads contribute."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    group, column = tl.program_id(1), tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_row, is_column = row < count, column < WIDTH
    total, first, edges, _degree = start_sums(
        bounds, num_targets, pieces, row, is_row,
        group * WIDTH + column, is_column, OUT_GROUPS * WIDTH, SUMS_PIECES,
    )  # fmt: skip
    if SUMS_PIECES:
        is_row = edges > 0
    most, step = tl.max(edges), 0
    while step < most:
        is_edge, edge = step < edges, first + step
        source = tl.load(sources + edge, is_edge, 0).to(tl.int64)
        if order is not None:
            edge = tl.load(order + edge, is_edge, 0).to(tl.int64)
        for offset in tl.static_range(HEADS // OUT_GROUPS):
            head = group + offset
            place = x + (source * X_GROUPS + head % X_GROUPS) * WIDTH + column
            value = tl.load(place, is_edge & is_column, 0.0).to(tl.float32)
            total += value * tl.load(weights + edge * HEADS + head, is_edge, 0.0)
        step += 1
    target = out + (row * OUT_GROUPS + group) * WIDTH + column
    tl.store(target, total.to(out.dtype.element_ty), is_row & is_column)


@triton.jit(do_not_specialize=("count",))
def _dot_by_head(
    x: tl.tensor,
    sources: tl.tensor,
    y: tl.tensor,
    targets: tl.tensor,
    out: tl.tensor,
    count: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    X_GROUPS: tl.constexpr,
    Y_GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    edge = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    is_edge = edge < count
    source = tl.load(sources + edge, is_edge, 0).to(tl.int64)
    target = tl.load(targets + edge, is_edge, 0).to(tl.int64)
    for head in tl.static_range(HEADS):
        left = x + (source * X_GROUPS + head % X_GROUPS) * WIDTH
        right = y + (target * Y_GROUPS + head % Y_GROUPS) * WIDTH
        tl.store(out + edge * HEADS + head, dot(left, right, is_edge, WIDTH, COLUMNS), is_edge)
