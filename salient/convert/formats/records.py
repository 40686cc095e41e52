"""Splitting lines into cells one by one. This is the slow way, which knows every line's number."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SPACE = " "
"""As a delimiter, any run of spaces and tabs."""
USUAL_MARKERS = ("#", "%", "//")


def markers_for(comment: str | None) -> tuple[str, ...]:
    """Returns what starts a comment, given the value of `--comment`."""
    return USUAL_MARKERS if comment is None else tuple(filter(None, [comment]))


class TextRow(NamedTuple):
    line: int
    cells: list[str]
    comment: str | None = None
    """What follows the marker, if the line starts with one."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Splitter:
    path: Path
    delimiter: str
    markers: tuple[str, ...]

    def records(self, lines: Iterable[str], first: int) -> Iterator[TextRow]:
        """Without the blank ones. The lines have no line ends."""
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
        """Takes no notice of quotes."""
        if self.delimiter == SPACE:
            return line.split()
        return [cell.strip() for cell in line.split(self.delimiter)]

    def _unquote(self, number: int, line: str, rest: Iterator[tuple[int, str]]) -> list[str]:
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
