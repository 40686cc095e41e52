"""This module runs exact inference for any model, as one deferred call on the whole graph that is
computed layer by layer."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import TensorFrame

from salient._arrays import Array
from salient.features.stored import part_rows_of, take_together
from salient.graph.attributes import Attribute, classify, stores_of
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.inference.job import Job
from salient.inference.layers import checked_rows
from salient.inference.passes import LayerwiseTrace, NodeTable
from salient.inference.readout import Request, last_layer
from salient.inference.structure import Probe, hidden_state
from salient.lazy.indexes import CompressedIndex, CountingIndex, Index, TensorIndex
from salient.lazy.nodes import Ids, Node
from salient.lazy.operation import is_deferred, plain
from salient.lazy.snapshot import InputSnapshot
from salient.lazy.tensor import DeferredTensor
from salient.nn.backends import Memory


def infer_on_whole_graph(
    job: Job, request: Request, graph: Graph, node_type: NodeType, nodes: Array
) -> Tensor:
    """Returns the model's rows for `nodes`, which must be distinct and ascending."""
    model, inputs, hops = getattr(request.model, "_orig_mod", request.model), request.inputs, 0
    layer = None
    if request.embeddings or inputs.takes_batch:
        probe = Probe(model, inputs, graph, node_type, nodes, None, job.accelerator.device)
        structure = probe.structure()
        hops = max(structure.reach.features, getattr(model, "num_layers", 0), 1)
        layer = last_layer(model, structure) if request.embeddings else None

    _memory, trace = Memory.shared(), LayerwiseTrace(job)
    batch = _as_one_batch(job, trace, graph, node_type, hops)
    with trace.recording():
        if layer is None:
            out = rows_of(inputs.call(model, batch), node_type)
        else:
            out = hidden_state(layer, node_type, lambda: inputs.call(model, batch))
    out = checked_rows(plain(out), graph._topology.num_nodes[node_type], "The model")
    if is_deferred(out) and out.node.axis == 0:
        return trace.result(out.node, nodes)
    return out[torch.from_numpy(nodes)].cpu()


def _as_one_batch(
    job: Job, trace: LayerwiseTrace, graph: Graph, node_type: NodeType, hops: int
) -> Any:
    """Returns the graph as a batch of deferred tensors, whose seeds are all nodes and whose first
    hop has all edges."""
    batch, topology, device = copy.copy(graph._attributes), graph._topology, job.accelerator.device
    stores, attributes = stores_of(batch), list(classify(batch, topology))

    def deferred(node: Node) -> Tensor:
        return DeferredTensor.standing_for(node, trace)

    by_rows = {attribute.key for attribute in attributes if _has_dense_rows(attribute)}
    for key, store in stores.items():
        for name, value in list(store.items()):
            if (key, name) not in by_rows and isinstance(value, Tensor | TensorFrame):
                store[name] = value.to(device)
    for attribute in filter(_has_dense_rows, attributes):
        owner: Any = attribute.store
        order = topology.indexes[owner].edge_ids if attribute.level == "edge" else None
        values = _whole_on_each_rank(job, attribute.value)
        stores[attribute.store][attribute.name] = deferred(
            trace.input(NodeTable(values, device, order))
        )

    for key, count in topology.num_nodes.items():
        store = stores[key]
        store.num_nodes, store.num_sampled_nodes = count, [count, *[0] * hops]
        if "n_id" not in store:
            store.n_id = deferred(Ids(CountingIndex(count, device)))
    stores[node_type].batch_size = topology.num_nodes[node_type]
    stores[node_type].input_id = deferred(Ids(CountingIndex(topology.num_nodes[node_type], device)))
    for edge_type, index in topology.indexes.items():
        store = stores[edge_type]
        store.edge_index = torch.stack([deferred(Ids(end)) for end in _ends_of(index, device)])
        store.num_sampled_edges = [index.num_edges, *[0] * (hops - 1)]
        if "e_id" not in store:
            store.e_id = deferred(Ids(_edge_ids_of(index, device)))
    return batch


def _has_dense_rows(attribute: Attribute) -> bool:
    value = attribute.value
    return isinstance(value, Tensor) and value.layout == torch.strided and attribute.axis == 0


def _whole_on_each_rank(job: Job, values: Tensor) -> Tensor:
    """Gathers partitioned features into a table like any layer's, since the ranks read them at
    different times. Other values are returned as they are."""
    if part_rows_of(values) is None:
        return values
    bounds = job.rank_bounds(len(values))
    rank_values = take_together(values, np.arange(len(values))[job.rank_slice(bounds)])
    return job.fill("Features", [job.accelerator.upload(rank_values)], bounds)


def _ends_of(index: CscIndex, device: torch.device) -> tuple[TensorIndex, CompressedIndex]:
    index.native().check()
    offsets = torch.tensor(index.offsets, device="cpu")
    sources = TensorIndex(_watched(index.sources), device)
    return sources, CompressedIndex(offsets, index.num_edges, device)


def _edge_ids_of(index: CscIndex, device: torch.device) -> Index:
    if index.edge_ids is None:
        return CountingIndex(index.num_edges, device)
    return TensorIndex(_watched(index.edge_ids), device)


def _watched(array: Array) -> InputSnapshot:
    with warnings.catch_warnings(), torch.inference_mode(False):
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return InputSnapshot(torch.from_numpy(array))
