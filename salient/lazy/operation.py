"""This module wraps one call of a torch function, with the methods by which a rule turns the call
into nodes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeGuard

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from salient.lazy.index_tracing import IndexTracing
from salient.lazy.nodes import Filled, Known, Node, Rowwise
from salient.lazy.tensor import DeferredTensor, OperationRecorder, compute, map_tensors

_PLAIN_TYPES = (Tensor, torch.nn.Parameter, DeferredTensor)


class Context(OperationRecorder, Protocol):
    """This protocol lists what a rule needs of the `Trace`."""

    is_open: bool
    """This is true while a call of the model is under way."""
    trims_norm: bool
    indexes: IndexTracing

    def known(self, tensor: Tensor, axis: int | None) -> Known: ...

    def note(self, node: Node) -> None: ...


class CannotDeferError(Exception):
    """A rule raises this for a call that it does not cover, which then runs at once."""


def require(condition: object) -> None:
    """Gives up deferring the current call unless the condition holds."""
    if not condition:
        raise CannotDeferError


def is_deferred(value: Any) -> TypeGuard[DeferredTensor]:
    return type(value) is DeferredTensor and value.computed is None


def plain(value: Any) -> Any:
    """Returns the tensor that a computed `DeferredTensor` stands for, and any other value as it
    is."""
    if type(value) is DeferredTensor and value.computed is not None:
        return value.computed
    return value


def with_computed(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the arguments with each computed `DeferredTensor` replaced by its plain tensor."""
    plain_args = map_tensors(plain, tuple(args))
    return plain_args, {key: map_tensors(plain, value) for key, value in kwargs.items()}


class Operation:
    """An operation is one call of a torch function, which a rule tries to defer."""

    def __init__(
        self,
        trace: Context,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        tensors: list[Any],
    ) -> None:
        """`tensors` lists the tensors among the arguments, in their order."""
        self.trace, self.name, self.function = trace, name, function
        self.tensors = [plain(tensor) for tensor in tensors]
        if any(map(operator.is_not, self.tensors, tensors)):
            args, kwargs = with_computed(args, kwargs)
        self.args, self.kwargs = args, kwargs
        self.written: DeferredTensor | None = None
        """If the call works in place, this tensor takes the result."""
        self._made_from: dict[Node, Tensor] = {}

    @property
    def has_deferred(self) -> bool:
        return any(map(is_deferred, self.tensors))

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def first(self) -> Any:
        """Returns the first argument, and gives up deferring unless that is a tensor."""
        require(self.args and self.tensors and self.args[0] is self.tensors[0])
        return self.args[0]

    def operand(self, tensor: Any, axis: int | None) -> Node:
        """Returns the node for an argument whose rows lie along `axis`. If `axis` is None, the
        argument is needed whole."""
        node: Node | None = None
        if is_deferred(tensor):
            if tensor.node.axis == axis:
                node = tensor.node
            elif axis is not None and isinstance(tensor.node, Filled):
                node = tensor.node.along(axis)
            else:
                compute([tensor], self.name)
        else:
            tensor = tensor.as_tensor() if type(tensor) in (EdgeIndex, Index) else tensor
            require(type(tensor) in _PLAIN_TYPES and tensor.layout == torch.strided)
            require(not (tensor.is_meta or tensor.is_nested or tensor.is_quantized))
        if node is None:
            node = self.trace.known(tensor := plain(tensor), axis)
        self._made_from[node] = tensor
        return node

    def rowwise(
        self,
        axes: Sequence[int | None],
        options: tuple[Any, ...] | None = None,
        *,
        name: str | None = None,
        is_view: bool = False,
    ) -> Any:
        """Defers the call as it stands. `axes` has the axis of each tensor's rows, or None.

        The caller has established that no row of the result depends on another row.
        """
        self.require_worthwhile(axes, is_view=is_view)
        operands = [self.operand(*pair) for pair in zip(self.tensors, axes, strict=True)]
        # The call must not hold the tensors, since that would keep them alive.
        function, count = self.function, len(operands)
        if all(map(operator.is_, self.args, self.tensors)) and count <= len(self.args):
            args, kwargs = self.args[count:], self.kwargs

            def call(*tensors: Tensor) -> Any:
                return function(*tensors, *args, **kwargs)
        else:
            args = map_tensors(lambda _: _PLACEHOLDER, tuple(self.args))
            kwargs = {
                key: map_tensors(lambda _: _PLACEHOLDER, value)
                for key, value in self.kwargs.items()
            }

            def call(*tensors: Tensor) -> Any:
                given = iter(tensors)
                filled = map_tensors(lambda _: next(given), args)
                named = {
                    key: map_tensors(lambda _: next(given), value) for key, value in kwargs.items()
                }
                return function(*filled, **named)

        if options is None:
            options = tuple(
                value for value in (*args, *kwargs.values()) if value is not _PLACEHOLDER
            )
        return self.rowwise_with(call, operands, name or self.name, options, is_view=is_view)

    def rowwise_with(
        self,
        call: Callable[..., Any],
        operands: Sequence[Node],
        name: str,
        options: tuple[Any, ...] = (),
        *,
        is_view: bool = False,
    ) -> Any:
        """Defers `call`, which takes a tensor for each operand and treats each row by itself.

        A trial call with zero rows shows the result's dtype and shape, and where its rows lie.
        """
        sizes = {operand.size for operand in operands if not operand.is_constant}
        require(len(sizes) == 1)
        # An empty constant would look like the trial's missing rows.
        require(all(operand.sample.numel() > 0 for operand in operands if operand.is_constant))
        (size,), sample = sizes, self.trial(call, *(operand.sample for operand in operands))
        if sample is operands[0].sample and name != "contiguous":
            return self._made_from[operands[0]]

        def defer(sample: Any, compute: Callable[..., Any], options: tuple[Any, ...]) -> Tensor:
            require(type(sample) is Tensor and sample.layout == torch.strided)
            require(sample.shape.count(0) == 1 and sample.device == operands[0].sample.device)
            axis = sample.shape.index(0)
            node = Rowwise(name, sample, axis, size, operands, compute, options)
            return self.result(node, is_view=is_view)

        if not isinstance(sample, tuple):
            return defer(sample, call, options)
        results = [
            defer(
                element,
                lambda *given, position=position: call(*given)[position],
                (*options, position),
            )
            for position, element in enumerate(sample)
        ]
        return type(sample)(results)

    def trial(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `call` on stand-in arguments, and gives up deferring if that fails. The real call
        then runs at once, and raises its own error if it has one."""
        try:
            return call(*args, **kwargs)
        except (RuntimeError, IndexError, TypeError, ValueError):
            raise CannotDeferError from None

    def require_worthwhile(self, axes: Sequence[int | None], *, is_view: bool = False) -> None:
        """Gives up deferring a call on plain tensors alone, unless it computes on floating-point
        rows within a call of the model. Views of plain tensors cost nothing, and must show later
        writes."""
        if not self.has_deferred:
            rows = [
                tensor for tensor, axis in zip(self.tensors, axes, strict=True) if axis is not None
            ]
            require(self.trace.is_open and not is_view and any(map(Tensor.is_floating_point, rows)))

    def result(self, node: Node, *, is_view: bool = False) -> Tensor:
        """Returns a deferred tensor for the node. For an in-place call, that is `written`."""
        operands = [self._made_from.get(operand) for operand in node.operands]
        # An operand whose rows lie along another axis has been computed by now.
        require(self.written is None or is_deferred(self.written))
        self.trace.note(node)
        if (written := self.written) is None:
            view_of = operands[0] if is_view else None
            require(view_of is None or is_deferred(view_of))
            return DeferredTensor.standing_for(node, self.trace, operands, view_of)  # type: ignore[arg-type]
        require(node.shape == written.shape and node.sample.dtype == written.dtype)
        written.overwrite(node, operands)
        return written


_PLACEHOLDER = torch.empty(0)
