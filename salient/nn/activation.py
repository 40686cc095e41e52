"""This module holds what runs between layers: dropout that stores no mask, and batch norm that
accepts a padded batch or a single row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import brief
from salient.nn.aggregation import activate
from salient.nn.backends import Activation, Dropout
from salient.nn.padded_norm import normalize


def draw_dropout(p: float, is_training: bool, device: torch.device) -> Dropout:
    """Draws a dropout seed from torch's generator, so that `torch.manual_seed` decides the mask."""
    return Dropout(torch.randint(2**62, (), device=device) if is_training and p > 0 else None, p)


class ReluDropout(torch.nn.Module):
    """This module applies ReLU, which is leaky if `slope` is not 0, and then dropout. It may
    overwrite its input."""

    def __init__(self, p: float, slope: float = 0.0) -> None:
        super().__init__()
        is_number = isinstance(p, int | float | np.floating) and not isinstance(p, bool)
        if not is_number or not 0 <= float(p) <= 1:
            raise ValueError(f"dropout must be a number from 0 to 1, but is {brief(p)}.")
        self.p = float(p)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        return activate(x, self.draw(x.device))

    def draw(self, device: torch.device) -> Activation:
        """Draws a dropout seed, and returns the activation for the next layer's aggregation to
        apply."""
        return Activation(self.slope, draw_dropout(self.p, self.training, device))

    def extra_repr(self) -> str:
        return f"p={self.p}, slope={self.slope}"


class BatchNorm(torch.nn.BatchNorm1d):
    """This batch norm ignores padding, and uses the running statistics for a batch of one row,
    which an epoch's last batch may be."""

    def forward(self, x: Tensor, real_rows: Tensor | None = None) -> Tensor:
        """Normalises `x`, whose rows from `real_rows` on are padding."""
        if self.training and real_rows is not None:
            return self._forward_padded(x, real_rows)
        if self.training and x.size(0) < 2:
            return F.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(x)

    def _forward_padded(self: Any, x: Tensor, real_rows: Tensor) -> Tensor:
        running = self.running_mean, self.running_var
        out: Tensor
        out, mean, variance = normalize(x, self.weight, self.bias, *running, real_rows, self.eps)
        with torch.no_grad():
            are_several, count = real_rows > 1, real_rows.clamp(min=2).float()
            momentum = are_several * self.momentum  # An `if` would make the host wait.
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * count / (count - 1), momentum)
            self.num_batches_tracked.add_(are_several)
        return out


def apply_all(modules: Iterable[torch.nn.Module], x: Tensor, real_rows: Tensor | None) -> Tensor:
    """Applies the modules in turn, as `Sequential` does, and passes `real_rows` to batch norm."""
    for module in modules:
        needs_real_rows = real_rows is not None and isinstance(module, BatchNorm)
        x = module(x, real_rows) if needs_real_rows else module(x)
    return x
