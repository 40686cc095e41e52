"""This module tells a text file's title and header from its data."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from salient.convert.columns.numbers import MISSING
from salient.convert.formats.records import SPACE, Splitter, TextRow
from salient.convert.names import USUAL_NAMES, role_in

# This matches numbers and most dates, however they are spelt.
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[-+\d\s.,:/'eETZ]*")
_RULE = re.compile(r"[-=:+]{3,}")
_MOST_TITLE_ROWS = 30
_MISSING = set(MISSING.to_pylist())
# A commented header rarely starts with one of these names, so such a line may be a mere comment.
_RARELY_FIRST = set().union(
    *(names for option, names in USUAL_NAMES.items() if option not in ("--src", "--id"))
)


class UnclearHeaderError(ValueError):
    """This is raised if a row could be either the header or something else."""


class Heading(NamedTuple):
    """A heading is everything above a file's data: its title rows and its column names."""

    names: list[str]
    """Each column has a name here, which is empty if the file gives it none."""
    first_line: int
    """The data starts on this line."""
    titles: list[TextRow]


class HeadingFinder:
    """This class finds the heading by comparing the first rows with the later ones.

    The second half of the sample is taken for data, and gives the number of columns and which of
    them are numeric. `known` holds the simplified column names that mark a header.
    """

    def __init__(self, splitter: Splitter, records: list[TextRow], known: Collection[str]) -> None:
        self._splitter, self._records, self._known = splitter, records, known
        self._rows = [record for record in records if record.comment is None]
        self._body = self._rows[len(self._rows) // 2 :]
        widths = Counter(len(row.cells) for row in self._body)
        self._width = max(widths, key=lambda width: (widths[width], width))
        # A lone column may end in a delimiter.
        self._least_filled = min(2, self._width, max(row.filled for row in self._rows))
        self._numeric = [
            column
            for column in range(self._width)
            if 2 * sum(_is_numeric(row, column) for row in self._body) >= len(self._body)
        ]

    def find(self, has_header: bool | None) -> Heading:
        """Returns the heading. `has_header` is the value of `--header`, or None to guess."""
        if has_header is False:
            return Heading([""] * self._width, 1, [])
        header = self._header_below_title() or self._evident_header()
        if header is not None and has_header is None:
            header = self._unless_data(header)
        if header is None:
            heading = self._commented_header(is_promised=bool(has_header))
            if heading is not None:
                return heading
        first = next((row for row in self._rows if not self._is_title(row)), self._rows[0])
        header = header or self._short_header_above(first)
        if header is None and not has_header:
            self._check_is_data(first)
            titles = self._rows[: self._rows.index(first)]
            return Heading([""] * self._width, titles[-1].line + 1 if titles else 1, titles)
        header = header or first
        last_line = header.line + sum(cell.count("\n") for cell in header.cells)
        position = self._rows.index(header)
        if position + 1 < len(self._rows):
            below = self._rows[position + 1]
            if _RULE.fullmatch("".join(below.cells)):  # Markdown and SQL shells underline headers.
                last_line = below.line
        return Heading(self._names(header), last_line + 1, self._rows[:position])

    def _header_below_title(self) -> TextRow | None:
        """Returns the first row with several known names that comes before any data, or None.

        A title with a comma in it has the shape of a row, but unlike data its words do not recur.
        """
        for row in self._rows[:_MOST_TITLE_ROWS]:
            has_numbers = bool(self._numeric) and self._could_be_data(row)
            if has_numbers or self._recurs(row):
                break
            if self._is_full(row) and self._count_known(row.cells) > 1:
                return row
        return None

    def _evident_header(self) -> TextRow | None:
        """Returns the row whose names or lack of numbers mark it as the header, or None."""
        header = None
        for row in self._rows[:_MOST_TITLE_ROWS]:
            if self._has_known_names(row) or self._is_numbering(row) or self._heads_r_table(row):
                return row
            if self._is_full(row):
                numbers = [_is_numeric(row, column) for column in self._numeric]
                if all(numbers):
                    break
                if not any(numbers):
                    header = row
            elif row.filled > 1 and all(_NUMERIC.fullmatch(cell) for cell in row.cells if cell):
                break
        return header

    def _short_header_above(self, first: TextRow) -> TextRow | None:
        """Returns the row above `first` if it names only the first columns, or else None."""
        position = self._rows.index(first)
        if position == 0 or self._splitter.delimiter == SPACE:
            return None
        row = self._rows[position - 1]
        are_words = all(cell.isidentifier() for cell in row.cells)
        return row if are_words and 1 < len(row.cells) < self._width else None

    def _unless_data(self, header: TextRow) -> TextRow | None:
        """Returns the header, or None if it is really data, and raises if that is unclear.

        An id such as `y` or `to`, or a missing number, can make a row of data look like a header.
        """
        if self._count_known(header.cells) > 1 or not self._could_be_data(header):
            return header
        # In a table of whole numbers, pandas' header 0, 1, 2, 3 could equally be data.
        if all(cell.isdecimal() for row in (header, *self._body) for cell in row.cells):
            raise self._ambiguous(header.line, header.cells, "a row of data")
        recurs = self._recurs(header)
        follows_data = any(map(self._could_be_data, self._rows[: self._rows.index(header)]))
        if recurs and follows_data:
            return None
        lacks_number = any(not _is_numeric(header, column) for column in self._numeric)
        if recurs or follows_data or lacks_number:
            raise self._ambiguous(header.line, header.cells, "a row of data")
        return header

    def _recurs(self, row: TextRow) -> bool:
        """Returns whether another row has one of this row's words, as rows of ids do."""
        words = {cell for cell in row.cells if cell and not _NUMERIC.fullmatch(cell)}
        return any(other.cells != row.cells and words & set(other.cells) for other in self._rows)

    def _could_be_data(self, row: TextRow) -> bool:
        return (
            self._is_full(row)
            and bool(row.cells[0])
            and all(
                _is_numeric(row, column) or row.cells[column].lower() in _MISSING
                for column in self._numeric
            )
        )

    def _commented_header(self, is_promised: bool) -> Heading | None:
        """Returns the heading if the last comment before the data names the columns.

        SNAP and `numpy.savetxt` write headers so. `is_promised` says that `--header` was given.
        """
        position = self._records.index(self._rows[0])
        if position == 0:
            return None
        record = self._records[position - 1]
        names = self._splitter.split((record.comment or "").strip())
        if len(names) != self._width:
            return None
        if self._count_known(names) < 2:
            if role_in(names[0]) not in self._known or names[0].endswith(":"):
                return None
            if role_in(names[0]) in _RARELY_FIRST and not is_promised:
                raise self._ambiguous(record.line, names, "a comment")
        return Heading(names, record.line + 1, [])

    def _names(self, header: TextRow) -> list[str]:
        """Returns the column names in a header, with an empty name for each that it omits."""
        names = header.cells
        rows = [row for row in self._rows if row.line > header.line]
        if self._heads_r_table(header):
            return ["", *names]
        while not names[-1] and not any(any(row.cells[len(names) - 1 :]) for row in rows):
            names = names[:-1]
        if len(names) >= self._width or not all(any(row.cells[len(names) :]) for row in rows):
            return names
        # R leaves out the name of the first column, and other programs those of the last.
        has_row_names = len(rows) > 2 and len({row.cells[0] for row in rows}) == len(rows)
        is_like_r = len(names) == self._width - 1 and has_row_names
        if is_like_r and not any("." in row.cells[-1] for row in rows):
            raise ValueError(
                f"{self._splitter.path}, line {header.line}: the header has {len(names)} names for "
                f"{self._width} columns, and the first or the last may lack one. Add that name."
            )
        return names + [""] * (self._width - len(names))

    def _check_is_data(self, row: TextRow) -> None:
        """Raises if the first row of a table without numbers has no value that recurs below."""
        later = {cell for other in self._rows if other.line > row.line for cell in other.cells}
        if not self._numeric and later and later.isdisjoint(row.cells):
            raise self._ambiguous(row.line, row.cells, "a row of data")

    def _ambiguous(self, line: int, cells: list[str], alternative: str) -> ValueError:
        return UnclearHeaderError(
            f"{self._splitter.path}, line {line}: {cells[:4]} could be the names of the columns "
            f"or {alternative}. Pass --header or --no-header."
        )

    def _count_known(self, cells: list[str]) -> int:
        return sum(role_in(cell) in self._known for cell in cells)

    def _has_known_names(self, row: TextRow) -> bool:
        known = [role_in(cell) in self._known for cell in row.cells]
        if sum(known) > 1:
            return True
        is_wordy = not any(_is_numeric(row, column) for column in self._numeric)
        return self._is_full(row) and any(known) and (known[0] or is_wordy)

    def _is_numbering(self, row: TextRow) -> bool:
        """Returns whether the row is the header 0, 1, 2 that pandas gives unnamed columns."""
        cells = row.cells if row.cells[0] else row.cells[1:]
        has_fractions = len(cells) == 3 and all("." in other.cells[-1] for other in self._rows[1:])
        is_telling = len(cells) > 3 or (len(cells) > 1 and not row.cells[0])
        is_telling |= has_fractions and row is self._rows[0] and len(self._rows) > 3
        return is_telling and cells == [str(number) for number in range(len(cells))]

    def _heads_r_table(self, header: TextRow) -> bool:
        """Returns whether this is R's header, which omits the first column, of row numbers."""
        if not 1 < header.filled == len(header.cells) == self._width - 1:
            return False
        rows = [row for row in self._rows if row.line > header.line]
        is_named = any(role_in(cell) in self._known for cell in header.cells) or len(rows) > 9
        is_counted = all(row.cells[0] == str(number) for number, row in enumerate(rows, 1))
        # No id has decimals, so such a last column is the one that lacks a name.
        lacks_last_name = role_in(header.cells[-1]) in USUAL_NAMES["--dst"] and any(
            "." in row.cells[-1] and _is_numeric(row, self._width - 1) for row in rows
        )
        return is_counted and is_named and not (lacks_last_name or _is_numeric(header, 0))

    def _is_full(self, row: TextRow) -> bool:
        """Returns whether the row has the table's width, and enough cells that are not empty."""
        return len(row.cells) == self._width and row.filled >= self._least_filled

    def _is_title(self, row: TextRow) -> bool:
        """Returns whether the row is a title: words that do not have the shape of a row.

        A row of data that merely lacks a cell must not be taken for a title.
        """
        has_words = row.filled > self._width or " " in row.cells[0] or bool(self._numeric)
        return (
            not self._is_full(row) and has_words and not _is_numeric(row, 0) and bool(row.cells[0])
        )


def _is_numeric(row: TextRow, column: int) -> bool:
    return column < len(row.cells) and _NUMERIC.fullmatch(row.cells[column]) is not None
