"""Making the model that a config names."""

import difflib
import importlib
import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any

import torch

from salient import nn
from salient._checks import brief, size_text, user_path
from salient._system import memory_share
from salient.graph.graph import Graph
from salient.training.config import Config

# No batch of wider rows fits in memory, and counting the bytes of such weights may overflow.
_WIDEST = 2**26


def find_model_class(name: str) -> type[torch.nn.Module]:
    place, colon, class_name = name.rpartition(":")
    module = _import(place) if colon else nn
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, torch.nn.Module)
    }
    if class_name in classes:
        return classes[class_name]
    by_lower = {key.lower(): key for key in classes}
    near = difflib.get_close_matches(class_name.lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower[near[0]]}?" if near else ""
    if colon:
        raise ValueError(f"model.name is {name}, but {place} has no such torch.nn.Module.{hint}")
    raise ValueError(
        f"model.name must be one of {nn.__all__}, or your own class as module:Class or "
        f"file.py:Class, but is {name!r}.{hint}"
    )


def build_model(
    config: Config, graph: Graph, out_channels: int, *, host_copies: int = 1
) -> torch.nn.Module:
    """The host must have the memory for `host_copies` of its weights."""
    kind = find_model_class(config.model.name)
    arguments: dict[str, Any] = {
        "hidden_channels": config.model.hidden_channels,
        "num_layers": len(config.loader.fanout),
        "out_channels": out_channels,
        "dropout": config.model.dropout,
    }
    topology = graph._topology
    if not topology.is_hetero:
        arguments["in_channels"] = _feature_width(graph)
    elif kind.__name__ in nn.__all__ and kind is getattr(nn, kind.__name__):
        raise ValueError(
            f"{kind.__name__} takes a homogeneous graph, but this one has the node types "
            f"{list(topology.num_nodes)}. Name a class of your own as model.name."
        )
    else:
        stores = {key: graph[key] for key in topology.num_nodes}
        arguments["in_channels"] = {k: _feature_width(s) for k, s in stores.items() if "x" in s}
        arguments["metadata"] = list(topology.num_nodes), list(topology.indexes)
    extra = config.model.args or {}
    if repeated := sorted(extra.keys() & arguments.keys()):
        raise ValueError(f"model.args has {repeated[0]}, which the data or another key decides.")
    _check_arguments(kind, arguments, extra)
    if not kind.__module__.startswith(nn.__name__):
        return kind(**arguments, **extra)
    try:
        _check_size(kind, arguments | extra, host_copies)
        return kind(**arguments, **extra)
    except TypeError as error:
        raise ValueError(f"In model.args, {error}") from None


def _check_size(kind: type[torch.nn.Module], arguments: dict[str, Any], copies: int) -> None:
    """Beforehand, since Linux grants too much memory and then kills the process that uses it."""
    width = arguments["hidden_channels"]
    if width < _WIDEST:
        with torch.device("meta"):
            weights = kind(**arguments).parameters()
        if copies * sum(each.nbytes for each in weights) <= memory_share():
            return
    raise MemoryError(
        f"With model.hidden_channels {width}, {kind.__name__} needs more than the "
        f"{size_text(memory_share())} of memory that there is. Lower it."
    )


def _import(place: str) -> ModuleType:
    if not place.endswith(".py"):
        if not all(part.isidentifier() for part in place.split(".")):
            raise ValueError(f"model.name must start with a module or a .py file, not {place!r}.")
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            raise ValueError(
                f"model.name needs {place}, which does not import: {error}. Install it, or name "
                "its file, as in models/mine.py:Net."
            ) from None
    path = user_path(place)
    spec = importlib.util.spec_from_file_location(f"salient_model_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FileNotFoundError(f"model.name names the file {path}, which does not exist.")
    if getattr(sys.modules.get(spec.name), "__file__", None) != spec.origin:
        # PyG's layers look their own module up by its name.
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[spec.name])
        except BaseException as error:
            del sys.modules[spec.name]
            if isinstance(error, ModuleNotFoundError):
                raise ValueError(
                    f"{path} needs {error.name}. Install it, or add its folder to PYTHONPATH."
                ) from None
            raise
    return sys.modules[spec.name]


def _feature_width(store: Any) -> int:
    x = store.x if "x" in store else None
    if x is None or x.ndim != 2:
        raise ValueError(f"The model needs x, with a row per node, but x is {brief(x)}.")
    return int(x.shape[1])


def _check_arguments(kind: type, arguments: dict[str, Any], extra: dict[str, Any]) -> None:
    signature = inspect.signature(kind)
    try:
        signature.bind(**arguments, **extra)
    except TypeError as error:
        unknown = [name for name in extra if name not in signature.parameters]
        near = difflib.get_close_matches(unknown[0], signature.parameters, n=1) if unknown else []
        hint = f" Did you mean model.args.{near[0]}?" if near else ""
        raise ValueError(
            f"{kind.__name__} is made with the keywords {[*arguments, *extra]}, but {error}.{hint}"
        ) from None
