"""Surviving Lightning and Accelerate, which both rebuild the loaders that they are given."""

import sys
from typing import Any

from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from salient._checks import warn


def without_plain_batch_sampler(options: dict[str, Any], num_seeds: int) -> dict[str, Any]:
    """Lightning's `predict` restates a loader's own order as a wrapped `batch_sampler`. This gives
    back the arguments that it stood for."""
    batches = getattr(options.get("batch_sampler"), "_batch_sampler", None)
    if type(batches) is not BatchSampler:
        return options
    order: Any = batches.sampler
    is_shuffled = type(order) is RandomSampler and not order.replacement
    if not (is_shuffled or type(order) is SequentialSampler) or len(order) != num_seeds:
        return options
    own = {"batch_size": batches.batch_size, "drop_last": batches.drop_last, "shuffle": is_shuffled}
    return options | own | {"batch_sampler": None}


class KeptByAccelerate:
    """Accelerate's `prepare` returns a loader as it is if that says it is prepared, and otherwise
    builds a plain `DataLoader` around its `collate_fn`."""

    @property
    def _is_accelerate_prepared(self: Any) -> bool:
        """It is, if Accelerate has neither seeds to divide nor batches to move."""
        accelerate = sys.modules.get("accelerate")
        if accelerate is None or not accelerate.state.is_initialized():
            return False
        job, source = accelerate.PartialState(), self._source
        is_divided = job.num_processes == 1 or source.order.shard
        if is_divided and (job.device.type == "cpu" or source.device.device is not None):
            if accelerate.state.GradientState().num_steps > 1:
                warn(
                    "Accelerate cannot see where this loader's epochs end, so gradients accumulate "
                    "across them. Step the optimiser yourself after an epoch's last batch."
                )
            return True
        warn(
            "Accelerate's prepare() rebuilds this loader as a plain DataLoader, without its "
            "threads, its shard and the order of its seed. To keep it, pass shard=True and "
            "device=accelerator.device."
        )
        if not self._asked_for_workers:  # It would fork a process for each of the threads.
            self.num_workers, self.prefetch_factor = 0, None
        return False

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass
