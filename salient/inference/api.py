"""This module defines `salient.infer`."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from salient._checks import brief, flag, integer, optional_callable
from salient._ranks import Ranks
from salient.graph import values
from salient.graph.graph import Graph
from salient.inference.calling import Inputs
from salient.inference.exact import infer_exact
from salient.inference.job import Job, ProgressCallback, evaluating
from salient.inference.layers import has_own_layers, unwrap
from salient.inference.locality import is_local
from salient.inference.readout import Request
from salient.inference.sampled import SampledInference, Sampling
from salient.nn import LightGCN, TemporalSAGE
from salient.nn.hetero import HeteroModel
from salient.pipeline.options import DeviceOptions
from salient.sampling.nodes import read_input_nodes
from salient.sampling.options import SamplingOptions


def infer(
    model: torch.nn.Module,
    data: Any,
    num_neighbors: Any = None,
    input_nodes: Any = None,
    *,
    exact: bool = False,
    embeddings: bool = False,
    batch_size: int = 1024,
    num_workers: int | None = None,
    seed: int | None = None,
    feature_cache: str | float | None = None,
    sample_on: str = "host",
    gather_on: str | None = None,
    capture: bool = False,
    shard: bool = False,
    spill: str | os.PathLike[str] | None = None,
    progress: ProgressCallback | None = None,
    time_attr: str | None = None,
    input_time: Any = None,
    strict_time: bool = False,
    time_window: int | None = None,
    temporal_strategy: str = "uniform",
    weight_attr: str | None = None,
) -> Tensor:
    """Returns the model's output for each of `input_nodes`, in their order, as a CPU tensor.

    Args:
        model: The model, which runs on the device of its parameters, in evaluation mode. If its
            `forward` names `edge_index`, it gets the attributes that it names and returns a row per
            node. Otherwise `model(batch)` must return a row per seed or per node.
        data: A `Data`, a `HeteroData` or a `Graph`.
        num_neighbors: The fanout of each hop. By default, it is 20 for each hop that the model
            reads. A model that needs its furthest nodes' degrees, as GCN does, gets one more hop
            with the last fanout. One that needs more than a sample holds, such as outgoing edges,
            is by default computed exactly.
        exact: Use every neighbour, computing one layer at a time for the whole graph.
        embeddings: Give the last hidden state, which is the last layer's input, as the output.
        capture: Replay each batch's sampling, gathering and model as one CUDA graph.
        shard: Divide the nodes among the ranks of `torch.distributed`. All must make the same call,
            and all get the whole result.
        spill: A folder in which to keep the layers' outputs and the result as memory-mapped files.
        progress: A function that is called after each batch with the pass's name, the number of
            rows that are done and the total number.
        input_nodes, batch_size, num_workers, seed, feature_cache, sample_on, gather_on, time_attr,
            input_time, strict_time, time_window, temporal_strategy, weight_attr: As for
            `salient.NeighborLoader`.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {brief(model)}.")
    exact, embeddings = flag("exact", exact), flag("embeddings", embeddings)
    batch_size = integer("batch_size", batch_size, least=1)
    optional_callable("progress", progress)
    capture = flag("capture", capture)
    neighbors = SamplingOptions(
        num_neighbors,
        temporal_strategy=temporal_strategy,
        time_attr=time_attr,
        weight_attr=weight_attr,
        strict_time=strict_time,
        time_window=time_window,
    )
    device = next(
        (weight.device for weight in (*model.parameters(), *model.buffers())), torch.device("cpu")
    )
    on_device = DeviceOptions(device, feature_cache, sample_on, gather_on)
    if exact:
        others = {"capture": capture or None, "seed": seed, "input_time": input_time}
        given = [name for name, value in others.items() if value is not None]
        given += _changed(neighbors, SamplingOptions(None))
        allowed_gather_on = "host" if gather_on else gather_on
        given += _changed(on_device, DeviceOptions(device, gather_on=allowed_gather_on))
        if given:
            raise ValueError(f"Exact inference samples nothing, so leave {given[0]} out.")
    if capture and gather_on == "host":
        raise ValueError("capture gathers on the device, but gather_on is 'host'.")

    graph = data if isinstance(data, Graph) else Graph.from_pyg(data)
    node_type, nodes, _ = read_input_nodes(graph._topology, input_nodes)
    nodes = values.node_ids("input_nodes", nodes, graph._topology.num_nodes[node_type]).copy()
    if len(nodes) == 0:
        raise ValueError("input_nodes holds no nodes.")
    model = unwrap(model)
    is_covered = isinstance(model, HeteroModel) or (node_type is None and "x" in graph)
    if (exact or embeddings) and has_own_layers(model) and not is_covered:
        raise ValueError("A model with forward_layer needs a homogeneous graph with x.")

    times = None
    if input_time is not None:
        times = values.to_numpy("input_time", input_time)
        values.check_vector("input_time", times, len(nodes), "input node")

    ranks = _ranks(flag("shard", shard))
    if not isinstance(spill, str | os.PathLike | None):
        raise TypeError(f"spill must be a folder's path, but is {brief(spill)}.")
    folder = None if spill is None else Path(spill)
    job = Job.for_model(model, ranks, batch_size, num_workers, folder, progress)
    with evaluating(model):
        request = Request(model, Inputs.of(model, graph), num_neighbors, embeddings)
        request = dataclasses.replace(request, neighbors=neighbors)
        is_settled = exact or capture or num_neighbors is not None or time_attr or weight_attr
        if not (is_settled or has_own_layers(model) or isinstance(model, TemporalSAGE | LightGCN)):
            exact = not is_local(request, graph, node_type, nodes, job.accelerator.device)
        if exact:
            return infer_exact(job, request, graph, node_type, nodes)
        sampling = Sampling(seed, on_device, capture=capture)
        with contextlib.closing(SampledInference(request, graph, sampling)) as inference:
            return inference.rows(job, node_type, nodes, times)


def _changed(options: Any, defaults: Any) -> list[str]:
    """Returns the names of the options that differ from their defaults."""
    names = []
    for name, default in vars(defaults).items():
        value = vars(options)[name]
        differs = value is not None if default is None else value != default
        if differs:
            names.append(name)
    return names


def _ranks(shard: bool) -> Ranks:
    if not shard:
        return Ranks()
    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError("shard=True needs a process group. Call init_process_group first.")
    return Ranks.of_default_group()
