"""This module detects two kinds of header that look like an edge until all rows are known."""

import numpy as np

from salient.convert.formats.table import Table
from salient.convert.spooling import Spool


def check_first_row(table: Table, is_spaced: bool, spool: Spool, rows: range, nodes: int) -> None:
    """Refuses a first row that may be counts of nodes and edges, or pandas' column numbers.

    The table's edges are the `rows` of `spool`, and `nodes` is the number of nodes so far.
    """
    head = table.head(range(min(3, len(table.names))))
    others = len(rows) - 1
    cells = [column.values[0].as_py() for column in head]
    if others < 3 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells[:2]):
        return
    is_numbering = cells[:2] == ["0", "1"] and not is_spaced and nodes < 2 * len(rows)
    if str(others) in cells[1:] and (nodes - 2) / (len(cells) - 1) <= int(cells[0]) <= 2 * others:
        meaning = "the numbers of nodes and edges"
    elif is_numbering and not _recurs(spool, rows):
        meaning = "the names that pandas gives to columns"
    else:
        return
    raise table.fault(
        int(head[0].places[0]),
        f"{cells} could be an edge, or {meaning}. Pass --header to skip it, or --no-header.",
    )


def _recurs(spool: Spool, rows: range) -> bool:
    """Returns whether an end of the first row also appears in a later row."""
    ends = next(spool.blocks(rows))[["source", "target"]][0].tolist()
    later = spool.blocks(rows[1:])
    return any(np.isin([block["source"], block["target"]], ends).any() for block in later)
