"""This module computes the dropout mask of `csrc/layers/dropout.h`, which is a hash of a seed, a
row and a column."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class KernelDropout(NamedTuple):
    seed: Tensor | None
    """The seed is an int64 on the device, so that a CUDA graph's replay can draw another. If it is
    None, nothing is dropped."""
    threshold: int
    """An entry is dropped if its 24-bit hash is below this number."""
    scale: float


@triton.jit
def factor(
    seed: tl.tensor, threshold: tl.tensor, scale: float, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    """Returns 0 for each entry that is dropped, and `scale` for each that is kept."""
    bits = tl.load(seed)
    key = _mix((row ^ bits).to(tl.uint32)) + (bits >> 32).to(tl.uint32)
    level = _mix(key + column.to(tl.uint32) * 0x61C88647) >> 8
    return tl.where(level.to(tl.int32) < threshold, 0.0, scale)


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)
