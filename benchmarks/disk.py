"""Features four times the host cache, against PyG over a NumPy memmap, under one memory limit."""

import functools
import gc
import itertools
import mmap
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
import torch_geometric.loader as pyg

import salient
from benchmarks import graphs, stores
from benchmarks.harness import Settings, in_new_process, print_table, ratio, require_peer
from benchmarks.memory_limit import MemoryLimit, memory_limit
from salient._checks import size_text
from salient.convert.options import ConvertOptions
from salient.store.manifest import read_manifest

# As in ogbn-papers100M, a batch is a small part of the features, and 1.1% of the nodes are seeds.
_BATCH_SIZE = 128
_SEED_SHARE = 0.011
_ALLOWANCE = 400 * 10**6
"""Besides the cache, for batches in flight and scratch space. The peer may use both as it likes."""
_PEER_WARM_UP = 2
_HEADER = ("Loader", "ms", "Ratio", "MB read", "Reads", "Hit rate", "Peak memory")


class Pass(NamedTuple):
    """Per batch. Bytes and reads are the disk's own counts."""

    seconds: float
    bytes_read: float
    reads: float
    hit_rate: float | None
    peak: int | None


def run(settings: Settings) -> None:
    """Linux only."""
    require_peer()
    plain = stores.yardstick(settings)
    cache = _features_file(plain).stat().st_size // 4
    title = f"A host cache of {size_text(cache)}, within {size_text(cache + _ALLOWANCE)} in all"
    print_table(title, _HEADER, _rows(plain, cache, settings))


def _rows(plain: Path, cache: int, settings: Settings) -> Iterator[list[str]]:
    reordered = stores.encoded(plain, ConvertOptions(reorder=True))
    peer = functools.partial(_peer, plain)
    ours = functools.partial(_ours, cache)
    contestants: dict[str, Callable[[MemoryLimit | None], Pass]] = {
        **{f"PyG, {count} workers": functools.partial(peer, count) for count in (4, 8)},
        "`host_cache`": functools.partial(ours, plain, {}),
        "and reordered": functools.partial(ours, reordered, {}),
        "and `shuffle_block=16`": functools.partial(ours, reordered, {"shuffle_block": 16}),
    }
    passes: dict[str, list[Pass]] = {name: [] for name in contestants}
    for _, (name, contestant) in itertools.product(range(settings.rounds), contestants.items()):
        for store in (plain, reordered):
            _evict(_features_file(store))
        with memory_limit(cache + _ALLOWANCE) as limit:
            passes[name].append(in_new_process(contestant, limit))
        print(name, passes[name][-1], file=sys.stderr)
    seconds = {name: [each.seconds for each in own] for name, own in passes.items()}
    best = min((own for name, own in seconds.items() if "PyG" in name), key=statistics.median)
    for name, own in passes.items():
        each = statistics.median_low(own)
        yield [
            name,
            f"{1000 * each.seconds:,.0f}",
            "none: no limit could be set" if each.peak is None else ratio(best, seconds[name]),
            f"{each.bytes_read / 1e6:,.0f}",
            f"{each.reads:,.0f}",
            "" if each.hit_rate is None else f"{each.hit_rate:.0%}",
            "" if each.peak is None else size_text(each.peak),
        ]


def _peer(store: Path, workers: int, limit: MemoryLimit | None) -> Pass:
    """Two batches per worker, once its page cache is full, since an epoch would take too long."""
    graph = salient.load(store)
    x = np.memmap(_features_file(store), np.float32, "r", shape=graph.x.shape)
    x._mmap.madvise(mmap.MADV_RANDOM)  # Or it would read many times as much.
    data = graph.to_pyg().update({"x": x})
    options = {"num_workers": workers, "persistent_workers": True, "prefetch_factor": 1}
    options["multiprocessing_context"] = "fork"  # Spawning would copy the memmap into memory.
    positions: list[int] = []
    options |= {"batch_size": _BATCH_SIZE, "sampler": positions, "is_sorted": True}
    loader = pyg.NeighborLoader(data, graphs.FANOUT, _seeds(graph), **options)
    # The workers start before the limit does, and do not go on to copy Python's heap.
    gc.freeze()
    list(loader)
    if limit is not None:
        limit.enter()
    positions += range(_PEER_WARM_UP * _BATCH_SIZE)
    _time_epoch(loader, None)
    positions[:] = range(len(positions), len(positions) + 2 * workers * _BATCH_SIZE)
    return _time_epoch(loader, limit)


def _ours(cache: int, store: Path, options: dict[str, Any], limit: MemoryLimit | None) -> Pass:
    """A whole epoch. As for the peer, the edges are in memory before the limit begins."""
    graph = salient.load(store, host_cache=f"{cache}B")
    for path in set(store.iterdir()) - {_features_file(store)}:
        path.read_bytes()
    if limit is not None:
        limit.enter()
    options |= {"batch_size": _BATCH_SIZE, "shuffle": True, "num_workers": 2}
    loader = salient.NeighborLoader(graph, graphs.FANOUT, _seeds(graph), **options)
    return _time_epoch(loader, limit)._replace(hit_rate=loader.stats.host_cache_hit_rate)


def _seeds(graph: salient.Graph) -> torch.Tensor:
    return graphs.shuffled(graph.split["train"])[: int(_SEED_SHARE * graph.num_nodes)]


def _time_epoch(loader: Any, limit: MemoryLimit | None) -> Pass:
    before, started = psutil.disk_io_counters(), time.perf_counter()
    batches = sum(1 for _ in loader)
    seconds, after = time.perf_counter() - started, psutil.disk_io_counters()
    totals = seconds, after.read_bytes - before.read_bytes, after.read_count - before.read_count
    return Pass(*(total / batches for total in totals), None, limit and limit.peak())


def _features_file(store: Path) -> Path:
    nodes = read_manifest(store).nodes[0]
    return store / (nodes.features.values if nodes.features else nodes.attributes["x"]).file


def _evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
