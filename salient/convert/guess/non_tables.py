"""This module refuses text that splits into cells, but does not have a row per edge."""

import re

from salient._checks import brief
from salient.convert.formats.table import Cells, Table
from salient.convert.guess.profiles import Profile, profile

# This many columns are enough to recognise a matrix.
_MOST_COLUMNS = 64


def require_edge_rows(table: Table) -> None:
    """Raises if the table looks like a matrix, a DIMACS file or printed Python objects."""
    columns = profile(table, list(range(min(len(table.names), _MOST_COLUMNS))))
    if columns and (problem := _find_problem(table, columns)):
        raise ValueError(f"{table.path} {problem}")


def refuse_lists(sources: Cells, targets: Cells) -> None:
    """Raises if a target cell lists several nodes, since the list would become one node."""
    if not (sources.is_text and targets.is_text):
        return
    starts, cells = sources.values.to_pylist(), targets.values.to_pylist()
    known = {*starts, *cells}
    if any(re.search("[,;|]", start) for start in starts):
        return  # These marks occur within ids, so they do not indicate a list.
    for row, cell in enumerate(cells):
        # A comma with a space is usual within one name, such as Paris, France.
        marks = r", ?" if cell.startswith("[") else r"[,;|]|(?<=\d),? +(?=\d)"
        pieces = [piece.strip("'\"") for piece in re.split(marks, cell.strip("[]"))]
        if len(pieces) > 1 and known.issuperset(pieces):
            raise targets.fault(row, "which lists several nodes. Write a row for each of them.")


def _find_problem(table: Table, columns: list[Profile]) -> str | None:
    """Returns what is wrong with the table, as a sentence that lacks its subject, or None."""
    for column in columns:
        if 2 * sum(map(_has_open_bracket, column.cells)) > len(column.cells):
            return (
                f"is no table: it has brackets around its values, as in {brief(column.cells[0])}. "
                "Write plain cells, a row per edge. In NetworkX, write_weighted_edgelist does so."
            )
    first, *rest = columns
    if table.names[0]:
        return None
    is_marked = first.kind == "words" and len(first.distinct) <= 2 and len(max(first.cells)) == 1
    if is_marked and [column.kind for column in rest[:2]] == ["integers"] * 2:
        return (
            "starts each line with a letter that says what it is, as DIMACS does. Keep only the "
            "lines of edges, without that letter."
        )
    matrix = rest if any(table.names) or first.kind == "words" else columns
    if len(matrix) < 3 or any(column.kind not in ("integers", "fractions") for column in matrix):
        return None
    rows, width = len(first.cells), len(table.names) - len(columns) + len(matrix)
    is_binary = all(
        re.fullmatch(r"[01](\.0*)?", cell) for column in matrix for cell in column.distinct
    )
    diagonal = {column.cells[row] for row, column in enumerate(matrix[:rows])}
    is_square = (width == rows or width > rows >= 8) and len(diagonal) == 1
    if (is_binary and rows > 2) or is_square or width == rows > 4:
        return "looks like an adjacency matrix. Write a row per edge, as numpy.argwhere gives them."
    if rows == 2 and width > 4:
        return "has 2 long rows, like an edge_index. Transpose it to a row per edge."
    return None


def _has_open_bracket(cell: str) -> bool:
    is_bracketed = cell.startswith(("(", "[", "{")) or cell.endswith((")", "]", "}"))
    return is_bracketed and sum(map(cell.count, "([{")) != sum(map(cell.count, ")]}"))
