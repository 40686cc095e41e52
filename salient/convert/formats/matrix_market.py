"""This module reads Matrix Market coordinate files. Entry (i, j) is an edge from i to j."""

import re
from collections.abc import Sequence
from pathlib import Path

from salient._checks import brief
from salient.convert.formats.table import Blocks
from salient.convert.formats.text import TextTable
from salient.convert.plan import Dialect
from salient.convert.workspace import Workspace

BANNER = "%matrixmarket"
_FIELDS = ("pattern", "real", "double", "integer", "unsigned-integer")
_COUNT = re.compile(r"\d{1,30}")


class MatrixMarketTable(TextTable):
    first_id = 1

    def __init__(self, path: Path, dialect: Dialect, workspace: Workspace) -> None:
        super().__init__(path, dialect, workspace)
        banner, *records = self._records(self._file.first_lines(), 1)
        match [word.lower() for word in banner.cells[1:]]:
            case ["matrix", "coordinate", field, "general" | "symmetric" as kind] if (
                field in _FIELDS
            ):
                self.is_symmetric = kind == "symmetric"
            case _:
                raise self.fault(
                    banner.line,
                    "only coordinate matrices that are real, integer or pattern, and general or "
                    f"symmetric, convert, but this is {' '.join(banner.cells[1:])!r}.",
                )
        sizes = next((record for record in records if record.comment is None), banner)
        if len(sizes.cells) != 3 or not all(map(_COUNT.fullmatch, sizes.cells)):
            raise self.fault(
                sizes.line,
                f"expected counts of rows, columns and entries, but found {brief(sizes.cells)}.",
            )
        rows, columns, self._entries = map(int, sizes.cells)
        self.size, self._size_line = (rows, columns), sizes.line
        self.names = ["source", "target"] if field == "pattern" else ["source", "target", "weight"]
        self._first_line = sizes.line + 1

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        entries = 0
        for lines, arrays in super().read(columns):
            entries += len(lines)
            yield lines, arrays
        if entries != self._entries:
            raise self.fault(
                self._size_line, f"this promises {self._entries} entries, but {entries} follow."
            )
