"""This module encodes a column of dates as a feature, in seconds since 1970."""

import numpy as np

from salient._arrays import Array
from salient.convert.columns import numbers, times
from salient.convert.columns.encoder import Encoder
from salient.convert.formats.table import Cells


class DateEncoder(Encoder):
    kind = "date"

    @classmethod
    def width_of(cls, filled: Cells) -> int | None:
        return 1 if times.looks_like_dates(filled) else None

    def read(self, cells: Cells) -> Array:
        seconds = np.full((len(cells), 1), np.nan)
        filled = np.flatnonzero(~numbers.are_missing(cells))
        if len(filled) > 0:
            date_format = self.column.date_format
            seconds[filled, 0] = times.read_times(cells.take(filled), date_format, self._report)
        return seconds
