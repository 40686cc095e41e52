"""Finding the two ends of the edges where no name tells them, and doubting what is found.

The first two columns are the ends, unless the first rows speak against that.
"""

import itertools
import re
import shlex
from collections import Counter
from typing import NamedTuple

import pyarrow as pa

from salient._checks import brief
from salient.convert.tables.names import PAIRED_NAMES, ColumnPicker, is_named_as_ids, role_in
from salient.convert.tables.table import Cells, Table
from salient.convert.tables.times import DATE

RELATION_NAMES = {"relation", "rel", "relationship", "predicate", "type", "edgetype", "etype"}
_MEASURES = {"rating", "score", "stars", "count", "value", "amount", "quantity", "label", "w"}
_PATTERNS = {
    "dates": re.compile(DATE),
    "integers": re.compile(r"-?\d+(\.0+|\.\d+e\+\d+)?"),
    "fractions": re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?"),
    "marks": re.compile(r"[!-/:-@\[-`{-~\u2190-\u21ff]+"),
}
_MOST_COMPARED = 8
_REWRITE = "Write a row per edge, with its source and its destination."


class _Column(NamedTuple):
    number: int
    name: str
    cells: list[str]
    kind: str
    """What most cells are: a key of `_PATTERNS`, or words."""
    is_pure: bool

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(set(self.cells))

    @property
    def may_be_ids(self) -> bool:
        return self.kind in ("integers", "words")

    @property
    def counts_rows(self) -> bool:
        if self.kind != "integers" or len(self.cells) < 3 or not self.cells[0].isdecimal():
            return False
        return all(cell == str(int(self.cells[0]) + row) for row, cell in enumerate(self.cells))


def find_ends(picker: ColumnPicker, found: list[int | None], *, is_one_type: bool) -> list[int]:
    """Completes the source and the destination."""
    table, options = picker.table, ("--src", "--dst")
    for pair in PAIRED_NAMES if found == [None, None] else ():
        if all(len(picker.called({name})) == 1 for name in pair):
            found = [
                picker.usual(option, {name}) for option, name in zip(options, pair, strict=True)
            ]
            break
    unnamed = [option for option, column in zip(options, found, strict=True) if column is None]
    free = picker.free
    if len(free) > len(unnamed):
        free = [column for column in free if column not in picker.called(RELATION_NAMES)] or free
    if len(free) < len(unnamed):
        raise ValueError(
            f"{table.path} needs a column of sources and one of destinations, but has only "
            f"{picker.listing(range(len(table.names)))}. See --delimiter, --src and --dst."
        )
    if len(unnamed) == 2 and not table.is_array:
        check_layout(table)
        _check_first_two(picker, _profile(table, free[:_MOST_COMPARED]), is_one_type)
    taken = (
        picker.take(option, [column])[0] for option, column in zip(unnamed, free, strict=False)
    )
    return [next(taken) if column is None else column for column in found]


def check_layout(table: Table) -> None:
    """Refuses text that has rows and cells, but not a row per edge."""
    columns = _profile(table, list(range(len(table.names))))
    if not columns:
        return
    for column in columns:
        if 2 * sum(map(_has_open_bracket, column.cells)) > len(column.cells):
            raise ValueError(
                f"{table.path} is no table: it has brackets around its values, as in "
                f"{brief(column.cells[0])}. Write plain cells, a row per edge. In NetworkX, "
                "write_weighted_edgelist does."
            )
    first, *rest = columns
    is_marked = first.kind == "words" and first.count <= 2 and max(map(len, first.cells)) == 1
    if is_marked and not first.name and [each.kind for each in rest[:2]] == ["integers"] * 2:
        raise ValueError(
            f"{table.path} starts each line with a letter that says what it is, as DIMACS does. "
            "Keep only the lines of edges, without that letter."
        )
    is_named = not table.names[0] and any(table.names)
    if any(table.names) and not is_named:
        return
    matrix = columns[1:] if is_named or columns[0].kind == "words" else columns
    rows = len(columns[0].cells)
    if len(matrix) < 3 or any(each.kind not in ("integers", "fractions") for each in matrix):
        return
    is_binary = all(re.fullmatch(r"[01](\.0*)?", cell) for each in matrix for cell in each.cells)
    is_square = len(matrix) == rows or (rows < len(matrix) and rows >= 8)
    diagonal = {each.cells[row] for row, each in enumerate(matrix[:rows])}
    if (is_binary and rows > 2) or (is_square and (len(diagonal) == 1 or rows > 4)):
        raise ValueError(
            f"{table.path} looks like an adjacency matrix. Write a row per edge, as "
            "numpy.argwhere(matrix) gives them."
        )
    if rows == 2 and len(columns) > 4:
        raise ValueError(
            f"{table.path} has 2 long rows, like an edge_index. Transpose it to a row per edge."
        )


def refuse_lists(sources: Cells, targets: Cells) -> None:
    """A cell that lists other nodes would become a node of its own."""
    if not (sources.is_text and targets.is_text):
        return
    cells = targets.values.to_pylist()
    known = {*sources.values.to_pylist(), *cells}
    if any(re.search("[,;|]", cell) for cell in sources.values.to_pylist()):
        return
    for row, cell in enumerate(cells):
        pieces = re.split(r"\s*[,;|]\s*|(?<=\d) +(?=\d)", cell.strip("[]"))
        if len(pieces) > 1 and all(piece.strip("'\"") in known for piece in pieces):
            raise targets.fault(row, f"which lists several nodes. {_REWRITE}")


def _check_first_two(picker: ColumnPicker, columns: list[_Column], is_one_type: bool) -> None:
    if not columns or (doubt := _doubt(*columns, is_one_type=is_one_type)) is None:
        return
    table = picker.table
    shown = "; ".join(f"{table.title(c.number)}: {brief(c.cells[:3])}" for c in columns)
    pairs = [
        (a, b)
        for a, b in itertools.combinations(columns, 2)
        if all(each.may_be_ids and each.is_pure for each in (a, b)) and [a, b] != columns[:2]
    ]
    advice = "If it has a row per edge, name the ends with --src and --dst. If not, rewrite it so."
    if pairs and not (len(columns) > 2 and _overlap(*columns[:2]) > 0.5):
        best = max(pairs, key=lambda p: (not p[0].counts_rows, _overlap(*p), p[1].count))
        flags = ["--src", table.name_of(best[0].number), "--dst", table.name_of(best[1].number)]
        advice = f"If these are the ends, pass {shlex.join(flags)}"
        if best[0] is columns[0] and columns[1].may_be_ids:
            relation = shlex.quote(table.name_of(columns[1].number))
            advice += f" (and for an edge type per relation, --relation {relation})"
    raise ValueError(
        f"{table.path}: --src and --dst could be among the columns {shown}. The first two are not "
        f"taken, since {doubt}. {advice}"
    )


def _doubt(first: _Column, second: _Column, *others: _Column, is_one_type: bool) -> str | None:
    rivals = [each for each in others if each.may_be_ids and each.name not in _MEASURES]
    for each in (first, second):
        if each.kind in ("dates", "marks") or (each.kind == "fractions" and rivals):
            return f"one holds {each.kind}"
    if others and first.name == "id":
        return "an id may number the edges"
    if not rivals:
        return None
    third, joined = rivals[0], _overlap(first, second)
    is_nameless = not first.name
    if first.count == len(first.cells) > 2:
        later = _overlap(second, third)
        if is_nameless and first.counts_rows and later >= joined:
            return "the first may count the rows, or a line may list a node's neighbours"
        if not is_nameless and (third.name.endswith("id") or later > max(joined, 0.3)):
            return "the first has each value once, and may number the edges"
    if not is_one_type:
        return None
    for a, b in itertools.product((first, second), rivals):
        if a.kind == b.kind == "words" and joined == 0 < _overlap(a, b):
            return "they have no node in common, while other columns do"
    if first.kind == third.kind and second.count < third.count:
        is_apart = is_nameless and joined == 0 and second.kind == third.kind == "words"
        is_closer = (
            _overlap(first, third) > max(0.3, 2 * joined) and 2 * second.count <= third.count
        )
        if is_apart or is_closer:
            return "the second has few values, as the relations of triples do"
    return None


def _profile(table: Table, numbers: list[int]) -> list[_Column]:
    columns = []
    for cells in table.head(numbers):
        kind = cells.values.type
        is_plain = cells.is_text or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        texts = cells.as_text().to_pylist() if is_plain else list(map(str, cells.values))
        kinds = Counter(map(_kind_of, filter(None, texts)))
        name = table.names[cells.column]
        name = role_in(name) + "id" * (is_named_as_ids(name) and not role_in(name).endswith("id"))
        usual = kinds.most_common(1)[0][0] if kinds else "nothing"
        columns.append(_Column(cells.column, name, texts, usual, len(kinds) == 1))
    return columns


def _kind_of(cell: str) -> str:
    return next((kind for kind, each in _PATTERNS.items() if each.fullmatch(cell)), "words")


def _overlap(a: _Column, b: _Column) -> float:
    return len({*a.cells} & {*b.cells}) / len({*a.cells, *b.cells})


def _has_open_bracket(cell: str) -> bool:
    is_bracketed = cell.startswith(("(", "[", "{")) or cell.endswith((")", "]", "}"))
    return is_bracketed and sum(map(cell.count, "([{")) != sum(map(cell.count, ")]}"))
