"""What lies between layers: dropout that keeps no mask, and batch norm for any batch."""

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
    """From torch's generator, so that `torch.manual_seed` and its state decide the mask."""
    return Dropout(torch.randint(2**62, (), device=device) if is_training and p > 0 else None, p)


class ReluDropout(torch.nn.Module):
    """ReLU, leaky with a `slope`, and then dropout. It may overwrite its input."""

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
        """For the next layer's aggregation to apply."""
        return Activation(self.slope, draw_dropout(self.p, self.training, device))

    def extra_repr(self) -> str:
        return f"p={self.p}, slope={self.slope}"


class BatchNorm(torch.nn.BatchNorm1d):
    """Uses the running statistics for a single row, which an epoch's last batch may be."""

    def forward(self, x: Tensor, real_rows: Tensor | None = None) -> Tensor:
        """Rows from `real_rows` on are padding."""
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
            momentum = are_several * self.momentum
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * count / (count - 1), momentum)
            self.num_batches_tracked.add_(are_several)
        return out


def apply_all(modules: Iterable[torch.nn.Module], x: Tensor, real_rows: Tensor | None) -> Tensor:
    """As `Sequential` does, but telling batch norm of any padding."""
    for module in modules:
        x = (
            module(x)
            if real_rows is None or not isinstance(module, BatchNorm)
            else module(x, real_rows)
        )
    return x
