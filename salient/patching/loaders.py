"""This module makes PyG's loaders and its sampler construct ours.

The constructors of PyG's classes are replaced, and not their names. So it does not matter where or
when a class was imported, and subclasses of it are covered too.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch_geometric.loader
import torch_geometric.sampler

import salient.loader
from salient.patching.report import Report
from salient.sampling.sampler import NeighborSampler

# Our classes call some of PyG's constructors, and these PyG modules read their sampler's insides.
_CALLERS_LEFT_ALONE = (
    "salient.loader.",
    "torch_geometric.sampler.",
    "torch_geometric.distributed.",
)


class PatchedSampler(NeighborSampler, torch_geometric.sampler.NeighborSampler):
    """This is our sampler, as a class that a script's `isinstance` takes for PyG's."""


def constructors(report: Report) -> dict[type, Callable[..., None]]:
    """Returns a new `__init__` for each of PyG's classes that we cover."""
    ours = {torch_geometric.sampler.NeighborSampler: PatchedSampler}
    for name in salient.loader.__all__:
        ours[getattr(torch_geometric.loader, name)] = getattr(salient.loader, name)
    return {
        theirs: _constructor(theirs, replacement, report) for theirs, replacement in ours.items()
    }


def _constructor(theirs: Any, ours: Any, report: Report) -> Callable[..., None]:
    original = theirs.__init__
    name = f"{theirs.__module__.split('.')[1]}.{theirs.__name__}"

    @functools.wraps(original)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_CALLERS_LEFT_ALONE):
            label = name if type(self) is theirs else f"{type(self).__name__} ({name})"
            reason = _try_ours(self, theirs, ours, args, kwargs)
            report.add(label, "replaced" if reason is None else f"fell back: {reason}")
            if reason is None:
                return
        original(self, *args, **kwargs)

    return construct


def _try_ours(instance: Any, theirs: Any, ours: Any, args: Any, kwargs: Any) -> str | None:
    """Turns the instance into one of ours, or leaves it as it was and returns the reason."""
    kind: Any = type(instance)
    attributes = dict(vars(instance))
    if kind is not theirs and ours is PatchedSampler:
        return "A subclass of PyG's sampler may rely on its insides."
    try:
        if not issubclass(kind, ours):
            instance.__class__ = ours if kind is theirs else _on_top_of(kind, ours)
        ours.__init__(instance, *args, **kwargs)
    except (TypeError, ValueError, ImportError) as error:
        vars(instance).clear()
        vars(instance).update(attributes)
        object.__setattr__(instance, "__class__", kind)
        return str(error)
    return None


@functools.cache
def _on_top_of(subclass: type, ours: type) -> type:
    """Returns a user's subclass of PyG's loader, with ours between the two."""

    def reduce(self: Any, _: int) -> tuple[Any, ...]:
        state = self.__getstate__() if hasattr(self, "__getstate__") else vars(self)
        return _new_instance, (subclass, ours), state

    members = {"__module__": subclass.__module__, "__reduce_ex__": reduce}
    return type(subclass.__name__, (subclass, ours), members)


def _new_instance(subclass: type, ours: type) -> Any:
    return object.__new__(_on_top_of(subclass, ours))
