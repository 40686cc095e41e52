"""This module tries settings on real training steps, and writes the best as a config."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from salient._atomic import replacing
from salient._checks import byte_size
from salient.profiling.budget import Budget
from salient.profiling.choices import Choice, Lossy, axis, plan_values
from salient.profiling.search import CannotRunError, Search, StopSearchError
from salient.profiling.situation import Situation, Store
from salient.profiling.summary import summarise
from salient.profiling.variants import Variants, read_into_page_cache
from salient.profiling.workbench import Workbench
from salient.training.config_file import dump_config

CONFIG_FILE = "tuned.yaml"
# A search takes some 60 to 100 runs, and each has its warm-up and its set-up besides.
_RUNS_IN_BUDGET = 150
_LEAST_RUN_SECONDS, _MOST_RUN_SECONDS = 0.25, 10.0
_RUNS_TO_CONFIRM = 4
_BUDGET_FRACTION_FOR_PAGE_CACHE = 0.25


@dataclass(frozen=True)
class Footprint:
    """A footprint gives the bytes that a choice takes on disk, on the host and on the device."""

    disk: int | None
    host: int
    """The host's bytes are the features in memory and the prefetched batches."""
    device: int


def seconds_per_run(budget: float) -> float:
    return min(max(budget / _RUNS_IN_BUDGET, _LEAST_RUN_SECONDS), _MOST_RUN_SECONDS, budget)


class Tuner:
    """A tuner searches for the fastest settings within a budget, and writes them into `folder`."""

    def __init__(
        self,
        workbench: Workbench,
        situation: Situation,
        allowed: Collection[Lossy],
        budget: Budget,
        folder: Path,
    ) -> None:
        self.start = Choice.given_in(situation)
        self.search = Search(self.start, self._measure)
        self.footprints: dict[Choice, Footprint] = {}
        self._values, self.left_out = plan_values(situation, allowed)
        self.stopped: str | None = None
        """This says why the search ended early, if it did."""
        self._workbench = workbench
        self._situation = situation
        self._budget = budget
        self._folder = folder
        self._run_seconds = self._latest_seconds = seconds_per_run(budget.seconds)
        self._on_run: Callable[[Choice], None] = lambda _: None
        self._variants = None
        if situation.store is not None:
            most = situation.config.data.max_memory
            self._variants = Variants(situation.store, folder / "trial-stores", budget, most)

    def run(self, on_run: Callable[[Choice], None]) -> Path:
        """Searches, writes the best config, and returns its path.

        Of the stores that the search made, only the one that this config needs remains.
        """
        self._on_run = on_run
        try:
            try:
                self._search()
            except StopSearchError as error:
                self.stopped = str(error)
            self._workbench.close()
            return self._write(self.search.best)
        finally:
            if self._variants is not None:
                self._variants.close()

    def _search(self) -> None:
        axes = {setting: axis(setting, values) for setting, values in self._values.items()}
        self.search.unexplored = list(axes)
        store = self._situation.store
        if store is not None and store.disk_bytes <= self._situation.memory_bytes:
            read_into_page_cache(
                store, self._budget, _BUDGET_FRACTION_FOR_PAGE_CACHE * self._budget.seconds
            )
        self.search.run(axes, self._drop_losers)

    def _drop_losers(self, best: Choice) -> None:
        if self._variants is not None:
            self._variants.keep_only(best.encoding)

    def _measure(self, choice: Choice) -> float:
        self._budget.check(self._latest_seconds)
        self._on_run(choice)
        store, variant = self._situation.store, None
        if self._variants is not None and choice.encoding != self.start.encoding:
            if choice.encoding not in self._variants:
                self._workbench.close()  # The conversion needs the caches' memory.
            store = self._variants.get(choice.encoding, _RUNS_TO_CONFIRM * self._latest_seconds)
            variant = store.path
        config = choice.config(self._situation, variant)
        started = time.monotonic()
        try:
            recording = self._workbench.record(config, self._run_seconds, self._budget.check)
        except StopSearchError:
            raise
        except Exception as error:  # A user's model may raise anything, as at a new dtype.
            problem = str(error).partition("\n")[0]
            raise CannotRunError(f"{type(error).__name__}: {problem}") from None
        self._latest_seconds = time.monotonic() - started
        self.footprints[choice] = Footprint(
            None if store is None else store.disk_bytes,
            self._features_in_memory(choice, store) + recording.bytes_ahead,
            self._workbench.device_cache_bytes(config),
        )
        return summarise(recording).seeds_per_second

    def _features_in_memory(self, choice: Choice, store: Store | None) -> int:
        if store is None:
            return self._situation.feature_bytes
        if choice.host_cache is None:
            return store.feature_file_bytes
        return min(byte_size("data.host_cache", choice.host_cache), store.feature_bytes)

    def _write(self, best: Choice) -> Path:
        store = None
        if self._variants is not None and best.encoding in self._variants:
            store = self._variants.move(best.encoding, self._folder / "store")
        with replacing(path := self._folder / CONFIG_FILE) as file:
            file.write(dump_config(best.config(self._situation, store)).encode())
        return path
