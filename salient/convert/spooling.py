"""This module keeps rows in scratch files, and aligns two streams of rows."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from salient._arrays import Array
from salient.convert.workspace import Workspace

T = TypeVar("T")


class Spool:
    """A spool holds records in a scratch file.

    The file is open only while it is read or written, so there may be thousands of spools.
    """

    def __init__(self, workspace: Workspace, record: np.dtype[Any]) -> None:
        self.record, self.count = record, 0
        self._path = workspace.scratch / uuid.uuid4().hex
        self._step = workspace.rows_per_block(record.itemsize)

    def append(self, records: Array) -> None:
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(records).view(np.uint8).data)
        self.count += len(records)

    def blocks(self, rows: range | None = None) -> Iterator[Array]:
        """Yields the records in `rows`, or all of them, in blocks."""
        rows = range(self.count) if rows is None else rows
        for first in rows[:: self._step]:
            count = min(self._step, rows.stop - first)
            yield np.fromfile(self._path, self.record, count, offset=first * self.record.itemsize)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


def aligned(
    blocks: Iterable[T], others: Iterable[Array], size: Callable[[Any], int] = len
) -> Iterator[tuple[T, Array]]:
    """Pairs each block that is not empty with the same number of rows from `others`.

    The two streams must have equally many rows, but their blocks may end at different ones.
    """
    rest, held = iter(others), None
    for block in blocks:
        if (rows := size(block)) == 0:
            continue
        while held is None or len(held) < rows:
            if (more := next(rest, None)) is None:
                raise ValueError("A file changed while it was being converted.")
            held = more if held is None or len(held) == 0 else np.concatenate([held, more])
        yield block, held[:rows]
        held = held[rows:]
    if (held is not None and len(held) > 0) or any(len(more) > 0 for more in rest):
        raise ValueError("A file changed while it was being converted.")
