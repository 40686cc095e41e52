"""One pass over a loader."""

from collections import deque
from collections.abc import Callable
from typing import Any

from salient.loader.routing import Route
from salient.loader.stages import Parcel, Stages
from salient.pipeline.iterator import END
from salient.pipeline.plan import Progress
from salient.pipeline.prefetch import Prefetcher
from salient.pipeline.stats import LoaderStats
from salient.pipeline.task import Task
from salient.pipeline.transfer import BATCHES_AHEAD


class LoaderEpoch:
    """Takes prepared batches in order, starts the next ones' copies, and delivers."""

    def __init__(
        self,
        prefetcher: Prefetcher[Any],
        stages: Stages,
        route: Route,
        progress: Progress,
        release: Callable[[bool], None],
    ) -> None:
        """`release` frees threads and memory, and is told whether a worker seems to be stuck."""
        self._prefetcher = prefetcher
        self._stages = stages
        self._route = route
        self._progress = progress
        self._release = release
        self._ahead: deque[tuple[Task, Any]] = deque()

    @property
    def is_exhausted(self) -> bool:
        return self._prefetcher.is_exhausted and not self._ahead

    def next_batch(self, stats: LoaderStats) -> Any:
        if not self._ahead and not self._take():
            self._progress.is_complete = True
            return END
        task, prepared = self._ahead.popleft()
        if self._stages.transfer is not None and isinstance(prepared, Parcel):
            while len(self._ahead) < BATCHES_AHEAD and self._prefetcher.poll():
                self._take()
        batch = self._route.deliver(task, prepared)
        stats._add(task.stats)
        stats.batches += 1
        self._progress.delivered += 1
        if self._stages.pinned is not None:
            stats.peak_pinned_bytes = self._stages.pinned.peak_bytes
        self._progress.is_complete = self.is_exhausted
        return batch

    def close(self) -> None:
        try:
            self._prefetcher.cancel()
            self._ahead.clear()
            if self._stages.transfer is not None:
                self._stages.transfer.close()
        finally:
            self._release(self._prefetcher.timed_out)

    def _take(self) -> bool:
        taken = self._prefetcher.take()
        if taken is None:
            return False
        if isinstance(taken[1], Parcel):
            self._stages.send(*taken)
        self._ahead.append(taken)
        return True
