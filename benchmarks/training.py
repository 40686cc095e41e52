"""One whole training step on the CPU, loading included."""

import functools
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
from benchmarks.harness import (
    Settings,
    Timing,
    print_table,
    race,
    ratio,
    require_peer,
    torch_threads,
)

HIDDEN, DROPOUT, HEADS = 256, 0.5, 4
# The peer takes many seconds for a step.
_BATCHES_PER_STEP = 16
_Forward = Callable[[Any, Data], Tensor]


class Training:
    """Iterates like its loader, taking a step on each batch."""

    def __init__(
        self,
        loader: Any,
        model: torch.nn.Module,
        forward: _Forward = torch.nn.Module.__call__,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._loader, self._model, self._forward, self._dtype = loader, model, forward, dtype
        self._optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def __iter__(self) -> Iterator[Data]:
        for batch in self._loader:
            self._optimizer.zero_grad()
            with torch.autocast("cpu", enabled=self._dtype == torch.bfloat16):
                seeds = next(each for each in batch.node_stores if "batch_size" in each)
                out = self._forward(self._model, batch)[: seeds.batch_size]
                loss = F.cross_entropy(out, seeds.y[: seeds.batch_size])
            loss.backward()
            self._optimizer.step()
            yield batch


class _Products:
    """Each GraphSAGE layer's two products and their gradients, into memory that is there."""

    def __init__(self, batch: Data, classes: int, dtype: torch.dtype, steps: int) -> None:
        self._batch, self._steps, self._products = batch, steps, []
        targets = list(accumulate(batch.num_sampled_nodes))[-2::-1]
        widths = pairwise([batch.num_features, *[HIDDEN] * (len(targets) - 1), classes])
        for depth, (rows, (narrow, wide)) in enumerate(zip(targets, widths, strict=True)):
            shapes = (rows, narrow), (narrow, wide), (rows, wide)
            x, weight, out = (torch.rand(shape, dtype=dtype) for shape in shapes)
            pairs = [(x, weight), (x.T, out), *([(out, weight.T)] if depth > 0 else [])]
            self._products += [(left, right, left @ right) for left, right in pairs] * 2

    def __iter__(self) -> Iterator[Data]:
        for _ in range(self._steps):
            for left, right, result in self._products:
                torch.mm(left, right, out=result)
            yield self._batch


def run(settings: Settings) -> None:
    full = graphs.yardstick(settings)
    data = Data(x=full.x, y=full.y, edge_index=full.edge_index)
    shape = data.num_features, HIDDEN, len(graphs.FANOUT), int(data.y.max()) + 1, DROPOUT
    seeds = graphs.some_seeds(full, settings)
    loader = functools.partial(
        salient.NeighborLoader,
        salient.Graph.from_pyg(data),
        graphs.FANOUT,
        batch_size=graphs.BATCH_SIZE,
        shuffle=True,
    )
    _count_bytes(functools.partial(loader, seeds, seed=0))
    _against_products(functools.partial(loader, seeds), shape, settings.rounds)
    few = seeds[: max(2, settings.batches // _BATCHES_PER_STEP) * graphs.BATCH_SIZE]
    _against_pyg(functools.partial(loader, few), data, few, shape, settings.rounds)


def _count_bytes(loader: Any) -> None:
    sizes = {}
    for aggregate in (None, "mean"):
        batch = next(iter(loader(aggregate=aggregate)))
        size = sum(each.nbytes for each in batch.values() if isinstance(each, Tensor))
        sizes[aggregate] = batch.num_nodes, size
    print_table(
        "A batch",
        ("aggregate", "Nodes", "MB", "Fewer bytes"),
        (
            [str(name), f"{nodes:,}", f"{size / 1e6:.0f}", f"{sizes[None][1] / size:.2f}x"]
            for name, (nodes, size) in sizes.items()
        ),
    )


def _against_products(loader: Any, shape: Any, rounds: int) -> None:
    def row(dtype: torch.dtype, threads: int) -> list[str]:
        # On one thread, so is the loading.
        batches = loader(aggregate="mean", **({"num_workers": 0} if threads == 1 else {}))
        contestants = {
            "step": Training(batches, salient.nn.GraphSAGE(*shape), dtype=dtype),
            "products": _Products(next(iter(loader())), shape[3], dtype, len(batches)),
        }
        with torch_threads(threads):
            step, products = (each.milliseconds for each in race(contestants, rounds).values())
        name = str(dtype).removeprefix("torch.")
        return [name, str(threads), f"{step:.0f}", f"{products:.0f}", f"{step / products:.2f}x"]

    print_table(
        "A GraphSAGE step against its matrix products",
        ("Precision", "Threads", "Step, ms", "Products, ms", "Ratio"),
        (row(dtype, threads) for dtype in (torch.float32, torch.bfloat16) for threads in (1, 2)),
    )


def _against_pyg(loader: Any, data: Data, seeds: Tensor, shape: Any, rounds: int) -> None:
    require_peer()
    sampler = pyg.sampler.NeighborSampler(data, graphs.FANOUT, is_sorted=True)

    def peer(forward: _Forward, workers: int = 0, model: Any = pyg.nn.GraphSAGE) -> Training:
        batches = pyg.loader.NeighborLoader(
            data,
            graphs.FANOUT,
            seeds,
            neighbor_sampler=sampler,
            batch_size=graphs.BATCH_SIZE,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        return Training(batches, model(*shape), forward)

    races = {
        "GraphSAGE": {
            "PyG with trim_to_layer": peer(trimmed),
            "PyG on hand-made bipartite blocks": peer(_bipartite),
            "The same with 2 workers": peer(_bipartite, 2),
            "SALIENT without aggregate": Training(loader(), salient.nn.GraphSAGE(*shape)),
            "SALIENT": Training(loader(aggregate="mean"), salient.nn.GraphSAGE(*shape)),
        },
        "GAT": {
            "PyG on hand-made bipartite blocks": peer(
                _bipartite, model=functools.partial(pyg.nn.GAT, heads=HEADS)
            ),
            "SALIENT": Training(loader(), salient.nn.GAT(*shape, heads=HEADS)),
        },
    }
    for name, contestants in races.items():
        print_steps(name, race(contestants, rounds))


def print_steps(name: str, timings: dict[str, Timing]) -> None:
    ours = timings["SALIENT"].rounds
    print_table(
        f"A {name} step, {torch.get_num_threads()} threads",
        ("Way", "Seconds", "Against SALIENT", "Nodes per batch", "Edges per batch"),
        (
            [way, f"{ms / 1000:.2f}", ratio(rounds, ours), f"{nodes:,.0f}", f"{edges:,.0f}"]
            for way, (ms, nodes, edges, rounds) in timings.items()
        ),
    )


def trimmed(model: Any, batch: Data) -> Any:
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
