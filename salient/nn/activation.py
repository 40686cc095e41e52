"""What lies between layers: dropout that is cheap on a CPU, and batch norm for any batch."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import brief

_LEVELS = 2**16
_PIECE_SIZE = 2**18  # In elements. A piece and its mask stay in the cache.


class ReluDropout(torch.nn.Module):
    """ReLU, leaky with a `slope`, and then dropout. It overwrites its input.

    On a CPU, torch's dropout draws a double for each element and makes a mask as large as its
    input, which costs more than the layers' matrix products. This draws 16 bits and keeps no mask.
    """

    def __init__(self, p: float, slope: float = 0.0) -> None:
        super().__init__()
        is_number = isinstance(p, int | float | np.floating) and not isinstance(p, bool)
        if not is_number or not 0 <= float(p) <= 1:
            raise ValueError(f"dropout must be a number from 0 to 1, but is {brief(p)}.")
        self.p = float(p)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        dropped_levels = round(self.p * _LEVELS)
        is_eager_cpu = x.is_cpu and not torch.compiler.is_compiling()
        if self.training and is_eager_cpu and 0 < dropped_levels < _LEVELS:
            out: Tensor = _CpuReluDropout.apply(x.contiguous(), dropped_levels, self.slope)
            return out
        x = F.leaky_relu_(x, self.slope) if self.slope else x.relu_()
        return F.dropout(x, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, slope={self.slope}"


class _CpuReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropped_levels: int, slope: float) -> Tensor:
        ctx.scale, ctx.slope = _LEVELS / (_LEVELS - dropped_levels), slope
        # Seeded from torch's generator, so that torch.manual_seed and its state decide the mask.
        bits = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
        for piece in x.view(-1).split(_PIECE_SIZE):
            levels = bits.random_raw(-(-len(piece) // 4)).view(np.uint16)[: len(piece)]
            factors = np.multiply(levels >= dropped_levels, ctx.scale, dtype=np.float32)
            F.leaky_relu_(piece, slope) if slope else piece.relu_()
            piece.mul_(torch.from_numpy(factors))
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The output's sign tells which slope applied, and it is zero wherever it was dropped.
        (out,) = ctx.saved_tensors
        factors = out.detach().sign()
        if ctx.slope:
            F.leaky_relu_(factors, -ctx.slope)
        return factors.mul_(ctx.scale).mul_(gradient), None, None


class BatchNorm(torch.nn.BatchNorm1d):
    """Uses the running statistics for a single row, which an epoch's last batch may be."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.size(0) < 2:
            return F.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(x)
