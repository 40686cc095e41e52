"""This module decides how many hops a model's batches need, and how to get the seeds' rows from a
batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch_geometric.nn import MessagePassing

from salient._arrays import Array
from salient._checks import brief
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs, rows_of_seeds
from salient.inference.layers import embedding_depth, has_own_layers
from salient.inference.structure import LayerCall, Probe, Structure, hidden_state
from salient.lazy.api import computes_own_rows, deferring
from salient.nn import GIN, LightGCN, TemporalSAGE
from salient.nn.hetero import HeteroModel
from salient.nn.layer_blocks import blocks
from salient.nn.layered import is_built_in
from salient.sampling.options import UNIFORM, SamplingOptions

DEFAULT_FANOUT = 20


@dataclass(frozen=True)
class Request:
    """A request says which model to run, how to call it and what to sample for it."""

    model: torch.nn.Module
    inputs: Inputs
    num_neighbors: Any = None
    """This has a fanout for each layer. By default, the model's layers are counted."""
    embeddings: bool = False
    samples_degrees: bool = True
    """If this is true, a model that needs its furthest nodes' degrees gets one more hop for
    them."""
    neighbors: SamplingOptions = UNIFORM
    """These options say which neighbours are drawn. Their fanout is ignored."""


class Readout(NamedTuple):
    """A readout has the fanouts to sample with, and the function to apply to each batch."""

    num_neighbors: Any
    apply: Callable[[Any], Any]
    """This function returns the rows of a batch's seeds, perhaps in a dict by node type."""


def plan_readout(
    request: Request,
    graph: Graph,
    node_type: NodeType,
    nodes: Array,
    times: Array | None,
    device: torch.device,
) -> Readout:
    """Chooses the fanouts and the function for a request. It may run the model on a small batch, to
    find out how many hops the model reads."""
    model, inputs, given = request.model, request.inputs, request.num_neighbors
    if has_own_layers(model):
        return _by_own_layers(request)
    if isinstance(model, TemporalSAGE | LightGCN):
        fanout = [DEFAULT_FANOUT] * model.num_layers if given is None else given
        return Readout(fanout, getattr(model, "embed", model) if request.embeddings else model)
    # A compiler should see the model as it is, and the built-in models have nothing to defer.
    is_deferred = not hasattr(model, "_orig_mod") and not any(
        map(computes_own_rows, model.modules())
    )
    outputs = functools.partial(inputs.seed_rows, deferring(model) if is_deferred else model)
    may_need_degrees = request.samples_degrees and has_message_passing(model)
    if not (given is None or request.embeddings or may_need_degrees):
        return Readout(given, outputs)

    plain = getattr(model, "_orig_mod", model)
    probe = Probe(plain, inputs, graph, node_type, nodes, times, device, request.neighbors)
    structure = probe.structure(hops := count_hops(given))
    if given is None:
        # A model that takes the batch may cut it by its hop counts, and then knows best.
        declared = getattr(model, "num_layers", 0) if inputs.takes_batch else 0
        hops = max(structure.reach.features, declared, 1)
        given = [DEFAULT_FANOUT] * hops
    reach = structure.hidden_reach if request.embeddings else structure.reach
    if request.embeddings and not inputs.takes_batch and hops is not None:
        hops = min(hops, max(reach.features, 1))
    if (
        request.samples_degrees
        and hops == reach.features < reach.edges
        and probe.allows(reach.edges)
    ):
        hops = reach.edges
    if request.embeddings:
        outputs = functools.partial(
            _hidden_rows, plain, inputs, last_layer(plain, structure), node_type
        )
    return Readout(given if hops is None else with_hops(given, hops), outputs)


def has_message_passing(model: torch.nn.Module) -> bool:
    return any(isinstance(module, MessagePassing) for module in model.modules())


def last_layer(model: torch.nn.Module, structure: Structure) -> LayerCall:
    """Returns the call of the layer whose input is the embedding, or raises an error."""
    if structure.last_layer is None:
        raise ValueError(
            f"This {type(model).__name__} has no hidden state to give as embeddings, since no "
            "message passing comes before its last layer."
        )
    return structure.last_layer


def count_hops(num_neighbors: Any) -> int | None:
    """Returns the number of hops in `num_neighbors`, or None for a value that only the loader can
    judge."""
    if isinstance(num_neighbors, Mapping):
        hops_by_type = [count_hops(fanout) or 0 for fanout in num_neighbors.values()]
        return max(hops_by_type, default=0) or None
    if isinstance(num_neighbors, list | tuple):
        return len(num_neighbors) or None
    return None


def with_hops(num_neighbors: Any, hops: int) -> Any:
    """Returns the first `hops` fanouts, and repeats the last one if there are too few."""
    if isinstance(num_neighbors, Mapping):
        return {key: with_hops(fanout, hops) for key, fanout in num_neighbors.items()}
    return [*num_neighbors[:hops], *num_neighbors[-1:] * (hops - len(num_neighbors))]


def _hidden_rows(
    model: Any, inputs: Inputs, layer: LayerCall, node_type: NodeType, batch: Any
) -> Any:
    state = deferring(hidden_state)(layer, node_type, lambda: inputs.call(model, batch))
    return rows_of_seeds(state, batch)


def _by_own_layers(request: Request) -> Readout:
    """Plans the readout for a model that says how many layers it has, and can apply them one at a
    time."""
    model: Any = request.model
    given, layers = request.num_neighbors, model.num_layers
    if given is None and isinstance(model, GIN):
        raise ValueError(
            "GIN's sums grow with the fanout, so pass the one that trained it as num_neighbors."
        )
    fanout = [DEFAULT_FANOUT] * layers if given is None else given
    if not request.embeddings:
        return Readout(fanout, functools.partial(request.inputs.seed_rows, model))
    depth = embedding_depth(model)
    if not isinstance(fanout, Sequence) or len(fanout) != layers:
        raise ValueError(
            f"num_neighbors must be a list with an entry per layer ({layers}), but is "
            f"{brief(given)}."
        )
    return Readout(fanout[:depth], functools.partial(_first_layers, model, depth))


def _first_layers(model: Any, depth: int, batch: Any) -> Any:
    if isinstance(model, HeteroModel):
        return model.forward_from(0, batch)
    if is_built_in(model):
        return model._states(batch, model._layers_of(batch, depth))[-1]
    x = batch.x
    for layer, block in enumerate(blocks(batch)):
        x = model.forward_layer(layer, x, block)
    return x
