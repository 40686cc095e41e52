"""This module streams the rows of a `.npy` file, which may be compressed inside a `.npz`."""

import contextlib
import math
import shutil
import tokenize
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from salient._arrays import Array
from salient.convert.streams import Location, most_content, open_bytes, read_exactly, skip
from salient.convert.workspace import Workspace

# A column-major file of up to this many columns is read with one stream per column.
_MOST_STREAMS = 2
# A column is read in stretches of this many blocks' rows, to keep the reads long.
_BLOCKS_PER_STRETCH = 16


@dataclass(frozen=True)
class NpyFile:
    """This describes a `.npy` file, whose values begin at the byte `start`."""

    location: Location
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_column_major: bool
    start: int

    @classmethod
    def at(cls, location: Location) -> "NpyFile":
        """Reads and checks the header of the file at `location`."""
        with open_bytes(location) as file:
            try:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, is_column_major, dtype = np.lib.format.read_array_header_2_0(file)
            except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
                raise ValueError(f"{location} is not a NumPy array: {error}") from None
            if min(shape, default=0) < 0:
                raise ValueError(f"{location} is not a NumPy array: it has the shape {shape}.")
            if math.prod(filter(None, shape)) * dtype.itemsize > most_content(location):
                raise EOFError(f"it is too small for {dtype} values of shape {list(shape)}.")
            return cls(location, dtype, shape, is_column_major, file.tell())

    @property
    def transposed(self) -> "NpyFile":
        return replace(self, shape=self.shape[::-1], is_column_major=not self.is_column_major)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def scratch_bytes(self) -> int:
        """Returns how much scratch space `blocks` needs for a copy of the file."""
        is_copied = self.is_column_major and self.width > _MOST_STREAMS
        return math.prod(self.shape) * self.dtype.itemsize if is_copied else 0

    def blocks(self, workspace: Workspace, rows: int | None = None) -> Iterator[Array]:
        """Yields `[rows, width]` blocks, of which only the last may be shorter."""
        is_plain = self.dtype.itemsize > 0 and not (self.dtype.hasobject or self.dtype.names)
        if not is_plain or len(self.shape) not in (1, 2):
            raise ValueError(
                f"{self.location} must be a vector or a matrix of numbers or strings, but holds "
                f"{self.dtype} in the shape {list(self.shape)}."
            )
        rows = rows or workspace.rows_per_block(self.width * self.dtype.itemsize)
        if self.scratch_bytes > 0:
            return self._through_scratch(workspace, rows)
        return self._streamed(rows)

    def _streamed(self, rows: int) -> Iterator[Array]:
        length, streams = self.shape[0], self.width if self.is_column_major else 1
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open_bytes(self.location)) for _ in range(streams)]
            for column, file in enumerate(files):
                skip(file, self.start + column * length * self.dtype.itemsize)
            for start in range(0, length, rows):
                count = min(rows, length - start)
                if self.is_column_major:
                    yield np.stack([self._take(file, count) for file in files]).T
                else:
                    yield self._take(files[0], count * self.width).reshape(count, self.width)

    def _through_scratch(self, workspace: Workspace, rows: int) -> Iterator[Array]:
        """Yields the rows of a wide column-major file, from a scratch copy that allows seeking."""
        path, length = workspace.scratch / uuid.uuid4().hex, self.shape[0]
        with open_bytes(self.location) as source, path.open("w+b") as copy:
            shutil.copyfileobj(source, copy)
            stretch = rows * _BLOCKS_PER_STRETCH
            for start in range(0, length, stretch):
                columns = np.empty((self.width, min(stretch, length - start)), self._native)
                for number, column in enumerate(columns):
                    copy.seek(self.start + (number * length + start) * self.dtype.itemsize)
                    column[:] = self._take(copy, len(column))
                for first in range(0, columns.shape[1], rows):
                    yield columns[:, first : first + rows].T
        path.unlink()

    @property
    def _native(self) -> np.dtype[Any]:
        return self.dtype.newbyteorder("=")

    def _take(self, file: IO[bytes], count: int) -> Array:
        values = np.frombuffer(read_exactly(file, count * self.dtype.itemsize), self.dtype)
        return values.astype(self._native, copy=False)
