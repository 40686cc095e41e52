"""PyG's overridable hooks, fitted to the three steps. A loader that uses none never comes here.

A user's code runs on the loop's thread, in order, unless `filter_per_worker=True` moves it to the
workers.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from torch_geometric.loader.utils import infer_filter_per_worker
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from salient._checks import warn
from salient.graph.minibatch import MiniBatch
from salient.loader.samplers import engine_of
from salient.pipeline.steps import Steps
from salient.sampling.subgraph import from_pyg, to_pyg

# The batch that this thread is making, since the hooks' signatures have no room for it.
_in_progress: ContextVar[tuple[Any, Steps, MiniBatch]] = ContextVar("salient_batch")


class WorkerShare(enum.Enum):
    """How much of a batch the workers make, when hooks are in use."""

    NOTHING = enum.auto()
    SAMPLING = enum.auto()
    EVERYTHING = enum.auto()


class Hooked:
    """The hooks as a loader has them until a subclass overrides them."""

    def collate_fn(self: Any, index: Any) -> Any:
        """Samples around the seeds at `index`, and unless `filter_per_worker=False` slices too."""
        with _joining(self) as (steps, batch):
            batch.positions = self._plan.read_positions("index", index)
            if engine_of(self._sampler) is None:
                output = self._sample_with_foreign(batch.positions)
            else:
                steps.sample(batch)
                output = to_pyg(batch)
            return self.filter_fn(output) if _filters_in_collate_fn(self) else output

    def filter_fn(self: Any, out: Any) -> Any:
        """Makes the batch from a sampler's output."""
        with _joining(self) as (steps, batch):
            if self.transform_sampler_output is not None:
                out = self.transform_sampler_output(out)
            subgraph = from_pyg(out, self._sampler.edge_permutation, self._topology)
            batch = dataclasses.replace(batch, subgraph=subgraph, metadata=out.metadata, rows={})
            steps.slice(batch)
            steps.pin(batch)
            steps.launch(batch)
            return steps.finish(batch)


def hooks_in_use(loader: Any, has_trainable: bool) -> tuple[WorkerShare, str] | None:
    """The workers' share, and the argument or method that is the reason for it."""
    if engine_of(loader._sampler) is None:
        found = WorkerShare.NOTHING, "a custom neighbor_sampler"
    elif _overrides(loader, "collate_fn"):
        found = WorkerShare.NOTHING, "an overridden collate_fn"
    elif _overrides(loader, "filter_fn"):
        found = WorkerShare.SAMPLING, "an overridden filter_fn"
    elif loader.transform_sampler_output is not None:
        found = WorkerShare.SAMPLING, "transform_sampler_output"
    elif loader.filter_per_worker is False:
        found = WorkerShare.SAMPLING, "filter_per_worker=False"
    else:
        found = None
    if loader.filter_per_worker and (found or loader.transform is not None):
        if not has_trainable:
            return WorkerShare.EVERYTHING, "filter_per_worker=True"
        warn("filter_per_worker=True has no effect: it would leave trainable features stale.")
    return found


def rewrites_samples(loader: Any) -> bool:
    """Whether a user's code may change a sampler's output before it becomes a batch."""
    is_overridden = any(_overrides(loader, hook) for hook in ("collate_fn", "filter_fn"))
    return is_overridden or loader.transform_sampler_output is not None


class HookRoute:
    """Takes the place of `Steps` in an epoch, and reaches them through the loader's hooks."""

    def __init__(self, loader: Any, steps: Steps, share: WorkerShare) -> None:
        self._loader, self._steps, self._share = loader, steps, share
        self.batches_ahead, self.in_lockstep = 0, steps.in_lockstep
        self.end, self.close = steps.end, steps.close
        if share is WorkerShare.EVERYTHING:
            self.batches_ahead = steps.batches_ahead
            self._steps = dataclasses.replace(steps, transfer=None, pinned=None)
            # What the hooks return then travels to the device whole, as the metadata.
            self._delivery = dataclasses.replace(
                steps, build=lambda batch: batch.metadata, transform=None
            )

    def prepare(self, batch: MiniBatch) -> None:
        if self._share is WorkerShare.SAMPLING:
            self._steps.sample(batch)
        elif self._share is WorkerShare.EVERYTHING:
            batch.metadata, batch.subgraph = self._call_hooks(batch), {}
            self._delivery.pin(batch)

    def launch(self, batch: MiniBatch) -> None:
        if self._share is WorkerShare.EVERYTHING:
            self._delivery.launch(batch)

    def finish(self, batch: MiniBatch) -> Any:
        if self._share is WorkerShare.EVERYTHING:
            return self._delivery.finish(batch)
        return self._call_hooks(batch)

    def _call_hooks(self, batch: MiniBatch) -> Any:
        loader = self._loader
        with _working_on(loader, self._steps, batch):
            if self._share is WorkerShare.SAMPLING:
                return loader.filter_fn(to_pyg(batch))
            out = loader.collate_fn(batch.positions.tolist())
            is_raw = isinstance(out, SamplerOutput | HeteroSamplerOutput)
            return loader.filter_fn(out) if is_raw or not _filters_in_collate_fn(loader) else out


def _overrides(loader: Any, hook: str) -> bool:
    return getattr(getattr(loader, hook), "__func__", None) is not getattr(Hooked, hook)


def _filters_in_collate_fn(loader: Any) -> bool:
    given = loader.filter_per_worker
    return bool(infer_filter_per_worker(loader.data) if given is None else given)


def _joining(loader: Any) -> contextlib.AbstractContextManager[tuple[Steps, MiniBatch]]:
    """The batch in progress, or a new one if a hook was called directly."""
    current = _in_progress.get(None)
    if current is not None and current[0] is loader:
        return _working_on(*current)
    loader._warn_if_rebuilt()
    steps = loader._steps(is_epoch=False)[0]
    return _working_on(loader, steps, loader._plan.lone_batch(np.empty(0, np.int64)))


@contextlib.contextmanager
def _working_on(loader: Any, steps: Steps, batch: MiniBatch) -> Iterator[tuple[Steps, MiniBatch]]:
    token = _in_progress.set((loader, steps, batch))
    try:
        yield steps, batch
    finally:
        _in_progress.reset(token)
