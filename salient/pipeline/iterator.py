"""The iterator over one epoch."""

import _thread
import threading
import time
from collections.abc import Sized
from typing import Any, Protocol

from salient.pipeline.stats import LoaderStats, profiler_range

END = object()


class Epoch(Protocol):
    def next_batch(self, stats: LoaderStats) -> Any:
        """The next batch, or END. Adds its costs to `stats`."""

    @property
    def is_exhausted(self) -> bool: ...

    def close(self) -> None: ...


class EpochIterator:
    """Closes its epoch after the last batch, on any exception, and when it is dropped.

    Worker threads never refer to it, so that leaving a `for` loop drops it at once.
    """

    def __init__(self, epoch: Epoch, batches: Sized, stats: LoaderStats, started: float) -> None:
        self._epoch: Epoch | None = epoch
        self._batches = batches
        self._stats = stats
        self._started: float | None = started
        self._is_complete = False

    def __iter__(self) -> "EpochIterator":
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        asked = time.perf_counter()
        try:
            batch = END if self._is_complete else self._advance()
        finally:
            now = time.perf_counter()
            if self._started is not None:
                self._stats.wait_seconds += now - asked
                self._stats.elapsed_seconds = now - self._started
        if batch is END:
            self._started = None
            raise StopIteration
        return batch

    def close(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch is not None:
            epoch.close()

    def __del__(self) -> None:
        try:
            self.close()
        except KeyboardInterrupt:
            # Python discards what a finalizer raises, so the Ctrl-C is sent again afterwards.
            threading.Timer(0.01, _thread.interrupt_main).start()

    def __reduce__(self) -> Any:
        raise TypeError("An epoch in progress cannot be pickled or copied. Its loader can.")

    def _advance(self) -> Any:
        epoch = self._epoch
        if epoch is None:
            # Not StopIteration, which would pass a part of an epoch off as the whole.
            raise RuntimeError("This epoch was ended by close() or by an error. Start a new one.")
        try:
            with profiler_range("salient.next"):
                batch = epoch.next_batch(self._stats)
        except BaseException as error:
            self.close()
            if isinstance(error, StopIteration):
                raise RuntimeError("A transform or another hook raised StopIteration.") from error
            raise
        if batch is END or epoch.is_exhausted:
            self._is_complete = True
            self.close()
        return batch
