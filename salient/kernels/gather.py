"""Gathering rows, from a cache where it has them and otherwise from wherever they lie."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import ARE_INTERPRETED, TILE, tile_for

# These keep a link to the host busy. More would only take the model's processors, and wait.
_PROGRAMS_OVER_LINK = 128


class RowTable(NamedTuple):
    """The rows of an attribute, as words: integers of one size, which the tensors share."""

    words: Tensor | None
    """Stands for the first word of the first row. None if the cache has every row."""
    row_stride: int
    columns: Tensor | None
    """Where each of a row's words lies from its first. None if they are consecutive."""
    row_of: Tensor | None
    """Each id's row, if it is not the id."""
    cache: Tensor | None
    """Contiguous rows."""
    slot_of: Tensor | None
    """Each id's row in the cache, or -1. None if the cache has all rows in order, or none."""
    scales: Tensor | None
    """float32 `[2, width]`. The words are then int8, and become float16((word + shift) * scale)."""


def gather(
    table: RowTable, ids: Tensor, out: Tensor, hits: Tensor | None, is_over_link: bool
) -> None:
    """Fills the contiguous `[planes, len(ids), width]`. A row has `width` words in each plane.

    If there is a `slot_of`, the number of rows that the cache had is added to `hits`.
    """
    planes, count, width = out.shape
    columns = min(triton.next_power_of_2(planes * width), TILE)
    rows = max(tile_for(count * columns) // columns, 1)
    tiles = triton.cdiv(count, rows) * triton.cdiv(planes * width, columns)
    programs = min(tiles, _PROGRAMS_OVER_LINK) if is_over_link and not ARE_INTERPRETED else tiles
    _gather[programs,](*table, ids, out, hits, count, tiles, planes, width, rows, columns)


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
    count: tl.tensor,
    tiles: int,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    across = (PLANES * WIDTH + COLUMNS - 1) // COLUMNS
    tile = tl.program_id(0).to(tl.int64)
    while tile < tiles:
        row = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
        column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        is_row, is_column = row < count, column < PLANES * WIDTH
        wanted = tl.load(ids + row, is_row, 0).to(tl.int64)

        if words is None:
            value = tl.load(cache + wanted * (PLANES * WIDTH) + column, is_row & is_column)
        else:
            is_miss = is_row
            if cache is not None:
                slot = tl.load(slot_of + wanted, is_row, -1).to(tl.int64)
                is_miss = is_row & (slot < 0)
                hit = tl.load(cache + slot * (PLANES * WIDTH) + column, (slot >= 0) & is_column)
                if tile % across == 0:
                    tl.atomic_add(hits, tl.sum((slot >= 0).to(tl.int64)), sem="relaxed")
            if row_of is not None:
                wanted = tl.load(row_of + wanted, is_miss, 0).to(tl.int64)
            offset = column
            if columns is not None:
                offset = tl.load(columns + column, is_column, 0)
            value = tl.load(words + wanted * row_stride + offset, is_miss & is_column)
            if cache is not None:
                value = tl.where(is_miss, value, hit)

        if scales is not None:
            shift = tl.load(scales + column, is_column)
            scale = tl.load(scales + column + WIDTH, is_column)
            value = ((value.to(tl.float32) + shift) * scale).to(tl.float16)
        place = row * WIDTH + column
        if PLANES > 1:
            place += column // WIDTH * WIDTH * (count.to(tl.int64) - 1)
        tl.store(out + place, value, is_row & is_column)
        tile += tl.num_programs(0)
