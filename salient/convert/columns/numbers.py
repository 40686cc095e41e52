"""Reading numbers, however a locale writes them."""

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
"""In lower case."""

_EXPONENT = r"([eE][-+]?\d+)?"
_SPACES = "[ '\u2019\u00a0\u202f\u2009]"
# A mark followed by three digits may as well set off the thousands.
EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def _spelling(mark: str) -> str:
    grouping = "," if mark == "." else r"\."
    digits = rf"(\d+|[1-9]\d{{0,2}}(({grouping}|{_SPACES})\d{{3}})+)"
    return rf"[-+]?({digits}(\{mark}\d*)?|\{mark}\d+){_EXPONENT}"


_SPELLINGS = {mark: _spelling(mark) for mark in ".,"}


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in only one way."""
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark, each in _SPELLINGS.items() if re.fullmatch(each, cell)]
            if len(marks) == 1 and marks[0] in cell:
                return marks[0]
    return None


def is_missing(text: pa.Array) -> Array:
    return np.asarray(pc.is_in(pc.utf8_lower(text), MISSING))


def is_null(text: pa.Array) -> Array:
    """Stricter than `is_missing`, for names, among which NA or - may be one."""
    return np.asarray(pc.or_(pc.equal(text, ""), pc.is_in(text, NULL_MARKERS)))


def are_missing(cells: Cells) -> Array:
    if cells.is_text:
        return is_missing(cells.values)
    return np.asarray(cells.values.is_null(nan_is_null=not pa.types.is_nested(cells.values.type)))


def first_filled(table: Table, head: Sequence[Cells]) -> Cells | None:
    """The cells of a column's `head` that are not missing, or else the first such further on."""
    for cells in head:
        later = (batch[cells.column] for batch in table.batches([cells.column]))
        for each in itertools.chain([cells], later):
            if (filled := filled_of(each)) is not None:
                return filled
    return None


def filled_of(cells: Cells) -> Cells | None:
    """Returns the cells that are not missing, or None if all are."""
    if len(rows := np.flatnonzero(~are_missing(cells))) == 0:
        return None
    return cells if len(rows) == len(cells) else cells.take(rows)


def numeric_share(cells: Cells) -> float:
    with contextlib.suppress(pa.ArrowInvalid):  # Far quicker than a pattern, for a wide table.
        if cells.is_text and cells.values.cast(pa.float64()):
            return 1
    return float(looks_numeric(cells).mean())


def looks_numeric(cells: Cells) -> Array:
    """Which of the cells are numbers in some spelling."""
    kind = cells.values.type
    if cells.is_text:
        pattern = f"^({'|'.join(_SPELLINGS.values())}|(?i:true|false|[-+]?inf(inity)?))$"
        return np.asarray(pc.match_substring_regex(_ascii_minus(cells.values), pattern))
    return np.full(len(cells.values), is_number(getattr(kind, "value_type", kind)))


def read_numbers(cells: Cells, advice: str = "") -> Array:
    """As float64, with NaN for what is missing."""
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
    """The cells' text as a programmer would write it, with nulls for what is missing."""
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
