"""One whole training step of GraphSAGE on the CPU, loading included."""

import statistics
import time
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch import Tensor
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, Timing, print_table, race, require_peer

HIDDEN, DROPOUT = 256, 0.5
# The peer takes many seconds for a step.
_BATCHES_PER_STEP = 16
_Forward = Callable[[Any, Data], Tensor]


class _Training:
    """Iterates like its loader, taking a step on each batch."""

    def __init__(self, loader: Any, model: torch.nn.Module, forward: _Forward) -> None:
        self._loader, self._model, self._forward = loader, model, forward
        self._optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def __iter__(self) -> Iterator[Data]:
        for batch in self._loader:
            self._optimizer.zero_grad()
            out = self._forward(self._model, batch)[: batch.batch_size]
            F.cross_entropy(out, batch.y[: batch.batch_size]).backward()
            self._optimizer.step()
            yield batch


def run(settings: Settings) -> None:
    require_peer()
    full = graphs.yardstick(settings)
    steps = max(2, settings.batches // _BATCHES_PER_STEP)
    seeds = graphs.some_seeds(full, settings)[: steps * graphs.BATCH_SIZE]
    data = Data(x=full.x, y=full.y, edge_index=full.edge_index)
    shape = data.num_features, HIDDEN, len(graphs.FANOUT), int(data.y.max()) + 1, DROPOUT
    common = {"input_nodes": seeds, "batch_size": graphs.BATCH_SIZE, "shuffle": True}
    sampler = pyg.sampler.NeighborSampler(data, graphs.FANOUT, is_sorted=True)

    def peer(forward: _Forward, workers: int) -> _Training:
        options = {"num_workers": workers, "persistent_workers": workers > 0, **common}
        loader = pyg.loader.NeighborLoader(data, graphs.FANOUT, neighbor_sampler=sampler, **options)
        return _Training(loader, pyg.nn.GraphSAGE(*shape), forward)

    loader = salient.NeighborLoader(data, graphs.FANOUT, **common)
    contestants = {
        "PyG, plain loop": peer(lambda model, batch: model(batch.x, batch.edge_index), 0),
        "PyG with trim_to_layer, no workers": peer(_trimmed, 0),
        "PyG with trim_to_layer, 2 workers": peer(_trimmed, 2),
        "PyG on hand-made bipartite blocks": peer(_bipartite, 0),
        "SALIENT": _Training(loader, salient.nn.GraphSAGE(*shape), torch.nn.Module.__call__),
    }
    timings = race(contestants, settings.rounds)
    timings["The matrix products alone"] = _time_products(next(iter(loader)), shape[3])
    ours = timings["SALIENT"].milliseconds
    print_table(
        f"A training step, {torch.get_num_threads()} threads",
        ("Way", "Seconds", "Against SALIENT", "Nodes per batch", "Edges per batch"),
        (
            [name, f"{ms / 1000:.2f}", f"{ms / ours:.2f}x", f"{nodes:,.0f}", f"{edges:,.0f}"]
            for name, (ms, nodes, edges) in timings.items()
        ),
    )


def _trimmed(model: Any, batch: Data) -> Tensor:
    return model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )


def _bipartite(model: Any, batch: Data) -> Tensor:
    x = batch.x
    for depth, (edge_index, size, _) in enumerate(salient.blocks(batch)):
        if depth > 0:
            x = F.dropout(x.relu(), DROPOUT)
        x = model.convs[depth]((x, x[: size[1]]), edge_index, size=size)
    return x


def _time_products(batch: Data, classes: int) -> Timing:
    """Each layer's two products and their gradients, into memory that is already there."""
    targets = list(accumulate(batch.num_sampled_nodes))[-2::-1]
    widths = pairwise([batch.num_features, *[HIDDEN] * (len(targets) - 1), classes])
    products = []
    for depth, (rows, (narrow, wide)) in enumerate(zip(targets, widths, strict=True)):
        x, weight, out = torch.rand(rows, narrow), torch.rand(narrow, wide), torch.rand(rows, wide)
        pairs = [(x, weight), (x.T, out), *([(out, weight.T)] if depth > 0 else [])]
        products += [(left, right, left @ right) for left, right in pairs] * 2
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        for left, right, result in products:
            torch.mm(left, right, out=result)
        seconds.append(time.perf_counter() - started)
    return Timing(1000 * statistics.median(seconds), batch.num_nodes, batch.num_edges)
