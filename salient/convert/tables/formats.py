"""Opening files as a table. Their content decides their format, not their names."""

import contextlib
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from salient.convert.streams import naming_damage
from salient.convert.tables import arrays
from salient.convert.tables.arrow import ArrowTable
from salient.convert.tables.decoding import TextFile, open_content
from salient.convert.tables.matrix_market import BANNER, MatrixMarketTable
from salient.convert.tables.names import KNOWN_NAMES, simplify
from salient.convert.tables.options import TableOptions
from salient.convert.tables.parts import Parts, files_in
from salient.convert.tables.table import Table
from salient.convert.tables.text import TextTable
from salient.convert.workspace import Workspace

_NPY, _ZIP, _EMPTY_ZIP = b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"
_ARROW_FORMATS = {"Parquet": rb"PAR1", "Feather": rb"ARROW1", "JSON lines": rb'(...)?\s*\{\s*"'}
_JSON_ARRAY = re.compile(r'\s*\[\s*([\[{]|[-\d"][^\]\n]*,[^\n]*\]\s*($|\n)|$)')


def open_table(
    paths: Sequence[Path],
    rows: Literal["edges", "nodes"],
    options: TableOptions,
    workspace: Workspace,
    stack: contextlib.ExitStack,
) -> Table:
    """The table stays readable until `stack` closes."""
    files = [each for path in paths for each in files_in(path).items()]
    parts = [(_open(path, rows, options, workspace, stack), keys) for path, keys in files]
    return parts[0][0] if len(parts) == 1 and not parts[0][1] else Parts(paths[0], parts)


def _open(
    path: Path, rows: str, options: TableOptions, workspace: Workspace, stack: contextlib.ExitStack
) -> Table:
    with open_content(path) as file:
        start = file.read(1024)
    if start.startswith((_NPY, _ZIP, _EMPTY_ZIP)):
        with naming_damage(path):
            is_npy = start.startswith(_NPY)
            archive = None if is_npy else stack.enter_context(zipfile.ZipFile(path))
            if rows == "edges":
                return arrays.edge_table(path, archive, workspace)
            named = options.id, options.label, options.split, options.features, options.categorical
            return arrays.node_table(path, archive, any(named), workspace)
    for kind, pattern in _ARROW_FORMATS.items():
        if re.match(pattern, start):
            return ArrowTable(path, kind, workspace)

    if ".npy" in path.suffixes and min(start, default=ord("\t")) < ord("\t"):  # No text has those.
        raise ValueError(
            f"{path} lacks the header of a .npy file, so its shape and dtype are unknown. If "
            "np.memmap or tofile wrote it, open it with those and write it again with np.save."
        )
    text = TextFile(path, options.encoding, workspace.report)
    head = next(text.blocks(256), (1, b""))[1].decode()
    if BANNER in head.lstrip().partition("\n")[0].lower():
        if rows == "nodes":
            raise ValueError(f"{path} is a Matrix Market file, which can only hold the edges.")
        return MatrixMarketTable(text, options, (), workspace)
    if _JSON_ARRAY.match(head):
        raise ValueError(
            f"{path} holds JSON arrays, and is no table. Save it as CSV, or as JSON lines with an "
            'object on each line, such as {"src": 1, "dst": 2}.'
        )
    given = {name for name in map(simplify, options.column_names) if name and not name.isdecimal()}
    return TextTable(text, options, given | KNOWN_NAMES, workspace)
