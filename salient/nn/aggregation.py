"""Sums over each target's neighbours that never make a row of features per edge."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.nn.layer_blocks import Block

_UNORDERED = "The models in salient.nn need a batch's edges in the loader's order, by target."


class Neighbours(NamedTuple):
    """A block's edges ascend by target, so each target's sources are one bag of `embedding_bag`."""

    sources: Tensor
    targets: Tensor
    bounds: Tensor
    """Target `t` owns the edges from `bounds[t]` up to `bounds[t + 1]`."""

    @classmethod
    def of(cls, block: Block) -> "Neighbours":
        sources, targets = block.edge_index[0].contiguous(), block.edge_index[1].contiguous()
        torch._assert_async((targets[1:] >= targets[:-1]).all(), _UNORDERED)
        return cls(sources, targets, _bounds(targets, block.size[1]))

    def sum(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """`weights` has an entry per edge."""
        starts = self.bounds[:-1]
        return F.embedding_bag(self.sources, x, starts, mode="sum", per_sample_weights=weights)


def sum_and_own(x: Tensor, block: Block, *, mean: bool) -> tuple[Tensor, Tensor]:
    """For each target, the sum or the mean of its neighbours' rows, and its own row."""
    neighbours = Neighbours.of(block)
    degrees = neighbours.bounds.diff().clamp(min=1).unsqueeze(1) if mean else None
    if x.requires_grad and not torch.compiler.is_compiling():
        pair: tuple[Tensor, Tensor] = _SumAndOwn.apply(x, neighbours, degrees)
        return pair
    total = neighbours.sum(x)
    return total if degrees is None else total.div_(degrees), x[: block.size[1]]


class _SumAndOwn(torch.autograd.Function):
    """Its backward pass is the same sum over the reversed edges, and makes one tensor like `x`.

    Autograd would make three, and fresh memory costs more than the arithmetic.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, neighbours: Neighbours, degrees: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.neighbours, ctx.degrees, ctx.num_sources = neighbours, degrees, len(x)
        total = neighbours.sum(x)
        return total if degrees is None else total.div_(degrees), x[: len(total)]

    @staticmethod
    def backward(ctx: Any, of_total: Tensor, of_own: Tensor) -> tuple[Tensor, None, None]:
        sources, order = ctx.neighbours.sources.sort(stable=True)
        reverse = Neighbours(
            ctx.neighbours.targets[order], sources, _bounds(sources, ctx.num_sources)
        )
        gradient = reverse.sum(
            of_total.contiguous() if ctx.degrees is None else of_total / ctx.degrees
        )
        gradient[: len(of_own)].add_(of_own)
        return gradient, None, None


def _bounds(ascending: Tensor, count: int) -> Tensor:
    ids = torch.arange(count + 1, dtype=ascending.dtype, device=ascending.device)
    return torch.searchsorted(ascending, ids, out_int32=ascending.dtype == torch.int32)
