"""Grouping links by time, so that those of a group can share their candidates' rows."""

import numpy as np

from salient._arrays import Array
from salient.training.tasks.seed_links import SeedLinks

_FEWEST_PERIODS, _MOST_PERIODS = 16, 256
_TIMES_SAMPLED = 1 << 16


class Periods:
    def __init__(self, links: SeedLinks, events: list[Array] | None) -> None:
        """A node's row changes only at the times of the `events`, or with None, all the time."""
        # This many cost about what an epoch does.
        count = 2 * links.index.num_edges // max(*links.size, 1)
        self._count, self._events = np.clip(count, _FEWEST_PERIODS, _MOST_PERIODS), None
        if events is not None:
            step = sum(map(len, events)) // _TIMES_SAMPLED + 1
            self._events = np.sort(
                np.concatenate([np.empty(0, np.int64), *(a[::step] for a in events)])
            )

    def of(self, times: Array | None, count: int) -> list[tuple[Array, int | None]]:
        """Returns groups of positions, each with its first time."""
        if times is None:
            return [(np.arange(count), None)]
        keys = times if self._events is None else self._events.searchsorted(times)
        numbers = np.sort(keys).searchsorted(keys) * self._count // count
        groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
        return [(group, int(times[group].min())) for group in groups]
