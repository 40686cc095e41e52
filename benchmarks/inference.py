"""Exact inference of GraphSAGE for every node, against PyG's layer-wise loop."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric as pyg
from torch import Tensor
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table, ratio, require_peer
from benchmarks.training import HIDDEN

_PEER_BATCH_SIZE = 4096
_Layer = Callable[[Any, Tensor, Data], Tensor]
_PEER_LAYERS: dict[str, _Layer] = {
    # What PyG's examples and its `GraphSAGE.inference` do.
    "PyG's usual loop": lambda conv, x, batch: conv(x, batch.edge_index)[: batch.batch_size],
    "PyG's loop, bipartite": lambda conv, x, batch: conv(
        (x, x[: batch.batch_size]), batch.edge_index
    ),
}


@torch.no_grad()
def run(settings: Settings) -> None:
    """The peer needs a quarter of an hour for the yardstick, so it may get a part of each layer."""
    require_peer()
    data = graphs.yardstick(settings)
    shape = data.num_features, HIDDEN, len(graphs.FANOUT), int(data.y.max()) + 1
    model, twin = salient.nn.GraphSAGE(*shape), pyg.nn.GraphSAGE(*shape).eval()
    twin.load_state_dict(model.state_dict())
    graph = salient.Graph.from_pyg(data)
    out = salient.infer(model, graph, exact=True)
    torch.testing.assert_close(salient.infer(twin, graph, exact=True), out, atol=1e-4, rtol=1e-4)
    turns = [[_time_exact(a, graph) for a in (model, twin)] for _ in range(settings.rounds)]
    built_in, users = zip(*turns, strict=True)
    ours = statistics.median(built_in)

    # Node ids are random, so the first nodes are a fair sample.
    count = min(data.num_nodes, max(1, settings.batches // 4) * _PEER_BATCH_SIZE)
    share = int((data.edge_index[1] < count).sum()) / data.num_edges
    topology = graphs.topology_of(data)
    sampler = pyg.sampler.NeighborSampler(topology, [-1], is_sorted=True)
    rows = [
        ["SALIENT", "100%", f"{ours:.1f}", "1.00x"],
        ["PyG's model in it", "100%", f"{statistics.median(users):.1f}", ratio(users, built_in, 2)],
    ]
    for name, layer in _PEER_LAYERS.items():
        for workers in (0, 2):
            loader = pyg.loader.NeighborLoader(
                topology,
                [-1],
                torch.arange(count),
                neighbor_sampler=sampler,
                batch_size=_PEER_BATCH_SIZE,
                num_workers=workers,
                persistent_workers=workers > 0,
            )
            seconds, theirs = _time_peer(twin, layer, loader, data.x)
            if count == data.num_nodes:
                torch.testing.assert_close(out, theirs, atol=1e-4, rtol=1e-4)
            whole = seconds / share
            label = f"{name}, {workers} workers"
            rows.append([label, f"{share:.0%}", f"{whole:.1f}", f"{whole / ours:.2f}x"])
    print_table(
        f"Exact inference: {data.num_nodes:,} nodes, {data.num_edges:,} edges",
        ("Way", "Edges timed", "Seconds for all", "Against SALIENT"),
        rows,
    )


def _time_exact(model: Any, graph: salient.Graph) -> float:
    started = time.perf_counter()
    salient.infer(model, graph, exact=True)
    return time.perf_counter() - started


def _time_peer(model: Any, layer: _Layer, loader: Any, x: Tensor) -> tuple[float, Tensor]:
    seconds = 0.0
    for depth, conv in enumerate(model.convs):
        started = time.perf_counter()
        pieces = [layer(conv, x[batch.n_id], batch).clone() for batch in loader]
        out = torch.cat(pieces).relu_() if depth < model.num_layers - 1 else torch.cat(pieces)
        seconds += time.perf_counter() - started
        # The rows that were not computed are stood in for, so that the next layer reads as much.
        x = out.repeat(-(-len(x) // len(out)), 1)[: len(x)]
    return seconds, x
