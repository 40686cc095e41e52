"""These rules defer gathering rows by an index and scattering them by one, which together make
message passing."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import Index as PygIndex

from salient.lazy.indexes import ID_DTYPES, Index, Selection, TensorIndex
from salient.lazy.nodes import Filled, Gather, Scatter
from salient.lazy.operation import Operation, is_deferred, plain, require
from salient.lazy.rules.registry import rule
from salient.lazy.rules.rowwise import first_by_rows
from salient.lazy.tensor import compute


def read(operation: Operation, picked: Any) -> Any:
    """Returns rows that were picked from a tensor, and computes them at once if the model's call
    has ended. If the caller kept them deferred, as predictions, they would hold on to their whole
    batch."""
    if not operation.trace.is_open:
        compute([picked], "a read")
    return plain(picked)


def index_of(operation: Operation, ids: Any, axis: int = 0) -> Index:
    """Returns the `Index` for the vector along `axis` of `ids`. Any other axis of `ids` must repeat
    that vector."""
    ids = ids.as_tensor() if isinstance(ids, PygIndex) else ids
    require(isinstance(ids, Tensor) and ids.dtype in ID_DTYPES and ids.dim() > axis)
    tracing, found = operation.trace.indexes, None
    if is_deferred(ids) and ids.node.axis == axis:
        found = tracing.of_node(ids.node)
    if found is None:
        found = tracing.of_tensor(computed(operation, ids), axis)
    require(found is not None and len(found) == 1)
    assert found is not None
    return found[0]


def gather_rows(operation: Operation, x: Any, axis: int, ids: Any) -> Any:
    """Defers `x.index_select(axis, ids.flatten())`. Negative ids count from the end in `x[ids]`."""
    if not is_deferred(x):
        is_table = isinstance(x, torch.nn.Parameter) and ids.numel() < x.size(axis)
        is_wanted = x.is_floating_point() or is_deferred(ids)
        require(operation.trace.is_open and is_wanted and not is_table)
    allows_negative = operation.name == "__getitem__"
    if ids.dim() > 1 or ids.device != x.device:
        require(is_deferred(x) and allows_negative and ids.device.type in ("cpu", x.device.type))
        ids = computed(operation, ids).flatten().to(x.device)
    index, size = index_of(operation, ids), x.size(axis)
    would_wait = _would_wait(index)
    if allows_negative:
        require(is_deferred(x) or not would_wait)
        if not index.fits(size):
            ids = computed(operation, ids)
            index = index_of(operation, torch.where(ids < 0, ids + size, ids))
    require((would_wait and not allows_negative) or index.fits(size))
    return read(operation, operation.result(Gather(operation.operand(x, axis), index)))


def mask_rows(operation: Operation, x: Any, axis: int, is_kept: Any) -> Any:
    """Defers picking the rows of `x` along `axis` that the boolean vector `is_kept` marks."""
    require(is_deferred(x) or operation.trace.is_open)
    require(len(is_kept) == x.size(axis) and is_kept.device.type in ("cpu", x.device.type))
    source = operation.operand(x, axis)
    mask = operation.trace.indexes.mask_of(operation.operand(is_kept, 0), source)
    return read(operation, operation.result(Gather(source, mask)))


@rule("index_select")
def _index_select(operation: Operation) -> Any:
    x, dim, ids = operation.first(), operation.argument(1, "dim"), operation.argument(2, "index")
    require(type(dim) is int and -x.dim() <= dim < x.dim() and ids.dim() == 1)
    if is_deferred(x) and dim % x.dim() != x.node.axis and not isinstance(x.node, Filled):
        return operation.rowwise(first_by_rows(operation))
    return gather_rows(operation, x, dim % x.dim(), ids)


@rule("scatter_add scatter_reduce index_add")
def _scatter(operation: Operation) -> Any:
    start, dim, ids = (
        operation.first(),
        operation.argument(1, "dim"),
        operation.argument(2, "index"),
    )
    is_by_vector = operation.name == "index_add"
    messages = operation.argument(3, "source" if is_by_vector else "src")
    require(operation.has_deferred and type(dim) is int and -start.dim() <= dim < start.dim())
    axis, reduce = dim % start.dim(), operation.argument(4, "reduce", "sum")
    require(isinstance(messages, Tensor) and operation.kwargs.get("alpha", 1) == 1)
    require(ids.shape == (messages.shape[axis : axis + 1] if is_by_vector else messages.shape))
    includes_start = operation.kwargs.get("include_self", True)

    def combine(start: Tensor, messages: Tensor, selection: Selection) -> Tensor:
        positions = spread(selection.positions, messages, axis)
        if operation_name == "scatter_reduce":
            return start.scatter_reduce(
                axis, positions, messages, reduce, include_self=includes_start
            )
        return start.scatter_add(axis, positions, messages)

    operation_name = operation.name
    name = "scatter_reduce" if operation_name == "scatter_reduce" else "scatter_sum"
    index = index_of(operation, ids, 0 if is_by_vector else axis)
    require(reduce in ("sum", "prod", "mean", "amax", "amin"))
    return operation.result(scatter_node(operation, name, start, messages, axis, index, combine))


@rule("index_copy")
def _index_copy(operation: Operation) -> Any:
    start, dim, ids = (
        operation.first(),
        operation.argument(1, "dim"),
        operation.argument(2, "index"),
    )
    require(operation.has_deferred and type(dim) is int and -start.dim() <= dim < start.dim())
    require(ids.dim() == 1)
    source = operation.argument(3, "source")
    return replace_rows(operation, start, dim % start.dim(), index_of(operation, ids), source)


def replace_rows(operation: Operation, start: Any, axis: int, index: Index, source: Any) -> Any:
    """Defers `start.index_copy(axis, index, source)`."""

    def combine(start: Tensor, rows: Tensor, selection: Selection) -> Tensor:
        return start.index_copy(axis, selection.positions.long(), rows)

    return operation.result(scatter_node(operation, "replace", start, source, axis, index, combine))


def scatter_node(
    operation: Operation,
    name: str,
    start: Any,
    messages: Any,
    axis: int,
    index: Index,
    combine: Any,
) -> Scatter:
    """Returns the node that scatters `messages` into `start`, if their shapes and dtypes agree."""
    require(start.dim() == messages.dim() and messages.size(axis) == index.length)
    require(start.dtype == messages.dtype and start.device == messages.device == index.device)
    require(_would_wait(index) or index.fits(start.size(axis)))
    operands = operation.operand(start, axis), operation.operand(messages, axis)
    require(operands[0].sample.shape == operands[1].sample.shape)
    return Scatter(name, *operands, index, combine)


def spread(ids: Tensor, like: Tensor, axis: int) -> Tensor:
    """Returns a vector of ids, repeated along the other axes of `like`, as `scatter` takes it."""
    shape = [len(ids) if dim == axis else 1 for dim in range(like.dim())]
    return ids.long().view(shape).expand(like.shape)


def computed(operation: Operation, tensor: Any) -> Any:
    """Returns the tensor as a plain one, and computes it first if it is deferred."""
    if is_deferred(tensor):
        compute([tensor], operation.name)
    return plain(tensor)


def _would_wait(index: Index) -> bool:
    """Returns whether checking the ids' range would make the host wait for a GPU. That check is
    then put off until only some of the edges are needed."""
    return type(index) is TensorIndex and index.device.type != "cpu"
