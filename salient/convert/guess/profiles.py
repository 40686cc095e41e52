"""This module summarises the first rows of a column, to judge whether it holds ids."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from salient.convert.columns.times import DATE
from salient.convert.formats.table import Table
from salient.convert.names import is_named_as_ids, role_in

_PATTERNS = {
    "dates": re.compile(DATE),
    "integers": re.compile(r"-?\d{1,30}(\.0+|\.\d+e\+\d\d)?"),
    "fractions": re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?"),
    "marks": re.compile(r"[!-/:-@\[-`{-~\u2190-\u21ff]+"),
}


@dataclass(frozen=True)
class Profile:
    """A profile holds the first cells of a column as text, and describes them."""

    column: int
    name: str
    """This is the column's name as `role_in` simplifies it."""
    is_named_as_ids: bool
    cells: list[str]

    @cached_property
    def _kinds(self) -> Counter[str]:
        return Counter(map(_kind_of, filter(None, self.cells)))

    @property
    def kind(self) -> str:
        """Returns what most cells are: dates, integers, fractions, marks (punctuation) or words."""
        return self._kinds.most_common(1)[0][0] if self._kinds else "nothing"

    @property
    def may_be_ids(self) -> bool:
        return self.kind in ("integers", "words")

    @property
    def is_pure(self) -> bool:
        """Returns whether all the cells that are not empty are of one kind."""
        return len(self._kinds) == 1

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.cells)

    @cached_property
    def integers(self) -> list[float]:
        return [float(cell) for cell in self.cells if _PATTERNS["integers"].fullmatch(cell)]

    @property
    def rises(self) -> bool:
        """Returns whether the cells are strictly increasing integers, as row numbers are."""
        values = self.integers
        return len(values) == len(self.cells) > 2 and values == sorted(set(values))

    def overlap(self, other: "Profile") -> float:
        """Returns the Jaccard similarity of the two columns' sets of values."""
        return len(self.distinct & other.distinct) / len(self.distinct | other.distinct)

    def scale_to(self, other: "Profile") -> float:
        """Returns the ratio of the two columns' largest integers, with the greater on top.

        The result is NaN unless both columns hold integers.
        """
        if not self.kind == other.kind == "integers":
            return float("nan")
        least, most = sorted(max(map(abs, column.integers)) + 1 for column in (self, other))
        return most / least


def profile(table: Table, columns: list[int]) -> list[Profile]:
    """Returns a profile of each of these columns, or an empty list if the table has no rows."""
    profiles = []
    for cells in table.head(columns):
        kind, name = cells.values.type, table.names[cells.column]
        is_plain = cells.is_text or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        texts = cells.as_text().to_pylist() if is_plain else list(map(str, cells.values))
        profiles.append(Profile(cells.column, role_in(name), is_named_as_ids(name), texts))
    return profiles


def _kind_of(cell: str) -> str:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(cell)), "words")
