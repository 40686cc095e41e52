"""This module implements `salient.patch`."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.spawn
import os
import sys
from typing import Any, ClassVar

from torch_geometric.nn import MessagePassing

from salient._checks import flag
from salient.patching.loaders import constructors
from salient.patching.models import Adoption
from salient.patching.report import Report
from salient.pipeline.stats import epoch_listeners


def patch(*, models: bool = True) -> "Patch":
    """Makes PyG's loaders and its sampler construct ours, and accelerates PyG models.

    It covers classes that were imported earlier, other libraries' use of them, and subclasses.
    What we do not cover falls back to PyG's own class. A table of what happened goes to stderr at
    exit, and printing the result gives it at any time. A second call takes the place of the first.

    Args:
        models: Whether to pass each outermost model with PyG layers to `salient.accelerate`.
    """
    models = flag("models", models)
    if Patch._current is not None:
        Patch._current.undo()
    return Patch(models)


class Patch:
    """`salient.patch` returns this. As a context manager, it is undone when its block ends."""

    _current: ClassVar["Patch | None"] = None

    def __init__(self, models: bool) -> None:
        self._report, self._undoing = Report(), contextlib.ExitStack()
        for kind, constructor in constructors(self._report).items():
            self._replace(kind, "__init__", constructor)
        if models:
            adoption = Adoption(self._report)
            self._replace(MessagePassing, "__call__", adoption.layer_call())
            self._undoing.callback(adoption.undo)
        prepare = multiprocessing.spawn.get_preparation_data
        self._replace(
            multiprocessing.spawn,
            "get_preparation_data",
            lambda name: prepare(name) | {"salient": _PatchInChild(models)},
        )
        epoch_listeners.append(self._report.add_epoch)
        self._undoing.callback(epoch_listeners.remove, self._report.add_epoch)
        atexit.register(self._print)
        self._undoing.callback(atexit.unregister, self._print)
        Patch._current = self

    def undo(self) -> None:
        """Restores PyG's classes and the models. Loaders that were made meanwhile remain ours."""
        self._undoing.close()
        if Patch._current is self:
            Patch._current = None

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return str(self._report)

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undoing.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._undoing.callback(delattr, owner, name)
        setattr(owner, name, value)

    def _print(self) -> None:
        """Prints the report, but only on the first rank.

        An empty report is left out in a child process, and in a process that has spawned one.
        """
        is_child = multiprocessing.parent_process() is not None
        has_news = not (self._report.is_empty and (is_child or _PatchInChild.was_sent))
        if has_news and os.environ.get("RANK", "0") == "0":
            print(self._report, file=sys.stderr)


class _PatchInChild:
    """Unpickling this applies the patch.

    A spawned process, as under `torch.multiprocessing.spawn`, unpickles it before anything else.
    """

    was_sent = False

    def __init__(self, models: bool) -> None:
        self._models = models

    def __reduce__(self) -> tuple[Any, ...]:
        _PatchInChild.was_sent = True
        return Patch, (self._models,)
