"""This module helps the kernels that sum over each target's edges to find rows, and to divide long
ones.

A program takes a target's edges one after another, so one hub would keep the whole launch waiting.
The edges of a long row are therefore divided into pieces of `PIECE` edges. A first launch sums each
piece, and a second adds a row's pieces in order and then the edges that are left. The result
depends on neither the order of the programs nor the row's place among the others.

Every piece holds exactly one edge whose position is a multiple of `PIECE`. That gives it a number
without any counting, and so without the host knowing the degrees.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

PIECE = tl.constexpr(128)
_WIDEST_LOAD = 16


def empty_pieces(sources: Tensor, *row_shape: int) -> Tensor | None:
    """Returns room for a float32 result of each piece, or None if no row can be long."""
    if len(sources) <= PIECE.value:
        return None
    return sources.new_empty((len(sources) // PIECE.value + 1, *row_shape), dtype=torch.float32)


def alignment_of(*matrices: Tensor | None) -> int:
    """Returns the number of bytes of which the address of every row is a multiple."""
    given = [matrix for matrix in matrices if matrix is not None]
    strides = (matrix.stride(0) * matrix.itemsize for matrix in given)
    offsets = (matrix.storage_offset() * matrix.itemsize for matrix in given)
    starts = (matrix.untyped_storage().data_ptr() for matrix in given)
    return math.gcd(_WIDEST_LOAD, *strides, *offsets, *starts)


@triton.jit
def row_start(matrix: tl.tensor, row: tl.tensor, stride: int, ALIGNMENT: tl.constexpr) -> tl.tensor:
    """Returns each row's address, with a hint of its alignment. Triton itself notices only strides
    that are multiples of 16, and otherwise loads value by value."""
    return tl.multiple_of(matrix + row * stride, (ALIGNMENT, ALIGNMENT))


@triton.jit
def find_piece(
    bounds: tl.tensor, piece: tl.tensor, num_rows: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns each piece's row, its first edge, and whether there is a piece of that number."""
    edge = piece * PIECE
    row, span = tl.zeros(piece.shape, tl.int64), num_rows
    while span > 1:  # This is a binary search for the last row that starts by that edge.
        half = span // 2
        row = tl.where(tl.load(bounds + row + half) <= edge, row + half, row)
        span -= half
    begin, end = tl.load(bounds + row).to(tl.int64), tl.load(bounds + row + 1).to(tl.int64)
    first = begin + (edge - begin) // PIECE * PIECE
    return row, first, (edge >= begin) & (first + PIECE <= end) & (end - begin > PIECE)


@triton.jit
def split_row(
    bounds: tl.tensor, row: tl.tensor, is_row: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns each row's first piece and number of pieces, and the first and the number of the
    edges that are in no piece."""
    begin = tl.load(bounds + row, is_row, 0).to(tl.int64)
    degree = tl.load(bounds + row + 1, is_row, 0).to(tl.int64) - begin
    num_pieces = tl.where(degree > PIECE, degree // PIECE, 0)
    in_pieces = num_pieces * PIECE
    return (begin + PIECE - 1) // PIECE, num_pieces, begin + in_pieces, degree - in_pieces


@triton.jit
def start_sums(
    bounds: tl.tensor,
    num_rows: tl.tensor,
    pieces: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    column: tl.tensor,
    is_column: tl.tensor,
    WIDTH: tl.constexpr,
    SUMS_PIECES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns the sums so far, the first and the number of the edges to add, and the degrees.

    In the first launch, which `SUMS_PIECES`, each `row` is the number of a piece.
    """
    total = tl.zeros((row.shape[0], column.shape[1]), tl.float32)
    if SUMS_PIECES:
        _owner, first, is_piece = find_piece(bounds, row, num_rows)
        count = tl.where(is_row & is_piece, PIECE, 0)
        degree = count
    else:
        first_piece, num_pieces, first, count = split_row(bounds, row, is_row)
        degree = num_pieces * PIECE + count
        if pieces is not None:
            most, step = tl.max(num_pieces), 0
            while step < most:
                place = pieces + (first_piece + step) * WIDTH + column
                total += tl.load(place, (step < num_pieces) & is_column, 0.0)
                step += 1
    return total, first, count, degree
