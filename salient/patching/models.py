"""This module accelerates the model to which a PyG layer belongs, at the layer's first call."""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.fx import Proxy
from torch.nn import Module

from salient._trees import tree_leaves
from salient.lazy.api import adopt, computes_own_rows, is_accelerated, is_transformed, release
from salient.patching.report import Report


class Adoption:
    """An adoption accelerates each model whose PyG layers are called, and can undo that."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._models: weakref.WeakSet[Module] = weakref.WeakSet()

    def layer_call(self) -> Callable[..., Any]:
        """Returns a `__call__` for PyG's `MessagePassing`."""

        def call(layer: Module, *args: Any, **kwargs: Any) -> Any:
            is_new = not (
                torch.compiler.is_compiling() or is_accelerated(layer) or is_transformed()
            )
            # `to_hetero` traces a model only to build another from copies of its layers.
            if is_new and not any(isinstance(leaf, Proxy) for leaf in tree_leaves((args, kwargs))):
                self._adopt(_outermost_model(layer, sys._getframe(1)))
            return Module.__call__(layer, *args, **kwargs)

        return call

    def undo(self) -> None:
        for model in list(self._models):
            release(model)

    def _adopt(self, model: Module) -> None:
        if not computes_own_rows(model):
            adopt(model)
            self._models.add(model)
            self._report.add(type(model).__name__, "accelerated")


def _outermost_model(layer: Module, frame: FrameType | None) -> Module:
    """Returns the outermost module on the call stack that contains `layer`.

    It reads the stack because any method may be calling the layer, such as `encode` or `inference`.
    """
    model = layer
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, Module) and any(module is model for module in caller.modules()):
                model = caller
        frame = frame.f_back
    return model
