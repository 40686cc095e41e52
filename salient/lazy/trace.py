"""This module records one pass of an accelerated model, by intercepting every torch function that
the model calls."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from salient._trees import tree_leaves, tree_map_only
from salient.lazy.evaluation import are_saved_tensors_hooked, evaluate
from salient.lazy.index_tracing import IndexTracing
from salient.lazy.nodes import Gather, Known, Node, Scatter
from salient.lazy.operation import (
    CannotDeferError,
    Operation,
    is_deferred,
    plain,
    require,
    with_computed,
)
from salient.lazy.report import Explanation, LayerReport, describe_caller
from salient.lazy.rules import find_rule
from salient.lazy.snapshot import InputSnapshot
from salient.lazy.tensor import DeferredTensor, compute, tensors_in

_PROPERTIES = """device dtype grad grad_fn is_cpu is_cuda is_leaf is_meta is_mkldnn is_mps is_nested
    is_quantized is_sparse is_sparse_csr is_xla is_xpu itemsize layout nbytes ndim requires_grad
    retains_grad shape"""
_METHODS = "__len__ dim element_size get_device is_complex is_floating_point nelement numel size"
# A deferred tensor answers these without computing anything.
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    *(torch.numel, torch.is_floating_point, torch.is_complex, Tensor.ndimension),
}
_WRITING_METHODS = {
    *("__setitem__", "__set__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__imod__"),
    *(
        "__ifloordiv__",
        "__ilshift__",
        "__irshift__",
        "__iadd__",
        "__isub__",
        "__imul__",
        "__idiv__",
    ),
}
_GRADIENT_READERS = {Tensor.register_hook, Tensor.retain_grad, torch.autograd.grad}

_local = threading.local()


def open_trace() -> "Trace | None":
    """Returns the trace of the call that is under way on this thread, if there is one."""
    return getattr(_local, "trace", None)


def may_defer() -> bool:
    """Returns whether operations may be deferred here. They may not in a backward pass, or under
    `checkpoint`, which repeats work in one."""
    is_in_backward = torch._C._current_graph_task_id() != -1
    return not (is_in_backward or getattr(_local, "is_off", False) or are_saved_tensors_hooked())


@contextlib.contextmanager
def deferring_nothing() -> Iterator[None]:
    _local.is_off = True
    try:
        yield
    finally:
        _local.is_off = False


class Trace(TorchFunctionMode):
    """A trace defers each torch function that has a rule, and runs the others at once."""

    def __init__(self, *, trims_norm: bool = False) -> None:
        self.trims_norm, self.is_open = trims_norm, False
        self.is_superseded = False
        """This is true once the model has begun another pass, which must not extend this graph."""
        self.indexes = IndexTracing(weakref.proxy(self))
        self.explanation = Explanation()
        self._layer: LayerReport | None = None
        self._layer_result: Node | None = None
        self._graph_sizes: set[int] = set()
        """These are the numbers of rows seen in tensors that have a row per node or per edge."""
        self._watching: list[weakref.ref[InputSnapshot]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_trivial = func in _METADATA and args and type(args[0]) is not DeferredTensor
        if is_trivial or torch.compiler.is_compiling():
            return func(*args, **kwargs or {})
        return self.dispatch(func, args, kwargs or {})

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def dispatch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Defers a call if a rule covers it, and otherwise computes its arguments and runs it."""
        with torch._C.DisableTorchFunctionSubclass():
            if function in _METADATA and args:
                receiver = args[0]
                is_stale = (
                    plain(receiver) is not receiver and receiver.grad_fn is receiver.own_grad_fn
                )
                return function(receiver.computed if is_stale else receiver, *args[1:], **kwargs)
            tensors = tensors_in((*args, *kwargs.values()))
            stand_ins = self._bring_up_to_date(tensors)
            written = _written_by(function, args, kwargs)
            try:
                return self._defer(function, args, kwargs, tensors, written)
            except CannotDeferError:
                self._prepare_to_run(function, args, stand_ins, written)
        if stand_ins:
            args, kwargs = with_computed(args, kwargs)
        result = self.run(function, args, kwargs)
        for tensor in written:
            if type(tensor) is DeferredTensor:
                with torch._C.DisableTorchFunctionSubclass():
                    tensor.follow_computed()
                result = tensor if result is tensor.computed else result
        return result

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls a function that could not be deferred, on plain tensors."""
        return function(*args, **kwargs)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Intercepts every torch function within the block, even those of plain tensors."""
        outer, was_open = open_trace(), self.is_open
        _local.trace, self.is_open = self, True
        try:
            with self:
                yield
        finally:
            _local.trace, self.is_open = outer, was_open
            if not was_open:
                self.indexes.forget()

    def call_layer(self, name: str, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        """Calls a message passing layer, and notes it for `explain`."""
        layer, outer = LayerReport(name, type(module).__name__), (self._layer, self._layer_result)
        self._layer, self._layer_result = layer, None
        with torch._C.DisableTorchFunction():
            features = (tensor for tensor in tensors_in(_values_of(args[:1])) if tensor.dim() > 0)
            self._graph_sizes.update(map(len, features))
        try:
            out = module._call_impl(*args, **kwargs)
            if self._layer_result is None:  # It aggregates by other means, and so all its rows.
                first = next((leaf for leaf in tree_leaves(out) if isinstance(leaf, Tensor)), None)
                rows = 0 if first is None else first.shape[:1].numel()
                layer.computed_rows = layer.total_rows = rows
        finally:
            self._layer, self._layer_result = outer
        self.explanation.layers.append(layer)
        return out

    def finish(self, out: Any) -> Any:
        """Computes the outputs that have no row for each node, as after pooling or a slice. All
        their rows will be read, and until then they would hold on to the whole batch."""
        leaves = [out] if isinstance(out, Tensor) else tree_leaves(out)
        final = [
            leaf for leaf in leaves if is_deferred(leaf) and leaf.node.size not in self._graph_sizes
        ]
        if final:
            with torch._C.DisableTorchFunctionSubclass():
                compute(self._bring_up_to_date(final), "the model's output")
        if any(plain(leaf) is not leaf for leaf in leaves):
            with torch._C.DisableTorchFunctionSubclass():
                self._bring_up_to_date(leaves)
            return tree_map_only(DeferredTensor, plain, out)
        return out

    def compute_whole(self, nodes: Sequence[Node], cause: str | None) -> list[Tensor]:
        if self._layer is not None and self._layer_result is None and cause is not None:
            self._layer.whole_because = cause
        return evaluate([(node, node.all_rows) for node in nodes], cause)

    def snapshot(self, tensor: Tensor) -> InputSnapshot:
        snapshot = InputSnapshot(tensor)
        if snapshot.is_watching:
            self._watching.append(weakref.ref(snapshot))
        return snapshot

    def known(self, tensor: Tensor, axis: int | None) -> Known:
        """Returns a node for a plain tensor whose rows lie along `axis`."""
        node = Known(self.snapshot(tensor), axis)
        if axis is not None:
            node.indexes = self.indexes.of_tensor(tensor, axis)
        return node

    def note(self, node: Node) -> None:
        """Assigns a new node to the current layer, whose last scatter counts as its result."""
        node.layer = self._layer
        if isinstance(node, Gather) and node.sample.is_floating_point():
            self._graph_sizes.add(node.operands[0].size)
        if isinstance(node, Scatter) and node.name != "replace" and self._layer is not None:
            self._graph_sizes.update((node.size, node.index.length))
            if self._layer_result is not None:
                self._layer_result.is_layer_result = False
            self._layer_result, node.is_layer_result = node, True
            self._layer.total_rows, self._layer.computed_rows = node.size, 0
            self._layer.whole_because = None

    def _bring_up_to_date(self, values: Sequence[Any]) -> list[DeferredTensor]:
        """Finds the deferred tensors among the values, whether computed or not."""
        found = [value for value in values if type(value) is DeferredTensor]
        for tensor in found:
            tensor.catch_up()
            if self.is_open and tensor.recorder.is_superseded:
                compute([tensor], "a later call")
        return found

    def _defer(
        self,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        tensors: list[Any],
        written: list[Any],
    ) -> Any:
        entry = find_rule(function)
        require(entry is not None and kwargs.get("out") is None and may_defer())
        assert entry is not None
        # A custom function must return plain tensors. DDP's copies the model's outputs, though.
        is_in_custom_function = not (
            torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
        )
        require(not is_in_custom_function or entry.name == "clone")
        if "axis" in kwargs:  # torch takes NumPy's name too.
            kwargs = {"dim" if name == "axis" else name: value for name, value in kwargs.items()}
        if not self.is_open:  # Writes to plain tensors are not seen between calls.
            self.indexes.forget()
        if not written:
            return entry.rule(Operation(self, entry.name, function, args, kwargs, tensors))
        target = written[0]
        require(is_deferred(target) and target.aliases.is_one_tensor)
        # Without gradients, a write changes the values of a tensor but not its history.
        require(torch.is_grad_enabled() or not target.requires_grad)
        require(not any(view.name == "expand" for view in target.views))
        options = kwargs | {"inplace": False} if "inplace" in kwargs else kwargs
        operation = Operation(
            self, entry.name, entry.out_of_place or function, args, options, tensors
        )
        operation.written = target
        return entry.rule(operation)

    def _prepare_to_run(
        self, function: Any, args: Any, stand_ins: list[Any], written: list[Any]
    ) -> None:
        if stand_ins:
            name = _name_of(function)
            compute(
                [tensor for tensor in written if type(tensor) is DeferredTensor], name, whole=True
            )
            compute(stand_ins, name)
            if function in _GRADIENT_READERS:
                asked = args[1] if function is torch.autograd.grad else args[:1]
                _require_whole_gradient(asked, name)
        if written:
            self.indexes.forget()
            self._watching = [reference for reference in self._watching if reference() is not None]
            for snapshot in (reference() for reference in self._watching):
                for tensor in written:
                    if snapshot is not None:
                        snapshot.preserve_from(plain(tensor))


def _written_by(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    name = getattr(function, "__name__", "")
    is_in_place = name[-1:] == "_" and (name[-2:] != "__" or name in _WRITING_METHODS)
    if is_in_place or kwargs.get("inplace"):
        return tensors_in(args[:1])
    return tensors_in([kwargs["out"]]) if "out" in kwargs else []


def _values_of(args: Sequence[Any]) -> Sequence[Any]:
    return list(args[0].values()) if args and isinstance(args[0], dict) else args


def _name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", str(function))
    return function.__self__.__name__ if name in ("__get__", "__set__") else name.strip("_")


def _require_whole_gradient(tensors: Any, name: str) -> None:
    for tensor in tree_leaves(tensors):
        if type(tensor) is DeferredTensor and tensor.node.was_cut:
            raise RuntimeError(
                f"{describe_caller(name)} asks for the gradient of a tensor of which an "
                "accelerated model has computed only some rows. Call retain_grad() on the tensor "
                "before you read the model's output."
            )
