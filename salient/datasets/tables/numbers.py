"""Reading numbers, however a locale writes them."""

import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.datasets.tables.table import Cells

MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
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


def looks_numeric(cells: Cells) -> Array:
    """Which of the cells are numbers in some spelling."""
    kind = cells.values.type
    if cells.is_text:
        pattern = f"^({'|'.join(_SPELLINGS.values())}|(?i:true|false|[-+]?inf(inity)?))$"
        return np.asarray(pc.match_substring_regex(_ascii_minus(cells.values), pattern))
    return np.full(len(cells.values), _is_number(getattr(kind, "value_type", kind)))


def read_numbers(cells: Cells) -> Array:
    """As float64, with NaN for what is missing."""
    values = cells.values
    if not cells.is_text:
        if not _is_number(values.type):
            raise cells.fault(0, "which is not a number.")
        return np.asarray(values.cast(pa.float64(), safe=False))
    if cells.table.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.float64()))
    return np.asarray(plain_digits(cells).cast(pa.float64()))


def plain_digits(cells: Cells) -> pa.Array:
    """The cells' text as a programmer would write it, with nulls for what is missing."""
    text, missing = _ascii_minus(cells.values), is_missing(cells.values)
    cells.require(missing | looks_numeric(cells), "which is not a number.")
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


def read_finite(columns: Sequence[Cells], what: str) -> Array:
    """`[rows, values]` of float32 or float64, from cells of numbers or of lists of them."""
    if (
        len(columns) > 1
        and all(each.is_text for each in columns)
        and columns[0].table.decimal != ","
    ):
        # One cast for all, since a wide file's blocks have few rows.
        with contextlib.suppress(pa.ArrowInvalid):
            flat = np.asarray(pa.concat_arrays([c.values for c in columns]).cast(pa.float64()))
            if np.isfinite(flat).all():
                return flat.reshape(len(columns), -1).T
    blocks = []
    for cells in columns:
        is_nested = pa.types.is_nested(cells.values.type)
        blocks.append(_read_vectors(cells) if is_nested else read_numbers(cells)[:, None])
        cells.require(np.isfinite(blocks[-1]).all(1), f"but {what} must be finite numbers.")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


def _read_vectors(cells: Cells) -> Array:
    cells.require(looks_numeric(cells), "which is not a list of numbers.")
    width = cells.table.width_of(cells.column)
    lengths = np.asarray(pc.list_value_length(cells.values).fill_null(0))
    cells.require(lengths == width, f"but the first row has {width} values.")
    flat = cells.values.flatten()
    flat = flat if flat.type == pa.float32() else flat.cast(pa.float64(), safe=False)
    return np.asarray(flat).reshape(len(lengths), width)


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _ascii_minus(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, "\u2212", "-")


def _matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, f"^({pattern})$"))
