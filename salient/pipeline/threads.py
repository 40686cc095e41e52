"""This module decides how a loader's worker threads start, and how long they live."""

import contextlib
import os
import random
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from salient._checks import brief, integer
from salient._system import usable_cores
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.options import WorkerOptions
from salient.pipeline.workers import Workers


class WorkerSupply:
    """A supply starts the threads of each epoch, or keeps one set from epoch to epoch."""

    def __init__(self) -> None:
        self.cores: list[list[int]] | None = None
        """This lists, for each worker, the cores on which it may run."""
        self.slicing_threads = 1
        self._kept: Workers | None = None
        # Workers that Ctrl-C separated from their epoch still end, with `close` or with this
        # object.
        self._started: weakref.WeakSet[Workers] = weakref.WeakSet()
        weakref.finalize(self, _stop_each, self._started).atexit = False

    @contextlib.contextmanager
    def setting(self, name: str, value: Any) -> Iterator[None]:
        """Sets the attribute `name` to `value` within the block."""
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    def acquire(self, options: WorkerOptions, accelerator: Accelerator | None) -> Workers | None:
        count, keep = options.num_workers, options.persistent_workers
        if count == 0:
            return None
        if keep and self._kept is not None and self._kept.are_running and len(self._kept) == count:
            return self._kept

        def initialise(number: int) -> None:
            if self.cores is not None:
                os.sched_setaffinity(0, self.cores[number])  # 0 is the calling thread.
            if accelerator is not None:
                accelerator.bind_thread()
            if options.worker_init_fn is not None:
                with _generators_restored():
                    options.worker_init_fn(number)

        workers = Workers(count, initialise, options.timeout)
        self._started.add(workers)
        if keep:
            replaced, self._kept = self._kept, workers
            if replaced is not None:
                replaced.stop()
        return workers

    def release(self, workers: Workers, timeout: float | None) -> None:
        if workers is not self._kept:
            workers.stop(timeout)

    def close(self) -> None:
        self._kept = None
        _stop_each(self._started)


def _stop_each(started: Iterable[Workers]) -> None:
    for workers in list(started):
        if workers.are_running:
            workers.stop()


def read_cores(loader_cores: Any, num_workers: int) -> list[list[int]]:
    """Returns each worker's cores: those given, or else an even division of the usable ones."""
    if not hasattr(os, "sched_setaffinity"):
        raise NotImplementedError("enable_cpu_affinity needs Linux.")
    usable = usable_cores()
    if loader_cores is None:
        per_worker = len(usable) // num_workers
        if per_worker == 0:
            raise ValueError(f"There are more workers ({num_workers}) than cores ({len(usable)}).")
        return [usable[i * per_worker : (i + 1) * per_worker] for i in range(num_workers)]
    if not isinstance(loader_cores, Sequence) or len(loader_cores) != num_workers:
        raise ValueError(
            f"loader_cores must have an entry per worker ({num_workers}), but is "
            f"{brief(loader_cores)}."
        )
    groups = [entry if isinstance(entry, Sequence) else [entry] for entry in loader_cores]
    cores = [[integer("loader_cores", core) for core in group] for group in groups]
    if not all(group and set(group) <= set(usable) for group in cores):
        raise ValueError(f"loader_cores must be among the cores {usable}, but is {loader_cores}.")
    return cores


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    """Restores the global random generators after the block.

    A `worker_init_fn` usually seeds its process, which for a thread is the training loop's.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
