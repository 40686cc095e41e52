"""Where a batch's time goes beside a plain copy, and how sampling follows the size of the graph."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch_geometric.data import Data

import salient
from benchmarks import graphs, stores
from benchmarks.harness import Settings, Start, print_table, race
from salient._checks import size_text

_LARGER = 10


def run(settings: Settings) -> None:
    header = ("Stage", "ms", "Share", "MB written", "GB/s")
    print_table("The median batch, 1 thread", header, _stages(settings))
    header = ("Mapped graph", "Nodes", "Edges", "Size", "Edges per batch", "ns per edge", "Growth")
    print_table("Sampling, 1 thread", header, _growth(settings))


def _loader(graph: Any, seeds: Any) -> salient.NeighborLoader:
    options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "num_workers": 0}
    return salient.NeighborLoader(graph, graphs.FANOUT, seeds, **options)


def _stages(settings: Settings) -> Iterator[list[str]]:
    data = graphs.yardstick(settings)
    loader = _loader(Data(x=data.x, y=data.y, edge_index=data.edge_index), data.train_mask)
    features, target = data.x.numpy(), np.ones_like(data.x.numpy())
    totals, copies, sizes = [], [], defaultdict(list)
    for batch in Start(loader, settings.batches * settings.rounds):
        stats = loader.stats
        totals.append((stats.sample_seconds, stats.slice_seconds, stats.wait_seconds))
        sizes["ids"].append(batch.n_id.nbytes + batch.edge_index.nbytes + batch.e_id.nbytes)
        sizes["rows"].append(batch.x.nbytes + batch.y.nbytes)
        started = time.perf_counter()
        target[: batch.num_nodes] = features[: batch.num_nodes]
        copies.append(time.perf_counter() - started)
        sizes["copy"].append(batch.x.nbytes)
    sampling, slicing, whole = np.diff(totals, axis=0).T
    stages: Mapping[str, tuple[Any, Any]] = {
        "Sampling": (sampling, sizes["ids"]),
        "Slicing": (slicing, sizes["rows"]),
        "The rest": (whole - sampling - slicing, None),
        "Copying as many consecutive rows": (copies, sizes["copy"]),
    }
    for name, (seconds, written) in stages.items():
        median = statistics.median(seconds)
        size = None if written is None else statistics.median(written)
        rates = ["", ""] if size is None else [f"{size / 1e6:.0f}", f"{size / median / 1e9:.1f}"]
        yield [name, f"{1000 * median:.1f}", f"{median / statistics.median(whole):.0%}", *rates]


def _growth(settings: Settings) -> Iterator[list[str]]:
    paths = {
        "The yardstick": stores.yardstick(settings),
        "Streamed, of its size": stores.streamed(settings, 1),
        f"Streamed, {_LARGER} times its size": stores.streamed(settings, _LARGER),
    }
    loaded = {name: salient.load(path) for name, path in paths.items()}
    passes = {}
    for name, graph in loaded.items():
        bare = salient.Graph._from_parts(graph._topology, Data(num_nodes=graph.num_nodes), {})
        passes[name] = Start(_loader(bare, graph.split["train"]), settings.batches)
    timings = race(passes, settings.rounds, mapped=passes)
    per_edge = {name: 1e6 * each.milliseconds / each.edges for name, each in timings.items()}
    for name, graph in loaded.items():
        index = graph._topology.indexes[None]
        yield [
            name,
            *(f"{count:,}" for count in (graph.num_nodes, graph.num_edges)),
            size_text(index.offsets.nbytes + index.sources.nbytes),
            f"{timings[name].edges:,.0f}",
            f"{per_edge[name]:.1f}",
            f"{per_edge[name] / per_edge['The yardstick']:.2f}x",
        ]
