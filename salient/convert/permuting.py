"""This module permutes more rows than fit in memory.

The rows are distributed into one file for each range of destinations, and each range is then put in
order in memory. Files are only read and written sequentially.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert.reporting import Advance
from salient.convert.spooling import Spool
from salient.convert.workspace import Workspace

_PLACE = np.dtype(np.int64)


def scratch_bytes(count: int, size: int, workspace: Workspace) -> int:
    """Returns the scratch space needed to permute `count` rows that take `size` bytes in all."""
    return 0 if size <= workspace.sort_bytes else size + count * _PLACE.itemsize


def permuted(
    blocks: Iterable[Array],
    places: Array,
    row: np.dtype[Any],
    workspace: Workspace,
    advance: Advance,
) -> Iterator[Array]:
    """Yields the rows in blocks, with row `n` moved to position `places[n]`.

    `advance` counts the rows as they are read.
    """
    count, step = len(places), workspace.rows_per_block(row.itemsize)
    capacity = max(1, min(count, workspace.sort_bytes // row.itemsize))
    record = np.dtype([("place", _PLACE), ("row", row)])
    records = _as_records(blocks, places, record, advance)
    ranges: Iterable[Iterable[Array]] = [records]
    if capacity < count:
        spools = [Spool(workspace, record) for _ in range(0, count, capacity)]
        _distribute(records, capacity, spools)
        ranges = map(_take_back, spools)

    rows = np.empty(capacity, row)
    for start, held in zip(range(0, count, capacity), ranges, strict=False):
        for block in held:
            rows[block["place"] - start] = block["row"]
        filled = rows[: count - start]
        for first in range(0, len(filled), step):
            yield filled[first : first + step].copy()  # The next range overwrites these.


def _as_records(
    blocks: Iterable[Array], places: Array, record: np.dtype[Any], advance: Advance
) -> Iterator[Array]:
    """Yields the rows as records that also hold each row's destination."""
    done = 0
    for block in blocks:
        records = np.empty(len(block), record)
        records["place"], records["row"] = places[done : done + len(block)], block
        done += len(block)
        advance(len(block))
        yield records


def _distribute(records: Iterable[Array], capacity: int, spools: list[Spool]) -> None:
    """Appends each record to the spool for the range of `capacity` rows that it belongs in."""
    for block in records:
        numbers = block["place"] // capacity
        order = np.argsort(numbers, kind="stable")
        present, starts = np.unique(numbers[order], return_index=True)
        for number, piece in zip(present, np.split(block.take(order), starts[1:]), strict=True):
            spools[number].append(piece)


def _take_back(spool: Spool) -> Iterator[Array]:
    yield from spool.blocks()
    spool.delete()
