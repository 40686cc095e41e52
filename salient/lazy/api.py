"""This module defines `salient.accelerate` and `salient.explain`."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from salient._checks import brief, flag
from salient.lazy.operation import is_deferred, plain
from salient.lazy.report import Explanation
from salient.lazy.tensor import compute
from salient.lazy.trace import Trace, deferring_nothing, may_defer, open_trace
from salient.nn.backends import Memory
from salient.nn.hetero import HeteroModel
from salient.nn.layered import LayeredModel

Model = TypeVar("Model", bound=Module)
_ENTRY = "_salient_entry"
_PICKLE_VERSION = 1
_LEAST_ROWS_WORTH_FUSING, _LEAST_ROWS_WORTH_SKIPPING = 10_000, 2_000
_TRIED_CALLS, _CALLS_BETWEEN_TRIALS = 4, 256


def accelerate(model: Model, *, trim_norm: bool = False) -> Model:
    """Makes a PyG model compute only the rows of its output that are read, and returns it.

    The model keeps its class, its parameters and its `state_dict`. Its results stay the same, apart
    from rounding and dropout's random masks. Whatever is not understood is computed whole, and
    `salient.explain(model)` says where that happened.

    Args:
        model: Any module. It is changed in place.
        trim_norm: Let batch norm in training see only the rows that are needed, which changes its
            statistics. By default it sees every row, so all layers before it are computed whole.
    """
    if not isinstance(model, Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, but was given {brief(model)}.")
    _install(_unwrapped(model), _Acceleration(flag("trim_norm", trim_norm)))
    return model


def adopt(model: Module) -> None:
    """Accelerates a model whose owner has not asked for it.

    Copies and pickles of the model are not accelerated, and calls that are too small to gain run
    unchanged.
    """
    _install(_unwrapped(model), _Adoption(trims_norm=False))


def release(model: Module) -> None:
    """Undoes `adopt`."""
    for module in model.modules():
        if is_accelerated(module) and isinstance(vars(module)[_ENTRY].shared, _Adoption):
            del vars(module)[_ENTRY], vars(module)["_compiled_call_impl"]


def is_accelerated(module: Module) -> bool:
    return vars(module).get(_ENTRY) is not None


def explain(model: Module) -> Explanation:
    """Returns a layer-by-layer report of what the model's last call computed.

    Print the report after the output has been read, since reading is what computes the rows.

    It shows how many of its rows each layer computed, what was fused, and the line of code that
    needed every row, if one did.

    Args:
        model: A model that `salient.accelerate` was given.
    """
    entry = _entry_of(_unwrapped(model)) if isinstance(model, Module) else None
    if entry is None:
        raise ValueError(
            f"explain takes a model that salient.accelerate was given, but got {brief(model)}."
        )
    return entry.shared.explanation


def deferring(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that its tensor operations are deferred, without changing any model."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with Trace().recording():
            return function(*args, **kwargs)

    return call


def read_first_rows(outputs: Mapping[Any, Any], counts: Mapping[Any, int]) -> dict[Any, Any]:
    """Computes the first `counts[key]` rows of each output, all in one pass. An output that has no
    count is computed whole."""
    rows = dict(outputs)
    recorders = [value.recorder for value in outputs.values() if is_deferred(value)]
    with recorders[0].recording() if recorders else contextlib.nullcontext():
        for key, value in outputs.items():
            if isinstance(value, Tensor) and value.dim() > 0:
                rows[key] = value[: counts.get(key)]
    with torch._C.DisableTorchFunctionSubclass():
        compute(filter(is_deferred, rows.values()), "the seeds' rows")
    return {key: plain(value) for key, value in rows.items()}


def computes_own_rows(module: Module) -> bool:
    """Returns whether the module is a built-in model, which trims its layers itself and so has
    nothing to defer."""
    return isinstance(module, LayeredModel | HeteroModel)


class _Acceleration:
    """This holds the settings and the state that all modules of one accelerated model share."""

    def __init__(self, trims_norm: bool) -> None:
        self.trims_norm = trims_norm
        self.explanation = Explanation()
        self._memory = Memory.shared()  # Its blocks last as long as some model does.
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_acceleration, (_PICKLE_VERSION, self.trims_norm)

    def is_worthwhile(self, is_training: bool) -> bool:
        """Returns whether to defer the next call of the whole model."""
        return True

    def trace_for(self, name: str) -> Trace:
        """Returns the trace in which to record a call of the module `name`. Modules that are called
        one after another share a trace, until one of them is called again."""
        reference, called = getattr(self._threads, "latest", (lambda: None, set[str]()))
        trace: Trace | None = reference()
        if trace is None or name in called or "" in (name, *called):
            if trace is not None:
                trace.is_superseded = True
            trace, called = Trace(trims_norm=self.trims_norm), set()
            self._threads.latest, self.explanation = (weakref.ref(trace), called), trace.explanation
        called.add(name)
        return trace


class _Adoption(_Acceleration):
    """This is the state of a model that `adopt` accelerated, which defers only while that pays.

    Recording costs the host some milliseconds, which a small call that skips few rows never wins
    back. After a few such calls the model runs unchanged for a while, and then tries again.
    """

    def __init__(self, trims_norm: bool) -> None:
        super().__init__(trims_norm)
        self._useless_calls = {True: 0, False: 0}
        """This counts the consecutive calls that gained nothing, by the value of `training`."""
        self._was_training: bool | None = None

    def is_worthwhile(self, is_training: bool) -> bool:
        if self._was_training is not None and (layers := self.explanation.layers):
            skipped = sum(layer.total_rows - layer.computed_rows for layer in layers)
            is_small = max(layer.total_rows for layer in layers) < _LEAST_ROWS_WORTH_FUSING
            if not is_small or skipped >= _LEAST_ROWS_WORTH_SKIPPING:
                self._useless_calls[self._was_training] = 0
        self._useless_calls[is_training] += 1
        is_tried = self._useless_calls[is_training] % _CALLS_BETWEEN_TRIALS <= _TRIED_CALLS
        self._was_training = is_training if is_tried else None
        return is_tried


class _Entry:
    """An entry replaces one module's `__call__`, through the attribute that `Module.compile` uses.

    Unlike hooks, it cleans up after any exception, and TorchScript and `torch.fx` do not see it.
    """

    def __init__(self, module: Module, name: str, shared: _Acceleration) -> None:
        self._module, self.name, self.shared = weakref.ref(module), name, shared
        self._is_layer = isinstance(module, MessagePassing)
        # Copies and pickles drop `_compiled_call_impl`. Copying `_ENTRY` runs this again.
        vars(module).update({"_compiled_call_impl": self, _ENTRY: self})

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.shared, _Adoption):
            return type(None), ()
        return _Entry, (self._module(), self.name, self.shared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        assert module is not None
        if torch.compiler.is_compiling() or is_transformed() or computes_own_rows(module):
            return module._call_impl(*args, **kwargs)
        if (trace := open_trace()) is not None:
            return self._call(trace, module, args, kwargs)
        if not may_defer():
            return module._call_impl(*args, **kwargs)
        if self.name == "" and not self.shared.is_worthwhile(module.training):
            with deferring_nothing():
                return module._call_impl(*args, **kwargs)
        trace = self.shared.trace_for(self.name)
        with trace.recording():
            out = self._call(trace, module, args, kwargs)
        return trace.finish(out)

    def _call(self, trace: Trace, module: Module, args: Any, kwargs: Any) -> Any:
        if self._is_layer:
            return trace.call_layer(self.name, module, args, kwargs)
        return module._call_impl(*args, **kwargs)


def _install(model: Module, shared: _Acceleration) -> None:
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "accelerate cannot see into TorchScript. Give it the model before scripting."
        )
    for name, module in model.named_modules():
        # Each module that holds a layer starts a trace, since `model.encode(...)` calls only those.
        has_layer = any(isinstance(submodule, MessagePassing) for submodule in module.modules())
        if has_layer or module is model:
            _Entry(module, name, shared)


def _restore_acceleration(version: int, trims_norm: bool) -> _Acceleration:
    if version > _PICKLE_VERSION:
        raise ValueError(
            f"This accelerated model was pickled in format {version}, but this release of salient "
            f"reads formats up to {_PICKLE_VERSION}. Upgrade salient."
        )
    return _Acceleration(trims_norm)


def _entry_of(model: Module) -> _Entry | None:
    return next(
        (vars(module)[_ENTRY] for module in model.modules() if is_accelerated(module)), None
    )


def _unwrapped(model: Module) -> Module:
    inner: Module = getattr(model, "_orig_mod", model)  # This is how torch.compile holds it.
    return inner.module if isinstance(inner, torch.nn.parallel.DistributedDataParallel) else inner


def is_transformed() -> bool:
    """Returns whether a compiler, a tracer or `torch.func` is active. Nothing is deferred then, so
    that it sees the original model."""
    return bool(
        torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        or torch.autograd.forward_ad._current_level >= 0
    )
