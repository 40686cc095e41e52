"""These rules defer products with `adj_t`, and the operators of torch-sparse, torch-scatter and
pyg-lib.

Most of them rewrite the call as a gather and a scatter, which can be trimmed and fused.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from salient.lazy.indexes import CompressedIndex, Selection
from salient.lazy.nodes import Ids, Node, Step
from salient.lazy.operation import Operation, is_deferred, require
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.rules.graph import index_of, scatter_node, spread
from salient.lazy.rules.registry import add_rule, rule
from salient.lazy.rules.rowwise import dense_product, first_by_rows, other_dims, row_axis
from salient.lazy.tensor import DeferredTensor


def _sparse_product(operation: Operation) -> Any:
    require(len(operation.tensors) == 2)
    (matrix, x), reduce = operation.tensors, operation.argument(2, "reduce", "sum")
    require(matrix is operation.first() and x.layout == torch.strided and x.dim() == 2)
    require(matrix.dim() == 2 and matrix.size(1) == len(x) and matrix.dtype == x.dtype)
    require(not torch.is_autocast_enabled(x.device.type))  # It casts only some of these.
    if matrix.layout == torch.sparse_csr:
        sources, weights = matrix.col_indices(), matrix.values()
        targets = _expanded(operation, matrix.crow_indices(), len(sources))
    else:
        require(matrix.layout == torch.sparse_coo and matrix.is_coalesced())
        (targets, sources), weights = matrix.indices(), matrix.values()
    return _pass_messages(operation, x, sources, targets, weights, len(matrix), reduce)


@rule("matmul mm __matmul__ spmm")
def _product(operation: Operation) -> Any:
    is_sparse = operation.first().layout != torch.strided
    return _sparse_product(operation) if is_sparse else dense_product(operation)


add_rule(torch._C._sparse._sparse_mm, "sparse.mm", _sparse_product)  # type: ignore[attr-defined]


@rule("torch_sparse::spmm_sum torch_sparse::spmm_mean")
def _torch_sparse_product(operation: Operation) -> Any:
    _, offsets, sources, weights, *_, x = operation.args
    require(x.dim() == 2)
    targets, reduce = _expanded(operation, offsets, len(sources)), operation.name.rpartition("_")[2]
    return _pass_messages(operation, x, sources, targets, weights, len(offsets) - 1, reduce)


def _segment_reduce(operation: Operation) -> Any:
    messages, reduce, options = operation.first(), operation.argument(1, "reduce"), operation.kwargs
    require(is_deferred(messages) and options.keys() <= {"offsets", "initial", "reduce"})
    function, initial = operation.function, options.get("initial")

    def combine(messages: Tensor, offsets: Tensor) -> Any:
        return function(messages, reduce, offsets=offsets, initial=initial)

    return _by_segment(operation, messages, options.get("offsets"), reduce, initial or 0, combine)


add_rule(torch._segment_reduce, "segment_reduce", _segment_reduce)


@rule("torch_scatter::segment_sum_csr torch_scatter::segment_mean_csr")
def _segment_csr(operation: Operation) -> Any:
    (messages, offsets, out), function = operation.args, operation.function
    require(is_deferred(messages) and out is None)
    reduce = operation.name.split("_")[-2]
    return _by_segment(
        operation,
        messages,
        offsets,
        reduce,
        initial=0,
        combine=lambda *given: function(*given, None),
    )


@rule("torch_scatter::segment_max_csr torch_scatter::segment_min_csr")
def _segment_extreme(operation: Operation) -> Any:
    (messages, offsets, out), function = operation.args, operation.function
    require(is_deferred(messages) and out is None)
    values = _by_segment(
        operation,
        messages,
        offsets,
        reduce="",
        initial=0,
        combine=lambda *given: function(*given, None)[0],
    )
    offsets = offsets.clone()
    return values, _positions(operation, values, lambda whole: function(whole, offsets, None)[1])


@rule("torch_scatter::scatter_max torch_scatter::scatter_min")
def _scatter_extreme(operation: Operation) -> Any:
    (messages, ids, dim, out, size), function = operation.args, operation.function
    require(is_deferred(messages) and out is None and size is not None and ids.dim() == 1)
    require(dim % messages.dim() == 0)
    index = index_of(operation, ids)

    def combine(start: Tensor, messages: Tensor, selection: Selection) -> Any:
        return function(messages, selection.positions.long(), 0, None, len(start))[0]

    def find(whole: Tensor) -> Any:
        targets = spread(index.take(Rows.first(index.length)), whole, 0)
        return function(whole, targets, 0, None, size)[1]

    start = _zeros(operation, messages, size)
    values = operation.result(
        scatter_node(operation, "", start, messages, axis=0, index=index, combine=combine)
    )
    return values, _positions(operation, values, find)


@rule("pyg::softmax_csr")
def _softmax_csr(operation: Operation) -> Any:
    scores, offsets, dim = operation.args
    require(is_deferred(scores) and dim % scores.dim() == 0 and offsets.dim() == 1)
    targets = _expanded(operation, offsets, len(scores))
    with operation.trace.recording():
        return softmax(scores, targets, num_nodes=len(offsets) - 1)


@rule("pyg::segment_matmul")
def _segment_matmul(operation: Operation) -> Any:
    x, offsets, weights = operation.args
    require(is_deferred(x) and x.node.axis == 0 and x.dim() == 2 and x.dtype == weights.dtype)
    operands = operation.operand(x, 0), operation.operand(weights, None)
    sample = operation.trial(torch.matmul, operands[0].sample, operands[1].sample[0])
    return operation.result(_SegmentProduct(sample, operands, offsets.clone(), operation.function))


@rule("repeat_interleave")
def _repeat_interleave(operation: Operation) -> Any:
    x, counts = operation.first(), operation.argument(1, "repeats")
    dim, size = operation.argument(2, "dim"), operation.argument(3, "output_size")
    require(is_deferred(x) and counts is not None)
    if not isinstance(counts, Tensor):
        other_dims(dim, x, row_axis(x))
        return operation.rowwise(first_by_rows(operation))
    require(dim == 0 == x.node.axis and size is not None and counts.shape == x.shape[:1])
    ids = _expanded(operation, torch.nn.functional.pad(counts.cumsum(0), (1, 0)), size)
    return operation.trace.dispatch(Tensor.index_select, (x, 0, ids), {})


class _SegmentProduct(Node):
    """This node multiplies each run of consecutive rows by a separate matrix."""

    def __init__(self, sample: Tensor, operands: Any, offsets: Tensor, multiply: Any) -> None:
        super().__init__(sample, 0, operands[0].size, operands)
        self._offsets, self._multiply = offsets, multiply

    def plan(self, rows: Rows) -> Step:
        def run(x: RowBlock, weights: RowBlock) -> Any:
            offsets = torch.searchsorted(rows.ids(self._offsets.device), self._offsets)
            return self._multiply(x.take(rows).contiguous(), offsets, weights.values)

        x, weights = self.operands
        return Step(rows, [(x, rows), (weights, weights.all_rows)], run)


class _Positions(Node):
    """This node says which message was each target's largest or smallest. PyG never reads it."""

    def __init__(self, values: Node, find: Any) -> None:
        sample = values.sample.detach().long()
        super().__init__(sample, 0, values.size, values.operands[1:])
        self._find = find

    def plan(self, rows: Rows) -> Step:
        (messages,) = self.operands
        needs = [(messages, messages.all_rows)]
        return Step(self.all_rows, needs, lambda block: self._find(block.values))


def _positions(operation: Operation, values: Any, find: Any) -> Tensor:
    return DeferredTensor.standing_for(_Positions(values.node, find), operation.trace)


def _pass_messages(
    operation: Operation,
    x: Any,
    sources: Tensor,
    targets: Any,
    weights: Any,
    size: int,
    reduce: str,
) -> Any:
    require(reduce in ("sum", "mean") and (operation.trace.is_open or is_deferred(x)))
    require(weights is None or weights.dim() == 1)
    with operation.trace.recording():
        messages = x.index_select(0, sources)
        if weights is not None:
            messages = messages * weights.unsqueeze(1)
        return _add_up(messages, targets, size, reduce)


def _add_up(messages: Tensor, targets: Tensor, size: int, reduce: str) -> Tensor:
    start = messages.new_zeros((size, *messages.shape[1:]))
    if reduce == "sum":
        return start.index_add_(0, targets, messages)
    # The count comes first, since `explain` tells of a layer's last scatter.
    count = messages.new_zeros(size).index_add_(0, targets, messages.new_ones(len(messages)))
    total = start.index_add_(0, targets, messages)
    return total / count.clamp(min=1).view(size, *[1] * (total.dim() - 1))


def _by_segment(
    operation: Operation, messages: Any, offsets: Any, reduce: str, initial: Any, combine: Any
) -> Any:
    require(isinstance(offsets, Tensor) and offsets.dim() == 1 and not is_deferred(offsets))
    targets, size = _expanded(operation, offsets, len(messages)), len(offsets) - 1
    if reduce == "sum" and initial == 0:
        with operation.trace.recording():
            return _add_up(messages, targets, size, reduce)

    def combine_selected(start: Tensor, messages: Tensor, selection: Selection) -> Any:
        return combine(messages, selection.grouping[1])

    start, index = _zeros(operation, messages, size), index_of(operation, targets)
    return operation.result(
        scatter_node(operation, "", start, messages, axis=0, index=index, combine=combine_selected)
    )


def _zeros(operation: Operation, like: Tensor, size: int) -> Any:
    return operation.trace.dispatch(Tensor.new_zeros, (like, (size, *like.shape[1:])), {})


def _expanded(operation: Operation, offsets: Tensor, length: int) -> Tensor:
    """Returns a deferred tensor of the ids that `offsets` hold in CSR form. The offsets must cover
    exactly `length` entries."""
    offsets = offsets.to(torch.int64, copy=True)
    require(len(offsets) > 0 and (not offsets.is_cpu or offsets[[0, -1]].tolist() == [0, length]))
    index = CompressedIndex(offsets, length, offsets.device)
    return DeferredTensor.standing_for(Ids(index), operation.trace)
