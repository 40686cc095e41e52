"""The other loaders of `salient.loader`, each against PyG's at its better worker count."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch_geometric.loader as pyg
from torch_geometric.data import Data

import salient.loader
from benchmarks import graphs
from benchmarks.harness import (
    COMPARISON,
    Settings,
    Timing,
    comparison,
    print_table,
    race,
    require_peer,
)

_CLUSTER_SIZE = 163  # OGB's script divides ogbn-products into 15,000 clusters.
# PyG's edge sampler fills a matrix of batch_size times all edges, so it gets a small graph.
_EDGE_SAMPLER_SCALE = 0.002


class _Blocks(pyg.ClusterData):
    """METIS takes many minutes, and is the same library on both sides. These clusters are grown
    from the labels instead, which follow the generated communities."""

    def _metis(self, edge_index: torch.Tensor, num_nodes: int) -> torch.Tensor:
        community = torch.arange(num_nodes)
        sources, targets = edge_index[:, ::4]
        for _ in range(2):
            is_alike = self.labels[sources] == self.labels[targets]
            community.scatter_reduce_(0, targets[is_alike], community[sources[is_alike]], "amin")
        return community.argsort(stable=True).argsort() * self.num_parts // num_nodes


def run(settings: Settings) -> None:
    require_peer()
    print_table("Sampling and slicing, 2 cores", COMPARISON, _rows(settings))


def _rows(settings: Settings) -> Iterator[list[str]]:
    def row(work: str, make: Callable[..., Any]) -> list[str]:
        gc.collect()
        theirs = make(pyg, num_workers=0)
        # A second loader of PyG's would spend a minute on building the same matrix.
        with_workers = torch.utils.data.DataLoader(
            theirs.dataset,
            batch_sampler=theirs.batch_sampler,
            collate_fn=theirs.collate_fn,
            num_workers=2,
            persistent_workers=True,
        )
        with contextlib.closing(make(salient.loader)) as ours:
            ways = {"alone": theirs, "with workers": with_workers, "ours": ours}
            timings = race(ways, settings.rounds, timer=_time_epoch)
        return comparison(work, min(timings["alone"], timings["with workers"]), timings["ours"])

    full, steps = graphs.yardstick(settings), settings.batches
    seeds, data = graphs.some_seeds(full, settings), Data(full.x, full.edge_index, y=full.y)
    shuffled = {"batch_size": graphs.BATCH_SIZE, "shuffle": True}
    yield row(
        "`NeighborSampler`, fanout 15,10,5",
        lambda module, **more: module.NeighborSampler(
            data.edge_index, graphs.FANOUT, seeds, data.num_nodes, **shuffled, **more
        ),
    )
    yield row(
        "`GraphSAINTRandomWalkSampler`, 20,000 walks of 3",
        lambda module, **more: module.GraphSAINTRandomWalkSampler(data, 20_000, 3, steps, **more),
    )
    yield row(
        "`GraphSAINTNodeSampler`, 50,000 nodes",
        lambda module, **more: module.GraphSAINTNodeSampler(data, 50_000, steps, **more),
    )
    yield row(
        "`ShaDowKHopSampler`, 1,024 seeds, 2 hops of 5",
        lambda module, **more: module.ShaDowKHopSampler(data, 2, 5, seeds, **shuffled, **more),
    )
    _Blocks.labels = data.y
    clusters = _Blocks(data, data.num_nodes // _CLUSTER_SIZE, log=False)
    some = torch.randperm(len(clusters))[: 32 * steps].tolist()
    yield row(
        "`ClusterLoader`, 32 of 15,000 clusters",
        lambda module, **more: module.ClusterLoader(clusters, batch_size=32, sampler=some, **more),
    )
    full = data = clusters = None

    small = graphs.generate(graphs.yardstick_recipe(_EDGE_SAMPLER_SCALE))
    yield row(
        "`GraphSAINTEdgeSampler`, 200 edges, a 500th of the graph",
        lambda module, **more: module.GraphSAINTEdgeSampler(small, 200, 4, **more),
    )
    mag = graphs.mag_shaped(settings.scale)
    for store in mag.node_stores:
        store.x = torch.randn(store.num_nodes, 128)
    papers = "paper", torch.randperm(mag["paper"].num_nodes)[: len(seeds)]
    yield row(
        "`HGTLoader`, 4 hops of 1,024, ogbn-mag's shape",
        lambda module, **more: module.HGTLoader(mag, [1024] * 4, papers, **shuffled, **more),
    )


def _time_epoch(loader: Iterable[Any]) -> Timing:
    sizes, started = [], time.perf_counter()
    for batch in loader:
        if isinstance(batch, tuple | list):
            sizes.append((len(batch[1]), sum(adj.edge_index.size(1) for adj in batch[2])))
        else:
            sizes.append((batch.num_nodes, batch.num_edges))
    milliseconds = 1000 * (time.perf_counter() - started)
    nodes, edges = map(sum, zip(*sizes, strict=True))
    return Timing(*(total / len(sizes) for total in (milliseconds, nodes, edges)))
