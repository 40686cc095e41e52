"""This module opens the files of a plan as one table."""

import contextlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from salient.convert.formats import arrays, neo4j
from salient.convert.formats.arrow import ArrowTable
from salient.convert.formats.folders import MultiFileTable
from salient.convert.formats.lists import AdjacencyList, AttributeList
from salient.convert.formats.matrix_market import MatrixMarketTable
from salient.convert.formats.table import Table
from salient.convert.formats.text import TextTable
from salient.convert.plan import FilePlan
from salient.convert.streams import naming_damage
from salient.convert.workspace import Workspace

_TEXT_FORMATS = {
    "text": TextTable,
    "adjacency list": AdjacencyList,
    "attribute list": AttributeList,
    "Matrix Market": MatrixMarketTable,
}


def open_table(
    name: Path, files: Sequence[FilePlan], workspace: Workspace, stack: contextlib.ExitStack
) -> Table:
    """Returns the files as one table, which stays readable until `stack` closes.

    If there are several files, messages refer to the table by `name`.
    """
    tables = [
        (neo4j.rows_of(_open(file, workspace, stack), file.rows), dict(file.partition))
        for file in files
    ]
    first, partition = tables[0]
    return first if len(tables) == 1 and not partition else MultiFileTable(name, tables)


def _open(file: FilePlan, workspace: Workspace, stack: contextlib.ExitStack) -> Table:
    path = file.path
    if file.dialect is not None:
        return _TEXT_FORMATS[file.format](path, file.dialect, workspace)
    if file.format not in ("arrays", "columns of an array"):
        return ArrowTable(path, file.format, workspace)
    with naming_damage(path):
        with path.open("rb") as content:
            is_archive = content.read(2) == b"PK"
        archive = stack.enter_context(zipfile.ZipFile(path)) if is_archive else None
        if file.rows == "edges":
            return arrays.edge_table(path, archive, workspace)
        table = arrays.node_table(path, archive, file.format != "arrays", workspace)
    if file.column_name is not None:
        table.names = [file.column_name]
    return table
