"""Inference on sampled neighbourhoods, through the pipeline that training uses."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.graph.minibatch import PaddedBatch
from salient.graph.topology import NodeType
from salient.inference.job import Job
from salient.inference.layers import checked_rows, choose_aggregate, explaining_capture
from salient.loader.capture import CapturedLoader, require_close
from salient.loader.node_loader import NeighborLoader
from salient.nn.aggregation import working_dtype
from salient.nn.backends import triton_on_cpu
from salient.nn.calling import on_batches, rows_of
from salient.nn.hetero import HeteroModel
from salient.nn.layer_blocks import blocks
from salient.nn.layered import is_built_in


def infer_sampled(
    job: Job,
    model: Any,
    graph: Graph,
    node_type: NodeType,
    nodes: Array,
    *,
    num_neighbors: Any,
    embeddings: bool,
    capture: bool,
    seed: int | None,
    input_time: Array | None,
    **options: Any,
) -> Tensor:
    """For embeddings, `num_neighbors` has only the hops that lead to them."""
    shares = job.even_shares(len(nodes))
    own = np.arange(len(nodes))[job.own(shares)]
    # Shares differ by one node at most, so a filler is a batch by itself.
    own = np.pad(own, (0, job.fillers(math.ceil(len(own) / job.batch_size))))
    sides = {key: options[key] for key in ("feature_cache", "sample_on", "gather_on")}
    with explaining_capture("capture") if capture else contextlib.nullcontext():
        loader = NeighborLoader(
            graph,
            num_neighbors,
            nodes[own] if node_type is None else (node_type, nodes[own]),
            None if input_time is None else input_time[own],
            batch_size=job.batch_size,
            seed=seed,
            aggregate=choose_aggregate(model, graph, **sides),
            **job.loader_options,
            **options,
        )
    depth = len(num_neighbors) if embeddings else None
    with contextlib.closing(loader):
        if capture:
            return job.fill("Nodes", _replayed(loader, model, _applying(model, depth)), shares)
        return job.fill("Nodes", map(seed_rows(model, node_type, depth), loader), shares)


def seed_rows(model: Any, node_type: NodeType, depth: int | None) -> Callable[[Any], Tensor]:
    """From a batch to its seeds' outputs, or with a `depth` their state after so many layers."""
    apply = _applying(model, depth)

    def rows(batch: Any) -> Tensor:
        count = (batch if node_type is None else batch[node_type]).batch_size
        return checked_rows(rows_of(apply(batch), node_type), count, "The model")

    return rows


def _applying(model: Any, depth: int | None) -> Callable[[Any], Any]:
    return on_batches(model, model) if depth is None else functools.partial(_embed, model, depth)


def _replayed(
    loader: NeighborLoader, model: Any, apply: Callable[[Any], Tensor]
) -> Iterator[Tensor]:
    def work(batch: PaddedBatch) -> Tensor:
        with triton_on_cpu():
            return apply(batch)

    captured = CapturedLoader(loader, work, has_labels=False)
    for batch in captured:
        expected = None if captured.is_captured else apply(captured.eager_batch())
        if expected is not None:
            captured.capture()
        out = captured.replay()[: len(batch.positions)]
        if expected is not None:
            require_close(out, expected, "outputs", working_dtype(next(model.parameters())))
        yield out


def _embed(model: Any, depth: int, batch: Any) -> Any:
    if isinstance(model, HeteroModel):
        return model.forward_from(0, batch)
    if is_built_in(model):
        state: Tensor = model._states(batch, model._layers_of(batch, depth))[-1]
        return state
    x: Tensor = batch.x
    for layer, block in enumerate(blocks(batch)):
        x = model.forward_layer(layer, x, block)
    return x
