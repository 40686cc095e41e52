"""This module runs one pass over a loader, and drives each batch through its three steps."""

import _thread
import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from salient.graph.minibatch import MiniBatch
from salient.pipeline.options import WorkerOptions
from salient.pipeline.plan import EpochPlan
from salient.pipeline.resources import Resources
from salient.pipeline.stats import LoaderStats, profiler_range
from salient.pipeline.workers import Future, lock_of


class Route(Protocol):
    """A route takes a batch through three steps: `prepare`, `launch` and `finish`.

    `prepare` may run on a worker. The other two run on the thread of the user's loop.
    """

    @property
    def batches_ahead(self) -> int:
        """This is the number of batches by which `launch` leads `finish`."""

    @property
    def in_lockstep(self) -> bool:
        """This is true if other ranks take part in `launch`, and would wait for one that failed."""

    @property
    def is_stale(self) -> bool:
        """This is true if the data has changed since the route was made."""

    def prepare(self, batch: MiniBatch) -> None: ...

    def launch(self, batch: MiniBatch) -> None: ...

    def finish(self, batch: MiniBatch) -> Any: ...

    def end(self) -> None:
        """Runs when the loop asks for a batch after the last, unless the epoch
        has closed by then."""

    def close(self) -> None: ...


class Epoch:
    """An epoch is a loader's iterator. It closes after its last batch, on an error, or if dropped.

    The request for batch n launches batch n + `batches_ahead`, however fast the workers are. The
    workers never refer to the epoch, so that leaving a `for` loop drops it at once.
    """

    _is_open = False

    def __init__(
        self,
        plan: EpochPlan,
        route: Route,
        make_route: Callable[[], Route],
        resources: Resources,
        options: WorkerOptions,
        stats: LoaderStats,
        started: float,
    ) -> None:
        self._plan, self._resources, self._options, self._stats = plan, resources, options, stats
        self._route: Any = route
        self._make_route: Any = make_route
        self._works_ahead = True
        """The epoch stops making batches ahead of time while the loop keeps changing the data."""
        self._started: float | None = started
        self._planned: Iterator[MiniBatch] | None
        self._planned, self._progress = plan.start_epoch()
        self._preparing: deque[tuple[MiniBatch, Future]] = deque()
        self._launched: deque[MiniBatch] = deque()
        self._failure: Exception | None = None
        """An error waits here until the batches before it, which are good, have been delivered."""
        self._is_stuck = False
        self._workers = resources.workers.acquire(options, resources.pinner)
        self._is_open = True
        resources.epochs.add(self)
        resources.window.open(options.batches_ahead)
        self._submit()
        stats.wait_seconds = stats.elapsed_seconds = time.perf_counter() - started

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return len(self._plan)

    def __next__(self) -> Any:
        with lock_of(self):  # Threads that share an epoch take turns at being its loop.
            return self._next()

    def close(self) -> None:
        with lock_of(self):
            self._close()

    def __del__(self) -> None:
        try:
            self._close()
        except KeyboardInterrupt:
            # Python discards what a finalizer raises, so the Ctrl-C is sent again afterwards.
            threading.Timer(0.01, _thread.interrupt_main).start()

    def __reduce__(self) -> Any:
        raise TypeError("An epoch in progress cannot be pickled or copied. Its loader can.")

    def _next(self) -> Any:
        if not (self._is_open or self._progress.is_complete):
            # StopIteration would pass an unfinished epoch off as a whole one.
            raise RuntimeError("This epoch was ended by close() or by an error. Start a new one.")
        asked = time.perf_counter()
        try:
            with profiler_range("salient.next"):
                if self._is_open:
                    self._follow_the_data()
                if self._launch_ahead() and self._is_next_outdated():
                    self._start_again()
                    self._launch_ahead()
                if self._launched:
                    return self._deliver(self._launched.popleft())
                if self._is_open:
                    self._route.end()
                    self.close()
        except BaseException as error:
            self.close()
            if isinstance(error, StopIteration):
                raise RuntimeError("A transform or another hook raised StopIteration.") from error
            raise
        finally:
            if self._progress.is_complete and self._is_open and not self._route.in_lockstep:
                self.close()
            if self._started is not None:
                now = time.perf_counter()
                self._stats.wait_seconds += now - asked
                self._stats.elapsed_seconds = now - self._started
        self._started = None
        raise StopIteration

    def _close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        route, self._route, self._make_route = self._route, None, None
        try:
            self._cancel()
            self._launched.clear()
            if route is not None:
                route.close()
        finally:
            if self._workers is not None:
                self._resources.workers.release(self._workers, 0 if self._is_stuck else None)

    def _follow_the_data(self) -> None:
        """Starts again if the data has changed, so that a batch has it as it is when asked for."""
        if self._route.is_stale and not self._plan.is_over(self._progress):
            self._start_again()
        elif not self._works_ahead:
            self._works_ahead = True
            self._submit()

    def _is_next_outdated(self) -> bool:
        is_outdated = self._launched[0].is_outdated
        return is_outdated is not None and is_outdated()

    def _start_again(self) -> None:
        """Discards the batches that were begun, to make them again from the same seeds and keys."""
        begun = [*self._launched, *(batch for batch, _ in self._preparing)]
        rest, self._works_ahead = self._planned or (), False
        self._cancel()
        self._launched.clear()
        self._route.close()
        self._route = None  # This frees its caches before the new route fills its own.
        self._route = self._make_route()
        self._planned = itertools.chain(map(MiniBatch.as_planned, begun), rest)

    def _launch_ahead(self) -> bool:
        """Launches batches until enough are under way, and returns whether there is another."""
        ahead = self._route.batches_ahead if self._is_open and self._works_ahead else 0
        try:
            while self._has_more and len(self._launched) <= ahead:
                if (batch := self._take_prepared()) is not None:
                    self._route.launch(batch)
                    self._launched.append(batch)
        except Exception as error:
            self._cancel()
            self._failure = error
        if self._failure is not None and (self._route.in_lockstep or not self._launched):
            try:
                raise self._failure
            finally:
                self._failure = None  # Its traceback leads back here, which would make a cycle.
        self._progress.is_complete = not self._launched
        return bool(self._launched)

    def _deliver(self, batch: MiniBatch) -> Any:
        data = self._route.finish(batch)
        self._stats._add(batch.costs)
        self._stats.batches += 1
        if (pinned := self._resources.pinned) is not None:
            self._stats.peak_pinned_bytes = pinned.peak_bytes
        self._progress.delivered += 1
        self._progress.is_complete = not (self._launched or self._has_more or self._failure)
        return data

    def _take_prepared(self) -> MiniBatch | None:
        if self._workers is None or not self._works_ahead:
            if (batch := self._plan_next()) is not None:
                self._route.prepare(batch)
                self._resources.window.observe(batch.costs)
            return batch
        if not self._workers.are_running:
            raise RuntimeError("This epoch's threads do not survive a fork. Call iter() again.")
        batch, future = self._preparing.popleft()
        if not future.wait(self._options.timeout):
            future.cancel()
            self._is_stuck = True
            raise RuntimeError(f"The loader timed out after {self._options.timeout} seconds.")
        future.check()
        self._resources.window.observe(batch.costs)
        self._submit()
        return batch

    def _submit(self) -> None:
        room = self._resources.window.batches - len(self._preparing)
        while self._workers is not None and room > 0 and (batch := self._plan_next()) is not None:
            future = Future(functools.partial(self._route.prepare, batch))
            self._preparing.append((batch, future))
            self._workers.submit(future)
            room -= 1

    def _plan_next(self) -> MiniBatch | None:
        """Returns the next batch's plan, or None.

        It runs on the loop's thread, since the seeds may come from a user's sampler.
        """
        try:
            batch = None if self._planned is None else next(self._planned, None)
        except Exception as error:
            batch, self._failure = None, error
        if batch is None:
            self._planned = None
        return batch

    @property
    def _has_more(self) -> bool:
        return self._planned is not None or bool(self._preparing)

    def _cancel(self) -> None:
        self._planned = None
        while self._preparing:
            self._preparing.pop()[1].cancel()
