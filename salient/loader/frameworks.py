"""This module adapts loaders to Lightning and Accelerate, which rebuild those they are given."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler

from salient._checks import warn
from salient.graph.minibatch import MiniBatch
from salient.pipeline.plan import EpochPlan

# With these, a plain DataLoader neither forks a process for each of our threads nor refuses.
_WITHOUT_WORKERS = {
    "num_workers": 0,
    "prefetch_factor": None,
    "persistent_workers": False,
    "timeout": 0,
}


def without_plain_batch_sampler(options: dict[str, Any], num_seeds: int) -> dict[str, Any]:
    """Returns `options` with Lightning's `batch_sampler` turned back into plain arguments.

    Lightning's `predict` restates a loader's `batch_size`, `shuffle` and `drop_last` as a wrapped
    `batch_sampler`. Any other `batch_sampler` is left as it is.
    """
    batches = getattr(options.get("batch_sampler"), "_batch_sampler", None)
    if type(batches) is not BatchSampler:
        return options
    order: Any = batches.sampler
    is_shuffled = type(order) is RandomSampler and not order.replacement
    if not (is_shuffled or type(order) is SequentialSampler) or len(order) != num_seeds:
        return options
    plain = {
        "batch_size": batches.batch_size,
        "drop_last": batches.drop_last,
        "shuffle": is_shuffled,
    }
    return options | plain | {"batch_sampler": None}


class KeptByAccelerate(DataLoader[Any]):
    """This base class keeps Accelerate's `prepare` from rebuilding a loader.

    `prepare` returns a loader unchanged if that says it is prepared. Otherwise, and in
    `skip_first_batches`, Accelerate builds a plain `DataLoader` from the loader's `dataset`,
    `batch_sampler` and `collate_fn`, so a kept loader offers those of its own epochs.
    """

    _hidden_from_accelerate: dict[str, Any] | None = None
    """This holds the loader's real values of the attributes that were replaced for Accelerate."""

    @property
    def _own_attributes(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        attributes.update(attributes.pop("_hidden_from_accelerate", {}))
        return attributes

    @property
    def _is_accelerate_prepared(self: Any) -> bool:
        """A loader counts as prepared if Accelerate has no seeds to divide or batches to move."""
        accelerate = sys.modules.get("accelerate")
        if accelerate is None or not accelerate.state.is_initialized():
            return False
        job, source = accelerate.PartialState(), self._source
        is_divided = job.num_processes == 1 or source.order.shard
        if is_divided and (job.device.type == "cpu" or source.device.device is not None):
            if self._hidden_from_accelerate is None:
                planned = _PlannedBatches(source.plan, len(self.dataset))
                shown = _WITHOUT_WORKERS | {"dataset": planned.dataset, "batch_sampler": planned}
                self._hidden_from_accelerate = {name: vars(self)[name] for name in shown}
                vars(self).update(shown)
            return True
        warn(
            "Accelerate's prepare() rebuilds this loader as a plain DataLoader, without its "
            "threads, its shard and the order of its seed. To keep it, pass shard=True and "
            "device=accelerator.device."
        )
        if not self._asked_for_workers:
            vars(self).update(_WITHOUT_WORKERS)
        return False

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass


def telling_accelerate(batches: Iterable[Any], plan: EpochPlan) -> Iterator[Any]:
    """Yields `batches`, and tells Accelerate which is the last of the epoch.

    Accelerate applies the gradients that it has accumulated at that batch.
    """
    gradients = sys.modules["accelerate"].state.GradientState()
    epoch = _AcceleratesView(end_of_dataloader=False, remainder=-1)
    gradients._add_dataloader(epoch)
    try:
        for batch in batches:
            epoch.end_of_dataloader = plan.has_ended
            yield batch
    finally:
        with contextlib.suppress(KeyError, ValueError):  # Its state may have been reset since.
            gradients._remove_dataloader(epoch)


class _AcceleratesView(SimpleNamespace):
    """This stands for a loader in Accelerate's state, which needs a weak reference to it."""


class _Positions(list[int]):
    """This list of the positions of a batch's seeds also carries the batch's plan."""

    planned: MiniBatch


class _Dataset:
    """This dataset passes a batch's positions, with their plan, unchanged to `collate_fn`."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitems__(self, positions: _Positions) -> _Positions:
        return positions


class _PlannedBatches:
    """This batch sampler gives Accelerate's plain `DataLoader` the batches of our own epochs."""

    def __init__(self, plan: EpochPlan, num_seeds: int) -> None:
        self._plan, self.dataset = plan, _Dataset(num_seeds)

    def __len__(self) -> int:
        return len(self._plan)

    def __iter__(self) -> Iterator[_Positions]:
        return telling_accelerate(self._epoch(), self._plan)

    def _epoch(self) -> Iterator[_Positions]:
        batches, progress = self._plan.start_epoch()
        for batch in batches:
            positions = _Positions(batch.positions.tolist())
            positions.planned = batch
            progress.delivered += 1
            yield positions
        progress.is_complete = True
