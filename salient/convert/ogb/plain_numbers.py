"""A compiled parser for lines of plain numbers, on which pyarrow spends most of a conversion."""

from typing import Any

import numba
import numpy as np

from salient._arrays import Array

_MINUS, _PLUS, _POINT, _COMMA, _NEWLINE, _ZERO, _NINE, _E = b"-+.,\n09e"
# Up to here a float64 holds each exactly, so scaling by one rounds only once.
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_MOST_DIGITS = 18


def parse_plain(text: bytes, width: int, dtype: Any) -> Array | None:
    """`[lines, width]` values, or None if anything in the text is unusual."""
    if not text.endswith(b"\n"):  # Which is what stops each of the loops below.
        return None
    characters = np.frombuffer(text, np.uint8)
    values = np.empty((np.count_nonzero(characters == _NEWLINE), width), dtype)
    return values if _fill(characters, values, np.issubdtype(dtype, np.floating)) else None


@numba.njit(nogil=True)
def _digits(text: Array, at: int, number: int) -> tuple[int, int]:
    """Appends the digits from `at` on to `number`, and says where they end."""
    # An unsigned index spares the check for a negative one.
    while _ZERO <= text[np.uint64(at)] <= _NINE:
        number = 10 * number + (text[np.uint64(at)] - _ZERO)
        at += 1
    return at, number


@numba.njit(nogil=True)
def _fill(text: Array, values: Array, has_fractions: bool) -> bool:
    at = 0
    rows, width = values.shape
    for row in range(rows):
        for column in range(width):
            is_negative = int(text[at] == _MINUS)
            start = at + is_negative
            at, number = _digits(text, start, 0)
            count, exponent = at - start, 0
            if has_fractions and text[at] == _POINT:
                start = at + 1
                at, number = _digits(text, start, number)
                count, exponent = count + at - start, start - at
            if has_fractions and text[at] == _E:
                sign = text[at + 1]
                start = at + 1 + int(sign == _MINUS) + int(sign == _PLUS)
                at, power = _digits(text, start, 0)
                if not 0 < at - start < 4:
                    return False
                exponent += -power if sign == _MINUS else power
            ends_well = text[at] == (_NEWLINE if column == width - 1 else _COMMA)
            if not (
                ends_well and 0 < count <= _MOST_DIGITS and -len(_POWERS_OF_TEN) < exponent <= 0
            ):
                return False
            at += 1
            if has_fractions:
                values[row, column] = (1 - 2 * is_negative) * (number / _POWERS_OF_TEN[-exponent])
            else:
                values[row, column] = (1 - 2 * is_negative) * number
    return True
