"""Inference on sampled neighbourhoods, through the pipeline that training uses."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.job import Job
from salient.inference.layers import checked_rows
from salient.loader.node_loader import NeighborLoader
from salient.nn.layer_blocks import blocks


def infer_sampled(
    job: Job,
    model: Any,
    graph: Graph,
    node_type: NodeType,
    nodes: Array,
    *,
    num_neighbors: Any,
    embeddings: bool,
    **loader_options: Any,
) -> Tensor:
    """For embeddings, `num_neighbors` has only the hops that lead to them."""
    shares = job.even_shares(len(nodes))
    own = nodes[job.own(shares)]
    loader = NeighborLoader(
        graph,
        num_neighbors,
        own if node_type is None else (node_type, own),
        batch_size=job.batch_size,
        **job.loader_options,
        **loader_options,
    )

    def outputs() -> Iterator[Tensor]:
        for batch in loader:
            count = (batch if node_type is None else batch[node_type]).batch_size
            out = _embed(model, batch) if embeddings else model(batch)
            yield checked_rows(out, count, "The model")

    with contextlib.closing(loader):
        return job.fill("Nodes", outputs(), shares)


def _embed(model: Any, batch: Any) -> Tensor:
    x: Tensor = batch.x
    for depth, block in enumerate(blocks(batch)):
        x = model.forward_layer(depth, x, block)
    return x
