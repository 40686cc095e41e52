"""This module implements `train.capture`, which replays each training step as one CUDA graph."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from salient.graph.minibatch import PaddedBatch
from salient.loader.capture import CapturedLoader, require_close
from salient.loader.source import BatchSource
from salient.nn.backends import triton_on_cpu
from salient.training import randomness
from salient.training.learner import Learner

Losses = Callable[[Tensor, Tensor], Tensor]
"""This takes the seeds' outputs and their rows of `y`, and returns a loss for each seed."""


class CapturedSteps:
    """This captures the first training step, and replays it for every later batch."""

    def __init__(self, loader: BatchSource, learner: Learner, losses: Losses) -> None:
        self.batches = CapturedLoader(loader, self._padded_step, has_labels=True)
        self._learner, self._losses = learner, losses
        self._own_seeds = torch.zeros((), dtype=torch.int32, device=learner.device)
        self._weight = torch.zeros((), device=learner.device)

    def step(self, own_seeds: int, weight: float) -> Tensor:
        """Takes an optimiser step, and returns the summed loss of the first `own_seeds` seeds.

        The gradient is that of the sum times `weight`. The batch's other seeds are padding.
        """
        self._own_seeds.fill_(own_seeds)
        self._weight.fill_(weight)
        if self.batches.is_captured:
            return self.batches.replay()
        return self._first_step()

    def _first_step(self) -> Tensor:
        """Captures the step, and checks its first replay against an eager step on that batch."""
        learner, batch = self._learner, self.batches.eager_batch()
        with self._undone(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            expected_loss = self._step(batch, batch.y[: batch.batch_size])
            expected_gradients = learner.flat_gradients()
        with self._undone():
            self.batches.capture()
        loss = self.batches.replay()
        require_close(loss, expected_loss, "loss", learner.precision)
        # After an overflow, the gradient scaler skips the step, so there is nothing to compare.
        if expected_gradients.isfinite().all():
            gradients = learner.flat_gradients()
            require_close(gradients, expected_gradients, "gradients", learner.precision)
        return loss

    def _padded_step(self, batch: PaddedBatch) -> Tensor:
        with triton_on_cpu():
            return self._step(batch, batch.y)

    def _step(self, batch: Any, y: Any) -> Tensor:
        losses = self._losses(self._learner.forward(batch), y)
        is_own = torch.arange(len(losses), device=losses.device) < self._own_seeds
        loss_sum = torch.where(is_own, losses, 0).sum()
        self._learner.step(loss_sum * self._weight)
        return loss_sum.detach()

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """Restores the learner's state and the random generators when the block ends.

        Tensors are restored in place, since a captured graph holds their addresses.
        """
        learner = self._learner
        generators = randomness.generator_states(learner.device)
        # Without detach, a clone would keep its weight's autograd node on the default stream.
        before = {id(tensor): tensor.detach().clone() for tensor in learner.state_tensors()}
        yield
        with torch.no_grad():
            for tensor in learner.state_tensors():
                if id(tensor) in before:
                    tensor.copy_(before[id(tensor)])
                else:  # Adam created this state within the block, and it starts as zeros.
                    tensor.zero_()
        randomness.restore_generators(generators, learner.device)
