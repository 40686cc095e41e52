"""This module implements the worker threads.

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
from typing import Any

_EXIT_TIMEOUT_SECONDS = 5


class Future:
    """A future is a call that one thread makes and one other thread waits for."""

    def __init__(self, call: Callable[[], None] | None) -> None:
        self._call = call
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        call, self._call = self._call, None
        try:
            if call is not None:
                call()
        except BaseException as error:
            self._error = error
        self._unfinished.release()

    def cancel(self) -> None:
        """Keeps the call from starting."""
        self._call = None

    def wait(self, seconds: float | None) -> bool:
        """Waits at most `seconds`, and returns whether the call finished. Ctrl-C interrupts it."""
        finished = self._unfinished.acquire(timeout=-1 if seconds is None else seconds)
        if finished:
            self._unfinished.release()
        return finished

    def check(self) -> None:
        """Raises what the call raised, without keeping it: its traceback leads back here."""
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None


class _Worker(threading.Thread):
    def __init__(self, workers: "Workers", number: int, first: Future) -> None:
        super().__init__(name=f"salient-worker-{number}", daemon=True)
        self._workers = workers
        self._first: Future | None = first
        self._life = Future(None)

    def run(self) -> None:
        future, self._first = self._first, None
        while future is not None:
            future.run()
            del future  # An idle thread must not keep a batch or a loader alive.
            future = self._workers._queue.get()
        self._life.run()

    def wait(self, deadline: float | None) -> None:
        """Waits for the thread to end, until `deadline`.

        `join` alone would not do: if Ctrl-C interrupts it, it takes a running thread for dead.
        """
        seconds = None if deadline is None else max(0, deadline - time.monotonic())
        if self.is_alive() and self._life.wait(seconds):
            self.join()


def is_worker() -> bool:
    return isinstance(threading.current_thread(), _Worker)


def lock_of(owner: object) -> Any:
    """Returns the reentrant lock of `owner` in this process.

    A forked child gets its own, since the thread that held its parent's lock is gone.
    """
    locks = vars(owner).setdefault("_locks", {})
    return locks.get(os.getpid()) or locks.setdefault(os.getpid(), threading.RLock())


class Workers:
    """These threads run futures in the order of submission, until `stop`."""

    def __init__(
        self, count: int, initialise: Callable[[int], None], timeout: float | None
    ) -> None:
        """Calls `initialise` in each thread, one after another, with the thread's number.

        No wait for a thread to start or to stop is longer than `timeout`.
        """
        self._timeout = timeout
        self._queue: SimpleQueue[Future | None] = SimpleQueue()
        self._threads: list[_Worker] = []
        self._process = os.getpid()
        self._stopped = False
        _all_workers.add(self)
        try:
            for number in range(count):
                first = Future(functools.partial(initialise, number))
                self._threads.append(_Worker(self, number, first))
                self._threads[-1].start()
                if not first.wait(timeout):
                    self._timeout = 0
                    raise RuntimeError(f"worker_init_fn timed out after {timeout} seconds.")
                first.check()
        except BaseException:
            self.stop()
            raise

    def __len__(self) -> int:
        return len(self._threads)

    @property
    def are_running(self) -> bool:
        """This is false after `stop`, and in a forked child, which inherits no threads."""
        return not self._stopped and os.getpid() == self._process

    def submit(self, future: Future) -> None:
        self._queue.put(future)

    def stop(self, timeout: float | None = None) -> None:
        """Ends the threads after the futures that are not cancelled, waiting `timeout` in all."""
        for _ in self._threads:
            self._queue.put(None)
        self._stopped = True
        timeout = self._timeout if timeout is None else timeout
        # The garbage collector may call this in a worker, which must not wait for itself.
        if not is_worker():
            deadline = None if timeout is None else time.monotonic() + timeout
            for thread in self._threads:
                thread.wait(deadline)


_all_workers: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Stops all workers at exit.

    A thread that leaves torch's code while the interpreter shuts down aborts the process.
    """
    for workers in list(_all_workers):
        while not workers._queue.empty():
            with contextlib.suppress(Empty):
                workers._queue.get_nowait()
        workers.stop(_EXIT_TIMEOUT_SECONDS)
