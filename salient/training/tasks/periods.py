"""This module groups links by time, so that a group can reuse its candidates' embeddings."""

import numpy as np

from salient._arrays import Array
from salient.training.tasks.seed_links import SeedLinks

_FEWEST_PERIODS, _MOST_PERIODS = 16, 256
_TIMES_SAMPLED = 1 << 16


class Periods:
    """This divides times into periods that hold about equally many links."""

    def __init__(self, links: SeedLinks, events: list[Array] | None) -> None:
        """Takes the `events` at whose times embeddings change, or None if they always change."""
        # Encoding all candidates this many times costs about as much as an epoch.
        count = 2 * links.index.num_edges // max(*links.size, 1)
        self._count, self._events = np.clip(count, _FEWEST_PERIODS, _MOST_PERIODS), None
        if events is not None:
            step = sum(map(len, events)) // _TIMES_SAMPLED + 1
            self._events = np.sort(
                np.concatenate([np.empty(0, np.int64), *(times[::step] for times in events)])
            )

    def of(self, times: Array | None, count: int) -> list[tuple[Array, int | None]]:
        """Groups the positions of `count` links by period, and returns each with its first time."""
        if times is None:
            return [(np.arange(count), None)]
        keys = times if self._events is None else self._events.searchsorted(times)
        numbers = np.sort(keys).searchsorted(keys) * self._count // count
        groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
        return [(group, int(times[group].min())) for group in groups]
