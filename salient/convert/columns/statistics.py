"""This module computes column statistics over a stream of rows, in bounded memory."""

from collections.abc import Sequence

import numpy as np

from salient._arrays import Array

# Quantiles are exact up to this many values. Beyond that, they come from a uniform sample.
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 22, 256


class Statistics:
    """This class accumulates statistics, ignoring NaN. They are 0 for an empty column."""

    def __init__(self, width: int, *, keeps_sample: bool) -> None:
        self._count, self.mean, self._squares = np.zeros((3, width))
        self._least, self._most = np.full(width, np.inf), np.full(width, -np.inf)
        self._capacity = 0
        if keeps_sample:
            self._capacity = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // max(width, 1))
        self._random, self._highest_ticket = np.random.PCG64(0), np.uint64(2**64 - 1)
        self._sample = [(np.empty(0, np.uint64), np.empty((0, width)))]
        """Each row draws a random ticket, and the sample keeps those with the lowest."""

    def add(self, rows: Array) -> None:
        if len(rows) == 0:
            return
        rows = rows.astype(np.float64, copy=False)
        self._least = np.fmin(self._least, np.fmin.reduce(rows))
        self._most = np.fmax(self._most, np.fmax.reduce(rows))
        # Merging means and squared distances (Chan et al.) stays exact far from zero.
        count = (~np.isnan(rows)).sum(0)
        mean = np.nansum(rows, 0) / np.maximum(count, 1)
        shift, fraction = mean - self.mean, count / np.maximum(self._count + count, 1)
        self._squares += np.nansum((rows - mean) ** 2, 0) + shift**2 * self._count * fraction
        self.mean, self._count = self.mean + shift * fraction, self._count + count
        if self._capacity > 0:
            tickets = self._random.random_raw(len(rows))
            is_kept = tickets <= self._highest_ticket
            self._sample.append((tickets[is_kept], rows[is_kept]))
            if sum(len(kept) for kept, _ in self._sample) > 1.25 * self._capacity:
                self._thin()

    @property
    def least(self) -> Array:
        return np.where(self._count > 0, self._least, 0)

    @property
    def most(self) -> Array:
        return np.where(self._count > 0, self._most, 0)

    @property
    def deviation(self) -> Array:
        # Rounding must not give a constant column a spread.
        spread = np.sqrt(self._squares / np.maximum(self._count, 1))
        return np.where(self.most > self.least, spread, 0)

    def quantiles(self, fractions: Sequence[float] | Array) -> Array:
        """Returns each column's quantiles at these fractions, as `[fractions, width]`."""
        self._thin()
        rows = np.vstack([self._sample[0][1], np.full(len(self.mean), np.nan)])
        rows.sort(axis=0)  # NaN sorts last. numpy.nanquantile would take one column at a time.
        places = np.outer(fractions, np.maximum((~np.isnan(rows)).sum(0) - 1, 0))
        low, high = (
            np.take_along_axis(rows, rounded(places).astype(int), 0)
            for rounded in (np.floor, np.ceil)
        )
        return np.asarray(np.nan_to_num(low + (high - low) * (places % 1)))

    def _thin(self) -> None:
        """Merges the sample into one block, and cuts it down to its capacity."""
        tickets, rows = map(np.concatenate, zip(*self._sample, strict=True))
        if len(tickets) > self._capacity:
            self._highest_ticket = np.partition(tickets, self._capacity - 1)[self._capacity - 1]
        is_kept = tickets <= self._highest_ticket
        self._sample = [(tickets[is_kept], rows[is_kept])]
