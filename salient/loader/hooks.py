"""This module fits a user's hooks, such as an overridden `collate_fn`, into a batch's three steps:
prepare, launch and finish. A loader without hooks does not use it.

A user's code runs on the loop's thread, in order, unless `filter_per_worker=True` moves it to the
workers.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from salient.graph.minibatch import MiniBatch
from salient.pipeline.steps import Steps

# This holds the batch that the thread is making, since the hooks' signatures have no room for it.
_in_progress: ContextVar[tuple[Any, Steps, MiniBatch]] = ContextVar("salient_batch")


class WorkerRole(enum.Enum):
    """This says how much of a batch the workers make when hooks are in use."""

    NOTHING = enum.auto()
    SAMPLING = enum.auto()
    EVERYTHING = enum.auto()


class HookUse(NamedTuple):
    """This describes how a user's code takes part in making a loader's batches."""

    loader: Any
    role: WorkerRole
    reason: str | None
    """This names, for messages, the argument or the method that brings the user's code in."""
    call: Callable[[MiniBatch], Any]
    """This runs the user's code on a batch, and returns what the loop gets."""
    rewrites_samples: bool
    """This is true if the user's code may change the sampler's output."""


class HookRoute:
    """This route replaces `Steps` in an epoch, and reaches them through the loader's hooks."""

    def __init__(self, steps: Steps, hooks: HookUse) -> None:
        self._steps, self._hooks, self.role = steps, hooks, hooks.role
        self.batches_ahead, self.in_lockstep = 0, steps.in_lockstep
        self.end, self.close, self._watched = steps.end, steps.close, steps
        if self.role is WorkerRole.EVERYTHING:
            self.batches_ahead = steps.batches_ahead
            self._steps = dataclasses.replace(steps, transfer=None, pinned=None, watch=None)
            # What the hooks return then travels to the device whole, as the metadata.
            self._delivery = dataclasses.replace(
                steps, build=lambda batch: batch.metadata, transform=None
            )

    @property
    def is_stale(self) -> bool:
        return self._watched.is_stale

    def prepare(self, batch: MiniBatch) -> None:
        if self.role is WorkerRole.SAMPLING:
            self._steps.sample(batch)
        elif self.role is WorkerRole.EVERYTHING:
            batch.metadata, batch.subgraph = self._call_hooks(batch), {}
            self._delivery.pin(batch)

    def launch(self, batch: MiniBatch) -> None:
        if self.role is WorkerRole.EVERYTHING:
            self._delivery.launch(batch)

    def finish(self, batch: MiniBatch) -> Any:
        if self.role is WorkerRole.EVERYTHING:
            return self._delivery.finish(batch)
        return self._call_hooks(batch)

    def _call_hooks(self, batch: MiniBatch) -> Any:
        with _working_on(self._hooks.loader, self._steps, batch):
            return self._hooks.call(batch)


def joining(
    loader: Any, index: Any = None
) -> contextlib.AbstractContextManager[tuple[Steps, MiniBatch]]:
    """Returns a context that gives a hook the steps and the batch that are in progress.

    If the user called the hook directly, it gives a new batch.
    """
    current = _in_progress.get(None)
    if current is not None and current[0] is loader:
        return _working_on(*current)
    source = loader._configured_source()
    batch = getattr(index, "planned", None) or source.plan.lone_batch(np.empty(0, np.int64))
    return _working_on(loader, source.steps(loader._describe(), is_epoch=False)[0], batch)


@contextlib.contextmanager
def _working_on(loader: Any, steps: Steps, batch: MiniBatch) -> Iterator[tuple[Steps, MiniBatch]]:
    token = _in_progress.set((loader, steps, batch))
    try:
        yield steps, batch
    finally:
        _in_progress.reset(token)
