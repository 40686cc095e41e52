"""Worker threads.

ThreadPoolExecutor does not fit: it hides an initializer's exception, finishes its whole queue at
exit, and takes locks that make it unsafe to stop from a finalizer.
"""

import atexit
import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_EXIT_PATIENCE_SECONDS = 5


class Job(Generic[T]):
    """A call that one thread makes and one other thread waits for."""

    _result: T

    def __init__(self, call: Callable[[], T]) -> None:
        self._call: Callable[[], T] | None = call
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self, held_back: type[BaseException] = BaseException) -> None:
        """Exceptions of the `held_back` kind are raised by `take` instead."""
        call, self._call = self._call, None
        try:
            if call is not None:
                self._result = call()
        except held_back as error:
            self._error = error
        self._unfinished.release()

    def cancel(self) -> None:
        """Keeps it from starting. Its result must not be asked for."""
        self._call = None

    @property
    def succeeded(self) -> bool:
        return not self._unfinished.locked() and self._error is None

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it finished in time. Ctrl-C interrupts the wait."""
        finished = self._unfinished.acquire(timeout=-1 if seconds is None else seconds)
        if finished:
            self._unfinished.release()
        return finished

    def take(self) -> T:
        """The result or the exception, once."""
        if self._error is not None:
            # Without keeping it, since its traceback leads back here.
            raise vars(self).pop("_error")
        result: T = vars(self).pop("_result")
        return result


class _Worker(threading.Thread):
    def __init__(self, workers: "Workers", number: int, first: Job[None]) -> None:
        super().__init__(name=f"salient-worker-{number}", daemon=True)
        self._workers = workers
        self._first: Job[None] | None = first
        self._life = Job(lambda: None)

    def run(self) -> None:
        job: Job[Any] | None
        job, self._first = self._first, None
        while job is not None:
            job.run()
            del job  # An idle thread must not keep a batch or a loader alive.
            job = self._workers._jobs.get()
        self._life.run()

    def wait(self, deadline: float | None) -> None:
        """Not `join` alone: if Ctrl-C interrupts that, it takes a running thread for dead."""
        seconds = None if deadline is None else max(0, deadline - time.monotonic())
        if self.is_alive() and self._life.wait(seconds):
            self.join()


class Workers:
    """Threads that run jobs in the order of submission, until `stop`."""

    def __init__(
        self, count: int, initialise: Callable[[int], None], timeout: float | None
    ) -> None:
        """Calls `initialise` in each thread, one after another, with the thread's number.

        No wait for a thread to start or to stop is longer than `timeout`.
        """
        self._timeout = timeout
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._threads: list[_Worker] = []
        self._process = os.getpid()
        self._stopped = False
        _all_workers.add(self)
        try:
            for number in range(count):
                first = Job(functools.partial(initialise, number))
                self._threads.append(_Worker(self, number, first))
                self._threads[-1].start()
                if not first.wait(timeout):
                    self._timeout = 0
                    raise RuntimeError(f"worker_init_fn timed out after {timeout} seconds.")
                first.take()
        except BaseException:
            self.stop()
            raise

    def __len__(self) -> int:
        return len(self._threads)

    @property
    def are_running(self) -> bool:
        """False after `stop`, and in a forked child, which inherits no threads."""
        return not self._stopped and os.getpid() == self._process

    def submit(self, job: Job[Any]) -> None:
        self._jobs.put(job)

    def stop(self, patience: float | None = None) -> None:
        """Ends the threads after the jobs that are not cancelled, waiting `patience` in all."""
        for _ in self._threads:
            self._jobs.put(None)
        self._stopped = True
        patience = self._timeout if patience is None else patience
        # The garbage collector may call this in a worker, which must not wait for itself.
        if not isinstance(threading.current_thread(), _Worker):
            deadline = None if patience is None else time.monotonic() + patience
            for thread in self._threads:
                thread.wait(deadline)


_all_workers: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that leaves torch's code while the interpreter shuts down aborts the process."""
    for workers in list(_all_workers):
        while not workers._jobs.empty():
            with contextlib.suppress(Empty):
                workers._jobs.get_nowait()
        workers.stop(_EXIT_PATIENCE_SECONDS)
