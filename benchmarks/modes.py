"""Sampling alone on one thread, in each mode, against PyG + pyg-lib."""

import gc
from collections.abc import Iterator
from typing import Any

import torch
import torch_geometric.loader as pyg

import salient
from benchmarks import graphs
from benchmarks.harness import (
    COMPARISON,
    Settings,
    comparison,
    print_table,
    race,
    require_peer,
    torch_threads,
)

# The peer takes seconds for a weighted batch.
_WEIGHTED_BATCHES = 8


def run(settings: Settings) -> None:
    require_peer()
    print_table("Sampling alone, 1 thread", COMPARISON, _rows(settings))


def _rows(settings: Settings) -> Iterator[list[str]]:
    def row(work: str, kind: str, data: Any, fanout: list[int], **options: Any) -> list[str]:
        gc.collect()
        options |= {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "num_workers": 0}
        is_sorted = "time_attr" not in options
        loaders = {
            "peer": getattr(pyg, kind)(data, fanout, is_sorted=is_sorted, **options),
            "ours": getattr(salient, kind)(data, fanout, **options),
        }
        with torch_threads(1):
            return comparison(work, *race(loaders, settings.rounds).values())

    torch.manual_seed(0)
    full = graphs.yardstick(settings)
    seeds, data = graphs.some_seeds(full, settings), graphs.topology_of(full)
    del full
    nodes = "NeighborLoader"
    yield row("Plain", nodes, data, graphs.FANOUT, input_nodes=seeds)
    yield row("Disjoint", nodes, data, graphs.FANOUT, input_nodes=seeds, disjoint=True)

    links = data.edge_index[:, torch.randint(data.num_edges, (len(seeds),))]
    options = {"edge_label_index": links, "neg_sampling": "binary"}
    yield row(
        "Link, fanout 15,10, binary negatives", "LinkNeighborLoader", data, [15, 10], **options
    )

    data.weight = torch.rand(data.num_edges)
    few = seeds[: _WEIGHTED_BATCHES * graphs.BATCH_SIZE]
    yield row("Weighted", nodes, data, graphs.FANOUT, input_nodes=few, weight_attr="weight")
    del data.weight

    data.time = torch.randint(10**6, (data.num_nodes,))
    yield row("Node time", nodes, data, graphs.FANOUT, input_nodes=seeds, time_attr="time")
    del data

    mag = graphs.mag_shaped(settings.scale)
    papers = torch.randperm(mag["paper"].num_nodes)[: len(seeds)]
    yield row("Heterogeneous", nodes, mag, graphs.FANOUT, input_nodes=("paper", papers))
