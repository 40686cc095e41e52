"""Inference over all neighbours, one layer at a time, so that no row is computed twice."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.inference.job import Job
from salient.inference.layers import (
    aggregate_of,
    checked_rows,
    count_layers,
    embedding_depth,
    states_for_head,
)
from salient.loader.node_loader import NeighborLoader
from salient.nn.backends import has_kernels
from salient.nn.layer_blocks import blocks
from salient.nn.layered import LayeredModel
from salient.nn.neighbors import Reduced

# A batch ends early at this many edges for each node of batch_size, which bounds its memory.
_EDGES_PER_NODE = 64


def infer_exact(job: Job, model: Any, graph: Graph, nodes: Array, *, embeddings: bool) -> Tensor:
    depth = embedding_depth(model) if embeddings else count_layers(model, "Exact inference")
    for_head = range(0) if embeddings else states_for_head(model)
    # A second copy of a node would not take the node's self-loops for its own.
    distinct = np.unique(nodes)
    last = nodes if len(distinct) == len(nodes) else distinct
    everyone = np.arange(graph.num_nodes)
    x, kept = torch.as_tensor(graph.x).detach(), []
    if isinstance(model, LayeredModel):
        model._check_features(x)
    for layer in range(depth):
        if layer in for_head:
            kept.append(x)
        is_last = layer == depth - 1
        targets, is_result = last if is_last else everyone, is_last and not for_head
        x = _apply_layer(job, model, layer, graph, x, targets, is_result)
    if for_head:
        x = _apply_head(job, model, kept, x, last)
    return x if last is nodes else x[torch.from_numpy(np.searchsorted(distinct, nodes))]


def _apply_layer(
    job: Job, model: Any, layer: int, graph: Graph, x: Tensor, nodes: Array, is_result: bool
) -> Tensor:
    degrees = graph._topology.indexes[None].degrees()
    # An edge and a node each cost about one row to fetch.
    costs = np.concatenate([[0], np.cumsum(degrees[nodes] + 1)])
    shares = np.searchsorted(costs, job.even_shares(int(costs[-1]))).tolist()
    own = job.own(shares)
    aggregate = aggregate_of(model, x) if has_kernels(job.accelerator.device) else None
    tables = Data(x=x)
    # Multiplying first costs a pass over all nodes, and makes every edge's row narrower.
    if aggregate is not None and costs[-1] - len(nodes) > len(x):
        weight = model._neighbor_weight(layer)
        if weight.size(0) < weight.size(1):
            tables = Data(x=_project(job, layer, x, weight), unprojected=x)
    loader = NeighborLoader(
        Graph._from_parts(graph._topology, tables, {}),
        [-1],
        nodes[own],
        batch_sampler=_cut(costs[own.start : own.stop + 1], job.batch_size),
        seed=0,  # Nothing is drawn, and this leaves torch's generator alone.
        aggregate=aggregate,
        **job.loader_options,
    )

    def apply(batch: Any) -> Tensor:
        if aggregate is None:
            out = model.forward_layer(layer, batch.x, blocks(batch)[0])
        else:
            sums = Reduced(batch.x_neighbors, is_projected="unprojected" in batch)
            out = model._apply_layer(layer, batch.get("unprojected", batch.x), sums)
        return checked_rows(out, batch.batch_size, "forward_layer")

    with contextlib.closing(loader):
        return job.fill(f"Layer {layer + 1}", map(apply, loader), shares, stays=not is_result)


def _project(job: Job, layer: int, x: Tensor, weight: Tensor) -> Tensor:
    shares = job.even_shares(len(x))
    pieces = (job.accelerator.upload(x[rows]) for rows in job.batches_of(shares))
    outputs = (F.linear(piece.to(weight.dtype), weight) for piece in pieces)
    return job.fill(f"Narrowing for layer {layer + 1}", outputs, shares, stays=True)


def _cut(costs: Array, batch_size: int) -> Iterator[Array]:
    """Positions for each batch, from the running total of their costs. A hub may be alone."""
    start = 0
    while start < len(costs) - 1:
        budget = min(int(costs[start]) + batch_size * _EDGES_PER_NODE, int(costs[-1]))
        affordable = int(np.searchsorted(costs, budget, "right")) - 1
        stop = max(min(affordable, start + batch_size), start + 1)
        yield np.arange(start, stop)
        start = stop


def _apply_head(job: Job, model: Any, earlier: list[Tensor], last: Tensor, nodes: Array) -> Tensor:
    """`earlier` has rows for every node of the graph, and `last` for `nodes`."""
    shares = job.even_shares(len(nodes))

    def outputs() -> Iterator[Tensor]:
        for rows in job.batches_of(shares):
            states = [*(state[torch.from_numpy(nodes[rows])] for state in earlier), last[rows]]
            yield model._forward_head([job.accelerator.upload(state) for state in states])

    return job.fill("Head", outputs(), shares)
