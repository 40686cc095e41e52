"""This module reads node ids, and refuses values that are unlikely to be meant as ids."""

import contextlib
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.formats.table import Cells

NULL_MARKERS = pa.array(
    ["NULL", "null", "Null", "(null)", "\\N", "NaN", "nan", "None", "<NA>", "N/A", "n/a", "#N/A"]
)
"""Databases, pandas and spreadsheets write these for a missing value."""

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_DIGITS = r"^-?[0-9]+$"
# This matches an integer that pandas, a spreadsheet or numpy.savetxt wrote as a float. It does not
# match 4,000 or 4.000, which may mean four thousand.
_FLOAT_INTEGER = r"^-?((0|[1-9][0-9]*)[.,](0{1,2}|0{4,})|[0-9]\.[0-9]{15,}e\+[0-9]+)$"
_ROUNDED = r"^[0-9]([.,][0-9]{1,6})?E\+[0-9]+$"
_ADVICE = "Mend it, or pass --text-ids to take every id as it is written."


class IdReader:
    """Reads one node type's ids, as int64 while they are integers and otherwise as text."""

    def __init__(self, as_text: bool) -> None:
        self.as_text = as_text
        self._first_word: ValueError | None = None
        self._first_padded: ValueError | None = None
        self._has_respelt = False

    def is_absent(self, cells: Cells, *, allows_na: bool) -> Array:
        """Returns a mask of the cells that hold no id.

        R writes `NA` for a missing value, but it is also Namibia's code, so it counts as an id if
        `allows_na` is set.
        """
        if not cells.is_text:
            return np.asarray(cells.values.is_null(nan_is_null=True))
        markers = [] if self.as_text else NULL_MARKERS.to_pylist()
        if not self.as_text and not allows_na:
            markers.append("NA")
        return np.asarray(pc.is_in(cells.values, pa.array(["", *markers])))

    def read(self, cells: Cells) -> pa.Array:
        """Returns the ids as int64 or as text. The caller must have removed absent cells."""
        values = cells.values
        if not cells.is_text:
            values = _from_other_types(cells)
            return values.cast(pa.string()) if self.as_text else values
        if not self.as_text and (integers := as_integers(values)) is not None:
            return integers
        cells.require(
            pc.invert(pc.match_substring(values, "\n")), "which is an id with a line break in it."
        )
        return values if self.as_text else self._tidy(cells)

    def check(self, distinct: pa.Array) -> None:
        """Raises if the distinct ids mix integers with words, or differ only in leading zeros.

        One stray word, such as Total, would otherwise become a node.
        """
        if self.as_text or distinct.type == pa.int64():
            return
        digits = distinct.filter(pc.match_substring_regex(distinct, _DIGITS))
        if self._first_word and (self._has_respelt or 2 * len(digits) > len(distinct)):
            raise self._first_word
        if self._first_padded and len(pc.unique(pc.utf8_ltrim(digits, "0"))) < len(digits):
            raise self._first_padded

    def _tidy(self, cells: Cells) -> pa.Array:
        """Returns the ids, as integers if possible, and notes suspicious ones for `check`."""
        values = cells.values
        is_digits = _matches(values, r"^-?[0-9]")
        if is_digits.any():
            values = self._respelt(cells)
            if (integers := as_integers(values)) is not None:
                return integers
            is_digits = _matches(values, _DIGITS)
            is_padded = is_digits & ~_matches(values, _PLAIN_INTEGER)
            if self._first_padded is None and is_padded.any():
                problem = f"and some ids differ only in their leading zeros. {_ADVICE}"
                self._first_padded = cells.fault(int(is_padded.argmax()), problem)
        if self._first_word is None and not is_digits.all():
            problem = f"but other ids are integers. {_ADVICE}"
            self._first_word = cells.fault(int(is_digits.argmin()), problem)
        return values

    def _respelt(self, cells: Cells) -> pa.Array:
        """Returns the text with integers that were written as floats, such as 7.0, as digits."""
        values = cells.values
        cells.require(~_matches(values, _ROUNDED), f"as a spreadsheet rounds long ids. {_ADVICE}")
        if not (is_float := _matches(values, _FLOAT_INTEGER)).any():
            return values
        numbers = np.asarray(pc.replace_substring(values.filter(is_float), ",", ".").cast("f8"))
        is_exact = ~is_float
        is_exact[is_float] = (numbers == numbers.round()) & (np.abs(numbers) <= 2**53)
        cells.require(is_exact, f"which is not exactly an integer. {_ADVICE}")
        self._has_respelt = True
        spelt = pa.array(numbers.astype(np.int64)).cast(pa.string())
        return pc.replace_with_mask(values, pa.array(is_float), spelt)


def _from_other_types(cells: Cells) -> pa.Array:
    """Returns the ids of a column that is not text, as int64 or as text."""
    values = getattr(cells.values, "storage", cells.values)
    dtype = values.type
    if pa.types.is_floating(dtype):
        numbers = np.asarray(values)
        limit = 2 ** (np.finfo(numbers.dtype).nmant + 1)
        is_exact = (numbers == np.floor(numbers)) & (np.abs(numbers) < limit)
        cells.require(is_exact, "which is not exactly an integer, so it cannot be an id.")
        return pa.array(numbers.astype(np.int64))
    if dtype == pa.binary(16):
        return pa.array([str(uuid.UUID(bytes=value)) for value in values.to_pylist()], pa.string())
    if dtype in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(dtype):
        return cells.as_text()
    if not (pa.types.is_integer(dtype) or pa.types.is_decimal(dtype)):
        raise cells.fault(0, "but ids must be integers or text.")
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values.cast(pa.string())


def as_integers(text: pa.Array) -> pa.Array | None:
    """Returns the text as int64, or None unless it would be written back unchanged.

    The ids 007 and 0x7 need not mean the same node as 7.
    """
    with contextlib.suppress(pa.ArrowInvalid):
        text[:8].cast(pa.int64())  # A cast is slow to fail on each of many words.
        integers = text.cast(pa.int64())
        if integers.cast(pa.string()).equals(text):
            return integers
    return None


def _matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern))
