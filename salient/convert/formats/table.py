"""What every format of file is read as."""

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
"""Blocks of rows: each row's place in the file, and the values of some columns."""

_HEAD_ROWS, _HEAD_VALUES = 1000, 1 << 20


class Table(abc.ABC):
    path: Path
    names: list[str]
    """One per column, and empty where it has none."""
    estimated_rows: int
    unit = "row"
    """What the places in messages count."""
    decimal: str | None = None
    """The decimal mark of numbers that are written as text, if the file shows it."""
    is_array = False
    """An array's first column is never taken for ids."""
    index: int | None = None
    """The column that pandas wrote its index to."""
    named_index: Sequence[int] = ()
    """The levels of that index that have names."""
    left_out: Sequence[tuple[str, str]] = ()
    """The name of each array in the file that cannot be a column, and why."""

    size: tuple[int, int] | None = None
    """The rows and columns, if the file is a sparse matrix. The next two are for those."""
    first_id = 0
    is_symmetric = False

    @abc.abstractmethod
    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        """It may stop after `most_rows`."""

    @property
    def parts(self) -> list["Table"]:
        """One per file."""
        return [self]

    def width_of(self, column: int) -> int:
        """How many values each cell holds."""
        return 1

    def batches(
        self, columns: Sequence[int], is_kept: Iterable[Array] | None = None
    ) -> Iterator[dict[int, "Cells"]]:
        """None is empty. `is_kept` is a mask of all the rows, in blocks."""
        distinct = list(dict.fromkeys(columns))
        blocks = self.read(distinct)
        for places, arrays in blocks if is_kept is None else _filtered(blocks, is_kept):
            if len(places) > 0:
                pairs = zip(distinct, arrays, strict=True)
                yield {column: Cells(self, column, places, array) for column, array in pairs}

    def head(self, columns: Sequence[int]) -> list["Cells"]:
        """The first rows, by which columns are judged. Empty if there are none."""
        width = max(1, sum(map(self.width_of, columns)))
        wanted, rows = max(8, min(_HEAD_ROWS, _HEAD_VALUES // width)), 0
        taken: list[list[Cells]] = []
        for places, arrays in self.read(columns, wanted) if columns else ():
            pairs = zip(columns, arrays, strict=True) if len(places) > 0 else ()
            cells = [Cells(self, c, places, array).take(slice(wanted - rows)) for c, array in pairs]
            taken += [cells] * bool(cells)
            if (rows := rows + len(places)) >= wanted:
                break
        return [_joined(stretches) for stretches in zip(*taken, strict=True)]

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def name_of(self, column: int) -> str:
        """As a user would name it."""
        return self.names[column] or str(column + 1)

    def where(self, place: int) -> str:
        return f"{self.path}, {self.unit} {place}"

    def fault(self, place: int, problem: str) -> ValueError:
        return ValueError(f"{self.where(place)}: {problem}")


@dataclass(frozen=True)
class Cells:
    """A stretch of one column, which knows where in the file it came from."""

    table: Table
    column: int
    places: Array
    values: pa.Array
    """Text has no space around it, and no nulls."""

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.values.type))

    def take(self, rows: Array | slice) -> "Cells":
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows)
        return Cells(self.table, self.column, self.places[rows], values)

    def fault(self, row: int, problem: str) -> ValueError:
        value = self.values[row].as_py()
        holds = "is empty" if value in (None, "") else f"holds {brief(value)}"
        return self.table.fault(
            int(self.places[row]), f"column {self.table.title(self.column)} {holds}, {problem}"
        )

    def require(self, is_fine: Array | pa.Array, problem: str) -> None:
        if not (mask := np.asarray(is_fine)).all():
            raise self.fault(int(mask.argmin()), problem)

    def as_text(self) -> pa.Array:
        """With "" for a null."""
        try:
            return self.values.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise self.fault(0, "which is neither text nor a number.") from None


def _filtered(blocks: Blocks, is_kept: Iterable[Array]) -> Blocks:
    for (places, arrays), mask in aligned(blocks, is_kept, lambda block: len(block[0])):
        yield places[mask], [array.filter(mask) for array in arrays]


def _joined(stretches: Sequence[Cells]) -> Cells:
    """As far as they have one type, which the files of a folder need not."""
    first = stretches[0]
    alike = [each for each in stretches if each.values.type == first.values.type]
    places = np.concatenate([each.places for each in alike])
    return Cells(first.table, first.column, places, pa.concat_arrays([e.values for e in alike]))
