"""This module defines the tensor that stands for rows which have not been computed, and the
function that computes all of it."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from salient._trees import tree_leaves, tree_map_only
from salient.lazy import links
from salient.lazy.evaluation import apart_from_the_caller, run_step
from salient.lazy.nodes import Known, Node, Rowwise, Slice
from salient.lazy.report import describe_caller
from salient.lazy.rows import RowBlock
from salient.lazy.snapshot import InputSnapshot


class OperationRecorder(Protocol):
    """This protocol lists what a deferred tensor needs of the `Trace` that made it."""

    is_superseded: bool

    def dispatch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def compute_whole(self, nodes: Sequence[Node], cause: str | None) -> list[Tensor]: ...

    def snapshot(self, tensor: Tensor) -> InputSnapshot: ...

    def recording(self) -> AbstractContextManager[None]: ...


class DeferredTensor(Tensor):
    """A deferred tensor computes its rows only when they are read.

    Once anything has needed all of it, it passes every operation on to `computed`.
    """

    recorder: OperationRecorder
    node: Node
    aliases: "Aliases"
    views: tuple[Node, ...]
    """These view operations lead to this tensor from the one whose memory it shares."""
    computed: Tensor | None
    own_grad_fn: Any
    """This is the `grad_fn` that this package gave it. Any other comes from a custom function."""

    @classmethod
    def standing_for(
        cls,
        node: Node,
        trace: OperationRecorder,
        operands: Sequence[Tensor | None] = (),
        view_of: "DeferredTensor | None" = None,
    ) -> "DeferredTensor":
        """Makes a deferred tensor for the node. `operands` has the tensor that each of the node's
        operands was made from."""

        def make() -> DeferredTensor:
            like = node.sample
            return Tensor._make_wrapper_subclass(
                cls, node.shape, dtype=like.dtype, device=like.device
            )

        self: DeferredTensor
        self = links.Deferral.apply(node, make, *operands) if _has_history(node) else make()
        self.recorder, self.computed = trace, None
        self._stand_for(node, view_of)
        return self

    def overwrite(self, node: Node, operands: Sequence[Tensor | None]) -> None:
        """Defers an in-place write to this tensor, of which no other tensor may be a view."""
        if _has_history(node):
            links.Deferral.apply(node, self, *operands)
        self.node.set_holder(None)
        self._stand_for(node, None)

    def catch_up(self) -> None:
        """Applies the two changes that `__torch_function__` does not see: a write to a slice that
        was read, and a new `grad_fn` from a custom autograd function."""
        if self.aliases.has_changed_slices:
            compute([self], "a write to some of its rows", whole=True)
        if self.grad_fn is self.own_grad_fn:
            return
        is_copy = self.computed is None and self.node.name == "clone"
        if is_copy and type(self.grad_fn).__name__ == "_DDPSinkBackward":
            self._pass_ddp_sink()
        else:
            compute([self], "a custom autograd function")
            with torch.enable_grad():
                self.computed = links.Adopt.apply(self, [self.computed])
        self.own_grad_fn = self.grad_fn

    def follow_computed(self) -> None:
        """Sends this tensor's gradient to `computed`, whose history an in-place write has
        changed."""
        assert self.computed is not None
        if self.computed.requires_grad and torch.is_grad_enabled():
            links.Overwrite.apply(self, self.computed)
            self.own_grad_fn = self.grad_fn

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        first = args[0] if args and isinstance(args[0], cls) else None
        if first is None:
            first = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls))
        return first.recorder.dispatch(func, args, kwargs or {})

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Computes the deferred arguments of an operation that C++ code calls, and runs it.
        Autograd has seen the operation by then."""
        deferred = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        with torch.overrides.enable_reentrant_dispatch(), torch._C.DisableTorchFunction():
            compute(deferred, str(func), whole=func._schema.is_mutable)
            values = {id(tensor): tensor.computed.detach() for tensor in deferred}  # type: ignore[union-attr]
        plain_args, plain_kwargs = tree_map_only(
            cls, lambda tensor: values[id(tensor)], (args, kwargs or {})
        )
        with torch._C.DisableTorchFunction():
            result = func(*plain_args, **plain_kwargs)
        return next((tensor for tensor in deferred if values[id(tensor)] is result), result)

    def _stand_for(self, node: Node, view_of: "DeferredTensor | None") -> None:
        self.node, self.own_grad_fn = node, self.grad_fn
        self.aliases = Aliases(node) if view_of is None else view_of.aliases
        self.views = () if view_of is None else (*view_of.views, node)
        self.aliases.add(self)
        node.set_holder(self)
        for operand in node.operands:
            operand.uses += 1

    def _pass_ddp_sink(self) -> None:
        """Keeps the tensor deferred through DDP's `_DDPSink`. With `find_unused_parameters`, DDP
        copies the outputs in that function, which does nothing else but whose backward pass must
        run."""
        (source,) = self.node.operands
        with torch.enable_grad():
            operands = source, Known(InputSnapshot(links.Visit.apply(self)), None)
            sample = source.sample.clone().requires_grad_()
            node = Rowwise("", sample, source.axis, source.size, operands, torch.add)
        self.node.set_holder(None)
        self._stand_for(node, None)


class _ComputedSlice(NamedTuple):
    views: tuple[Node, ...]
    values: Tensor
    version: int


class Aliases:
    """This tracks the deferred tensors that would share one tensor's memory, and the slices of it
    that have been read."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self._members: list[weakref.ref[DeferredTensor]] = []
        self._slices: list[_ComputedSlice] = []

    @property
    def members(self) -> list[DeferredTensor]:
        return [member for reference in self._members if (member := reference()) is not None]

    @property
    def is_one_tensor(self) -> bool:
        return not self._slices and len(self.members) == 1

    @property
    def has_changed_slices(self) -> bool:
        slices = self._slices
        return bool(slices) and any(values._version != version for _, values, version in slices)

    def add(self, member: DeferredTensor) -> None:
        self._members.append(weakref.ref(member))

    def add_slice(self, member: DeferredTensor, values: Tensor) -> None:
        member.computed = values
        self._slices.append(_ComputedSlice(member.views, values, values._version))

    def settle(self, values: Tensor) -> None:
        """Makes all members and slices views of the computed `values`, as they would have been
        without deferring."""
        slices, self._slices, replayed = self._slices, [], {self.root: values}
        with apart_from_the_caller(), torch.enable_grad():
            for views, read, version in slices:
                if read._version != version:
                    _replay(views, values, replayed).copy_(read)
            for views, read, _ in slices:
                read.data = _replay(views, values, replayed)
            for member in self.members:
                member.computed = _replay(member.views, values, replayed)
                if member.views and member.node.kept_block() is not None:
                    member.node.was_cut = True  # What read it before does not pass this view.
        self._members = []


def compute(tensors: Iterable[DeferredTensor], operation: str, *, whole: bool = False) -> None:
    """Gives each tensor its `computed`, in one pass over what they have in common.

    Of a slice only its own rows are computed, unless `whole` asks for all that it is a view of.
    """
    wanted: dict[Node, DeferredTensor] = {}
    for tensor in tensors:
        if tensor.computed is None or (whole and tensor.aliases.members):
            is_slice = not whole and any(isinstance(view, Slice) for view in tensor.views)
            wanted[tensor.node if is_slice else tensor.aliases.root] = tensor
    if not wanted:
        return
    trace = next(iter(wanted.values())).recorder
    is_costly = any(node.follows_scatter or node.follows_gather for node in wanted)
    results = trace.compute_whole(list(wanted), describe_caller(operation) if is_costly else None)
    # Slices go first, so that a tensor which is settled along with them takes them in.
    for (node, tensor), values in zip(wanted.items(), results, strict=True):
        if node is not tensor.aliases.root:
            tensor.aliases.add_slice(tensor, values)
    for (node, tensor), values in zip(wanted.items(), results, strict=True):
        if node is tensor.aliases.root:
            with apart_from_the_caller(), torch.enable_grad():
                node.keep(node.all_rows, trace.snapshot(values))
            tensor.aliases.settle(values)


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """Finds the tensors in the values, lists and tuples, in the order of `map_tensors`."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) in (tuple, list):
            found += tensors_in(value)
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Applies the function to each tensor in `value`. It looks within lists and tuples, which is
    where torch's functions take tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)([map_tensors(function, item) for item in value])
    return value


def _has_history(node: Node) -> bool:
    return node.sample.requires_grad and node.modes.has_grad


def _replay(views: Sequence[Node], values: Tensor, replayed: dict[Node, Tensor]) -> Tensor:
    """Applies the view operations to `values`. `replayed` remembers each result, since some
    operations make a copy, as `contiguous` may."""
    for view in views:
        if view not in replayed:
            block = RowBlock.whole(values, view.operands[0].axis)
            replayed[view] = run_step(view, view.plan(view.all_rows), [block])
        values = replayed[view]
    return values
