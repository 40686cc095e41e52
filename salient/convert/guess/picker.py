"""This module finds a table's columns by name or number, and tracks what each is used for."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Container

from salient.convert.formats.table import Table
from salient.convert.guess.options import ColumnNames
from salient.convert.names import USUAL_NAMES, role_in, simplify

_RANGE = re.compile(r"(\d+)-(\d+)")
_MOST_LISTED = 12
_ROW_NUMBERS = re.compile(r"index|level\d|unnamed\d+|indexlevel\d|row(number|num|no)")


class ColumnPicker:
    """This class assigns each of a table's columns to at most one purpose.

    A purpose is usually a flag, such as `--src`. To take a column is to assign it, and a column is
    free until it is taken.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.purposes: dict[int, str] = {}
        self._roles = [role_in(name) for name in table.names]
        self._exact, self._simple = defaultdict(list), defaultdict(list)
        for column, name in enumerate(table.names):
            self._exact[name].append(column)
            self._simple[simplify(name)].append(column)

    def names_in(self, given: ColumnNames) -> list[str]:
        """Returns the names that an option lists. A column's own name may contain commas."""
        if not isinstance(given, str):
            return list(given)
        names = [given] if self._by_name(given) else given.split(",")
        return [name.strip() for name in names] if given else []

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, option: str, given: ColumnNames | None) -> list[int]:
        """Returns the columns that `given` lists, without taking them.

        It may list names, patterns such as `f*`, numbers from 1, and ranges of numbers.
        """
        columns = []
        for name in self.names_in(given or ()):
            if not (matches := self._matches(name)):
                raise ValueError(f"{option} names the column {name!r}, but {self.contents()}.")
            columns += matches
        return columns

    def named(self, option: str, given: ColumnNames | None) -> list[int]:
        """Takes and returns the columns that `given` lists."""
        return self.take(option, self.find(option, given))

    def one(self, option: str, given: ColumnNames | None) -> int | None:
        """Takes and returns the column that `given` names, or None. Several are an error."""
        return self._only(option, self.named(option, given))

    def called(self, names: Collection[str]) -> list[int]:
        """Returns the free columns that have one of these simplified names."""
        return [column for column in self.free if self._roles[column] in names]

    def usual(self, option: str, names: Collection[str] | None = None) -> int | None:
        """Takes and returns the free column that has a usual name for this option, or None."""
        return self._only(option, self.take(option, self.called(names or USUAL_NAMES[option])))

    def skip_row_numbers(self, keep: int) -> None:
        """Takes the columns of row numbers that pandas and R write, but leaves `keep` free."""
        others = self.table.names[1:]
        found = [column for column in self.free if _ROW_NUMBERS.fullmatch(self._roles[column])]
        if not self._roles[0] and len(others) > 1 and all(others) and 0 not in self.purposes:
            found.insert(0, 0)
        self.take("row numbers", found[: max(0, len(self.free) - keep)])

    @property
    def free(self) -> list[int]:
        return [column for column in range(len(self.table.names)) if column not in self.purposes]

    def listing(self, columns: range | list[int]) -> str:
        """Returns a phrase for messages, such as "columns 'a', 'b' and 3 more"."""
        titles = [self.table.title(column) for column in columns[:_MOST_LISTED]]
        more = f" and {len(columns) - len(titles)} more" if len(columns) > len(titles) else ""
        noun = "column" if len(columns) == 1 else "columns"
        return f"{noun} {', '.join(titles)}{more}"

    def contents(self) -> str:
        """Returns a clause for messages that says which columns the table has."""
        return f"{self.table.path} has {self.listing(range(len(self.table.names)))}"

    def names_for(self, *options: str) -> dict[str, list[str]]:
        """Returns the names of the columns that these options took, by the options' keys."""
        names = defaultdict(list)
        for column, option in self.purposes.items():
            if option in options:
                names[option[2:].replace("-", "_")].append(self.table.name_of(column))
        return dict(names)

    @property
    def used_names(self) -> set[str]:
        return {self.table.names[column] for column in self.purposes} - {""}

    def summary(self, used_elsewhere: Container[str]) -> str:
        """Returns a message that says what each column is used for, and which are unused."""
        by_purpose: dict[str, list[int]] = {}
        for column, purpose in self.purposes.items():
            by_purpose.setdefault(purpose.removeprefix("--"), []).append(column)
        used = [f"{purpose} in {self.listing(columns)}" for purpose, columns in by_purpose.items()]
        free = [column for column in self.free if self.table.names[column] not in used_elsewhere]
        unused = [f"not used: {self.listing(free)}"] if free else []
        return f"{self.table.path}: {'; '.join(used + unused)}."

    def take(self, option: str, columns: list[int]) -> list[int]:
        """Assigns the columns to `option` and returns them. It raises if one is not free."""
        for column in columns:
            if column in self.purposes:
                raise ValueError(
                    f"{self.table.path}: {self.purposes[column]} and {option} both name "
                    f"{self.listing([column])}."
                )
            self.purposes[column] = option
        return columns

    def _by_name(self, name: str) -> list[int]:
        if name and name in self._exact:
            return self._exact[name]
        if "*" in name or not (wanted := simplify(name)) or wanted.isdecimal():
            return []
        return self._simple.get(wanted, [])

    def _matches(self, name: str) -> list[int]:
        """Returns the columns that one name, pattern, number or range stands for."""
        names = self.table.names
        if found := self._by_name(name):
            return found
        if "*" in name:
            pattern = name.casefold()
            return [
                column
                for column, title in enumerate(names)
                if fnmatch.fnmatch(title.casefold(), pattern)
            ]
        bounds = _RANGE.fullmatch(f"{name}-{name}" if name.isdecimal() else name)
        if bounds is None or int(bounds[1]) < 1 or int(bounds[2]) > len(names):
            return []
        return list(range(int(bounds[1]) - 1, int(bounds[2])))

    def _only(self, option: str, columns: list[int]) -> int | None:
        if len(columns) > 1:
            raise ValueError(
                f"{self.table.path}: {option} could be any of the {self.listing(columns)}. "
                f"Pass {option} with the name or number of one."
            )
        return columns[0] if columns else None
