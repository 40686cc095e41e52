"""This module reads numbers, whichever decimal mark and thousands separator they have."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns.ids import NULL_MARKERS
from salient.convert.formats.table import Cells, Table

MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n", "<na>"])
"""These are the spellings of a missing value, in lower case."""

_EXPONENT = r"([eE][-+]?\d+)?"
_SPACES = "[ '\u2019\u00a0\u202f\u2009]"
# A point or comma before three digits may be a decimal mark or a thousands separator.
EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def _spelling(mark: str) -> str:
    """Returns a regular expression for the numbers that have this decimal mark."""
    grouping = "," if mark == "." else r"\."
    digits = rf"(\d+|[1-9]\d{{0,2}}(({grouping}|{_SPACES})\d{{3}})+)"
    return rf"[-+]?({digits}(\{mark}\d*)?|\{mark}\d+){_EXPONENT}"


_SPELLINGS = {mark: _spelling(mark) for mark in ".,"}


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the decimal mark of the first number that can be read in only one way."""
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark, pattern in _SPELLINGS.items() if re.fullmatch(pattern, cell)]
            if len(marks) == 1 and marks[0] in cell:
                return marks[0]
    return None


def is_missing(text: pa.Array) -> Array:
    """Returns a mask of the strings that spell a missing value."""
    return np.asarray(pc.is_in(pc.utf8_lower(text), MISSING))


def is_null(text: pa.Array) -> Array:
    """Returns a mask of the missing names. Unlike `is_missing`, it takes NA and - as names."""
    return np.asarray(pc.or_(pc.equal(text, ""), pc.is_in(text, NULL_MARKERS)))


def are_missing(cells: Cells) -> Array:
    """Returns a mask of the missing cells, whatever their type."""
    if cells.is_text:
        return is_missing(cells.values)
    return np.asarray(cells.values.is_null(nan_is_null=not pa.types.is_nested(cells.values.type)))


def first_filled(table: Table, head: Sequence[Cells]) -> Cells | None:
    """Returns the first block of a column's cells that are not missing, or None.

    `head` is the result of `table.head` for that column. If all of its cells are missing, the rest
    of the table is searched.
    """
    for cells in head:
        later = (batch[cells.column] for batch in table.batches([cells.column]))
        for block in itertools.chain([cells], later):
            if (filled := filled_of(block)) is not None:
                return filled
    return None


def filled_of(cells: Cells) -> Cells | None:
    """Returns the cells that are not missing, or None if all are."""
    rows = np.flatnonzero(~are_missing(cells))
    if len(rows) == 0:
        return None
    return cells if len(rows) == len(cells) else cells.take(rows)


def numeric_fraction(cells: Cells) -> float:
    """Returns the fraction of the cells that look like numbers."""
    with contextlib.suppress(pa.ArrowInvalid):  # A cast is far quicker than a pattern.
        if cells.is_text and cells.values.cast(pa.float64()):
            return 1
    return float(looks_numeric(cells).mean())


def looks_numeric(cells: Cells) -> Array:
    """Returns a mask of the cells that are numbers in any supported spelling."""
    kind = cells.values.type
    if cells.is_text:
        pattern = f"^({'|'.join(_SPELLINGS.values())}|(?i:true|false|[-+]?inf(inity)?))$"
        return np.asarray(pc.match_substring_regex(_ascii_minus(cells.values), pattern))
    return np.full(len(cells.values), is_number(getattr(kind, "value_type", kind)))


def read_numbers(cells: Cells, advice: str = "") -> Array:
    """Returns the cells as float64, with NaN if missing. `advice` is appended to errors."""
    values = cells.values
    if not cells.is_text:
        if not is_number(values.type):
            raise cells.fault(0, f"which is not a number.{advice}")
        return np.asarray(values.cast(pa.float64(), safe=False))
    if cells.table.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.float64()))
    return np.asarray(plain_digits(cells, advice).cast(pa.float64()))


def plain_digits(cells: Cells, advice: str = "") -> pa.Array:
    """Returns the text with a decimal point, no thousands separators, and null if missing."""
    text, missing = _ascii_minus(cells.values), is_missing(cells.values)
    cells.require(missing | looks_numeric(cells), f"which is not a number.{advice}")
    mark = cells.table.decimal
    if mark is None:
        mark = find_decimal_mark(text.filter(pc.match_substring_regex(text, "[.,]")).to_pylist())
    if mark is None:
        is_unclear = _matches(text, EITHER) & _matches(text, ".*,.*")
        cells.require(
            ~is_unclear, "which could be a fraction or thousands. Pass --decimal , or --decimal ."
        )
        mark = "."
    is_word = _matches(text, "[-+]?[A-Za-z]+")
    cells.require(
        missing | is_word | _matches(text, _SPELLINGS[mark]),
        f"but the file's decimal mark is '{mark}'. See --decimal.",
    )
    grouping = "," if mark == "." else r"\."
    text = pc.replace_substring_regex(pc.utf8_lower(text), rf"{grouping}|{_SPACES}|^\+", "")
    for old, new in ((",", "."), ("true", "1"), ("false", "0")):
        text = pc.replace_substring(text, old, new)
    return pc.if_else(missing, None, text)


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _ascii_minus(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, "\u2212", "-")


def _matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, f"^({pattern})$"))
