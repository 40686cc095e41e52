"""This module splits lines into cells one at a time, which is slow but tracks line numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SPACE = " "
"""As a delimiter, this stands for any run of spaces and tabs."""
USUAL_MARKERS = ("#", "%", "//")


def markers_for(comment: str | None) -> tuple[str, ...]:
    """Returns what starts a comment, given the value of `--comment`."""
    return USUAL_MARKERS if comment is None else tuple(filter(None, [comment]))


class TextRow(NamedTuple):
    line: int
    cells: list[str]
    comment: str | None = None
    """This is the text after the comment marker, if the line starts with one."""

    @property
    def filled(self) -> int:
        """Returns the number of cells that are not empty."""
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Splitter:
    """This class splits a file's lines at a delimiter. `markers` start comments."""

    path: Path
    delimiter: str
    markers: tuple[str, ...]

    def records(self, lines: Iterable[str], first: int) -> Iterator[TextRow]:
        """Yields the rows that are not blank, numbering the lines from `first`.

        The lines must have no line ends.
        """
        numbered = enumerate(lines, first)
        for number, line in numbered:
            start = line.lstrip(" ")
            if start.startswith(self.markers):
                marker = next(filter(start.startswith, self.markers))
                yield TextRow(number, self.split(line), start[len(marker) :])
                continue
            has_quotes = '"' in line and len(self.delimiter) == 1
            cells = self._unquote(number, line, numbered) if has_quotes else self.split(line)
            if any(cells):
                yield TextRow(number, cells)

    def split(self, line: str) -> list[str]:
        """Returns the cells of a line, without regard to quotes."""
        if self.delimiter == SPACE:
            return line.split()
        return [cell.strip() for cell in line.split(self.delimiter)]

    def _unquote(self, number: int, line: str, rest: Iterator[tuple[int, str]]) -> list[str]:
        """Returns the cells of a line with quotes, reading on from `rest` if a cell spans lines."""

        def tidy(text: str) -> str:
            if self.delimiter == SPACE:
                return text.replace("\t", " ").strip() + "\n"
            return re.sub(f'" +(?={re.escape(self.delimiter)}|$)', '"', text) + "\n"

        def lines() -> Iterator[str]:
            yield tidy(line)
            for _, later in rest:
                yield tidy(later)

        reader = csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            return [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {number}: a quote does not end where its cell does ({error})."
            ) from None
