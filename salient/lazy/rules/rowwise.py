"""These rules defer functions that compute each row of their result from the same row of their
inputs."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.lazy.indexes import ID_DTYPES
from salient.lazy.nodes import Dropped, TrimmedBatchNorm
from salient.lazy.operation import Operation, is_deferred, require
from salient.lazy.rules.registry import rule
from salient.nn.activation import draw_dropout

_MOST_DEFERRED_TABLE_BYTES = 1 << 20


def row_axis(tensor: Any) -> int:
    """Returns the axis along which a tensor's rows lie. For a plain tensor, that is the first."""
    require(tensor.dim() > 0)
    axis: int = tensor.node.axis if is_deferred(tensor) else 0
    return axis


def leading(tensors: Sequence[Any]) -> Any:
    """Returns the tensor whose rows the result should follow, which is the costliest to compute."""

    def cost(tensor: Any) -> tuple[bool, int, bool]:
        node = tensor.node if is_deferred(tensor) else None
        is_of_graph = node is not None and (node.follows_gather or node.follows_scatter)
        return is_of_graph, tensor.numel(), node is not None

    return tensors[0] if len(tensors) == 1 else max(tensors, key=cost)


def broadcast_axes(tensors: Sequence[Any]) -> list[int | None]:
    """Returns the row axis of each of some tensors that broadcast together, or None for one that is
    the same for all rows."""
    require(tensors)
    lead = leading(tensors)
    from_end = row_axis(lead) - lead.dim()
    size = lead.size(from_end)
    return [
        tensor.dim() + from_end
        if tensor.dim() >= -from_end and tensor.size(from_end) == size
        else None
        for tensor in tensors
    ]


def first_by_rows(operation: Operation, axis: int | None = None) -> list[int | None]:
    """Returns the `axes` for `Operation.rowwise` by which the first argument has rows and all other
    tensors are constants. If `axis` is given, the rows must lie along it."""
    first_axis = row_axis(operation.first())
    require(axis in (None, first_axis))
    return [first_axis, *[None] * (len(operation.tensors) - 1)]


def other_dims(dims: Any, tensor: Any, axis: int) -> tuple[int, ...]:
    """Returns a `dim` argument as non-negative numbers, and gives up deferring if the row axis is
    among them."""
    dims = dims if isinstance(dims, tuple | list) else (dims,)
    require(dims and all(type(dim) is int and -tensor.dim() <= dim < tensor.dim() for dim in dims))
    normalised = tuple(dim % tensor.dim() for dim in dims)
    require(axis not in normalised)
    return normalised


@rule(
    """abs absolute acos add addcdiv addcmul asin atan atan2 bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil celu clamp_max clip clone copysign cos cosh div divide elu eq erf erfc exp exp2
    expit expm1 floor floor_divide fmax fmin fmod ge gelu gt hardshrink hardsigmoid hardswish
    hardtanh hypot isfinite isinf isnan le lerp log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor logit logsigmoid lt masked_fill maximum minimum mish mul
    multiply nan_to_num neg negative pow reciprocal relu relu6 remainder round rsqrt rsub selu
    sigmoid sign silu sin sinh softplus softshrink softsign sqrt square sub subtract tan tanh
    tanhshrink threshold true_divide trunc xlogy bfloat16 bool double float half int long
    __and__ __eq__ __floordiv__ __invert__ __mod__ __or__ __pow__ __rdiv__ __rfloordiv__ __rmod__
    __rpow__ __rsub__ __rtruediv__ __xor__"""
)
def _pointwise(operation: Operation) -> Any:
    options = None
    if operation.name == "relu" or operation.kwargs.get("rounding_mode", "") is None:
        options = ()
    return operation.rowwise(broadcast_axes(operation.tensors), options)


@rule("leaky_relu")
def _leaky_relu(operation: Operation) -> Any:
    slope = float(operation.argument(1, "negative_slope", 0.01))
    return operation.rowwise(first_by_rows(operation), (slope,))


@rule("clamp clamp_min")
def _clamp(operation: Operation) -> Any:
    least, most = operation.argument(1, "min"), operation.argument(2, "max")
    if most is not None or isinstance(least, Tensor):
        return _pointwise(operation)
    return operation.rowwise(first_by_rows(operation), (least,), name="at_least")


@rule("where")
def _where(operation: Operation) -> Any:
    require(len(operation.args) + len(operation.kwargs) == 3)
    return _pointwise(operation)


@rule("ne __ne__")
def _unequal(operation: Operation) -> Any:
    """Defers `!=`. It does so even for two plain vectors of ids, such as the ends of the edges,
    since the loader may have counted the self-loops."""
    tensors = operation.tensors
    are_ids = len(tensors) == 2 and all(
        ids.dtype in ID_DTYPES and ids.dim() == 1 for ids in tensors
    )
    if not (are_ids and operation.trace.is_open and tensors[0].shape == tensors[1].shape):
        return _pointwise(operation)
    return operation.rowwise_with(torch.ne, [operation.operand(ids, 0) for ids in tensors], "ne")


@rule("to type type_as cpu cuda")
def _convert(operation: Operation) -> Any:
    x = operation.first()
    require(is_deferred(x))
    others = [
        argument.node.sample if is_deferred(argument) else argument
        for argument in operation.args[1:]
    ]
    sample = operation.trial(operation.function, x.node.sample, *others, **operation.kwargs)
    if sample is x.node.sample or not isinstance(sample, Tensor):
        return x if isinstance(sample, Tensor) else sample
    require(sample.device == x.device)
    dtype, operand = sample.dtype, operation.operand(x, x.node.axis)
    name = "long" if dtype == torch.int64 else "to"
    return operation.rowwise_with(lambda rows: rows.to(dtype, copy=True), [operand], name)


@rule("softmax log_softmax softmin cumsum cumprod logcumsumexp")
def _along_other_dim(operation: Operation) -> Any:
    axes = first_by_rows(operation)
    other_dims(operation.argument(1, "dim"), operation.first(), row_axis(operation.first()))
    return operation.rowwise(axes)


_DIM_ARGUMENTS = {
    "normalize": (2, 1),
    "glu": (1, -1),
    "sort": (1, -1),
    "argsort": (1, -1),
    "topk": (2, -1),
}


@rule(" ".join(_DIM_ARGUMENTS))
def _along_default_dim(operation: Operation) -> Any:
    position, default = _DIM_ARGUMENTS[operation.name]
    x = operation.first()
    other_dims(operation.argument(position, "dim", default), x, row_axis(x))
    return operation.rowwise(first_by_rows(operation))


@rule(
    """sum nansum mean nanmean prod amax amin argmax argmin logsumexp any all
    count_nonzero median norm vector_norm"""
)
def _reduce(operation: Operation) -> Any:
    x, position = operation.first(), 2 if operation.name.endswith("norm") else 1
    dims = other_dims(operation.argument(position, "dim"), x, row_axis(x))
    is_plain = len(operation.args) + len(operation.kwargs) == 2
    return operation.rowwise(first_by_rows(operation), dims if is_plain else (*dims, None))


@rule("var std")
def _spread(operation: Operation) -> Any:
    x, function, options = operation.first(), operation.function, operation.kwargs
    axis, rest = row_axis(x), operation.args[1:]
    dims = other_dims(operation.argument(1, "dim"), x, axis)
    operation.require_worthwhile(first_by_rows(operation))

    def call(rows: Tensor) -> Any:
        if rows.size(axis) > 0:
            return function(rows, *rest, **options)
        # torch warns that no rows have too few degrees of freedom, so it is given one.
        out = function(rows.sum(axis, keepdim=True), *rest, **options)
        dropped = 0 if out.dim() == rows.dim() else sum(dim < axis for dim in dims)
        return out.narrow(axis - dropped, 0, 0)

    return operation.rowwise_with(call, [operation.operand(x, axis)], operation.name)


@rule("max min")
def _extreme(operation: Operation) -> Any:
    return _pointwise(operation) if len(operation.tensors) == 2 else _reduce(operation)


@rule("cosine_similarity pairwise_distance")
def _compare_rows(operation: Operation) -> Any:
    tensors = operation.tensors
    require(len(tensors) == 2 and tensors[0].dim() == tensors[1].dim())
    dim = operation.argument(2, "dim", 1) if operation.name == "cosine_similarity" else -1
    other_dims(dim, tensors[0], row_axis(leading(tensors)))
    return operation.rowwise(broadcast_axes(tensors))


@rule("gather take_along_dim")
def _gather_columns(operation: Operation) -> Any:
    x, position = operation.first(), 1 if operation.name == "gather" else 2
    axis = row_axis(leading(operation.tensors))
    other_dims(operation.argument(position, "dim"), x, axis)
    return operation.rowwise([axis] * len(operation.tensors))


@rule("linear")
def _linear(operation: Operation) -> Any:
    x, weight = operation.first(), operation.argument(1, "weight")
    require(row_axis(x) < x.dim() - 1 and operation.tensors[1] is weight)
    return operation.rowwise(first_by_rows(operation))


@rule("bmm")
def dense_product(operation: Operation) -> Any:
    """Defers a product of dense matrices, or of batches of them."""
    left, tensors = operation.first(), operation.tensors
    require(len(tensors) == 2)
    lead = leading(tensors)
    if row_axis(lead) < lead.dim() - 2:  # Each row is a matrix of its own.
        return operation.rowwise(broadcast_axes(tensors))
    if lead is left or not is_deferred(lead):
        require(row_axis(left) == left.dim() - 2)
        return operation.rowwise([left.dim() - 2, None], name="matmul")
    require(lead.dim() > 1 and row_axis(lead) == lead.dim() - 1)
    return operation.rowwise([None, lead.dim() - 1], name="")


@rule("addmm")
def _addmm(operation: Operation) -> Any:
    require(len(operation.args) == len(operation.tensors) == 3)
    added, left, _ = operation.args
    has_rows = added.dim() == 2 and added.size(0) == left.size(0)
    return operation.rowwise([0 if has_rows else None, 0, None])


@rule("bilinear")
def _bilinear(operation: Operation) -> Any:
    require(len(operation.args) >= 3 and operation.first().dim() > 1)
    return operation.rowwise([0, 0, *[None] * (len(operation.tensors) - 2)])


@rule("gru_cell lstm_cell rnn_tanh_cell rnn_relu_cell")
def _recurrent_cell(operation: Operation) -> Any:
    count = 3 if operation.name == "lstm_cell" else 2
    return operation.rowwise([*[0] * count, *[None] * (len(operation.tensors) - count)])


@rule("lstm gru")
def _recurrent(operation: Operation) -> Any:
    """Defers an LSTM or a GRU for which each row is one sequence, as in jumping knowledge."""
    require(len(operation.args) == 9 and isinstance(operation.args[3], bool))  # It is not packed.
    dropout, is_training, _, is_batch_first = operation.args[5:]
    # On a GPU, cuDNN wants its weights where the module keeps them.
    require(operation.first().is_cpu and not (dropout and is_training))
    states = [1, 1] if operation.name == "lstm" else [1]
    weights = [None] * (len(operation.tensors) - 1 - len(states))
    return operation.rowwise([0 if is_batch_first else 1, *states, *weights])


@rule("einsum")
def _einsum(operation: Operation) -> Any:
    equation, tensors = operation.args[0], operation.tensors
    require(len(tensors) > 1)  # With only one, the result may be a view.
    require(isinstance(equation, str) and "->" in equation and "." not in equation)
    inputs, output = equation.replace(" ", "").split("->")
    subscripts, lead = inputs.split(","), leading(tensors)
    require([len(letters) for letters in subscripts] == [tensor.dim() for tensor in tensors])
    lead_letters = next(
        letters for letters, tensor in zip(subscripts, tensors, strict=True) if tensor is lead
    )
    letter = lead_letters[row_axis(lead)]
    require(letter in output and all(letters.count(letter) < 2 for letters in subscripts))
    return operation.rowwise(
        [letters.index(letter) if letter in letters else None for letters in subscripts]
    )


@rule("layer_norm rms_norm")
def _normalise_last_dims(operation: Operation) -> Any:
    x, shape = operation.first(), operation.argument(1, "normalized_shape")
    require(isinstance(shape, Sequence) and row_axis(x) < x.dim() - len(shape))
    return operation.rowwise(first_by_rows(operation))


@rule("group_norm prelu")
def _by_channel(operation: Operation) -> Any:
    require(operation.first().dim() > 1)
    return operation.rowwise(first_by_rows(operation, 0))


@rule("pad")
def _pad(operation: Operation) -> Any:
    x = operation.first()
    require(row_axis(x) < x.dim() - len(operation.argument(1, "pad")) // 2)
    return operation.rowwise(first_by_rows(operation))


@rule("one_hot")
def _one_hot(operation: Operation) -> Any:
    require(operation.argument(1, "num_classes", -1) > 0)
    return operation.rowwise(first_by_rows(operation))


@rule("embedding")
def _embedding(operation: Operation) -> Any:
    """Defers a lookup in a small, dense embedding table.

    A large table is read at once, which is cheaper than the copy that deferring would need. So is a
    sparse one, whose optimiser would move only the rows that have a gradient.
    """
    require(operation.function is F.embedding)
    ids, table, options = operation.first(), operation.argument(1, "weight"), operation.kwargs
    require(not any(options.get(name) for name in ("max_norm", "scale_grad_by_freq", "sparse")))
    require(operation.trace.is_open and table.nbytes <= _MOST_DEFERRED_TABLE_BYTES)
    operands = [operation.operand(ids, row_axis(ids)), operation.operand(table, None)]
    # The trial has no ids, so it would not notice one that the table lacks.
    is_checkable = ids.is_cpu and not is_deferred(ids) and ids.numel() > 0
    require(not is_checkable or 0 <= ids.min() <= ids.max() < len(table))
    padding = options.get("padding_idx")
    return operation.rowwise_with(
        lambda ids, table: F.embedding(ids, table, padding), operands, "embedding"
    )


@rule("batch_norm")
def _batch_norm(operation: Operation) -> Any:
    require(operation.function is F.batch_norm)
    options, x = operation.kwargs, operation.first()
    if not options["training"]:
        return operation.rowwise(first_by_rows(operation, 0))
    require(operation.trace.trims_norm and is_deferred(x) and x.node.axis == 0 and len(x) > 1)
    affine = [options[name] for name in ("weight", "bias") if options[name] is not None]
    require(options["weight"] is not None or not affine)
    operands = [
        operation.operand(x, 0),
        *(operation.operand(parameter, None) for parameter in affine),
    ]
    channels = x.node.sample.new_ones(x.size(1), dtype=affine[0].dtype if affine else None)
    samples = [operand.sample for operand in operands]
    sample = operation.trial(operation.function, samples[0], channels, channels, *samples[1:])
    running = operation.args[1], operation.args[2]
    node = TrimmedBatchNorm(sample, operands, running, options["momentum"], options["eps"])
    return operation.result(node)


@rule("dropout")
def _dropout(operation: Operation) -> Any:
    x, p = operation.first(), operation.argument(1, "p")
    is_training = operation.argument(2, "training", operation.kwargs.get("train"))
    require(isinstance(p, int | float) and 0 <= p < 1)
    if p == 0 or not is_training:
        return x
    require(x.is_floating_point())
    operation.require_worthwhile(first_by_rows(operation, 0))
    return operation.result(Dropped(operation.operand(x, 0), draw_dropout(p, True, x.device)))
