"""Matrix Market's coordinate files, in which the entry (i, j) is an edge from i to j."""

import re
from collections.abc import Collection, Sequence

from salient._checks import brief
from salient.convert.tables.dialect import Dialect
from salient.convert.tables.header import Heading
from salient.convert.tables.records import SPACE, Splitter
from salient.convert.tables.table import Blocks
from salient.convert.tables.text import TextTable

BANNER = "%matrixmarket"
_FIELDS = ("pattern", "real", "double", "integer", "unsigned-integer")
_COUNT = re.compile(r"\d{1,30}")


class MatrixMarketTable(TextTable):
    first_id = 1

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        entries = 0
        for lines, arrays in super().read(columns):
            entries += len(lines)
            yield lines, arrays
        if entries != self._entries:
            raise self.fault(
                self._size_line, f"this promises {self._entries} entries, but {entries} follow."
            )

    def _find_dialect(self, sample: list[str], known: Collection[str]) -> Dialect:
        splitter = Splitter(self.path, SPACE, ("%",))
        banner, *records = splitter.records(sample, 1)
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
        names = ["source", "target"] + ["weight"] * (field != "pattern")
        return Dialect(splitter, Heading(names, sizes.line + 1, []), self._options.decimal)
