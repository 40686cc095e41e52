"""Finding columns by their names or numbers."""

import fnmatch
import re
from collections.abc import Container

from salient.datasets.tables.table import Table

_ENDINGS = ("", "id", "node", "nodeid")
USUAL_NAMES = {
    "--src": {stem + end for stem in ("src", "source", "from") for end in _ENDINGS},
    "--dst": {
        stem + end for stem in ("dst", "dest", "destination", "target", "to") for end in _ENDINGS
    },
    "--weight": {"weight", "weights", "edgeweight"},
    "--time": {"time", "timestamp", "date", "datetime", "edgetime"},
    "--id": {"id", "ids", "node", "nodeid", "nodeids"},
    "--label": {"label", "labels", "class", "y", "nodelabel", "nodelabels"},
    "--split": {"split"},
}
_RANGE = re.compile(r"(\d+)-(\d+)")
_MOST_LISTED = 12
_PANDAS_INDEX = "__index_level_0__"


def simplify(name: str) -> str:
    """Letter case, spaces and punctuation do not tell names apart."""
    return "".join(filter(str.isalnum, name.casefold()))


class ColumnPicker:
    """Gives out a table's columns, each for one purpose."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.purposes: dict[int, str] = {}

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def named(self, option: str, given: str | None) -> list[int]:
        """What `given` lists: names, patterns such as `f*`, numbers from 1, and their ranges."""
        if not given:
            return []
        columns = []
        for name in [given] if self._by_name(given) else given.split(","):
            if not (matches := self._matches(name.strip())):
                raise ValueError(
                    f"{option} names the column {name!r}, but {self._table.path} has "
                    f"{self.listing(range(len(self._table.names)))}."
                )
            columns += self.take(option, matches)
        return columns

    def one(self, option: str, given: str | None) -> int | None:
        return self._only(option, self.named(option, given))

    def usual(self, option: str, names: set[str] | None = None) -> int | None:
        """The free column that has one of the usual names for this purpose."""
        names = USUAL_NAMES[option] if names is None else names
        found = [column for column in self.free if simplify(self._table.names[column]) in names]
        return self._only(option, self.take(option, found))

    def first_free(self, option: str) -> int | None:
        return self._only(option, self.take(option, self.free[:1]))

    def skip_row_numbers(self) -> None:
        """pandas and R write them first, in a column without a name. In Parquet they come last."""
        first, *others = self._table.names
        if simplify(first) in ("", "unnamed0") and len(others) > 1 and all(others):
            self.purposes.setdefault(0, "row numbers")
        if _PANDAS_INDEX in others:
            self.purposes.setdefault(self._table.names.index(_PANDAS_INDEX), "row numbers")

    @property
    def free(self) -> list[int]:
        return [column for column in range(len(self._table.names)) if column not in self.purposes]

    def listing(self, columns: range | list[int]) -> str:
        titles = [self._table.title(column) for column in columns[:_MOST_LISTED]]
        more = f" and {len(columns) - len(titles)} more" if len(columns) > len(titles) else ""
        return f"column{'s' * (len(columns) != 1)} {', '.join(titles)}{more}"

    @property
    def used_names(self) -> set[str]:
        return {self._table.names[column] for column in self.purposes} - {""}

    def summary(self, used_elsewhere: Container[str]) -> str:
        by_purpose: dict[str, list[int]] = {}
        for column, purpose in self.purposes.items():
            by_purpose.setdefault(purpose.removeprefix("--"), []).append(column)
        parts = [f"{purpose} in {self.listing(each)}" for purpose, each in by_purpose.items()]
        free = [column for column in self.free if self._table.names[column] not in used_elsewhere]
        unused = [f"not used: {self.listing(free)}"] if free else []
        return f"{self._table.path}: {'; '.join(parts + unused)}."

    def _by_name(self, name: str) -> list[int]:
        names = self._table.names
        if name and name in names:
            return [column for column, each in enumerate(names) if each == name]
        if "*" in name or not (wanted := simplify(name)) or wanted.isdecimal():
            return []
        return [column for column, each in enumerate(names) if simplify(each) == wanted]

    def _matches(self, name: str) -> list[int]:
        names = self._table.names
        if found := self._by_name(name):
            return found
        if "*" in name:
            pattern = name.casefold()
            return [i for i, each in enumerate(names) if fnmatch.fnmatch(each.casefold(), pattern)]
        bounds = _RANGE.fullmatch(f"{name}-{name}" if name.isdecimal() else name)
        if bounds is None or int(bounds[1]) < 1 or int(bounds[2]) > len(names):
            return []
        return list(range(int(bounds[1]) - 1, int(bounds[2])))

    def take(self, option: str, columns: list[int]) -> list[int]:
        for column in columns:
            if column in self.purposes:
                raise ValueError(
                    f"{self._table.path}: {self.purposes[column]} and {option} both name "
                    f"{self.listing([column])}."
                )
            self.purposes[column] = option
        return columns

    def _only(self, option: str, columns: list[int]) -> int | None:
        if len(columns) > 1:
            raise ValueError(
                f"{self._table.path}: {option} could be any of the {self.listing(columns)}. "
                f"Pass {option} with the name or number of one."
            )
        return columns[0] if columns else None
