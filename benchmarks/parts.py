"""Features in parts: how good the partition is, what the remote cache spares, and an epoch.

Torchrun starts this module again as each rank.
"""

import copy
import functools
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

import salient
from benchmarks import graphs, scaling
from benchmarks.harness import Settings, on_ranks, print_table, require_peer, resident_bytes
from salient._arrays import Array
from salient._ranks import Ranks
from salient._system import usable_cores
from salient.catalogue.small import read_tolokers
from salient.convert.options import ConvertOptions
from salient.convert.partitioning import find_owners
from salient.convert.recoding import recode
from salient.features.remote_cache import fill_remote_cache
from salient.graph.graph import Graph
from salient.training.launch import join_job

_CACHE = 0.3
_COUNTED_BATCHES, _COUNTED_EPOCHS = 4, 4
_LINK_GBIT = 25
# METIS holds the graph several times over, as int64.
_METIS_SCALE = 0.25


def run(settings: Settings) -> None:
    require_peer()
    smaller = Settings(**vars(settings) | {"scale": settings.scale * _METIS_SCALE})
    rows = _compare_partitions("Generated", graphs.yardstick(smaller), graphs.FANOUT, 1024)
    if settings.data is not None:
        rows += _compare_partitions(
            "tolokers", read_tolokers(settings.data / "tolokers"), [15, 10], 64
        )
    header = "Graph", "4 parts by", "Seconds", "Largest part", "Most seeds", "Remote rows per batch"
    print_table("Partitions", header, rows)

    with tempfile.TemporaryDirectory(dir=settings.work) as name:
        folder = Path(name)
        salient.save(graphs.yardstick(settings), folder / "whole")
        for count in (2, 4):
            recode(folder / "whole", folder / str(count), ConvertOptions(parts=count))
        header = "Remote cache", "Held, of the whole", "Remote rows per batch", "Fewer by"
        # Or blocks that were freed would count as held.
        malloc = {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)}
        caches = on_ranks(4, __name__, "caches", folder, settings.batches // 4, **malloc)
        none = caches["none"][1]
        rows = [
            [k, f"{held:.3f}", f"{n:,.0f}", f"{none / n:.2f}x"] for k, (held, n) in caches.items()
        ]
        print_table("On 4 ranks", header, rows)
        epochs = on_ranks(2, __name__, "epochs", folder, settings.batches // 4, settings.rounds)
        base = statistics.median(epochs["full copies"])
        rows = [
            [
                k,
                f"{statistics.median(s):.2f}",
                f"{min(s):.2f} to {max(s):.2f}",
                f"{statistics.median(s) / base:.2f}x",
            ]
            for k, s in epochs.items()
        ]
        print_table("An epoch on 2 ranks", ("Features", "Seconds", "Range", "As long"), rows)
        header = "Machines", "Cache", "Remote rows per batch", "MB", f"ms at {_LINK_GBIT} Gbit/s"
        print_table("A projection", header, _project(salient.load(folder / "whole")))


def _is_seed(graph: Graph) -> Array:
    return np.isin(np.arange(graph.num_nodes), graph.split["train"].numpy())


def _ours(graph: Graph, count: int) -> Array:
    return find_owners(graph._topology, {None: _is_seed(graph)}, count, lambda _: None)[None]


def _metis(graph: Graph, count: int) -> Array:
    """pyg-lib's binding takes one weight per node, so this balances rows and not seeds."""
    from pyg_lib.partition import metis

    index = graph._topology.indexes[None]
    arrays = (torch.from_numpy(each.astype(np.int64)) for each in (index.offsets, index.sources))
    return metis(*arrays, count).numpy()


def _random(graph: Graph, count: int) -> Array:
    return np.random.default_rng(0).permutation(graph.num_nodes) % count


def _loader_of(graph: Graph, is_own: Array, fanout: list[int], batch_size: int) -> Any:
    seeds = np.flatnonzero(is_own & _is_seed(graph))
    return salient.NeighborLoader(graph, fanout, seeds, batch_size=batch_size, shuffle=True, seed=0)


def _mean_lacking(loader: Any, is_held: Array) -> float:
    batches = itertools.islice(loader, _COUNTED_BATCHES)
    return statistics.fmean(np.count_nonzero(~is_held[each.n_id.numpy()]) for each in batches)


def _compare_partitions(name: str, data: Any, fanout: list[int], batch: int) -> list[list[str]]:
    graph, rows = Graph.from_pyg(data), []
    ways: dict[str, Callable[[Graph, int], Array]] = {
        "ours": _ours,
        "METIS": _metis,
        "chance": _random,
    }
    _ours(scaling.tiny_graph(), 2)  # So that it is compiled.
    for way, find in ways.items():
        started = time.perf_counter()
        owners = find(graph, 4)
        seconds, masks = time.perf_counter() - started, [owners == part for part in range(4)]
        remote = statistics.fmean(
            _mean_lacking(_loader_of(graph, m, fanout, batch), m) for m in masks
        )
        largest = (
            np.bincount(each).max() / len(each) for each in (owners, owners[_is_seed(graph)])
        )
        rows.append(
            [name, way, f"{seconds:.1f}", *(f"{each:.1%}" for each in largest), f"{remote:,.0f}"]
        )
    return rows


def _project(graph: Graph) -> list[list[str]]:
    """Counts the rows that four of the parts would lack, in this process."""
    rows, row_bytes = [], graph.x[0].nbytes + 4
    for count in (8, 64):
        owners, lacking = _ours(graph, count), {0.0: [], _CACHE: []}
        for part in range(4):
            loader = _loader_of(graph, owners == part, graphs.FANOUT, graphs.BATCH_SIZE)
            ranked = np.argsort(
                -np.where(owners == part, -1, loader._source.popularity(loader._source.spec)[None])
            )
            for share, counts in lacking.items():
                is_held = owners == part
                is_held[ranked[: int(share * len(owners) / count)]] = True
                counts.append(_mean_lacking(loader, is_held))
        for share, counts in lacking.items():
            size = (remote := statistics.fmean(counts)) * row_bytes
            milliseconds = 8 * size / _LINK_GBIT / 1e6
            rows.append(
                [
                    str(count),
                    f"{share:g}",
                    f"{remote:,.0f}",
                    f"{size / 1e6:.0f}",
                    f"{milliseconds:.0f}",
                ]
            )
    return rows


def _caches(ranks: Ranks, folder: Path, batches: int) -> dict[str, tuple[float, float]]:
    """The most that a rank holds, and the ranks' mean of remote rows."""
    results = {}
    rankings = {"by popularity": None, "by degree": _degrees, "by counting": _counts}
    ways = [("none", 0.1), ("none", 0), *((name, _CACHE) for name in rankings)]
    for name, share in ways:  # The first pays for what torch and the allocator keep.
        before = _private_bytes()
        graph = salient.load(folder / "4", remote_cache=share)
        if (rank := rankings.get(name)) is not None:
            fill_remote_cache(graph.x.rows.partition, functools.partial(rank, graph), None)
        options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "shard": True, "seed": 1}
        loader = salient.NeighborLoader(graph, graphs.FANOUT, graph.split["train"], **options)
        taken = sum(1 for _ in itertools.islice(loader, batches))
        remote = ranks.start_sum(loader.stats.remote_rows / taken)()[0] / ranks.count
        loader.close()
        del loader
        part = folder / "4" / f"part-{ranks.rank}"
        mapped = sum(each.stat().st_size for each in part.glob("nodes0.[xo]*.bin"))
        held = (_private_bytes() - before + mapped) / graph.x.nbytes
        results[name] = max(ranks.all_gather(held)), remote
        del graph
    return results


def _degrees(graph: Graph) -> dict[None, Array]:
    return {None: graph._topology.indexes[None].degrees()}


def _counts(graph: Graph) -> dict[None, Array]:
    """How often other epochs needed each row, which nears the best fixed choice."""
    bare, partition = copy.copy(graph), graph.x.rows.partition
    del bare.x
    is_own = partition.owners[None] == partition.part
    loader, counts = (
        _loader_of(bare, is_own, graphs.FANOUT, graphs.BATCH_SIZE),
        np.zeros(len(is_own)),
    )
    for _ in range(_COUNTED_EPOCHS):
        for batch in loader:
            counts[batch.n_id.numpy()] += 1
    return {None: counts}


def _private_bytes() -> int:
    return resident_bytes() - psutil.Process().memory_info().shared


def _epochs(ranks: Ranks, folder: Path, steps: int, rounds: int) -> dict[str, list[float]]:
    """They take turns. Each trains two epochs, of which the second counts."""
    os.sched_setaffinity(0, [usable_cores()[ranks.rank]])
    ways = {
        "full copies": lambda: salient.load(folder / "whole"),
        f"parts, with a cache of {_CACHE}": lambda: salient.load(folder / "2", remote_cache=_CACHE),
        "parts, with no cache": lambda: salient.load(folder / "2"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, load) in itertools.product(range(rounds), ways.items()):
        history = scaling.train(load(), ranks, steps * graphs.BATCH_SIZE, 2).history
        seconds[name].append(history.epochs[-1].seconds)
    return seconds


if __name__ == "__main__":
    with join_job() as job:
        measure = {"caches": _caches, "epochs": _epochs}[sys.argv[1]]
        outcome = measure(job, Path(sys.argv[2]), *map(int, sys.argv[3:]))
        if job.is_first:
            print(json.dumps(outcome))
