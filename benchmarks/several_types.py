"""A training step on a graph with several types, loading included."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch import Tensor
from torch_geometric.data import Data, HeteroData

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, Start, print_table, race, require_peer
from benchmarks.training import DROPOUT, HEADS, HIDDEN, Training, print_steps
from salient._ranks import Ranks
from salient.nn.hetero import HeteroGAT, HeteroSAGE
from salient.training.config import Config, LoaderConfig
from salient.training.trainer import Trainer

_FANOUT, _FEATURES, _CLASSES = [10, 10], 128, 349
_BATCHES_PER_STEP = 8


class _TwoLayers(torch.nn.Module):
    def __init__(self, first: torch.nn.Module, second: torch.nn.Module) -> None:
        super().__init__()
        self.first, self.second, self.dropout = first, second, torch.nn.Dropout(DROPOUT)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)


def run(settings: Settings) -> None:
    require_peer()
    data = graphs.mag_shaped(settings.scale)
    for store in data.node_stores:
        store.x = torch.randn(store.num_nodes, _FEATURES)
    data["paper"].y = torch.randint(_CLASSES, (data["paper"].num_nodes,))
    count = max(2, settings.batches // _BATCHES_PER_STEP) * graphs.BATCH_SIZE
    seeds = "paper", graphs.shuffled(torch.arange(data["paper"].num_nodes))[:count]
    _against_pyg(data, seeds, settings.rounds)
    del data
    _against_size(settings)


def _against_pyg(data: HeteroData, seeds: Any, rounds: int) -> None:
    options = {"input_nodes": seeds, "batch_size": graphs.BATCH_SIZE, "shuffle": True}
    sampler = pyg.sampler.NeighborSampler(data, _FANOUT, is_sorted=True)
    peer = functools.partial(
        pyg.loader.NeighborLoader, data, _FANOUT, neighbor_sampler=sampler, **options
    )
    ours = salient.NeighborLoader(data, _FANOUT, **options)
    shape = dict.fromkeys(data.node_types, _FEATURES), HIDDEN, 2, _CLASSES, DROPOUT, data.metadata()
    attention = functools.partial(
        pyg.nn.GATConv, heads=HEADS, dropout=DROPOUT, add_self_loops=False
    )
    models = {
        "GraphSAGE": (
            HeteroSAGE(*shape),
            lambda: pyg.nn.SAGEConv(_FEATURES, HIDDEN),
            lambda: pyg.nn.SAGEConv(HIDDEN, _CLASSES),
        ),
        "GAT": (
            HeteroGAT(*shape, heads=HEADS),
            lambda: attention(_FEATURES, HIDDEN // HEADS),
            lambda: attention(HIDDEN, _CLASSES, concat=False),
        ),
    }
    for name, (model, first, second) in models.items():
        contestants = {
            f"PyG's to_hetero, {workers} workers": Training(
                peer(num_workers=workers, persistent_workers=workers > 0),
                pyg.nn.to_hetero(_TwoLayers(first(), second()), data.metadata()),
                lambda model, batch: model(batch.x_dict, batch.edge_index_dict)["paper"],
            )
            for workers in ((0, 2) if name == "GraphSAGE" else ())  # GAT's takes minutes.
        }
        convs = [
            pyg.nn.HeteroConv({k: make() for k in data.edge_types}) for make in (first, second)
        ]
        contestants["PyG on hand-made bipartite blocks"] = Training(
            peer(), torch.nn.ModuleList(convs), on_typed_blocks
        )
        contestants["SALIENT"] = Training(ours, model, lambda model, batch: model(batch)["paper"])
        print_steps(name, race(contestants, rounds))


def on_typed_blocks(convs: Any, batch: HeteroData) -> Tensor:
    x = batch.x_dict
    for depth, (edge_index, size, _) in enumerate(salient.blocks(batch)):
        if depth > 0:
            x = {key: F.dropout(rows.relu(), DROPOUT) for key, rows in x.items()}
        x = convs[depth]({key: (x[key[0]], x[key[2]][: size[key][1]]) for key in size}, edge_index)
    return x["paper"]


class _Steps:
    """Of a trainer on a graph without features, of which batches reach the first nodes alone."""

    def __init__(self, reached: int, count: int) -> None:
        torch.manual_seed(0)
        data = Data(edge_index=torch.randint(reached, (2, 20 * reached)), num_nodes=count)
        data.y, data.train_mask = torch.arange(count) % 2, torch.arange(count) < reached
        config = Config(device="cpu", loader=LoaderConfig(fanout=_FANOUT))
        self._trainer = Trainer(salient.Graph.from_pyg(data), config, Ranks())

    def __iter__(self) -> Iterator[Data]:
        for batch in self._trainer.training_batches:
            self._trainer.step(batch, batch.batch_size)
            yield batch


def _against_size(settings: Settings) -> None:
    reached = int(100_000 * settings.scale)
    steps = {n: Start(_Steps(reached, n), settings.batches) for n in (reached, 20 * reached)}
    rows = (
        [f"{n:,}", f"{each.milliseconds:.1f}"] for n, each in race(steps, settings.rounds).items()
    )
    print_table("A step with learned embeddings, on the same batches", ("Nodes", "ms"), rows)
