"""The feature cache: two ways to rank rows against hindsight, and what the host then slices."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table
from salient._arrays import Array

_SHARES = (0.1, 0.2)


def run(settings: Settings) -> None:
    data = graphs.yardstick(settings)
    header = ("Ranking", "Seconds", *(f"Hit rate at {s:.0%} (of the best)" for s in _SHARES))
    print_table("One epoch, with a share of the rows cached", header, _rankings(data))
    header = ("Rows cached", "Hit rate", "Sliced per batch, MB", "Slicing per batch, ms")
    print_table("The host's work, 1 thread", header, _slicing(data, settings))


def _loader(data: Data, seeds: Any, **options: Any) -> salient.NeighborLoader:
    options |= {"batch_size": graphs.BATCH_SIZE, "shuffle": True}
    return salient.NeighborLoader(data, graphs.FANOUT, seeds, **options)


def _count(batches: Iterable[Data], num_nodes: int) -> Array:
    counts = np.zeros(num_nodes, np.int32)
    for batch in batches:
        counts[batch.n_id.numpy()] += 1
    return counts


def _rankings(data: Data) -> Iterator[list[str]]:
    loader = _loader(graphs.topology_of(data), data.train_mask, seed=0)
    rankings = {"Propagation (used)": lambda: loader._source.popularity(loader._source.spec)[None]}
    for count in (8, 32, 128):
        rankings[f"Counting over {count} other batches"] = lambda count=count: _count(
            itertools.islice(loader, count), data.num_nodes
        )
    epoch = _count(loader, data.num_nodes)

    def hit_rate(score: Array, share: float) -> float:
        return epoch[np.argsort(-score)[: int(share * len(score))]].sum() / epoch.sum()

    yield ["The best, with hindsight", "", *(f"{hit_rate(epoch, s):.1%}" for s in _SHARES)]
    for name, rank in rankings.items():
        started = time.perf_counter()
        score = rank()
        seconds = time.perf_counter() - started
        rates = [(hit_rate(score, share), hit_rate(epoch, share)) for share in _SHARES]
        yield [name, f"{seconds:.1f}", *(f"{rate:.1%} ({rate / best:.1%})" for rate, best in rates)]


def _slicing(data: Data, settings: Settings) -> Iterator[list[str]]:
    # A tensor has one cache, so each loader gets its own view of the features.
    loaders = {
        share: _loader(
            Data(x=data.x[:], edge_index=data.edge_index),
            data.train_mask,
            device="cpu",
            feature_cache=share or None,
            num_workers=0,
        )
        for share in (0, *_SHARES, 1.0)
    }
    seconds: dict[float, list[float]] = {share: [] for share in loaders}
    for _ in range(settings.rounds):
        for share, loader in loaders.items():
            batches = itertools.islice(loader, settings.batches // 2)
            seconds[share] += list(np.diff([loader.stats.slice_seconds for _ in batches]))
    for share, loader in loaders.items():
        # The median batch, since a short pass's first few also pay for fresh buffers.
        stats, milliseconds = loader.stats, 1000 * np.median(seconds[share])
        sliced = stats.bytes_sliced / stats.batches / 1e6
        yield [
            f"{share:.0%}",
            f"{stats.cache_hit_rate:.1%}",
            f"{sliced:.1f}",
            f"{milliseconds:.1f}",
        ]
