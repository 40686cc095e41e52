"""This module computes the learning rate of each step."""

import math
from typing import Any

import torch
from torch import Tensor

from salient.training.config import TrainConfig

# A loss must fall by this fraction to count as lower.
_THRESHOLD = 1e-4


class RateSchedule:
    """This warms the rate up, and then keeps it constant or lowers it by a cosine or on plateaus.

    The state that depends on the loss stays on the device, so that no step waits to read it.
    """

    _least_loss: Tensor
    _stalled: Tensor
    _factor: Tensor

    def __init__(self, options: TrainConfig, device: torch.device) -> None:
        self._options, self._device = options, device
        self.load_state_dict({"steps": 0, "least_loss": math.inf, "stalled": 0.0, "factor": 1.0})

    @property
    def is_constant(self) -> bool:
        return self._options.schedule == "constant" and self._options.warmup_steps == 0

    @property
    def follows_loss(self) -> bool:
        return self._options.schedule == "plateau"

    def next_rate(self, total_steps: int) -> Tensor:
        """Advances by one step, and returns that step's learning rate."""
        options, step = self._options, self._steps
        self._steps += 1
        fraction = min(1, (step + 1) / max(options.warmup_steps, 1))
        if options.schedule == "cosine" and step >= options.warmup_steps:
            progress = (step - options.warmup_steps) / max(total_steps - options.warmup_steps, 1)
            fraction = (1 + math.cos(math.pi * min(progress, 1))) / 2
        return self._factor * (options.learning_rate * fraction)

    def observe(self, loss: Tensor) -> None:
        """Lowers the rate if the loss has stalled. `loss` must be the same on all ranks."""
        if self._steps <= self._options.warmup_steps:
            return
        is_lower = loss < self._least_loss * (1 - _THRESHOLD)
        self._least_loss = torch.where(is_lower, loss, self._least_loss)
        stalled = torch.where(is_lower, 0, self._stalled + 1)
        is_due = stalled > self._options.plateau_steps
        self._factor = torch.where(
            is_due, self._factor * self._options.plateau_factor, self._factor
        )
        self._stalled = torch.where(is_due, 0, stalled)

    def state_dict(self) -> dict[str, Any]:
        numbers = {"least_loss": self._least_loss, "stalled": self._stalled, "factor": self._factor}
        return {"steps": self._steps} | {key: float(value) for key, value in numbers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps: int = state["steps"]
        self._least_loss, self._stalled, self._factor = (
            torch.tensor(state[key], dtype=torch.float32, device=self._device)
            for key in ("least_loss", "stalled", "factor")
        )
