"""This module learns from a model's deferred graph how many hops the model reads, and what its last
hidden state is."""

import contextlib
import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from salient._arrays import Array
from salient._trees import tree_leaves
from salient.features.stored import StoredFeatures
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs, rows_of
from salient.inference.feeding import source_for
from salient.inference.layers import checked_rows
from salient.lazy.indexes import Index
from salient.lazy.nodes import Gather, Known, Node, Scatter
from salient.lazy.operation import is_deferred, plain
from salient.lazy.rows import Rows
from salient.lazy.trace import Trace, open_trace
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions
from salient.sampling.engine import Engine
from salient.sampling.options import UNIFORM, SamplingOptions
from salient.sampling.seeding import NodeSeeding

_PROBED_SEEDS, _PROBED_FANOUT = 4, 2
_CANDIDATES = 4096
_MOST_TRIED_HOPS = 8
_LINEAR = torch.nn.Linear, torch_geometric.nn.Linear


class Reach(NamedTuple):
    """A reach says how many hops away the data lies on which a node's row depends."""

    features: int = 0
    """This counts the hops to the furthest node whose row is read."""
    edges: int = 0
    """This counts the hops of edges that are read. It is one more than `features` if the furthest
    nodes' degrees matter."""

    def __or__(self, other: "Reach") -> "Reach":
        return Reach(max(self.features, other.features), max(self.edges, other.edges))

    def one_further(self) -> "Reach":
        return Reach(self.features + 1, self.edges + 1)


class LayerCall(NamedTuple):
    """This identifies one call of a layer within a call of the model."""

    layer: Module
    number: int
    """The model has called the same layer this many times before."""


@dataclass(frozen=True)
class Structure:
    """A structure holds what a probe has learned about a model."""

    reach: Reach
    last_layer: LayerCall | None
    """This is the last message passing or linear layer that leads from a hidden state to the
    output."""
    hidden_reach: Reach
    """This is the reach of the last layer's input."""


@dataclass(frozen=True)
class Probe:
    """A probe runs a model on a batch of a few nodes. The model must be in evaluation mode."""

    model: Module
    inputs: Inputs
    graph: Graph
    node_type: NodeType
    nodes: Array
    times: Array | None
    device: torch.device | None = None
    neighbors: SamplingOptions = UNIFORM

    def structure(self, hops: int | None = None) -> Structure:
        """Runs the model and returns its structure. A model that takes the batch may accept only a
        certain number of hops, which `hops` gives if it is known."""
        if not self.inputs.takes_batch:
            structure = self._run(2)
            # With several types, some kinds of edges first appear in a later hop.
            hops = min(structure.reach.edges, _MOST_TRIED_HOPS)
            return self._run(hops) if self.node_type is not None and hops > 2 else structure
        hops = hops or getattr(self.model, "num_layers", None)
        if hops is not None:
            return self._run(hops)
        for hops in range(_MOST_TRIED_HOPS, 1, -1):
            with contextlib.suppress(ValueError, IndexError, AssertionError, RuntimeError):
                return self._run(hops)
        return self._run(1)

    def allows(self, hops: int) -> bool:
        """Returns whether the model runs on a batch of that many hops. A model that uses `blocks`
        needs exactly one hop per layer."""
        try:
            self.structure(hops)
        except (ValueError, IndexError, AssertionError, RuntimeError):
            return False
        return True

    def _run(self, hops: int) -> Structure:
        batch, flow = self.batch(hops), _Dataflow()
        with flow.watching(self.model, self.node_type), flow.recording():
            out = rows_of(self.inputs.call(self.model, batch), self.node_type)
        if self.inputs.takes_batch:
            seeds = batch if self.node_type is None else batch[self.node_type]
            has_node_rows = isinstance(out, Tensor) and out.shape[:1] == seeds.n_id.shape
            checked_rows(out, len(seeds.n_id) if has_node_rows else seeds.batch_size, "The model")
        return flow.structure_of(out)

    def batch(self, hops: int) -> Any:
        """Returns a small batch around nodes that have many edges."""
        graph, node_type = copy.copy(self.graph), self.node_type
        # Any values will do. Stored features would rank their caches for this batch.
        for store in graph.node_stores:
            if isinstance(x := store.get("x"), StoredFeatures):
                store.x = torch.ones((1, *x.shape[1:]), dtype=x.dtype).expand(x.shape)
        # The nodes that were asked for may have no edges, from which nothing could be learned.
        count = graph._topology.num_nodes[node_type]
        nodes = np.union1d(self.nodes[:_CANDIDATES], np.arange(0, count, 1 + count // _CANDIDATES))
        degrees = graph._topology.in_degrees(node_type, nodes)
        nodes = nodes[np.argsort(-degrees, kind="stable")[:_PROBED_SEEDS]]
        fanout = [_PROBED_FANOUT if hop < 2 else 1 for hop in range(hops)]
        engine = Engine.of(graph, replace(self.neighbors, num_neighbors=fanout))
        times = None if self.times is None else np.full(len(nodes), self.times.max())
        options = OrderOptions(seed=0, batch_size=_PROBED_SEEDS), WorkerOptions(num_workers=0)
        seeding = NodeSeeding.of(engine, node_type, nodes, times)
        source = source_for(None, graph, seeding, *options, DeviceOptions(self.device))
        with contextlib.closing(source):
            return next(iter(source))


def hidden_state(call: LayerCall, node_type: NodeType, run_model: Callable[[], Any]) -> Any:
    """Returns the input that the layer's call gets for nodes of that type. The model runs no
    further than that call."""
    trace, calls = open_trace(), iter(range(call.number + 1))

    def stop(layer: Module, args: Any, kwargs: Any) -> None:
        if open_trace() is trace and next(calls) == call.number:  # Other threads may call it too.
            raise _Reached(_target_input(args, kwargs, node_type))

    with call.layer.register_forward_pre_hook(stop, with_kwargs=True):
        try:
            run_model()
        except _Reached as reached:
            return reached.args[0]
    raise ValueError(
        f"The model did not call its last layer, a {type(call.layer).__name__}, on this batch, so "
        "there is no hidden state to give as embeddings."
    )


class _Reached(BaseException):
    pass


class _Computed(NamedTuple):
    """This stands in the graph for the result of an operation that was not deferred."""

    identity: object
    operands: Sequence[Any]

    def __hash__(self) -> int:
        return hash(self.identity)


class _Dataflow(Trace):
    """This trace also follows the tensors that were computed at once."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[int, tuple[Tensor, Any]] = {}
        """This maps a plain tensor's storage to the tensor, which it keeps alive, and to its
        node."""
        self._sources: dict[Node, Any] = {}
        self._calls: list[tuple[LayerCall, Any, list[Any]]] = []
        """This lists each call of a layer, with the nodes of its input and of its outputs."""
        self._reach = functools.cache(self._find_reach)
        self._layer_inputs: dict[Any, list[Any]] = {}

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = super().run(function, args, kwargs)
        computed = _Computed(object(), self._nodes_in((args, kwargs)))
        for tensor in tree_leaves(args[0] if result is None and args else result):
            self._note_origin(tensor, computed)
        return result

    def compute_whole(self, nodes: Sequence[Node], cause: str | None) -> list[Tensor]:
        results = super().compute_whole(nodes, cause)
        for node, tensor in zip(nodes, results, strict=True):
            self._note_origin(tensor, node)
        return results

    def known(self, tensor: Tensor, axis: int | None) -> Known:
        node = super().known(tensor, axis)
        self._sources[node] = self._nodes_in(tensor)
        return node

    @contextlib.contextmanager
    def watching(self, model: Module, node_type: NodeType) -> Iterator[None]:
        counts: Counter[Module] = Counter()
        given: dict[Module, tuple[list[Any], list[Any]]] = {}

        def before(layer: Module, args: Any, kwargs: Any) -> None:
            if open_trace() is self:
                target_input = self._nodes_in(_target_input(args, kwargs, node_type))
                given[layer] = target_input, self._nodes_in(args[:1] or kwargs)

        def after(layer: Module, args: Any, out: Any) -> None:
            if open_trace() is self:
                (target_input, features), outputs = given[layer], self._nodes_in(out)
                self._calls.append((LayerCall(layer, counts[layer]), target_input, outputs))
                counts[layer] += 1
                if isinstance(layer, MessagePassing):
                    self._layer_inputs |= dict.fromkeys(outputs, features)

        with contextlib.ExitStack() as hooks:
            for layer in _outermost_layers(model):
                hooks.enter_context(layer.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(after))
            yield

    def structure_of(self, out: Any) -> Structure:
        results = self._nodes_in(out)
        ancestors = self._ancestors(results)
        for node in sorted(ancestors, key=ancestors.__getitem__):  # This keeps recursion shallow.
            self._reach(node, None)

        reach = self._furthest(results)
        for call, target_input, outputs in reversed(self._calls):
            # A linear map of the model's input, as in a skip, may be called after the last layer.
            hidden_reach = self._furthest(target_input)
            if hidden_reach.features > 0 and any(node in ancestors for node in outputs):
                return Structure(reach, call, hidden_reach)
        return Structure(reach, None, Reach())

    def _furthest(self, nodes: Sequence[Any]) -> Reach:
        return functools.reduce(Reach.__or__, (self._reach(node, None) for node in nodes), Reach())

    def _find_reach(self, node: Any, targets: Index | None) -> Reach:
        """Returns the node's reach. If the node helps to compute a scatter's messages, `targets` is
        that scatter's index."""
        operands, reach = self._operands(node), Reach()
        if isinstance(node, Scatter) and node.name != "replace":
            start, messages = operands
            reach = self._reach(start, None) | self._reach(messages, node.index)
            reach |= Reach(0, 1)
        elif isinstance(node, Gather) and node.mask is None and targets is not None:
            reach = self._reach(operands[0], None)
            if not _are_equal(node.index, targets):
                reach = reach.one_further()
        else:
            for operand in operands:
                reach |= self._reach(operand, targets)
        # A layer that aggregates in a way that is not understood still takes a hop.
        if (features := self._layer_inputs.get(node)) is not None and node not in features:
            reach |= self._furthest(features).one_further()
        return reach

    def _ancestors(self, results: Sequence[Any]) -> dict[Any, int]:
        """Returns each node that the results depend on, numbered so that operands come first."""
        order: dict[Any, int] = {}
        stack, seen = [(node, False) for node in results], set()
        while stack:
            node, is_expanded = stack.pop()
            if is_expanded:
                order[node] = len(order)
            elif node not in seen:
                seen.add(node)
                stack += [(node, True), *((operand, False) for operand in self._operands(node))]
        return order

    def _operands(self, node: Any) -> Sequence[Any]:
        operands: Sequence[Any] = self._sources.get(node, node.operands)
        return operands

    def _nodes_in(self, value: Any) -> list[Any]:
        nodes = []
        with torch._C.DisableTorchFunction():
            for tensor in map(plain, tree_leaves(value)):
                if is_deferred(tensor):
                    nodes.append(tensor.node)
                elif (key := _storage_of(tensor)) in self._origins:
                    nodes.append(self._origins[key][1])
        return nodes

    def _note_origin(self, tensor: Any, node: Any) -> None:
        with torch._C.DisableTorchFunction():
            if (key := _storage_of(tensor)) is not None:
                self._origins[key] = tensor, node


def _storage_of(value: Any) -> Any:
    is_dense = type(value) is Tensor and value.layout == torch.strided
    return value.untyped_storage()._cdata if is_dense else None


def _are_equal(first: Index, second: Index) -> bool:
    if first is second or first.length != second.length:
        return first is second
    return torch.equal(*(index.take(Rows.first(index.length)).long() for index in (first, second)))


def _outermost_layers(module: Module) -> Iterator[Module]:
    if isinstance(module, (MessagePassing, *_LINEAR)):
        yield module
    else:
        inner = (layer for child in module.children() for layer in _outermost_layers(child))
        yield from dict.fromkeys(inner)


def _target_input(args: Sequence[Any], kwargs: Mapping[str, Any], node_type: NodeType) -> Any:
    """Returns the input that a layer gets for its targets, which may be the second of a pair or an
    entry in a dict by type."""
    x = args[0] if args else next(iter(kwargs.values()), None)
    return x[1] if isinstance(x, tuple | list) else rows_of(x, node_type)
