"""Fitting a user's overridden methods to the three steps. A loader without any never comes here.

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

# The batch that this thread is making, since the hooks' signatures have no room for it.
_in_progress: ContextVar[tuple[Any, Steps, MiniBatch]] = ContextVar("salient_batch")


class WorkerShare(enum.Enum):
    """How much of a batch the workers make, when hooks are in use."""

    NOTHING = enum.auto()
    SAMPLING = enum.auto()
    EVERYTHING = enum.auto()


class HookUse(NamedTuple):
    loader: Any
    share: WorkerShare
    reason: str | None
    """The argument or the method that calls for this, as messages name it."""
    call: Callable[[MiniBatch], Any]
    """It makes what the loop gets, through the user's code."""
    rewrites_samples: bool
    """Whether that code may change the sampler's output."""


class HookRoute:
    """Takes the place of `Steps` in an epoch, and reaches them through the loader's hooks."""

    def __init__(self, steps: Steps, hooks: HookUse) -> None:
        self._steps, self._hooks, self.share = steps, hooks, hooks.share
        self.batches_ahead, self.in_lockstep = 0, steps.in_lockstep
        self.end, self.close, self._watched = steps.end, steps.close, steps
        if self.share is WorkerShare.EVERYTHING:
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
        if self.share is WorkerShare.SAMPLING:
            self._steps.sample(batch)
        elif self.share is WorkerShare.EVERYTHING:
            batch.metadata, batch.subgraph = self._call_hooks(batch), {}
            self._delivery.pin(batch)

    def launch(self, batch: MiniBatch) -> None:
        if self.share is WorkerShare.EVERYTHING:
            self._delivery.launch(batch)

    def finish(self, batch: MiniBatch) -> Any:
        if self.share is WorkerShare.EVERYTHING:
            return self._delivery.finish(batch)
        return self._call_hooks(batch)

    def _call_hooks(self, batch: MiniBatch) -> Any:
        with _working_on(self._hooks.loader, self._steps, batch):
            return self._hooks.call(batch)


def joining(
    loader: Any, index: Any = None
) -> contextlib.AbstractContextManager[tuple[Steps, MiniBatch]]:
    """The batch in progress, or a new one if a hook was called directly."""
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
