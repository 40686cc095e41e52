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
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def read_moment(name: str, value: Any, unit: str | None) -> int:
    """Returns a date or a whole number as a time in the store's `unit`.

    A whole number is taken to be in that unit already. A date without a time zone is in UTC.
    """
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
            f"{name} is a date, but the times are numbers of no known unit. Pass a number."
        )
    elapsed = moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc) - _EPOCH
    microseconds = elapsed // datetime.timedelta(microseconds=1)
    return microseconds * TICKS_PER_DAY[unit] // TICKS_PER_DAY["us"]
