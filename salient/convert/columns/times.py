"""This module reads times: whole numbers as they are, and dates as UTC seconds since 1970."""

import contextlib
import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns.numbers import are_missing, plain_digits, read_numbers
from salient.convert.formats.table import Cells
from salient.convert.reporting import Reporter

ISO, DAY_FIRST, MONTH_FIRST = DATE_ORDERS = "iso", "day-first", "month-first"
"""With one of these as its format, a date may be spelt in any usual way."""
DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.]\d{4})([ T,]+\d.*)?"
"""This pattern matches the usual ways to write a date in digits."""
FORMAT_ADVICE = "Pass its form, as in --date-format '%d/%m/%Y %H:%M'."

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_IN_WORDS = rf"(?i)^(\w{{3,9}},? )?(\d\d?\w{{0,2}}[- ])?{_MONTH}[- ].*\b(\d{{4}}|-\d\d$)"
_HAS_YEAR = r"\d{4}|\d[-/. ]\d\d?[-/. ]\d\d|\d-[A-Za-z]+-\d\d"
# A fractional number this large (1973 or later) is taken for Unix time, and rounded down.
_LEAST_UNIX_TIME = 10**8
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def has_date_type(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.values.type) or pa.types.is_date(cells.values.type))


def looks_like_dates(cells: Cells) -> bool:
    if not cells.is_text:
        return has_date_type(cells)
    is_date = pc.match_substring_regex(cells.values, f"^{DATE}$|{_IN_WORDS}")
    return bool(np.asarray(is_date).mean() > 0.9)


def read_times(cells: Cells, date_format: str | None, report: Reporter, factor: int = 1) -> Array:
    """Returns the times as integers, multiplied by `factor` to give the store's unit."""
    advice = "If these are not the rows' times, pass --time ''."
    cells.require(~are_missing(cells), f"but every row needs a time. {advice}")
    if has_date_type(cells) or date_format is not None:
        moments = _read_dates(cells, date_format or ISO)
        ticks = np.asarray(moments.cast(pa.int64()))
        times, rest = np.divmod(ticks, _TICKS_PER_SECOND[moments.type.unit])
    else:
        times, rest = _read_numbers(cells)
    if np.any(rest):
        report.note(f"{cells.table.path}: times are rounded down to whole seconds.")
    if factor > 1:
        cells.require(np.abs(times) < 2**63 // factor, "which is too large for the store's unit.")
    return np.asarray(times * factor)


def _read_numbers(cells: Cells) -> tuple[Array, Any]:
    """Returns the whole numbers and the remainders of numeric times.

    Integer casts are tried first, since a float cannot hold a time in nanoseconds exactly.
    """
    with contextlib.suppress(pa.ArrowException):
        return np.asarray(cells.values.cast(pa.int64())), 0
    with contextlib.suppress(pa.ArrowException):
        if cells.is_text:
            return np.asarray(plain_digits(cells).cast(pa.int64())), 0
    numbers = read_numbers(cells)
    cells.require(np.abs(numbers) < 2.0**63, "which is too large for a time.")
    whole, rest = np.divmod(numbers, 1)
    cells.require(
        (rest == 0) | (numbers >= _LEAST_UNIX_TIME),
        "but times must be whole numbers or dates. Give them in a smaller unit.",
    )
    return whole.astype(np.int64), rest


def _read_dates(cells: Cells, date_format: str) -> pa.Array:
    """Returns the dates as Arrow timestamps, using pandas where Arrow cannot parse them."""
    if has_date_type(cells):
        is_day = pa.types.is_date(cells.values.type)
        return cells.values.cast(pa.timestamp("ms")) if is_day else cells.values
    if date_format == ISO:
        for zone in (None, "UTC"):
            dtype = pa.timestamp("us", zone)
            with contextlib.suppress(pa.ArrowInvalid):
                cells.values[:1].cast(dtype)  # A cast of one cell fails sooner.
                return cells.values.cast(dtype)

    import pandas as pd  # pandas is slow to import, and ISO dates do not need it.

    text, is_any_spelling = cells.as_text(), date_format in DATE_ORDERS
    problem = f"which does not fit --date-format {date_format!r}."
    if is_any_spelling:
        has_year = pc.match_substring_regex(text, _HAS_YEAR)
        is_whole = pc.and_not(has_year, pc.utf8_is_decimal(text))
        cells.require(is_whole, f"which is not a whole date. {FORMAT_ADVICE}")
        # pandas reads GMT+2 as POSIX does, two hours behind. People and JavaScript mean ahead.
        text = pc.replace_substring_regex(text, r"(?:GMT|UTC) ?([-+]\d)", r"\1")
        problem = f"which is not a date that can be read. {FORMAT_ADVICE}"
    coded = text.dictionary_encode()
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)  # pandas 2 drops unknown zones and warns.
        try:
            moments = pd.to_datetime(
                coded.dictionary.to_pylist(),
                format="mixed" if is_any_spelling else date_format,
                dayfirst=date_format == DAY_FIRST,
                utc=True,
                errors="coerce",
            )
        except (ValueError, FutureWarning, re.error):
            raise cells.fault(0, problem) from None
    dates = pa.array(moments).take(coded.indices)
    cells.require(dates.is_valid(), problem)
    return dates
