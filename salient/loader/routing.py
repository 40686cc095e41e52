"""Which thread does what. A user's code runs on the consuming thread, in order, unless
`filter_per_worker=True` moves it to the workers."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from salient._checks import warn
from salient.loader.stages import Parcel, Stages
from salient.pipeline.task import Task
from salient.sampling.subgraph import Subgraph


class WorkerShare(enum.Enum):
    """How much of a batch's making the workers do."""

    NOTHING = enum.auto()
    SAMPLING = enum.auto()
    SAMPLING_AND_SLICING = enum.auto()
    EVERYTHING = enum.auto()


class Hooks(NamedTuple):
    """The stages in which a loader runs its user's code."""

    sampling: bool
    slicing: bool
    transform: bool


class Route(NamedTuple):
    prepare: Callable[[Task], Any]
    """On a worker, or ahead of need."""
    deliver: Callable[[Task, Any], Any]
    """On the consuming thread, at the moment of need."""


class Making(NamedTuple):
    loader: Any
    stages: Stages
    task: Task


# The batch that this thread is making, for hooks whose signatures have no room for it.
_making: ContextVar[Making | None] = ContextVar("salient_making", default=None)


def current_making(loader: Any) -> Making | None:
    making = _making.get()
    return making if making is not None and making.loader is loader else None


@contextlib.contextmanager
def making_batch(making: Making) -> Iterator[Making]:
    token = _making.set(making)
    try:
        yield making
    finally:
        _making.reset(token)


def choose_share(hooks: Hooks, filter_per_worker: bool | None, has_trainable: bool) -> WorkerShare:
    if filter_per_worker and any(hooks):
        if not has_trainable:
            return WorkerShare.EVERYTHING
        warn("filter_per_worker=True has no effect: it would leave trainable features stale.")
    if hooks.sampling:
        return WorkerShare.NOTHING
    if hooks.slicing or filter_per_worker is False:
        return WorkerShare.SAMPLING
    return WorkerShare.SAMPLING_AND_SLICING


def route_for(share: WorkerShare, loader: Any, stages: Stages) -> Route:
    def make_through_hooks(task: Task, stages: Stages) -> Any:
        with making_batch(Making(loader, stages, task)):
            out = loader.collate_fn(task.positions.tolist())
            is_raw = isinstance(out, SamplerOutput | HeteroSamplerOutput)
            return loader.filter_fn(out) if is_raw or not loader._filters_in_collate_fn else out

    def make_on_host(task: Task) -> Parcel:
        on_host = dataclasses.replace(stages, transfer=None, pinned=None)
        return stages.pack(make_through_hooks(task, on_host), None)

    def filter_through_hooks(task: Task, subgraph: Subgraph) -> Any:
        with making_batch(Making(loader, stages, task)):
            return loader.filter_fn(subgraph.to_pyg())

    match share:
        case WorkerShare.NOTHING:
            return Route(lambda _: None, lambda task, _: make_through_hooks(task, stages))
        case WorkerShare.SAMPLING:
            return Route(stages.sample, filter_through_hooks)
        case WorkerShare.SAMPLING_AND_SLICING:
            return Route(lambda task: stages.slice(task, stages.sample(task)), stages.finish)
        case WorkerShare.EVERYTHING:
            return Route(make_on_host, stages.finish)
