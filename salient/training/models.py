"""This module builds the model that a config names."""

import difflib
import importlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch_geometric.nn.models.basic_gnn import BasicGNN

from salient import nn
from salient._checks import brief, size_text, user_path
from salient._system import memory_share
from salient.graph.moments import TICKS_PER_DAY
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs
from salient.inference.job import stop_caching
from salient.lazy.api import accelerate, computes_own_rows
from salient.nn.hetero import HeteroGAT, HeteroSAGE
from salient.nn.temporal_sage import EDGE_INPUTS
from salient.training.config import ModelConfig
from salient.training.network import Network
from salient.training.standardizing import Standardizer
from salient.training.tasks.messages import EARLIEST
from salient.training.tasks.task import Task, store_of

# No batch of wider rows fits in memory, and counting the bytes of such weights may overflow.
_WIDEST = 2**26
_HETERO_CLASSES: dict[type, type[torch.nn.Module]] = {
    nn.GraphSAGE: HeteroSAGE,
    nn.GAT: HeteroGAT,
    nn.TemporalSAGE: nn.TemporalSAGE,
    nn.LightGCN: nn.LightGCN,
}


def find_model_class(name: str) -> type[torch.nn.Module]:
    """Returns the class that `model.name` names, importing the user's module if need be."""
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


def build_network(
    task: Task, optional_inputs: Sequence[str] | None, *, host_copies: int = 1
) -> tuple[torch.nn.Module, Inputs]:
    """Returns the network for a task, and the inputs that its model takes.

    `optional_inputs` is as for `Inputs.of`. The host must have the memory for `host_copies` copies
    of the weights.
    """
    options, graph = task.config.model, task.training_graph
    counts = graph._topology.num_nodes
    model_class = find_model_class(options.name)
    stores = {key: store_of(graph, key) for key in counts}
    # A user's class for several types of nodes makes its own inputs where a type has no `x`.
    makes_own_inputs = (
        len(task.seed_types) == 1 and None not in counts and not _is_ours(model_class)
    )
    embedded = _embedded_types(options, stores, makes_own_inputs)
    embedding_width = options.embedding_channels or options.hidden_channels
    size = 4 * embedding_width * sum(counts[key] for key in embedded)
    if host_copies * size > memory_share():
        raise MemoryError(
            f"Embeddings of {embedding_width} channels need more than the "
            f"{size_text(memory_share())} of memory that there is. Lower model.embedding_channels."
        )
    widths = dict.fromkeys(embedded, embedding_width)
    for key, store in stores.items():
        if model_class is nn.TemporalSAGE and "x" not in store:
            widths.setdefault(key, 0)
        elif "x" in store or not (key in embedded or makes_own_inputs):
            widths[key] = widths.get(key, 0) + _feature_width(key, store)
    model = _build_model(
        model_class, task, {key: widths[key] for key in counts if key in widths}, host_copies
    )
    stop_caching(model)
    if not (computes_own_rows(model) or _is_ours(model_class)):
        accelerate(model)
    inputs, decoder = Inputs.of(model, graph, optional_inputs), task.decoder()
    edge_inputs = _edge_inputs(task, model, inputs)
    # Other models may need their weights to stay positive.
    scaled = tuple(
        name for name in edge_inputs if model_class is nn.TemporalSAGE or name == "edge_attr"
    )
    standardizer = Standardizer(task, scaled) if options.standardize else None
    if decoder is None and standardizer is None and not embedded:
        return model, inputs
    tables = {key: (counts[key], embedding_width) for key in embedded}
    return Network(model, inputs, tables, decoder, standardizer), inputs


def _edge_inputs(task: Task, model: torch.nn.Module, inputs: Inputs) -> list[str]:
    """Returns the names of the edge features that the model reads, and refuses to ignore any."""
    config, names = task.config, [name for name in EDGE_INPUTS[:2] if name in task.training_graph]
    if not config.model.edge_features:
        return []
    if isinstance(model, nn.TemporalSAGE) or (inputs.takes_batch and not _is_ours(type(model))):
        return names
    taken = {name.removesuffix("_dict") for name in (*inputs.positional, *inputs.keywords)}
    if isinstance(model, BasicGNN):  # It accepts both inputs even if it ignores them.
        taken = {name for name in taken if getattr(model, f"supports_{name}", True)}
    taken |= {config.loader.weight_attr or "", "edge_weight" if "adj_t" in taken else ""}
    if ignored := [name for name in names if name not in taken]:
        raise ValueError(
            f"The graph has {ignored[0]}, which {config.model.name} would ignore. Choose "
            "model.name=TemporalSAGE, or to leave it out, set model.edge_features=false."
        )
    return names


def _event_arguments(task: Task) -> dict[str, Any]:
    """Returns what TemporalSAGE needs to know of the graph."""
    graph, widths = task.training_graph, {}
    for key in graph._topology.indexes:
        store = store_of(graph, key)
        widths[key] = sum(math.prod(store[name].shape[1:]) for name in EDGE_INPUTS if name in store)
    times = [values[values > EARLIEST] for values in task.all_times(graph)]
    span = max(
        (float(values.max()) - float(values.min()) for values in times if len(values) > 0),
        default=0,
    )
    # A day suits events that span years, but shorter ones need a finer scale.
    day = TICKS_PER_DAY.get(graph._made("time_unit"), math.inf)
    return {"edge_channels": widths, "time_scale": max(min(day, span / 1000), 1e-3)}


def _embedded_types(
    options: ModelConfig, stores: dict[NodeType, Any], makes_own_inputs: bool
) -> list[NodeType]:
    """Returns the node types that get learned embeddings."""
    named = options.embed if isinstance(options.embed, list) else []
    if unknown := [key for key in named if key not in stores]:
        advice = "it has none. Set model.embed=true" if None in stores else f"it has {list(stores)}"
        raise ValueError(f"model.embed names {unknown[0]!r} among the graph's types, but {advice}.")
    embeds_featureless = options.embed is not False and not makes_own_inputs
    embedded = [
        key
        for key, store in stores.items()
        if options.embed is True or key in named or (embeds_featureless and "x" not in store)
    ]
    if options.embedding_channels is not None and not embedded:
        raise ValueError(
            "model.embedding_channels is set, but no node is embedded. Set model.embed."
        )
    return embedded


def _is_ours(kind: type) -> bool:
    """Tells whether a class comes from `salient.nn`."""
    return kind.__module__.startswith(nn.__name__)


def _build_model(
    model_class: type[torch.nn.Module], task: Task, widths: dict[NodeType, int], host_copies: int
) -> torch.nn.Module:
    """Instantiates the class, or its heterogeneous counterpart if the graph has types."""
    config, topology = task.config, task.training_graph._topology
    arguments: dict[str, Any] = {
        "hidden_channels": config.model.hidden_channels,
        "num_layers": len(config.loader.fanout),
        "out_channels": task.out_channels,
        "dropout": config.model.dropout,
        "in_channels": widths.get(None, widths),
    }
    if topology.is_hetero:
        is_basic_gnn = (
            issubclass(model_class, BasicGNN)
            and "metadata" not in inspect.signature(model_class).parameters
        )
        if (is_basic_gnn or _is_ours(model_class)) and model_class not in _HETERO_CLASSES:
            raise ValueError(
                f"{config.model.name} takes a homogeneous graph, but this one has the node types "
                f"{list(topology.num_nodes)}. Name GraphSAGE, GAT or your own class as model.name."
            )
        model_class = _HETERO_CLASSES.get(model_class, model_class)
        arguments["metadata"] = list(topology.num_nodes), list(topology.indexes)
    extra = config.model.args or {}
    if repeated := sorted(extra.keys() & arguments.keys()):
        raise ValueError(f"model.args has {repeated[0]}, which the data or another key decides.")
    if model_class is nn.TemporalSAGE:
        extra = _event_arguments(task) | extra
    _check_arguments(model_class, arguments, extra)
    if not _is_ours(model_class):
        return model_class(**arguments, **extra)
    try:
        _check_size(model_class, arguments | extra, host_copies)
        return model_class(**arguments, **extra)
    except TypeError as error:
        raise ValueError(f"In model.args, {error}") from None


def _check_size(model_class: type[torch.nn.Module], arguments: dict[str, Any], copies: int) -> None:
    """Refuses a model if `copies` copies of its weights would not fit in memory.

    This is checked beforehand, since Linux grants too much memory and then kills the process that
    uses it.
    """
    width = arguments["hidden_channels"]
    if width < _WIDEST:
        with torch.device("meta"):
            weights = model_class(**arguments).parameters()
        if copies * sum(weight.nbytes for weight in weights) <= memory_share():
            return
    raise MemoryError(
        f"With model.hidden_channels {width}, {model_class.__name__} needs more than the "
        f"{size_text(memory_share())} of memory that there is. Lower it."
    )


def _import(place: str) -> ModuleType:
    """Imports a module by its dotted name, or by the path of its file."""
    if not place.endswith(".py"):
        if not all(word.isidentifier() for word in place.split(".")):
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


def _feature_width(node_type: NodeType, store: Any) -> int:
    x = store.x if "x" in store else None
    if x is None or x.ndim != 2:
        raise ValueError(
            f"The model needs x, with a row per {node_type or 'node'}, but x is {brief(x)}."
        )
    return int(x.shape[1])


def _check_arguments(model_class: type, arguments: dict[str, Any], extra: dict[str, Any]) -> None:
    """Refuses keyword arguments that the class does not take, and suggests a near one."""
    signature = inspect.signature(model_class)
    try:
        signature.bind(**arguments, **extra)
    except TypeError as error:
        unknown = [name for name in extra if name not in signature.parameters]
        near = difflib.get_close_matches(unknown[0], signature.parameters, n=1) if unknown else []
        hint = f" Did you mean model.args.{near[0]}?" if near else ""
        raise ValueError(
            f"{model_class.__name__} is made with the keywords {[*arguments, *extra]}, but "
            f"{error}.{hint}"
        ) from None
