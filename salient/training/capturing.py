"""`train.capture`: each training step as one replay."""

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
"""From the seeds' outputs and their rows of `y` to a loss for each."""


class CapturedSteps:
    def __init__(self, loader: BatchSource, learner: Learner, losses: Losses) -> None:
        self.batches = CapturedLoader(loader, self._padded_step, has_labels=True)
        self._learner, self._losses = learner, losses
        self._own_seeds = torch.zeros((), dtype=torch.int32, device=learner.device)
        self._weight = torch.zeros((), device=learner.device)

    def step(self, own_seeds: int, weight: float) -> Tensor:
        """Descends along `weight` times the summed loss of the first `own_seeds`, and returns that
        sum."""
        self._own_seeds.fill_(own_seeds)
        self._weight.fill_(weight)
        if self.batches.is_captured:
            return self.batches.replay()
        return self._first_step()

    def _first_step(self) -> Tensor:
        learner, batch = self._learner, self.batches.eager_batch()
        with self._undone(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            expected_loss = self._step(batch, batch.y[: batch.batch_size])
            expected_gradients = learner.flat_gradients()
        with self._undone():
            self.batches.capture()
        loss = self.batches.replay()
        require_close(loss, expected_loss, "loss", learner.precision)
        if expected_gradients.isfinite().all():  # Or else the step was skipped, to scale anew.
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
        """In place, since a graph holds the addresses."""
        learner = self._learner
        generators = randomness.generator_states(learner.device)
        # Attached, a clone would keep its weight's autograd node, on the default stream.
        before = {id(each): each.detach().clone() for each in learner.state_tensors()}
        yield
        with torch.no_grad():
            for each in learner.state_tensors():  # Adam's start as zeros.
                each.copy_(before[id(each)]) if id(each) in before else each.zero_()
        randomness.restore_generators(generators, learner.device)
