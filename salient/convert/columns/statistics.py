"""Statistics of each column of a stream of rows, in bounded memory. NaN is a gap."""

from collections.abc import Sequence

import numpy as np

from salient._arrays import Array

# Quantiles are exact up to this many values, and beyond that from a uniform sample of the rows.
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 22, 256


class Statistics:
    """Those of a column without values are 0."""

    def __init__(self, width: int, *, keeps_sample: bool) -> None:
        self._count, self.mean, self._squares = np.zeros((3, width))
        self._least, self._most = np.full(width, np.inf), np.full(width, -np.inf)
        self._capacity = keeps_sample * max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // max(width, 1))
        self._random, self._bar = np.random.PCG64(0), np.uint64(2**64 - 1)
        self._sample = [(np.empty(0, np.uint64), np.empty((0, width)))]
        """Rows and their random tickets. The lowest tickets stay."""

    def add(self, rows: Array) -> None:
        if len(rows) == 0:
            return
        rows = rows.astype(np.float64, copy=False)
        self._least = np.fmin(self._least, np.fmin.reduce(rows))
        self._most = np.fmax(self._most, np.fmax.reduce(rows))
        # Merging means and squared distances (Chan et al.) stays exact far from zero.
        count = (~np.isnan(rows)).sum(0)
        mean = np.nansum(rows, 0) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self._count + count, 1)
        self._squares += np.nansum((rows - mean) ** 2, 0) + shift**2 * self._count * share
        self.mean, self._count = self.mean + shift * share, self._count + count
        if self._capacity > 0:
            tickets = self._random.random_raw(len(rows))
            self._sample.append((tickets[tickets <= self._bar], rows[tickets <= self._bar]))
            if sum(len(each) for each, _ in self._sample) > 1.25 * self._capacity:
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

    def quantiles(self, shares: Sequence[float] | Array) -> Array:
        """`[shares, width]`."""
        self._thin()
        rows = np.vstack([self._sample[0][1], np.full(len(self.mean), np.nan)])
        rows.sort(axis=0)  # Gaps go last. numpy.nanquantile would take one column at a time.
        places = np.outer(shares, np.maximum((~np.isnan(rows)).sum(0) - 1, 0))
        low, high = (
            np.take_along_axis(rows, f(places).astype(int), 0) for f in (np.floor, np.ceil)
        )
        return np.asarray(np.nan_to_num(low + (high - low) * (places % 1)))

    def _thin(self) -> None:
        tickets, rows = map(np.concatenate, zip(*self._sample, strict=True))
        if len(tickets) > self._capacity:
            self._bar = np.partition(tickets, self._capacity - 1)[self._capacity - 1]
        self._sample = [(tickets[tickets <= self._bar], rows[tickets <= self._bar])]
