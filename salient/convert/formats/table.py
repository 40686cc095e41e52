"""This module defines `Table` and `Cells`, through which every file format is read."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._checks import brief
from salient.convert.spooling import aligned

Blocks: TypeAlias = Iterator[tuple[Array, list[pa.Array]]]
"""Each block has its rows' places (row or line numbers), and an array for each column read."""

_HEAD_ROWS, _HEAD_VALUES = 1000, 1 << 20


class Table(abc.ABC):
    """A table gives the columns of one or more files as blocks of Arrow arrays."""

    path: Path
    names: list[str]
    """Each column has a name here, which is empty if the file gives it none."""
    estimated_rows: int
    unit = "row"
    """Messages use this word for a place in the file."""
    decimal: str | None = None
    """This is the decimal mark of numbers that are written as text, if the file shows it."""
    is_array = False
    """An array's first column is never taken for ids."""
    index: int | None = None
    """This is the column that pandas wrote its index to."""
    named_index: Sequence[int] = ()
    """These are the columns of the levels of pandas' index that have names."""
    left_out: Sequence[tuple[str, str]] = ()
    """This lists the name of each array in the file that cannot be a column, with the reason."""

    size: tuple[int, int] | None = None
    """This is the shape of a sparse matrix. `first_id` and `is_symmetric` also apply to those."""
    first_id = 0
    is_symmetric = False

    @abc.abstractmethod
    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        """Yields these columns in blocks. It may stop after `most_rows` rows, but need not."""

    @property
    def parts(self) -> list["Table"]:
        """Returns a table for each file."""
        return [self]

    def width_of(self, column: int) -> int:
        """Returns how many values each cell of the column holds."""
        return 1

    def batches(
        self, columns: Sequence[int], is_kept: Iterable[Array] | None = None
    ) -> Iterator[dict[int, "Cells"]]:
        """Yields non-empty blocks of cells by column. `is_kept` masks the rows, also in blocks."""
        distinct = list(dict.fromkeys(columns))
        blocks = self.read(distinct)
        if is_kept is not None:
            blocks = _filtered(blocks, is_kept)
        for places, arrays in blocks:
            if len(places) > 0:
                pairs = zip(distinct, arrays, strict=True)
                yield {column: Cells(self, column, places, array) for column, array in pairs}

    def head(self, columns: Sequence[int]) -> list["Cells"]:
        """Returns the first cells of each column, or an empty list if the table has no rows."""
        if not columns:
            return []
        width = max(1, sum(map(self.width_of, columns)))
        wanted, rows = max(8, min(_HEAD_ROWS, _HEAD_VALUES // width)), 0
        taken: list[list[Cells]] = []
        for places, arrays in self.read(columns, wanted):
            if len(places) > 0:
                pairs = zip(columns, arrays, strict=True)
                block = [Cells(self, column, places, array) for column, array in pairs]
                taken.append([cells.take(slice(wanted - rows)) for cells in block])
            rows += len(places)
            if rows >= wanted:
                break
        return [_joined(blocks) for blocks in zip(*taken, strict=True)]

    def title(self, column: int) -> str:
        """Returns a column's quoted name for messages, or its number from 1 if it has no name."""
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def name_of(self, column: int) -> str:
        """Returns what a user would pass for a column: its name, or else its number from 1."""
        return self.names[column] or str(column + 1)

    def where(self, place: int) -> str:
        return f"{self.path}, {self.unit} {place}"

    def fault(self, place: int, problem: str) -> ValueError:
        """Returns an error that names this place in the file, for the caller to raise."""
        return ValueError(f"{self.where(place)}: {problem}")


@dataclass(frozen=True)
class Cells:
    """These are some rows of one column, with their places in the file for error messages."""

    table: Table
    column: int
    places: Array
    values: pa.Array
    """Text values are trimmed of whitespace, and are never null."""

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.values.type))

    def take(self, rows: Array | slice) -> "Cells":
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows)
        return Cells(self.table, self.column, self.places[rows], values)

    def fault(self, row: int, problem: str) -> ValueError:
        """Returns an error that quotes a cell. `problem` continues "column X holds Y, ..."."""
        value = self.values[row].as_py()
        holds = "is empty" if value in (None, "") else f"holds {brief(value)}"
        return self.table.fault(
            int(self.places[row]), f"column {self.table.title(self.column)} {holds}, {problem}"
        )

    def require(self, is_fine: Array | pa.Array, problem: str) -> None:
        """Raises the `fault` of the first cell for which `is_fine` is false, if there is one."""
        if not (mask := np.asarray(is_fine)).all():
            raise self.fault(int(mask.argmin()), problem)

    def as_text(self) -> pa.Array:
        """Returns the values as strings, with an empty string for each null."""
        try:
            return self.values.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise self.fault(0, "which is neither text nor a number.") from None


def _filtered(blocks: Blocks, is_kept: Iterable[Array]) -> Blocks:
    for (places, arrays), mask in aligned(blocks, is_kept, lambda block: len(block[0])):
        yield places[mask], [array.filter(mask) for array in arrays]


def _joined(blocks: Sequence[Cells]) -> Cells:
    """Concatenates the blocks that have the first one's type, which may differ among files."""
    first = blocks[0]
    alike = [cells for cells in blocks if cells.values.type == first.values.type]
    places = np.concatenate([cells.places for cells in alike])
    return Cells(
        first.table, first.column, places, pa.concat_arrays([cells.values for cells in alike])
    )
