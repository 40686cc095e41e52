"""This module converts the dates that users give into the unit in which a store counts time."""

import datetime
import re
from typing import Any

from salient._checks import brief, integer

TICKS_PER_DAY = {
    "day": 1,
    "s": 86_400,
    "ms": 86_400 * 10**3,
    "us": 86_400 * 10**6,
    "ns": 86_400 * 10**9,
}
_LIKE_A_DATE = r"(19|20)\d\d([01]\d[0-3]\d)?"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def read_moment(name: str, value: Any, unit: str | None) -> int:
    """Returns a date or a whole number as a time in the store's `unit`.

    A whole number is taken to be in that unit already. A date without a time zone is in UTC.
    """
    if unit not in (None, "day") and re.fullmatch(_LIKE_A_DATE, str(value).strip()):
        raise ValueError(
            f"{name} is {value}, which looks like a date but would mean a time in 1970. Write "
            "it as a date, such as 2024-01-31."
        )
    is_numpy_date = getattr(getattr(value, "dtype", None), "kind", None) == "M"
    is_date = isinstance(value, datetime.date) or is_numpy_date
    if not (is_date or isinstance(value, str)):
        return integer(name, value)
    if re.fullmatch(r"-?\d+", text := str(value).strip()):
        return integer(name, int(text))
    try:
        moment = datetime.datetime.fromisoformat(re.sub("Z$", "+00:00", text))
    except ValueError:
        raise ValueError(
            f"{name} must be a date such as 2024-01-31 or 2024-01-31T12:00, or a whole number in "
            f"the unit of the times, but is {brief(value)}."
        ) from None
    if unit is None:
        raise ValueError(
            f"{name} is a date, but the data has no times, or its times are numbers of no known "
            "unit. For such times, pass a number."
        )
    elapsed = moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc) - _EPOCH
    microseconds = elapsed // datetime.timedelta(microseconds=1)
    return microseconds * TICKS_PER_DAY[unit] // TICKS_PER_DAY["us"]
