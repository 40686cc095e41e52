"""Converting a dataset of ogbn-products' size and layout, against ogb's reader and PyG's index."""

import shutil
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import torch
from torch_geometric.data import Data
from torch_geometric.sampler.utils import to_csc

import salient
from benchmarks import graphs
from benchmarks.convert_inputs import products_like
from benchmarks.harness import Settings, in_new_process, print_table, require_peer
from salient.convert.ogb.conversion import convert_ogb
from salient.convert.options import ConvertOptions


def run(settings: Settings) -> None:
    require_peer()
    source, store = products_like(settings.work, settings.scale), settings.work / "products-store"
    peer, ours, by_arrow = [], [], []
    for _ in range(settings.rounds):
        peer.append(in_new_process(_read_with_ogb, source))
        by_arrow.append(in_new_process(_convert_by_arrow, source, store))
        ours.append(in_new_process(_convert, source, store))
    (peer_seconds, peer_edges), (seconds, edges) = map(statistics.median_low, (peer, ours))
    print_table(
        "From csv.gz to an indexed graph",
        (
            "ogb + PyG, s",
            "SALIENT, s",
            "Ratio",
            "With Arrow's parser, s",
            "Edges",
            "Load to first batch, s",
        ),
        [
            [
                f"{peer_seconds:.1f}",
                f"{seconds:.1f}",
                f"{peer_seconds / seconds:.2f}x",
                f"{statistics.median_low(by_arrow):.1f}",
                f"{peer_edges:,} / {edges:,}",
                f"{in_new_process(time_first_batch, store):.2f}",
            ]
        ],
    )
    shutil.rmtree(store)


def time_first_batch(store: Path) -> float:
    for path in store.iterdir():  # Into the page cache, but not into this process's page tables.
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    started = time.perf_counter()
    graph = salient.load(store)
    options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True}
    batches = iter(salient.NeighborLoader(graph, graphs.FANOUT, graph.split["train"], **options))
    next(batches)
    return time.perf_counter() - started


def _convert(source: Path, store: Path) -> tuple[float, int]:
    """This also reads the labels and splits, and writes everything through to the disk."""
    shutil.rmtree(store, ignore_errors=True)
    started = time.perf_counter()
    convert_ogb(str(source), store, ConvertOptions())
    graph = salient.load(store)
    return time.perf_counter() - started, graph.num_edges


def _convert_by_arrow(source: Path, store: Path) -> float:
    """Converts without the C++ parser of numbers, to show whether that is worth keeping."""
    with mock.patch("salient.convert.ogb.matrices.parse_plain", return_value=None):
        return _convert(source, store)[0]


def _read_with_ogb(source: Path) -> tuple[float, int]:
    sys.modules["outdated"] = None  # Or ogb would look online for updates.
    from ogb.io.read_graph_raw import read_csv_graph_raw as read

    started = time.perf_counter()
    (raw,) = read(str(source / "raw"), add_inverse_edge=True)
    data = Data(torch.from_numpy(raw["node_feat"]), torch.from_numpy(raw["edge_index"]))
    _, sources, _ = to_csc(data)
    return time.perf_counter() - started, len(sources)
