"""This module runs inference over all neighbours, one layer at a time, so that no row is computed
twice."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._arrays import Array
from salient.features.stored import part_rows_of, take_together
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.job import Job
from salient.inference.layers import (
    aggregate_of,
    checked_rows,
    count_layers,
    embedding_depth,
    has_own_layers,
    states_for_head,
)
from salient.inference.readout import Request
from salient.inference.whole_graph import infer_on_whole_graph
from salient.loader.node_loader import NeighborLoader
from salient.nn.backends import has_kernels
from salient.nn.hetero import HeteroModel
from salient.nn.layer_blocks import blocks
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Reduced

# A batch ends early at this many edges for each node of batch_size, which bounds its memory.
_EDGES_PER_NODE = 64


def infer_exact(
    job: Job, request: Request, graph: Graph, node_type: NodeType, nodes: Array
) -> Tensor:
    """Returns the model's rows for `nodes`, computed from all their neighbours."""
    model: Any = request.model
    # A second copy of a node in a batch would not recognise the node's self-loops as such.
    distinct = np.unique(nodes)
    if not has_own_layers(model):
        last = nodes if np.array_equal(nodes, distinct) else distinct
        x = infer_on_whole_graph(job, request, graph, node_type, last)
    else:
        last = nodes if len(distinct) == len(nodes) else distinct
        depth = embedding_depth(model) if request.embeddings else count_layers(model)
        if node_type is None:
            x = _infer_one_type(job, model, graph, last, depth, request.embeddings)
        else:
            x = _infer_by_type(job, model, graph, node_type, last, depth)
    return x if last is nodes else x[torch.from_numpy(np.searchsorted(distinct, nodes))]


def _infer_one_type(
    job: Job, model: Any, graph: Graph, nodes: Array, depth: int, embeddings: bool
) -> Tensor:
    for_head = range(0) if embeddings else states_for_head(model)
    all_nodes = np.arange(graph.num_nodes)
    x, kept = torch.as_tensor(graph.x).detach(), []
    if isinstance(model, LayeredModel):
        model._check_features(x)
    for layer in range(depth):
        if layer in for_head:
            kept.append(x)
        is_last = layer == depth - 1
        targets = nodes if is_last else all_nodes
        is_result = is_last and not for_head
        x = _apply_layer(job, model, layer, graph, x, targets, is_result)
    return _apply_head(job, model, kept, x, nodes) if for_head else x


def _infer_by_type(
    job: Job, model: HeteroModel, graph: Graph, node_type: str, nodes: Array, depth: int
) -> Tensor:
    counts = graph._topology.num_nodes
    needed = [{node_type}]
    for _ in range(depth):
        source_types = {source for source, _, target in model.edge_types if target in needed[0]}
        needed.insert(0, needed[0] | source_types)
    x = {key: torch.as_tensor(graph[key].x).detach() for key in needed[0]}

    def outputs(layer: int, key: str, inputs: dict[str, Tensor]) -> Tensor:
        tables, is_last = HeteroData(), layer == depth - 1
        for name, rows in inputs.items():
            tables[name].x = rows
        return _sweep(
            job,
            f"Layer {layer + 1} of {key}",
            Graph._from_parts(graph._topology, tables, {}),
            key,
            nodes if is_last else np.arange(counts[key]),
            lambda batch: model.forward_from(layer, batch)[key],
            stays=not is_last,
        )

    with warnings.catch_warnings():  # These seeds are not the user's.
        warnings.filterwarnings("ignore", "No edge type ends at")
        for layer, types in enumerate(needed[1:]):
            x = {key: outputs(layer, key, x) for key in sorted(types) if counts[key] > 0}
    return x[node_type]


def _apply_layer(
    job: Job, model: Any, layer: int, graph: Graph, x: Tensor, nodes: Array, is_result: bool
) -> Tensor:
    aggregate = aggregate_of(model, x) if has_kernels(job.accelerator.device) else None
    tables = Data(x=x)
    # Multiplying first costs a pass over all nodes, and makes every edge's row narrower.
    is_worth_it = graph._topology.in_degrees(None, nodes).sum() > len(x) and part_rows_of(x) is None
    if aggregate is not None and is_worth_it:
        weight = model._neighbor_weight(layer)
        if weight.size(0) < weight.size(1):
            tables = Data(x=_project(job, layer, x, weight), unprojected=x)

    def apply(batch: Any) -> Tensor:
        if aggregate is None:
            out = model.forward_layer(layer, batch.x, blocks(batch)[0])
        else:
            sums = Reduced(batch.x_neighbors, is_projected="unprojected" in batch)
            out = model._apply_layer(layer, batch.get("unprojected", batch.x), sums)
        return checked_rows(out, batch.batch_size, "forward_layer")

    graph = Graph._from_parts(graph._topology, tables, {})
    name = f"Layer {layer + 1}"
    return _sweep(job, name, graph, None, nodes, apply, stays=not is_result, aggregate=aggregate)


def _sweep(
    job: Job,
    name: str,
    graph: Graph,
    node_type: NodeType,
    nodes: Array,
    apply: Callable[[Any], Tensor],
    *,
    stays: bool,
    aggregate: str | None = None,
) -> Tensor:
    """Returns a table of what `apply` gives for batches of the nodes with all their neighbours."""
    # An edge and a node each cost about one row to fetch.
    costs = np.concatenate([[0], np.cumsum(graph._topology.in_degrees(node_type, nodes) + 1)])
    bounds = np.searchsorted(costs, job.rank_bounds(int(costs[-1]))).tolist()
    rank_rows = job.rank_slice(bounds)
    batches = list(_cut(costs[rank_rows.start : rank_rows.stop + 1], job.batch_size))
    batches += [np.array([rank_rows.stop - rank_rows.start])] * job.fillers(len(batches))
    seeds = np.append(nodes[rank_rows], nodes[np.argmin(np.diff(costs))])  # Fillers use the last.
    loader = NeighborLoader(
        graph,
        [-1],
        seeds if node_type is None else (node_type, seeds),
        batch_sampler=batches,
        seed=0,  # Nothing is drawn, and this leaves torch's generator alone.
        aggregate=aggregate,
        device=job.accelerator.device,
        num_workers=job.num_workers,
    )
    with contextlib.closing(loader):
        return job.fill(name, map(apply, loader), bounds, stays=stays)


def _project(job: Job, layer: int, x: Tensor, weight: Tensor) -> Tensor:
    """Returns `x @ weight.T` for all nodes, computed in batches."""
    bounds = job.rank_bounds(len(x))
    pieces = (job.accelerator.upload(x[rows]) for rows in job.batches_of(bounds))
    outputs = (F.linear(piece.to(weight.dtype), weight) for piece in pieces)
    return job.fill(f"Narrowing for layer {layer + 1}", outputs, bounds, stays=True)


def _cut(costs: Array, batch_size: int) -> Iterator[Array]:
    """Yields the positions in each batch, given the running total of the nodes' costs. A node of
    very high degree may be a batch by itself."""
    start = 0
    while start < len(costs) - 1:
        budget = min(int(costs[start]) + batch_size * _EDGES_PER_NODE, int(costs[-1]))
        affordable = int(np.searchsorted(costs, budget, "right")) - 1
        stop = max(min(affordable, start + batch_size), start + 1)
        yield np.arange(start, stop)
        start = stop


def _apply_head(job: Job, model: Any, earlier: list[Tensor], last: Tensor, nodes: Array) -> Tensor:
    """Applies the model's head. The states in `earlier` have a row for every node of the graph, and
    `last` has one for each of `nodes`."""
    bounds = job.rank_bounds(len(nodes))

    rank_rows = job.rank_slice(bounds)
    # Only the first state can be partitioned, and all ranks must fetch its rows together.
    fetched = [take_together(x, nodes[rank_rows]) for x in earlier[:1] if part_rows_of(x)]

    def outputs() -> Iterator[Tensor]:
        for rows in job.batches_of(bounds):
            states = [
                x[rows.start - rank_rows.start : rows.stop - rank_rows.start] for x in fetched
            ]
            states += [state[torch.from_numpy(nodes[rows])] for state in earlier[len(fetched) :]]
            states.append(last[rows])
            yield model._forward_head([job.accelerator.upload(state) for state in states])

    return job.fill("Head", outputs(), bounds)
