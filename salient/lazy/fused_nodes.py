"""This module defines fused nodes, each of which replaces several nodes of a deferred graph and
computes their result faster."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from salient.lazy import operators
from salient.lazy.indexes import Index
from salient.lazy.nodes import Dropped, Node, Rowwise, Step, activation_of
from salient.lazy.rows import RowBlock, Rows
from salient.nn.backends import Dropout

_NO_DROPOUT = Dropout(None, 0.0)


def may_bypass(node: Node, reader: Node) -> bool:
    """Returns whether `reader` may compute from the node's operands, and skip the node itself."""
    is_wanted = node.is_held or node.is_computed or node.fused is not None
    return not is_wanted and node.modes == reader.modes


class Activated(NamedTuple):
    """This describes a node as a ReLU and dropout that are applied to `x`."""

    x: Node
    slope: float
    dropout: Dropout

    @classmethod
    def find(cls, node: Node) -> "Activated | None":
        if isinstance(node, Dropped):
            (x,) = node.operands
            relu = cls.find(x) if may_bypass(x, node) and node.slope == 1 else None
            if relu is not None and relu.dropout.seed is None:
                return cls(relu.x, relu.slope, node.dropout)
            return cls(x, node.slope, node.dropout)
        if isinstance(node, Rowwise) and node.name in ("relu", "leaky_relu"):
            return cls(node.operands[0], node.options[0] if node.options else 0.0, _NO_DROPOUT)
        return None

    @property
    def description(self) -> list[str]:
        steps = [] if self.slope == 1 else ["leaky ReLU" if self.slope else "ReLU"]
        return steps if self.dropout.seed is None else [*steps, "dropout"]


class Messages(NamedTuple):
    """This describes messages that are each their source's row of `x`, optionally multiplied by a
    weight for each edge and head."""

    x: Node
    weights: Node | None
    sources: Index
    targets: Index
    is_mean: bool = False

    @property
    def heads(self) -> int:
        return 1 if self.weights is None else self.weights.sample.shape[1:].numel()

    @property
    def has_fixed_weights(self) -> bool:
        """Returns whether each edge has at most one weight, and that weight needs no gradient."""
        return self.weights is None or (self.heads == 1 and not self.weights.sample.requires_grad)


class Aggregation(Node):
    """This node gathers, weights and scatters rows, without making a row of features per edge."""

    def __init__(self, original: Node, sample: Tensor, messages: Messages) -> None:
        """Replaces the scatter `original`. Each head sums its own columns of `messages.x`, or all
        of the columns if `sample` is wide enough for that."""
        x, weights = messages.x, messages.weights
        super().__init__(sample, 0, original.size, [x] if weights is None else [x, weights])
        self.messages, self.follows_scatter = messages, True
        self.modes, self.layer = original.modes, original.layer
        self.is_layer_result = original.is_layer_result

    def plan(self, rows: Rows) -> Step:
        x, weights, sources, targets, is_mean = messages = self.messages
        selection, activated = targets.select(rows, self.size), None
        if messages.has_fixed_weights and may_bypass(x, self):
            activated = Activated.find(x)
        source = x if activated is None else activated.x
        needs = [(source, source.rows_for(sources, selection.edges))]
        if weights is not None:
            needs.append((weights, selection.edges))

        def run(block: RowBlock, weighting: RowBlock | None = None) -> Tensor:
            values, dtype = operators.as_matrix(block.values), self.sample.dtype
            ids = block.rows.positions_of(sources.take(selection.edges)).contiguous()
            by_edge = None
            if weighting is not None:
                by_edge = operators.as_matrix(weighting.take(selection.edges)).float()
            if by_edge is not None and not messages.has_fixed_weights:
                width = self.sample.shape[1:].numel() // messages.heads
                out = operators.sum_by_head(values, by_edge, ids, selection, width, dtype)
            else:
                activation = None
                if activated is not None:
                    activation = activation_of(block.rows, activated.slope, activated.dropout)
                by_edge = None if by_edge is None else by_edge.squeeze(1)
                out = operators.sum_neighbors(
                    values, ids, selection, by_edge, activation, is_mean=is_mean, dtype=dtype
                )
            return out if self.sample.dim() == 2 else out.view(self.shape_with(len(out)))

        kind = "mean" if is_mean else "sum"
        if weights is not None:
            kind = f"weighted {kind}" if messages.has_fixed_weights else "sum with learned weights"
        before = [] if activated is None else activated.description
        return Step(selection.targets, needs, run, [*before, kind])


class Product(NamedTuple):
    """This describes the matrix product of the rows of `x` with one weight for all."""

    x: Node
    weight: Node
    is_transposed: bool
    """This is true if the weight is `[in, out]`, as `matmul` takes it, and false if it is `[out,
    in]`, as `linear` does."""


class LinearSum(Node):
    """This node adds up matrix products, other matrices and biases in one block of memory."""

    def __init__(
        self,
        original: Node,
        sample: Tensor,
        size: int,
        products: Sequence[Product],
        addends: Sequence[Node] = (),
        fused: Sequence[str] = (),
    ) -> None:
        factors = [node for product in products for node in product[:2]]
        super().__init__(sample, 0, size, [*factors, *addends])
        self.products, self.addends, self.description = products, addends, fused
        # It casts its factors itself, to the dtype that autocast gave the original.
        self.modes, self.layer = original.modes._replace(autocast_dtype=None), original.layer

    def plan(self, rows: Rows) -> Step:
        needs = [(node, node.all_rows if node.is_constant else rows) for node in self.operands]
        dtype, count = self.sample.dtype, 2 * len(self.products)

        def run(*blocks: RowBlock) -> Tensor:
            pairs = zip(blocks, needs, strict=True)
            given = [_cast(operators.take(block, need), dtype) for block, (_, need) in pairs]
            # Matrices come first, since the sum starts from one if there is no product.
            addends, out = sorted(given[count:], key=Tensor.dim, reverse=True), None
            for product, x, weight in zip(self.products, given[::2], given[1::2], strict=False):
                if out is not None:
                    out.addmm_(x, weight if product.is_transposed else weight.T)
                    continue
                bias = addends.pop() if addends and addends[-1].dim() == 1 else None
                out = operators.linear(x, weight.T if product.is_transposed else weight, bias)
            if out is None:
                first, *addends = addends
                out = first + addends.pop() if addends else first
            for addend in addends:
                out.add_(addend)
            return out

        fused = self.description
        if len(self.products) > 1:
            fused = [*fused, f"{len(self.products)} linear maps into one result"]
        return Step(rows, needs, run, fused)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
