"""Two kinds of heading that look just like an edge, until all the other rows are known."""

import numpy as np

from salient.convert.formats.table import Table
from salient.convert.spooling import Spool


def check_first_row(table: Table, is_spaced: bool, spool: Spool, rows: range, nodes: int) -> None:
    """The table's edges are those `rows` of the spool, and join so many `nodes`."""
    head = table.head(range(min(3, len(table.names))))
    others = len(rows) - 1
    cells = [each.values[0].as_py() for each in head]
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
    """Whether another row has an end of the first."""
    ends = next(spool.blocks(rows))[["source", "target"]][0].tolist()
    later = spool.blocks(rows[1:])
    return any(np.isin([each["source"], each["target"]], ends).any() for each in later)
