"""Reading times: whole numbers as they are, and dates as seconds since 1970 in UTC."""

import contextlib
import re
import warnings
from datetime import datetime, timezone

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.reporting import Reporter
from salient.convert.tables.numbers import are_missing, looks_numeric, plain_digits, read_numbers
from salient.convert.tables.table import Cells

DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.]\d{4})([ T]\d.*)?"
"""The usual ways to write one in digits."""
_MONTH = r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\b\d{4}\b"

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/. ]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b")
# dateutil reads GMT+2 as POSIX does, two hours behind. People and JavaScript mean ahead.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[-+]\d)")
# From 1973 on, a number with a fraction is taken for Unix time.
_LEAST_UNIX_TIME = 10**8
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# A date that lacks a part comes out differently under the two.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 1)


def looks_like_dates(cells: Cells) -> bool:
    if not cells.is_text:
        return bool(pa.types.is_timestamp(cells.values.type) or pa.types.is_date(cells.values.type))
    return bool(
        np.asarray(pc.match_substring_regex(cells.values, f"^{DATE}$|{_MONTH}")).mean() > 0.9
    )


class TimeReader:
    """Reads one column. What its first blocks show about it holds for the later ones."""

    def __init__(self, date_format: str | None, report: Reporter) -> None:
        self._format, self._report = date_format, report
        self._has_dates = None if date_format is None else True
        self._is_day_first: bool | None = None

    def read(self, cells: Cells) -> Array:
        values = cells.values
        cells.require(~are_missing(cells), "but every row needs a time.")
        if pa.types.is_timestamp(values.type):
            return self._seconds(cells, values)
        if pa.types.is_date(values.type):
            return self._seconds(cells, values.cast(pa.timestamp("ms")))
        if self._has_dates is None:
            self._has_dates = cells.is_text and not looks_numeric(cells)[0]
        if not self._has_dates and "date" in cells.table.names[cells.column].casefold():
            self._report.note(
                f"{cells.table.path}: column {cells.table.title(cells.column)} holds numbers, "
                "which are kept as they are and not read as dates. See --date-format."
            )
        return self._dates(cells) if self._has_dates else self._numbers(cells)

    def _numbers(self, cells: Cells) -> Array:
        # Not through floats, which cannot hold nanoseconds.
        with contextlib.suppress(pa.ArrowException):
            return np.asarray(cells.values.cast(pa.int64()))
        with contextlib.suppress(pa.ArrowException):
            if cells.is_text:
                return np.asarray(plain_digits(cells).cast(pa.int64()))
        numbers = read_numbers(cells)
        cells.require(np.abs(numbers) < 2.0**63, "which is too large for a time.")
        whole: Array = np.floor(numbers)
        cells.require(
            (whole == numbers) | (numbers >= _LEAST_UNIX_TIME),
            "but times must be whole numbers or dates. Give them in a smaller unit.",
        )
        self._note_rounding(cells, whole != numbers)
        return whole.astype(np.int64)

    def _dates(self, cells: Cells) -> Array:
        for zone in () if self._format is not None else (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                cells.values[:1].cast(kind := pa.timestamp("us", zone))  # Fails sooner.
                return self._seconds(cells, cells.values.cast(kind))
        encoded = pc.dictionary_encode(cells.values.cast(pa.string()))
        texts, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
        for match in filter(None, map(_DAY_AND_MONTH.match, texts)):
            if self._is_day_first is not None:
                break
            if max(first := int(match[1]), int(match[3])) > 12:
                self._is_day_first = first > 12
        moments = self._parse_alike(texts)
        for code in np.flatnonzero(np.isnat(moments)):
            try:
                moment = self._parse(texts[code])
                utc = moment.astimezone(timezone.utc) if moment.tzinfo else moment
            except (ValueError, OverflowError) as error:
                raise cells.fault(int(np.argmax(codes == code)), str(error)) from None
            moments[code] = utc.replace(tzinfo=None)
        return self._seconds(cells, pa.array(moments[codes]))

    def _parse_alike(self, texts: list[str]) -> Array:
        """All at once, those that have the form of the first. The others come back as NaT."""
        import pandas as pd  # Slow to import, and ISO dates do without it.

        moments = np.full(len(texts), np.datetime64("NaT", "us"))
        has_order = self._format is None and _DAY_AND_MONTH.match(texts[0]) is not None
        with contextlib.suppress(ValueError, re.error), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_day_first = has_order and bool(self._is_day_first)
            form = self._format or pd.tseries.api.guess_datetime_format(texts[0], is_day_first)
            is_certain = not has_order or self._is_day_first is not None
            if form and is_certain and self._parse(texts[0]) == datetime.strptime(texts[0], form):
                parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
                moments[:] = parsed.tz_localize(None) if "%z" not in form.lower() else moments
        return moments

    def _parse(self, text: str) -> datetime:
        if self._format is not None:
            try:
                return datetime.strptime(text, self._format)
            except (ValueError, re.error):
                raise ValueError(f"which does not fit --date-format {self._format!r}.") from None
        advice = "Pass its form, as in --date-format '%d/%m/%Y %H:%M'."
        text, is_day_first = _BEFORE_OFFSET.sub("", text), False
        if match := _DAY_AND_MONTH.match(text):
            first, second = int(match[1]), int(match[3])
            if match[2] == "-" and len(match[4]) == 2:
                raise ValueError(f"which could have the year first or last. {advice}")
            # Nobody writes the month first with dots.
            order = True if self._is_day_first is None and match[2] == "." else self._is_day_first
            if order is None and first != second:
                raise ValueError(f"which could have the day or the month first. {advice}")
            is_day_first = bool(order)
            if (second if is_day_first else first) > 12:
                raise ValueError(f"but other rows have day and month the other way round. {advice}")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", dateutil.parser.UnknownTimezoneWarning)
                one, other = (
                    dateutil.parser.parse(text, default=default, dayfirst=is_day_first)
                    for default in _DEFAULTS
                )
        except (ValueError, OverflowError, dateutil.parser.UnknownTimezoneWarning):
            raise ValueError(f"which is not a date that can be read. {advice}") from None
        if one != other or text.isdecimal():
            raise ValueError(f"which is not a whole date. {advice}")
        return one

    def _seconds(self, cells: Cells, moments: pa.Array) -> Array:
        ticks = np.asarray(moments.cast(pa.int64()))
        seconds, rest = np.divmod(ticks, _TICKS_PER_SECOND[moments.type.unit])
        self._note_rounding(cells, rest != 0)
        return np.asarray(seconds)

    def _note_rounding(self, cells: Cells, is_rounded: Array) -> None:
        if is_rounded.any():
            self._report.note(f"{cells.table.path}: times are rounded down to whole seconds.")
