"""These rules defer functions that rearrange values, make new tensors or pick rows."""

import math
from collections.abc import Sequence
from itertools import accumulate, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient.lazy.indexes import ID_DTYPES, CountingIndex
from salient.lazy.nodes import Concatenation, Filled, Ids, MergedRows, Slice, SplitRows
from salient.lazy.operation import Operation, is_deferred, require
from salient.lazy.rules.graph import computed, gather_rows, index_of, mask_rows, read, replace_rows
from salient.lazy.rules.registry import rule
from salient.lazy.rules.rowwise import first_by_rows, leading, other_dims, row_axis

_ALL = slice(None)
_MOST_DEFERRED_PIECES = 64


@rule(
    """view reshape flatten unflatten squeeze unsqueeze view_as reshape_as expand expand_as
    broadcast_to"""
)
def _reshape(operation: Operation) -> Any:
    x = operation.first()
    require(operation.has_deferred)
    if operation.name.endswith("_as"):  # The other tensor lends only its shape.
        method = getattr(Tensor, operation.name.removesuffix("_as"))
        return operation.trace.dispatch(method, (x, operation.tensors[-1].shape), {})
    require(is_deferred(x) and len(operation.tensors) == 1)
    like = _on_meta(operation)
    require(like.dtype == x.dtype)
    old_axis, size, shape = x.node.axis, x.node.size, like.shape
    if operation.name in ("expand", "broadcast_to"):
        name, axes = "expand", [old_axis + like.dim() - x.dim()]
    else:
        before = math.prod(x.shape[:old_axis])
        name, axes = "reshape", [dim for dim in range(like.dim()) if shape[:dim].numel() == before]
    axis = next((dim for dim in axes if shape[dim] == size), None)
    if axis is None:
        require(name == "reshape")
        return _regroup_rows(operation, shape)
    head, tail = shape[:axis], shape[axis + 1 :]

    def arrange(rows: Tensor) -> Any:
        return getattr(rows, name)((*head, rows.size(old_axis), *tail))

    return operation.rowwise_with(arrange, [operation.operand(x, old_axis)], name, is_view=True)


@rule("transpose swapaxes swapdims permute movedim moveaxis t T mT contiguous detach data")
def _view(operation: Operation) -> Any:
    return operation.rowwise(first_by_rows(operation), is_view=True)


@rule("split chunk tensor_split unbind")
def _split(operation: Operation) -> Any:
    x, position = operation.first(), 1 if operation.name == "unbind" else 2
    require(len(operation.tensors) == 1)
    dim, axis = operation.argument(position, "dim", 0), row_axis(x)
    if operation.name != "unbind" and is_deferred(x) and dim in (axis, axis - x.dim()):
        sizes = [piece.size(axis) for piece in _on_meta(operation)]
        require(sum(sizes) == x.size(axis) and len(sizes) <= _MOST_DEFERRED_PIECES)
        source = operation.operand(x, axis)
        pieces = map(Slice, repeat(source), accumulate(sizes, initial=0), sizes)
        return tuple(operation.result(piece, is_view=True) for piece in pieces)
    dims = other_dims(dim, x, axis)
    return operation.rowwise(first_by_rows(operation), dims, is_view=True)


@rule("flip")
def _flip(operation: Operation) -> Any:
    x = operation.first()
    dims = operation.args[1:] if len(operation.args) > 2 else operation.argument(1, "dims")
    other_dims(dims, x, row_axis(x))
    return operation.rowwise(first_by_rows(operation))


@rule("repeat")
def _repeat(operation: Operation) -> Any:
    x, counts = operation.first(), _sizes(operation.args[1:])
    require(len(counts) >= x.dim() and counts[row_axis(x) - x.dim()] == 1)
    return operation.rowwise(first_by_rows(operation))


@rule("cat concat concatenate stack")
def _join(operation: Operation) -> Any:
    tensors, dim = operation.tensors, operation.argument(1, "dim", 0)
    require(tensors and type(dim) is int)
    # A plain edge_index does not show that its edges lie along the second axis.
    are_ids = tensors[0].dtype in ID_DTYPES and operation.has_deferred
    lead = leading(list(filter(is_deferred, tensors)) if are_ids else tensors)
    axis = row_axis(lead)
    dims = lead.dim() + 1 if operation.name == "stack" else lead.dim()
    require(-dims <= dim < dims and all(tensor.dim() == lead.dim() for tensor in tensors))
    if operation.name == "stack" or dim % dims != axis:
        return operation.rowwise([axis] * len(tensors), (dim % dims,))
    require(operation.has_deferred)
    operands = [operation.operand(tensor, axis) for tensor in tensors]
    sample = operation.trial(torch.cat, [operand.sample for operand in operands], axis)
    return operation.result(Concatenation(sample, operands))


@rule("__getitem__")
def _getitem(operation: Operation) -> Any:
    x, given = operation.first(), operation.args[1]
    key = [_as_key(item, x) for item in (given if isinstance(given, tuple) else (given,))]
    dims = sum(item is not None and item is not ... for item in key)
    require(x.dim() > 0 and dims <= x.dim() and sum(item is ... for item in key) < 2)
    position = next((position for position, item in enumerate(key) if item is ...), len(key))
    key[position : position + 1] = [_ALL] * (x.dim() - dims)

    places = [position for position, item in enumerate(key) if item is not None]
    picks = [dim for dim, position in enumerate(places) if isinstance(key[position], Tensor)]
    require(len(picks) < 2 and (picks or is_deferred(x)))
    axis = x.node.axis if is_deferred(x) else picks[0]
    rows, rest = key[places[axis]], list(key)
    if isinstance(rows, slice) and rows == _ALL:
        return _pick_columns(operation, key)
    require(picks in ([], [axis]))
    rest[places[axis]] = _ALL
    if isinstance(rows, Tensor):
        is_mask = rows.dtype == torch.bool
        picked = (mask_rows if is_mask else gather_rows)(operation, x, axis, rows)
    elif isinstance(rows, int):
        require(-x.size(axis) <= rows < x.size(axis))
        picked, rest[places[axis]] = _slice(operation, rows % x.size(axis), 1), 0
        return computed(operation, picked)[tuple(rest)]
    else:
        start, stop, step = operation.trial(rows.indices, x.size(axis))
        require(step > 0)
        picked = _slice(operation, start, max(stop - start, 0))
        if step > 1:
            rest[places[axis]] = slice(None, None, step)
            return computed(operation, picked)[tuple(rest)]
    if isinstance(rows, Tensor) and rows.dim() > 1:
        shape = (*picked.shape[:axis], *rows.shape, *picked.shape[axis + 1 :])
        picked = operation.trace.dispatch(Tensor.reshape, (picked, shape), {})
        rest[places[axis] : places[axis] + 1] = [_ALL] * rows.dim()
    if all(item == _ALL for item in rest):
        return picked
    return operation.trace.dispatch(Tensor.__getitem__, (picked, tuple(rest)), {})


@rule("__setitem__")
def _setitem(operation: Operation) -> None:
    """Defers `x[rows] = value`, by which layers treat each node type in turn."""
    (x, given, value), written = operation.args, operation.written
    require(written is not None and x.node.axis == 0)
    is_by_value = isinstance(given, Tensor) and given.dtype == torch.bool and given.shape == x.shape
    if is_by_value and isinstance(value, int | float):  # As in `x[x.isnan()] = 0`.
        operands = operation.operand(x, 0), operation.operand(given, 0)
        operation.rowwise_with(lambda rows, mask: rows.masked_fill(mask, value), operands, "")
        return
    rows, *rest = (_as_key(item, x) for item in (given if isinstance(given, tuple) else (given,)))
    require(
        len(rest) < x.dim()
        and all(item is ... or (isinstance(item, slice) and item == _ALL) for item in rest)
    )
    if isinstance(rows, slice):
        start, stop, step = operation.trial(rows.indices, len(x))
        rows = torch.arange(start, max(start, stop), step, device=x.device)
    require(isinstance(rows, Tensor) and rows.dim() == 1 and rows.device == x.device)
    is_mask = rows.dtype == torch.bool
    require(not is_mask or len(rows) == len(x))
    if is_mask and isinstance(value, int | float):
        operands = operation.operand(x, 0), operation.operand(rows, 0)
        shape = (-1, *[1] * (x.dim() - 1))
        operation.rowwise_with(
            lambda block, mask: block.masked_fill(mask.view(shape), value), operands, ""
        )
        return
    require(isinstance(value, Tensor))
    if is_mask:
        source = operation.operand(x, 0)
        row_mask = operation.trace.indexes.mask_of(operation.operand(rows, 0), source)
        index = row_mask.as_index(x.device)
    else:
        index = index_of(operation, rows)
        require(index.fits(len(x)))
    replace_rows(operation, x, axis=0, index=index, source=value)


@rule("narrow select")
def _narrow(operation: Operation) -> Any:
    x, dim = operation.first(), operation.argument(1, "dim")
    require(is_deferred(x) and len(operation.tensors) == 1)
    require(type(dim) is int and -x.dim() <= dim < x.dim())
    dim %= x.dim()
    if operation.name == "select":
        key = (*[_ALL] * dim, operation.argument(2, "index"))
        return operation.trace.dispatch(Tensor.__getitem__, (x, key), {})
    if dim != x.node.axis:
        return operation.rowwise([x.node.axis], is_view=True)
    start, length = operation.argument(2, "start"), operation.argument(3, "length")
    require(0 <= start <= start + length <= x.size(dim))
    return _slice(operation, start, length)


@rule("zeros ones full")
def _fill(operation: Operation) -> Any:
    require(operation.trace.is_open and not operation.tensors)
    shape, value = _shape_and_value(operation, operation.args)
    options = {key: given for key, given in operation.kwargs.items() if key != "fill_value"}
    if operation.name == "full":
        return _filled(operation, torch.full, shape, value, options | {"fill_value": value})
    return _filled(operation, torch.empty, shape, value, options)


@rule("new_empty new_zeros new_ones new_full empty_like zeros_like ones_like full_like")
def _fill_like(operation: Operation) -> Any:
    like, given = operation.first(), operation.args[1:]
    require(operation.trace.is_open or is_deferred(like))
    require(len(operation.tensors) == 1 and like.layout == torch.strided)
    if operation.name.endswith("_like"):
        given = (like.shape, *given)
    shape, value = _shape_and_value(operation, given)
    options = {key: operation.kwargs.get(key) or getattr(like, key) for key in ("dtype", "device")}
    return _filled(operation, torch.empty, shape, value, options)


@rule("new new_tensor rand_like randn_like")
def _make_like(operation: Operation) -> Any:
    """Runs a function that needs only the dtype, device and shape of its first argument, without
    computing that argument."""
    like = operation.first()
    require(is_deferred(like) and len(operation.tensors) == 1)
    hollow = like.node.sample.new_empty(like.shape if operation.name.endswith("_like") else 0)
    return operation.function(hollow, *operation.args[1:], **operation.kwargs)


@rule("arange")
def _arange(operation: Operation) -> Any:
    """Defers `arange(n)`, from which layers make their self-loops."""
    args, kwargs = operation.args, operation.kwargs
    require(operation.trace.is_open and all(type(number) is int for number in args))
    require(len(args) in (1, 2) and args[:-1] in ((), (0,)) and args[-1] >= 0)
    require(kwargs.keys() <= {"dtype", "device"})
    sample = operation.trial(torch.arange, 0, **kwargs)
    require(sample.dtype == torch.int64 and not sample.is_meta)
    return operation.result(Ids(CountingIndex(args[-1], sample.device)))


def _on_meta(operation: Operation) -> Any:
    """Runs the call on the meta device, which shows the result's shape without any values."""
    x = operation.first()
    hollow = torch.empty(x.shape, dtype=x.dtype, device="meta")
    return operation.trial(operation.function, hollow, *operation.args[1:], **operation.kwargs)


def _shape_and_value(operation: Operation, args: Sequence[Any]) -> tuple[tuple[int, ...], Any]:
    require(args and operation.kwargs.keys() <= {"dtype", "device", "fill_value"})
    if "full" not in operation.name:
        return _sizes(args), 1 if "ones" in operation.name else 0
    require(len(args) == 2 or "fill_value" in operation.kwargs)
    return _sizes(args[:1]), operation.kwargs.get("fill_value", args[-1])


def _filled(
    operation: Operation, make: Any, shape: tuple[int, ...], value: Any, options: dict[str, Any]
) -> Any:
    require(shape and shape[0] >= 0 and 0 not in shape[1:])
    sample = operation.trial(make, (0, *shape[1:]), **options)
    require(not sample.is_meta)
    return operation.result(Filled(sample, 0, shape[0], value))


def _regroup_rows(operation: Operation, shape: torch.Size) -> Any:
    """Defers a reshape that merges the row axis with others or splits it, as layers such as HGT do
    with their heads."""
    source = operation.operand(x := operation.first(), x.node.axis)
    require(x.numel() > 0 and shape)
    if shape[0] % math.prod(x.shape[: source.axis + 1]) == 0:
        return operation.result(MergedRows(source, shape), is_view=True)
    # The rows of the source span these dims, of which the longest is taken to count nodes.
    count = next((dim for dim in range(len(shape) + 1) if shape[:dim].numel() == source.size), 0)
    require(source.axis == 0 and count > 0)
    axis = max(range(count), key=shape.__getitem__)
    return operation.result(SplitRows(source, shape, axis), is_view=True)


def _slice(operation: Operation, start: int, length: int) -> Any:
    x = operation.first()
    node = Slice(operation.operand(x, x.node.axis), start, length)
    return read(operation, operation.result(node, is_view=True))


def _pick_columns(operation: Operation, key: list[Any]) -> Any:
    x, used = operation.first(), [item for item in key if isinstance(item, Tensor) or item != _ALL]
    position = next(
        (position for position, item in enumerate(key) if isinstance(item, Tensor)), None
    )
    operands = [operation.operand(x, x.node.axis)]
    if position is not None:
        require(len(used) == 1)
        operands.append(operation.operand(key[position], None))
        before = tuple(key[:position])
        return operation.rowwise_with(lambda rows, ids: rows[(*before, ids)], operands, "")
    is_select = len(used) == 1 and isinstance(key[0], int)
    name, options = ("select", (0, key[0])) if is_select else ("", ())
    if all(item is None for item in used):
        name = "reshape"
    items = tuple(key)
    return operation.rowwise_with(lambda rows: rows[items], operands, name, options, is_view=True)


def _as_key(item: Any, x: Tensor) -> Any:
    """Normalises one entry of a subscript to None, an ellipsis, a number, a slice, a mask or a
    tensor of ids."""
    if isinstance(item, list | range | np.ndarray) and is_deferred(x):
        require(isinstance(item, np.ndarray) or all(map(np.isscalar, item)))
        array = np.asarray(item)
        require(array.ndim == 1 and array.dtype.kind in "ib")
        item = torch.tensor(
            array, dtype=torch.bool if array.dtype == bool else torch.int64, device="cpu"
        )
    if isinstance(item, Tensor):
        require(item.dtype in ID_DTYPES or (item.dtype == torch.bool and item.dim() == 1))
        require(item.dim() > 0 or is_deferred(x))
        return item if item.dim() > 0 else int(item)
    if isinstance(item, slice):  # A bound may be a tensor, which could change later.
        bounds = item.start, item.stop, item.step
        return slice(*(None if bound is None else bound.__index__() for bound in bounds))
    require(
        item is None
        or item is ...
        or (isinstance(item, int | np.integer) and type(item) is not bool)
    )
    return int(item) if isinstance(item, np.integer) else item


def _sizes(args: Sequence[Any]) -> tuple[int, ...]:
    """Returns sizes as a tuple, whether they were given one by one or in one sequence."""
    sizes = tuple(args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args)
    require(all(type(size) is int for size in sizes))
    return sizes
