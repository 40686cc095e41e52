"""What every format of file is read as."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._checks import brief


class Table(abc.ABC):
    path: Path
    names: list[str]
    """One per column, and empty where it has none."""
    estimated_rows: int
    unit = "row"
    """What the places in messages count."""
    decimal: str | None = None
    """The decimal mark of numbers that are written as text, if the file shows it."""
    starts_with_ids = True
    """Whether a first column of nodes is taken for their ids, if no name says otherwise."""
    left_out: Sequence[tuple[str, str]] = ()
    """The name of each array in the file that cannot be a column, and why."""

    size: tuple[int, int] | None = None
    """The rows and columns, if the file is a sparse matrix. The next two are for those."""
    first_id = 0
    is_symmetric = False

    @abc.abstractmethod
    def read(self, columns: Sequence[int]) -> Iterator[tuple[Array, list[pa.Array]]]:
        """Blocks of rows: each row's place in the file, and the values of those columns."""

    def width_of(self, column: int) -> int:
        """How many values each cell holds."""
        return 1

    def batches(self, columns: Sequence[int]) -> Iterator[dict[int, "Cells"]]:
        """None is empty."""
        distinct = list(dict.fromkeys(columns))
        for places, arrays in self.read(distinct):
            if len(places) > 0:
                pairs = zip(distinct, arrays, strict=True)
                yield {column: Cells(self, column, places, array) for column, array in pairs}

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def fault(self, place: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, {self.unit} {place}: {problem}")


@dataclass(frozen=True)
class Cells:
    """A stretch of one column, which knows where in the file it came from."""

    table: Table
    column: int
    places: Array
    values: pa.Array
    """Text has no space around it."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.values.type))

    def fault(self, row: int, problem: str) -> ValueError:
        value = self.values[row].as_py()
        holds = "is empty" if value in (None, "") else f"holds {brief(value)}"
        return self.table.fault(
            int(self.places[row]), f"column {self.table.title(self.column)} {holds}, {problem}"
        )

    def require(self, is_fine: Array | pa.Array, problem: str) -> None:
        if not (mask := np.asarray(is_fine)).all():
            raise self.fault(int(mask.argmin()), problem)


def join_cells(stretches: Sequence[Cells]) -> Cells:
    places = np.concatenate([each.places for each in stretches])
    values = pa.concat_arrays([each.values for each in stretches])
    return Cells(stretches[0].table, stretches[0].column, places, values)
