"""This module sorts more edges than fit in memory, by writing sorted runs and merging them.

The disk is only ever read and written in long stretches, and a node with most of the edges costs
no more than any other.
"""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from salient._arrays import Array

ColumnArrays: TypeAlias = dict[str, Array]
"""Rows are held as equally long arrays: one under `KEY`, and one for each attribute."""

KEY = "key"
_SLICE_BYTES = 4 << 20
# A round of merging holds the runs' blocks, their union, its order, and the sorted union.
_MERGE_COPIES = 4
_LONGEST_ROUND = 1 << 23


class ExternalSorter:
    """A sorter orders rows by `KEY`, keeping the order of ties.

    With `reducers`, rows of equal key become one, each attribute being reduced by its ufunc.
    """

    def __init__(
        self,
        dtypes: Mapping[str, Any],
        most_rows: int,
        memory: int,
        scratch: Path,
        reducers: Mapping[str, np.ufunc] | None,
    ) -> None:
        self._dtypes = {KEY: np.dtype("<u8")} | {
            name: np.dtype(dtype) for name, dtype in dtypes.items()
        }
        self._fitting = self.rows_in_memory(dtypes, memory)
        self._slice_rows = max(1, _SLICE_BYTES // self.row_bytes(dtypes))
        capacity = max(1, min(most_rows, self._fitting))
        self._buffer = {name: np.empty(capacity, dtype) for name, dtype in self._dtypes.items()}
        self._filled = 0
        self._paths = {name: scratch / uuid.uuid4().hex for name in self._dtypes}
        self._run_ends = [0]
        self._reducers = reducers

    @staticmethod
    def row_bytes(dtypes: Mapping[str, Any]) -> int:
        return 8 + sum(np.dtype(dtype).itemsize for dtype in dtypes.values())

    @classmethod
    def rows_in_memory(cls, dtypes: Mapping[str, Any], memory: int) -> int:
        """Returns how many rows can be sorted in `memory` bytes without writing to disk."""
        # Keys alone are sorted in place. Attributes need a stable order, and room to find it.
        return max(1, min(memory // (cls.row_bytes(dtypes) + (16 if dtypes else 0)), 2**32))

    def add(self, rows: ColumnArrays) -> None:
        done, capacity = 0, len(self._buffer[KEY])
        while done < len(rows[KEY]):
            if self._filled == capacity:
                self._spill()
            count = min(len(rows[KEY]) - done, capacity - self._filled)
            for name, column in self._buffer.items():
                column[self._filled : self._filled + count] = rows[name][done : done + count]
            done += count
            self._filled += count

    def sorted_blocks(self) -> Iterator[ColumnArrays]:
        """Yields all rows in order, in blocks that are never empty. This uses up the sorter."""
        if len(self._run_ends) == 1:
            yield from self._in_order(slice_rows(self._buffer, 0, self._filled))
            self._buffer.clear()
            return
        self._spill()
        self._buffer.clear()
        yield from self._merge_runs()
        for path in self._paths.values():
            path.unlink()

    def _spill(self) -> None:
        """Sorts the buffered rows, and appends them to the scratch files as one run."""
        end = self._run_ends[-1]
        with contextlib.ExitStack() as stack:
            files = {
                name: stack.enter_context(path.open("ab")) for name, path in self._paths.items()
            }
            for block in self._in_order(slice_rows(self._buffer, 0, self._filled)):
                end += len(block[KEY])
                for name, column in block.items():
                    files[name].write(column.data)
        self._run_ends.append(end)
        self._filled = 0

    def _in_order(self, rows: ColumnArrays, *, has_runs: bool = False) -> Iterator[ColumnArrays]:
        """Sorts `rows` and yields them in blocks.

        `has_runs` says that they consist of sorted runs.
        """
        keys, order = rows[KEY], None
        if len(rows) > 1:
            order = np.argsort(keys, kind="stable") if has_runs else _stable_order(keys)
        keys.sort()
        start = 0
        while start < len(keys):
            stop = min(start + self._slice_rows, len(keys))
            if self._reducers is not None:  # Equal keys must share a block.
                stop = int(np.searchsorted(keys, keys[stop - 1], "right"))
            block = {KEY: keys[start:stop]}
            if order is not None:
                block |= {
                    name: column[order[start:stop]] for name, column in rows.items() if name != KEY
                }
            yield block if self._reducers is None else _reduce(block, self._reducers)
            start = stop

    def _merge_runs(self) -> Iterator[ColumnArrays]:
        """Yields the rows of all runs in order, holding only the head of each run in memory."""
        cursors, ends = self._run_ends[:-1], self._run_ends[1:]
        step = max(1, min(self._fitting // _MERGE_COPIES, _LONGEST_ROUND) // len(ends))
        heads = [self._read(0, 0) for _ in ends]
        while True:
            for run, head in enumerate(heads):
                count = min(step - len(head[KEY]), ends[run] - cursors[run])
                if count > 0:
                    heads[run] = join_rows([head, self._read(cursors[run], count)])
                    cursors[run] += count
            unfinished = [run for run, end in enumerate(ends) if cursors[run] < end]
            if not unfinished:
                yield from self._in_order(join_rows(heads), has_runs=True)
                return
            # Nothing that is still on disk can come before the end of this run's head.
            bound, limiting = min((heads[run][KEY][-1], run) for run in unfinished)
            taken = []
            for run, head in enumerate(heads):
                takes_ties = run <= limiting or self._reducers is not None
                cut = int(np.searchsorted(head[KEY], bound, "right" if takes_ties else "left"))
                taken.append(slice_rows(head, 0, cut))
                heads[run] = slice_rows(head, cut, None)
            yield from self._in_order(join_rows(taken), has_runs=True)

    def _read(self, start: int, count: int) -> ColumnArrays:
        return {
            name: np.fromfile(self._paths[name], dtype, count, offset=start * dtype.itemsize)
            for name, dtype in self._dtypes.items()
        }


def _stable_order(keys: Array) -> Array:
    """Returns the stable argsort of 64-bit keys.

    NumPy vectorises `sort` but not a stable `argsort`. So this sorts by the low half of the keys
    and then by the high half, each packed into 64 bits with the row numbers.
    """
    halves, packed = keys.view("<u4").reshape(-1, 2), np.empty(len(keys), "<u8")
    rows, digits = packed.view("<u4").reshape(-1, 2).T
    rows[:], digits[:] = np.arange(len(keys), dtype=np.uint32), halves[:, 0]
    packed.sort()
    by_low = rows.copy()
    step = 1 << 16  # Indexing with all rows at once would make a 64-bit copy of the indices.
    for start in range(0, len(keys), step):
        chunk = slice(start, start + step)
        digits[chunk] = halves[:, 1][by_low[chunk]]
        rows[chunk] = np.arange(start, start + len(rows[chunk]), dtype=np.uint32)
    packed.sort()
    for start in range(0, len(keys), step):
        packed[start : start + step] = by_low[rows[start : start + step]]
    return packed.view(np.int64)


def slice_rows(rows: ColumnArrays, start: int, stop: int | None) -> ColumnArrays:
    return {name: column[start:stop] for name, column in rows.items()}


def join_rows(blocks: list[ColumnArrays]) -> ColumnArrays:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _reduce(rows: ColumnArrays, reducers: Mapping[str, np.ufunc]) -> ColumnArrays:
    """Merges sorted rows of equal key, reducing each attribute by its ufunc."""
    keys = rows[KEY]
    is_first = np.append(True, keys[1:] != keys[:-1])
    reduced = {KEY: keys[is_first]}
    for name, reducer in reducers.items():
        reduced[name] = reducer.reduceat(rows[name], np.flatnonzero(is_first))
    return reduced
