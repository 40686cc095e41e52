"""This module defines the `Matrix` interface to OGB's files, and implements it for `.csv.gz`."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from salient import _native
from salient._arrays import Array
from salient._checks import brief
from salient.convert.csv_blocks import parse_block
from salient.convert.streams import (
    Location,
    map_in_threads,
    open_bytes,
    whole_lines,
)
from salient.convert.workspace import Workspace


class Matrix(Protocol):
    """A matrix is a file of numbers that is read in blocks of rows, such as an `NpyFile`."""

    @property
    def location(self) -> Location: ...

    @property
    def width(self) -> int: ...

    @property
    def scratch_bytes(self) -> int: ...

    def blocks(self, workspace: Workspace) -> Iterator[Array]:
        """Yields the rows in blocks of shape `[rows, width]`."""


@dataclass(frozen=True)
class CsvMatrix:
    """This matrix is a file of comma-separated numbers without a header."""

    location: Location
    dtype: type[np.number[Any]]
    scratch_bytes: int = 0

    @property
    def width(self) -> int:
        with open_bytes(self.location) as file:
            return file.readline().count(b",") + 1

    def blocks(self, workspace: Workspace) -> Iterator[Array]:
        names = [str(column) for column in range(self.width)]
        kinds = dict.fromkeys(names, pa.from_numpy_dtype(self.dtype))
        # A missing number is NaN, but a missing id is an error.
        missing = [""] if np.issubdtype(self.dtype, np.floating) else []

        def parse(text: bytes) -> Array:
            if (values := parse_plain(text, len(names), self.dtype)) is not None:
                return values
            table = parse_block(text, kinds, null_values=missing)
            return np.stack([column.to_numpy() for column in table.columns]).T

        try:
            with open_bytes(self.location) as file:
                yield from map_in_threads(parse, whole_lines(file, workspace.block_bytes))
        except pa.ArrowInvalid as error:
            raise ValueError(self._first_fault(len(names)) or f"{self.location}: {error}") from None

    def _first_fault(self, width: int) -> str | None:
        """Returns a message about the first malformed line, or None if it finds none.

        It reads the file again, since the fast parser does not know its line numbers.
        """
        kind = float if np.issubdtype(self.dtype, np.floating) else int
        with open_bytes(self.location) as file:
            for number, line in enumerate(file, 1):
                try:
                    found = len([kind(cell) for cell in line.split(b",")])
                except ValueError:
                    found = None
                if found != width and line.strip():
                    return (
                        f"{self.location}, line {number}: expected {width} "
                        f"{'numbers' if kind is float else 'integers'}, but found "
                        f"{brief(line.strip().decode(errors='replace'))}."
                    )
        return None


def parse_plain(text: bytes, width: int, dtype: Any) -> Array | None:
    """Parses `text` into `[lines, width]` values, or returns None if it is not plain numbers.

    It is several times faster than pyarrow, which parses what this cannot.
    """
    if dtype not in (np.float32, np.int64):
        return None
    content = np.frombuffer(text, np.uint8)
    values = np.empty((np.count_nonzero(content == ord("\n")), width), dtype)
    return values if _native.parse_plain(content, width, values.ravel()) else None


def read_small_table(location: Location) -> list[list[str]]:
    with open_bytes(location) as file:
        text = file.read().decode(errors="replace")
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]
