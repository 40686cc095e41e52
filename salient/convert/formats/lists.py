"""This module reads adjacency lists, and NetworkX's edge lists with attribute dicts."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from salient._checks import brief
from salient.convert.formats.records import TextRow
from salient.convert.formats.text import TextTable

_BETWEEN_NODES = re.compile(r":?[\s,;]+|:$")
WITH_ATTRIBUTES = re.compile(r"\s*([^\s,;]+)[\s,;]+([^\s,;]+)[\s,;]+(\{.*\})\s*")


def nodes_in(line: str) -> list[str]:
    """Returns the node ids on one line of an adjacency list."""
    return list(filter(None, _BETWEEN_NODES.split(line)))


def attributes_in(line: str) -> tuple[str, str, dict[str, Any]] | None:
    """Returns a line's source, target and attributes, or None if it has another form."""
    if (match := WITH_ATTRIBUTES.fullmatch(line)) is None:
        return None
    try:
        attributes = ast.literal_eval(match[3])
        return match[1], match[2], {str(key): value for key, value in attributes.items()}
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        return None


class _ListTable(TextTable):
    is_regular = False

    def _lines(self, lines: list[str], first: int) -> Iterator[tuple[int, str]]:
        """Yields the number and text of each line that is neither blank nor a comment."""
        for number, line in enumerate(lines, first):
            if line.strip() and not line.lstrip().startswith(self._splitter.markers):
                yield number, line


class AdjacencyList(_ListTable):
    """This table has a row per edge, read from lines that list a source and its targets.

    A source without targets gets one row with an empty target.
    """

    def _records(self, lines: list[str], first: int) -> Iterator[TextRow]:
        for number, line in self._lines(lines, first):
            source, *targets = nodes_in(line) or [""]
            yield from (TextRow(number, [source, target]) for target in targets or [""])


class AttributeList(_ListTable):
    """This table reads lines such as `1 2 {'weight': 3}`. The default weight is 1."""

    def _records(self, lines: list[str], first: int) -> Iterator[TextRow]:
        for number, line in self._lines(lines, first):
            if (edge := attributes_in(line)) is None:
                raise self.fault(number, f"expected two nodes and a dict, but found {brief(line)}.")
            attributes = {"weight": 1} | edge[2]
            yield TextRow(
                number, [*edge[:2], *(str(attributes.get(name, "")) for name in self.names[2:])]
            )
