"""These kernels gather rows from a cache where it has them, and otherwise from the full table."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import ARE_INTERPRETED, tile_rows
from salient.kernels.aggregate import divide
from salient.kernels.rows import alignment_of, row_start

# These keep a link to the host busy. More would only take the model's processors, and wait.
_PROGRAMS_OVER_LINK = 128


class RowTable(NamedTuple):
    """This describes an attribute's rows as words, which are integers of one size in all its
    tensors."""

    words: Tensor | None
    """This points to the first word of the first row. It is None if the cache has every row."""
    row_stride: int
    columns: Tensor | None
    """This has the offset of each of a row's words from its first. It is None if they are
    consecutive."""
    row_of: Tensor | None
    """This maps each id to its row. It is None if the id is the row."""
    cache: Tensor | None
    """This holds the cached rows, contiguously."""
    slot_of: Tensor | None
    """This maps each id to its row in the cache, or to -1. It is None if the cache has all rows in
    order, or if there is no cache."""
    scales: Tensor | None
    """Quantised rows have a float32 `[2, width]` of shifts and scales here. Their words are int8,
    and become float16((word + shift) * scale)."""


def gather(
    table: RowTable,
    ids: Tensor,
    out: Tensor,
    is_over_link: bool,
    hits: Tensor | None = None,
    limit: Tensor | None = None,
) -> None:
    """Fills the contiguous `[planes, len(ids), width]`. A row has `width` words in each plane.

    The number of rows that the cache had is added to `hits`, if there is a `slot_of`. Ids from the
    number in `limit` on are padding, and get words of zero.
    """
    planes, count, width = out.shape
    programs, *tiling = _tiling(count, planes * width, is_over_link)
    _gather[programs,](
        *table, ids, out, hits, limit, count, planes, width, _alignment(table), *tiling
    )


def gather_reduced(
    table: RowTable,
    dtype: torch.dtype,
    neighborhood: tuple[Tensor, Tensor],
    out: Tensor,
    is_mean: bool,
) -> None:
    """Fills each float32 row of `out` from the rows that its bounds list. A word is one `dtype`.

    It adds them one by one, in the host's order, so it is for neighbourhoods of a bounded fanout.
    """
    count, width = out.shape
    programs, *tiling = _tiling(count, width, is_over_link=False)
    options = dtype == torch.bfloat16, is_mean, width, _alignment(table)
    _gather_reduced[programs,](*table, *neighborhood, out, count, *options, *tiling)


def _alignment(table: RowTable) -> int:
    """Returns the number of bytes of which the address of every row of `words` is a multiple."""
    if (words := table.words) is None:
        return 1
    return math.gcd(alignment_of(words.as_strided((1,), (0,))), table.row_stride * words.itemsize)


def _tiling(count: int, width: int, is_over_link: bool) -> tuple[int, int, int, int]:
    """Returns the numbers of programs and of tiles, and a tile's rows and columns."""
    rows, columns = tile_rows(count, width)
    tiles = triton.cdiv(count, rows) * triton.cdiv(width, columns)
    programs = min(tiles, _PROGRAMS_OVER_LINK) if is_over_link and not ARE_INTERPRETED else tiles
    return programs, tiles, rows, columns


@triton.jit(do_not_specialize=("count", "tiles"))
def _gather(
    words: tl.tensor,
    row_stride: int,
    columns: tl.tensor,
    row_of: tl.tensor,
    cache: tl.tensor,
    slot_of: tl.tensor,
    scales: tl.tensor,
    ids: tl.tensor,
    out: tl.tensor,
    hits: tl.tensor,
    limit: tl.tensor,
    count: tl.tensor,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    tiles: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across = (PLANES * WIDTH + COLUMNS - 1) // COLUMNS
    real = count if limit is None else tl.load(limit)
    tile = tl.program_id(0).to(tl.int64)
    while tile < tiles:
        row = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
        column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        is_real = (row < count) & (row < real)
        value, is_hit = _load(
            words, row_stride, columns, row_of, cache, slot_of, scales,
            ids + row, is_real, column, PLANES * WIDTH, ALIGNMENT,
        )  # fmt: skip
        if hits is not None:
            found = tl.sum(is_hit.to(tl.int64))
            tl.atomic_add(hits, found, tile % across == 0, sem="relaxed")
        place = row * WIDTH + column
        if PLANES > 1:
            place += column // WIDTH * WIDTH * (count.to(tl.int64) - 1)
        tl.store(out + place, value, (row < count) & (column < PLANES * WIDTH))
        tile += tl.num_programs(0)


@triton.jit(do_not_specialize=("count", "tiles"))
def _gather_reduced(
    words: tl.tensor,
    row_stride: int,
    columns: tl.tensor,
    row_of: tl.tensor,
    cache: tl.tensor,
    slot_of: tl.tensor,
    scales: tl.tensor,
    ids: tl.tensor,
    bounds: tl.tensor,
    out: tl.tensor,
    count: int,
    BFLOAT16: tl.constexpr,
    MEAN: tl.constexpr,
    WIDTH: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    tiles: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across = (WIDTH + COLUMNS - 1) // COLUMNS
    tile = tl.program_id(0).to(tl.int64)
    while tile < tiles:
        row = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
        column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        first = tl.load(bounds + row, row < count, 0)
        degree = tl.load(bounds + row + 1, row < count, 0) - first
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        most, step = tl.max(degree), 0
        while step < most:
            word, _is_hit = _load(
                words, row_stride, columns, row_of, cache, slot_of, scales,
                ids + first + step, step < degree, column, WIDTH, ALIGNMENT,
            )  # fmt: skip
            if BFLOAT16:
                value = (word.to(tl.int32) << 16).to(tl.float32, bitcast=True)
            elif word.dtype == tl.int32:
                value = word.to(tl.float32, bitcast=True)
            else:
                value = word.to(tl.float16, bitcast=True).to(tl.float32)
            total += tl.where(step < degree, value, 0.0)
            step += 1
        if MEAN:
            total = divide(total, degree)
        tl.store(out + row * WIDTH + column, total, (row < count) & (column < WIDTH))
        tile += tl.num_programs(0)


@triton.jit
def _load(
    words: tl.tensor,
    row_stride: int,
    columns: tl.tensor,
    row_of: tl.tensor,
    cache: tl.tensor,
    slot_of: tl.tensor,
    scales: tl.tensor,
    ids: tl.tensor,
    is_row: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    ALIGNMENT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns a tile of the rows that `ids` points to, and which of them the cache had."""
    is_column, is_hit = column < WIDTH, is_row
    wanted = tl.load(ids, is_row, 0).to(tl.int64)
    if words is None:
        value = tl.load(cache + wanted * WIDTH + column, is_row & is_column, 0)
    else:
        is_miss = is_row
        if cache is not None:
            slot = tl.load(slot_of + wanted, is_row, -1).to(tl.int64)
            is_hit, is_miss = slot >= 0, is_row & (slot < 0)
            hit = tl.load(cache + slot * WIDTH + column, is_hit & is_column, 0)
        if row_of is not None:
            wanted = tl.load(row_of + wanted, is_miss, 0).to(tl.int64)
        offset = column
        if columns is not None:
            offset = tl.load(columns + column, is_column, 0)
        start = row_start(words, wanted, row_stride, ALIGNMENT)
        value = tl.load(start + offset, is_miss & is_column, 0)
        if cache is not None:
            value = tl.where(is_miss, value, hit)
    if scales is not None:
        shift = tl.load(scales + column, is_column, 0.0)
        scale = tl.load(scales + column + WIDTH, is_column, 0.0)
        value = ((value.to(tl.float32) + shift) * scale).to(tl.float16)
    return value, is_hit
