"""This module drops the added reverse of an edge that the table already lists both ways."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from salient.convert.sorting import KEY, ColumnArrays, join_rows, slice_rows

IS_ADDED = "is_added"


def without_mirrored(
    blocks: Iterable[ColumnArrays], ignored: Collection[str]
) -> Iterator[ColumnArrays]:
    """Yields the blocks, which must be sorted by key, without redundant added reverses.

    Each listed row cancels one added row that equals it in all but the `ignored` columns.
    """
    pending: list[ColumnArrays] = []
    for block in blocks:
        # The rows of the last key may go on in the next block.
        last = int(block[KEY].searchsorted(block[KEY][-1]))
        if last > 0 or (pending and pending[0][KEY][0] != block[KEY][0]):
            yield _cancel(join_rows([*pending, slice_rows(block, 0, last)]), ignored)
            pending = []
        pending.append(slice_rows(block, last, None))
    if pending:
        yield _cancel(join_rows(pending), ignored)


def _cancel(rows: ColumnArrays, ignored: Collection[str]) -> ColumnArrays:
    """Drops the cancelled rows from a block that holds all the rows of each of its keys."""
    keys, is_added = rows[KEY], rows.pop(IS_ADDED)
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    has_both = np.logical_or.reduceat(is_added, starts) & ~np.logical_and.reduceat(is_added, starts)
    mixed = np.flatnonzero(has_both.repeat(np.diff(starts, append=len(keys))))
    if len(mixed) == 0:
        return rows
    compared = [column[mixed] for name, column in rows.items() if name not in ignored]
    packed = np.hstack([column.reshape(len(mixed), -1).view(np.uint8) for column in compared])
    groups = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    num_listed = np.bincount(groups[~is_added[mixed]], minlength=len(mixed))
    added, groups = mixed[is_added[mixed]], groups[is_added[mixed]]
    order = groups.argsort(kind="stable")
    added, groups = added[order], groups[order]
    is_kept = np.ones(len(keys), bool)
    is_kept[added] = np.arange(len(added)) - groups.searchsorted(groups) >= num_listed[groups]
    return {name: column[is_kept] for name, column in rows.items()}
