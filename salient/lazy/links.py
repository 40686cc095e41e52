"""This module gives a deferred tensor its place in autograd's graph.

Rows that are read bring their own graph. But a custom `autograd.Function`, TorchScript and DDP take
a tensor's `grad_fn` without asking, so a deferred tensor has one that is right if it is ever used.
"""

from typing import Any

import torch
from torch import Tensor

from salient.lazy.evaluation import apart_from_the_caller, evaluate, run_step
from salient.lazy.nodes import Node
from salient.lazy.rows import RowBlock


class Deferral(torch.autograd.Function):
    """This function stands for one deferred operation. Its backward pass computes all rows of that
    operation."""

    @staticmethod
    def forward(ctx: Any, node: Node, out: Any, *operands: Tensor) -> Tensor:
        """Returns the result of calling `out`, or `out` itself if it is the tensor that an in-place
        operation wrote to."""
        ctx.node = node
        ctx.set_materialize_grads(False)
        if isinstance(out, Tensor):
            ctx.mark_dirty(out)
            return out
        result: Tensor = out()
        return result

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor | None) -> tuple[Tensor | None, ...]:
        node, grads = ctx.node, {}
        if grad_output is not None:
            values = evaluate([(operand, operand.all_rows) for operand in node.operands])
            is_differentiable = torch.is_grad_enabled()
            with apart_from_the_caller(), torch.enable_grad():
                # The gradient stops at these views, even if one operand depends on another.
                inputs = {
                    operand: value[...]
                    for operand, value in zip(node.operands, values, strict=True)
                }
                step = node.plan(node.all_rows)
                given = [
                    RowBlock(operand.all_rows, inputs[operand], operand.axis)
                    for operand, _ in step.needs
                ]
                out = run_step(node, step, given)
                inputs = {operand: view for operand, view in inputs.items() if view.requires_grad}
            found = torch.autograd.grad(
                out, list(inputs.values()), grad_output, None, is_differentiable, allow_unused=True
            )
            grads = dict(zip(inputs, found, strict=True))
        return None, None, *(grads.pop(operand, None) for operand in node.operands)


class Overwrite(torch.autograd.Function):
    """This function sends a deferred tensor's gradient to the computed tensor that it stands
    for."""

    @staticmethod
    def forward(ctx: Any, deferred: Tensor, computed: Tensor) -> Tensor:
        ctx.mark_dirty(deferred)
        ctx.set_materialize_grads(False)
        return deferred

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor | None) -> tuple[None, Tensor | None]:
        return None, grad_output


class Adopt(torch.autograd.Function):
    """This function gives computed values the autograd history of a deferred tensor that a custom
    function returned."""

    @staticmethod
    def forward(ctx: Any, deferred: Tensor, values: list[Tensor]) -> Tensor:
        return values[0].detach()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return grad_output, None


class Visit(torch.autograd.Function):
    """This function returns a zero whose backward pass visits a deferred tensor's history, but
    brings it no gradient."""

    @staticmethod
    def forward(ctx: Any, deferred: Tensor) -> Tensor:
        return torch.zeros((), dtype=deferred.dtype, device=deferred.device)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> None:
        return None
