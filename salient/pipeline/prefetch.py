"""Preparing batches ahead of need, and delivering them in order."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from salient._system import memory_share
from salient.pipeline.task import Task
from salient.pipeline.workers import Job, Workers

T = TypeVar("T")

_PREFETCH_SHARE_OF_MEMORY = 8
# The Python objects of a batch, however few its rows.
_LEAST_BATCH_BYTES = 16 << 10


@dataclass
class Window:
    """How many batches may be prepared ahead, under a cap on their bytes."""

    most_batches: int
    batch_bytes: int | None = None
    """Of the largest batch lately. Until one has been seen, only one is prepared at a time."""

    def observe(self, size: int) -> None:
        self.batch_bytes = max(size, (self.batch_bytes or 0) * 7 // 8, _LEAST_BATCH_BYTES)

    @property
    def batches(self) -> int:
        if self.batch_bytes is None:
            return 1
        affordable = memory_share() // _PREFETCH_SHARE_OF_MEMORY // self.batch_bytes
        return max(1, min(self.most_batches, affordable))


class Prefetcher(Generic[T]):
    """Runs `prepare` on each task: on the workers, or without them at the moment it is needed.

    Tasks are drawn on the consuming thread, since they may come from a user's sampler.
    """

    def __init__(
        self,
        tasks: Iterator[Task],
        prepare: Callable[[Task], T],
        workers: Workers | None,
        window: Window,
        timeout: float | None,
    ) -> None:
        self._tasks: Iterator[Task] | None = tasks
        self._prepare = prepare
        self._workers = workers
        self._window = window
        self._timeout = timeout
        self._pending: deque[tuple[Task | None, Job[T]]] = deque()
        self.timed_out = False

    @property
    def is_exhausted(self) -> bool:
        return self._tasks is None and not self._pending

    def poll(self) -> bool:
        """Whether `take` would return a batch at once. Without workers, this makes one."""
        if self._workers is None and not self._pending and (job := self._enqueue()) is not None:
            job.run(held_back=Exception)
        return bool(self._pending) and self._pending[0][1].succeeded

    def fill(self) -> None:
        while self._workers is not None and len(self._pending) < self._window.batches:
            if (job := self._enqueue()) is None:
                return
            self._workers.submit(job)

    def take(self) -> tuple[Task, T] | None:
        """The next task and its result, or None after the last."""
        if self._workers is None:
            self.poll()
        elif not self._workers.are_running:
            raise RuntimeError("This epoch's threads do not survive a fork. Call iter() again.")
        if not self._pending:
            return None
        if not self._pending[0][1].wait(self._timeout):
            self.timed_out = True
            raise RuntimeError(f"The loader timed out after {self._timeout} seconds.")
        task, job = self._pending.popleft()
        result = job.take()
        assert task is not None  # A job without a task only raises.
        self._window.observe(task.bytes_held)
        self.fill()
        return task, result

    def cancel(self) -> None:
        self._tasks = None
        while self._pending:
            self._pending.pop()[1].cancel()

    def _enqueue(self) -> Job[T] | None:
        try:
            task = None if self._tasks is None else next(self._tasks, None)
        except Exception as error:
            # The batches before a sampler's failure are good, so it waits for its turn.
            self._tasks = None
            self._pending.append((None, Job(functools.partial(_raise, error))))
            return self._pending[-1][1]
        if task is None:
            self._tasks = None
            return None
        self._pending.append((task, Job(functools.partial(self._prepare, task))))
        return self._pending[-1][1]


def _raise(error: Exception) -> NoReturn:
    raise error
