"""This module adds up an epoch's loss and times over the ranks."""

import time

import torch

from salient._ranks import Ranks
from salient.loader.source import BatchSource
from salient.training.history import Tally


class Meter:
    """This holds this rank's loss and times since they were last added to a tally."""

    def __init__(self, loader: BatchSource, device: torch.device) -> None:
        # The sum stays on the device, since reading a loss would make the host wait at every step.
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self._loader = loader
        self._waited = 0.0
        self._added_at = time.perf_counter()

    def add_to(self, tally: Tally, ranks: Ranks) -> None:
        """Adds all ranks' measurements to `tally`, and starts measuring afresh."""
        # Reading the loss waits for the device, so that the time below includes its work.
        own_loss = float(self.loss_sum)
        now, waited = time.perf_counter(), self._loader.stats.wait_seconds
        totals = ranks.start_sum(own_loss, now - self._added_at, waited - self._waited)
        loss_sum, seconds, wait_seconds = totals()
        tally.loss_sum += loss_sum
        tally.seconds += seconds / ranks.count
        tally.wait_seconds += wait_seconds / ranks.count
        self.loss_sum.zero_()
        self._added_at, self._waited = now, waited
