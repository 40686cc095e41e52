"""The plain path, against PyG + pyg-lib."""

import copy
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch_geometric.loader as pyg
from torch import Tensor
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import (
    COMPARISON,
    Settings,
    comparison,
    print_table,
    race,
    require_peer,
    resident_bytes,
    torch_threads,
)
from salient.catalogue.small import read_cora

_SMALL_ROUNDS = 15


def run(settings: Settings) -> None:
    require_peer()
    data = graphs.yardstick(settings)
    seeds = graphs.some_seeds(data, settings)
    features = Data(x=data.x, y=data.y, edge_index=data.edge_index)
    scrambled = graphs.topology_of(data).update({"edge_index": graphs.shuffled(data.edge_index)})

    def rows() -> Iterator[list[str]]:
        yield from _small_batches(settings)
        yield _sampling("Sampling, 1 thread", graphs.topology_of(data), seeds, settings)
        yield from _slicing(features, seeds, settings)
        yield _sampling("Sampling, 1 thread, shuffled edges", scrambled, seeds, settings)
        in_torch = Data(x=data.x.clone(), y=data.y.clone(), edge_index=data.edge_index)
        timings = race(_contestants(in_torch, seeds, ours=2, peers=2), settings.rounds)
        yield comparison("2 threads, features allocated by torch", *timings.values())

    print_table(f"{data.num_nodes:,} nodes, {data.num_edges:,} edges", COMPARISON, rows())
    header = ("Indexing shuffled edges", "Seconds", "Ratio", "Bytes kept per edge, less 8 per node")
    print_table("Constructing a loader, 2 threads", header, _indexing(scrambled, settings))


def _contestants(data: Data, seeds: Tensor, ours: int, peers: int) -> dict[str, Any]:
    """The peer is told when its edges are sorted, and keeps its workers between passes."""
    common = {"input_nodes": seeds, "batch_size": graphs.BATCH_SIZE, "shuffle": True}
    is_sorted = bool((data.edge_index[1].diff() >= 0).all())
    return {
        "peer": pyg.NeighborLoader(
            data,
            graphs.FANOUT,
            is_sorted=is_sorted,
            num_workers=peers,
            persistent_workers=peers > 0,
            **common,
        ),
        "ours": salient.NeighborLoader(data, graphs.FANOUT, num_workers=ours, **common),
    }


def _sampling(work: str, data: Data, seeds: Tensor, settings: Settings) -> list[str]:
    loaders = _contestants(data, seeds, ours=0, peers=0)
    with torch_threads(1):
        return comparison(work, *race(loaders, settings.rounds).values())


def _slicing(data: Data, seeds: Tensor, settings: Settings) -> Iterator[list[str]]:
    with torch_threads(1):
        timings = race(_contestants(data, seeds, ours=0, peers=0), settings.rounds)
    yield comparison("Sampling and slicing, 1 thread", *timings.values())
    loaders = _contestants(data, seeds, ours=2, peers=2)
    loaders["lone peer"] = _contestants(data, seeds, ours=0, peers=0)["peer"]
    loaders["ours"] = salient.NeighborLoader(
        data, graphs.FANOUT, seeds, batch_size=graphs.BATCH_SIZE, shuffle=True
    )
    with torch_threads(2):
        timings = race(loaders, settings.rounds)
    peer = min(timings["peer"], timings["lone peer"])
    yield comparison("Sampling and slicing, 2 threads", peer, timings["ours"])


def _small_batches(settings: Settings) -> Iterator[list[str]]:
    if settings.data is None:
        yield ["Cora: not run without --data", *[""] * (len(COMPARISON) - 1)]
        return
    cora = read_cora(settings.data / "cora")
    narrow = copy.copy(cora).update({"x": cora.x[:, :16].clone()})
    for work, data, seeds in (
        ("all nodes", cora, None),
        ("training nodes", cora, cora.train_mask),
        ("16 features", narrow, None),
    ):
        arguments = {"input_nodes": seeds, "batch_size": 32, "shuffle": True}
        loaders = {
            f"peer {workers}": pyg.NeighborLoader(
                data, [10, 10], num_workers=workers, persistent_workers=workers > 0, **arguments
            )
            for workers in (0, 1, 2)
        }
        loaders["ours"] = salient.NeighborLoader(data, [10, 10], **arguments)
        timings = race(loaders, _SMALL_ROUNDS)
        ours = timings.pop("ours")
        yield comparison(f"Cora, batch 32, {work}", min(timings.values()), ours)


def _indexing(data: Data, settings: Settings) -> Iterator[list[str]]:
    kinds = {"PyG": pyg.NeighborLoader, "SALIENT": salient.NeighborLoader}
    runs: dict[str, list[tuple[float, int]]] = {name: [] for name in kinds}
    for _ in range(settings.rounds):
        for name, kind in kinds.items():
            resident, started = resident_bytes(), time.perf_counter()
            with torch_threads(2):
                loader = kind(data, graphs.FANOUT, input_nodes=[0])
            seconds = time.perf_counter() - started
            runs[name].append((seconds, resident_bytes() - resident))
            del loader
    medians = {name: statistics.median_low(each) for name, each in runs.items()}
    for name, (seconds, kept) in medians.items():
        per_edge = (kept - 8 * data.num_nodes) / data.num_edges
        yield [name, f"{seconds:.2f}", f"{medians['PyG'][0] / seconds:.2f}x", f"{per_edge:.1f}"]
