"""Inference over all neighbours, one layer at a time, so that no row is computed twice."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.inference.job import Job
from salient.inference.layers import checked_rows, count_layers, embedding_depth, states_for_head
from salient.loader.node_loader import NeighborLoader
from salient.nn.layer_blocks import blocks
from salient.nn.layered import LayeredModel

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
        x = _apply_layer(job, model, layer, graph, x, last if layer == depth - 1 else everyone)
    if for_head:
        x = _apply_head(job, model, kept, x, last)
    return x if last is nodes else x[torch.from_numpy(np.searchsorted(distinct, nodes))]


def _apply_layer(job: Job, model: Any, layer: int, graph: Graph, x: Tensor, nodes: Array) -> Tensor:
    degrees = graph._topology.indexes[None].degrees()
    # An edge and a node each cost about one row to fetch.
    costs = np.concatenate([[0], np.cumsum(degrees[nodes] + 1)])
    shares = np.searchsorted(costs, job.even_shares(int(costs[-1]))).tolist()
    own = job.own(shares)
    loader = NeighborLoader(
        Graph._from_parts(graph._topology, Data(x=x), {}),
        [-1],
        nodes[own],
        batch_sampler=_cut(costs[own.start : own.stop + 1], job.batch_size),
        seed=0,  # Nothing is drawn, and this leaves torch's generator alone.
        **job.loader_options,
    )
    outputs = (
        checked_rows(
            model.forward_layer(layer, batch.x, blocks(batch)[0]), batch.batch_size, "forward_layer"
        )
        for batch in loader
    )
    with contextlib.closing(loader):
        return job.fill(f"Layer {layer + 1}", outputs, shares)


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
    own = job.own(shares)

    def outputs() -> Iterator[Tensor]:
        for start in range(own.start, own.stop, job.batch_size):
            rows = slice(start, min(start + job.batch_size, own.stop))
            states = [*(state[torch.from_numpy(nodes[rows])] for state in earlier), last[rows]]
            yield model._forward_head([job.accelerator.upload(state) for state in states])

    return job.fill("Head", outputs(), shares)
