"""Opening a file as a table. Its content decides its format, not its name."""

import contextlib
import zipfile
from pathlib import Path
from typing import Literal

from salient.datasets.convert.streams import naming_damage, open_bytes
from salient.datasets.convert.workspace import Workspace
from salient.datasets.tables import arrays
from salient.datasets.tables.decoding import text_blocks
from salient.datasets.tables.matrix_market import BANNER, MatrixMarketTable
from salient.datasets.tables.names import USUAL_NAMES, simplify
from salient.datasets.tables.options import ColumnOptions, TextOptions
from salient.datasets.tables.parquet import ParquetTable
from salient.datasets.tables.table import Table
from salient.datasets.tables.text import TextTable

_NPY, _ZIP, _PARQUET = b"\x93NUMPY", b"PK\x03\x04", b"PAR1"
_EMPTY_ZIP = b"PK\x05\x06"


def open_table(
    path: Path,
    rows: Literal["edges", "nodes"],
    columns: ColumnOptions,
    text: TextOptions,
    workspace: Workspace,
    stack: contextlib.ExitStack,
) -> Table:
    """The table stays readable until `stack` closes."""
    with open_bytes(path) as file:
        start = file.read(len(_NPY))
    if start.startswith((_NPY, _ZIP, _EMPTY_ZIP)):
        with naming_damage(path):
            archive = stack.enter_context(zipfile.ZipFile(path)) if start != _NPY else None
            if rows == "edges":
                return arrays.edge_table(path, archive, workspace)
            by_column = any([columns.id, columns.label, columns.split, columns.features])
            return arrays.node_table(path, archive, by_column, workspace)
    if start.startswith(_PARQUET):
        return ParquetTable(path, workspace)

    _, head = next(text_blocks(path, text.encoding, 256, workspace.report), (1, b""))
    if BANNER in head.decode().lstrip().partition("\n")[0].lower():
        if rows == "nodes":
            raise ValueError(f"{path} is a Matrix Market file, which can only hold the edges.")
        return MatrixMarketTable(path, text, (), workspace)
    given = {name for name in map(simplify, columns.names) if name and not name.isdecimal()}
    return TextTable(path, text, given.union(*USUAL_NAMES.values()), workspace)
