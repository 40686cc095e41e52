"""A training step of TemporalSAGE on the F1 tables, against the same model in plain PyG."""

import copy
import itertools
import time
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, softmax

import salient
from benchmarks.defaults import f1_store, f1_tables
from benchmarks.harness import Settings, Timing, print_table, race, require_peer
from salient._ranks import Ranks
from salient.nn.neighbors import Neighbors, bounds_of
from salient.training.config_file import load_config
from salient.training.trainer import Trainer


class _EventConv(MessagePassing):
    def __init__(self, weights: Any) -> None:
        super().__init__(aggr="sum")
        self.weights = weights

    def forward(
        self, x: Tensor, edge_index: Tensor, inputs: Tensor, ages: Tensor, count: int
    ) -> Tensor:
        own = self.weights
        means = self.propagate(
            edge_index, x=(own.of_source(x), None), inputs=inputs, ages=ages, size=(len(x), count)
        )
        return own.of_means(means) + own.of_count(degree(edge_index[1], count).log1p().unsqueeze(1))

    def message(
        self, x_j: Tensor, inputs: Tensor, ages: Tensor, index: Tensor, size_i: int
    ) -> Tensor:
        rows = (x_j + self.weights.of_edge(inputs)).relu()
        shares = softmax(-ages @ self.weights.decays, index, num_nodes=size_i)
        return (shares.unsqueeze(2) * rows.unsqueeze(1)).flatten(1)


class _PlainModel(torch.nn.Module):
    """It has the model's weights, and reads the events as the model does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.convs = [[_EventConv(weights) for weights in layer] for layer in model.messages]

    def forward(self, batch: Any) -> Tensor:
        model, events = self.model, {}
        x = {
            key: batch[key].get("x", torch.zeros(batch[key].num_nodes, 1))
            for key in model.node_types
        }
        for key, edge_index in batch.edge_index_dict.items():
            if edge_index.size(1) > 0:
                bounds = bounds_of(edge_index[1].contiguous(), len(x[key[2]]))
                events[key] = (
                    edge_index,
                    *model.read_events(batch, key, Neighbors(*edge_index, bounds)),
                )
        for roots, norms, convs in zip(model.roots, model.norms, self.convs, strict=True):
            own = {key: root(x[key]) for key, root in zip(model.node_types, roots, strict=True)}
            totals = dict(own)
            for key, conv in zip(model.edge_types, convs, strict=True):
                if key in events:
                    totals[key[2]] = totals[key[2]] + conv(x[key[0]], *events[key], len(x[key[2]]))
            x = {
                key: own[key]
                + F.dropout(norm(totals[key]).relu(), model.activation.p, self.training)
                for key, norm in zip(model.node_types, norms, strict=True)
            }
        return model.output(model.hidden(x["driver"][: batch["driver"].batch_size]).relu())


def run(settings: Settings) -> None:
    require_peer()
    if settings.data is None:
        raise SystemExit("This suite needs --data, a folder that holds f1/.")
    graph = salient.load(f1_store(f1_tables(settings.data, settings.work), "dnf"))
    rows = (_row(graph, fanout, settings) for fanout in ([16, 2, 2], [32, 2], [32]))
    print_table(
        "Milliseconds for a step, with its batch", ("Fanout", "PyG", "SALIENT", "Ratio"), rows
    )


def _row(graph: salient.Graph, fanout: list[int], settings: Settings) -> list[str]:
    changes = ["data={name: store, path: f1}", "device=cpu", f"loader.fanout={fanout}"]
    trainer = Trainer(graph, load_config(None, changes), Ranks())
    network: Any = trainer.learner.model
    seeds: Any = trainer.task.seeds("train")
    plain = _PlainModel(copy.deepcopy(network.model))
    batch = network.prepared_batch(next(iter(trainer.training_loader)))
    torch.testing.assert_close(
        plain.eval()(batch), network.model.eval()(batch)["driver"], atol=1e-4, rtol=1e-4
    )
    plain.train(), network.train()

    # PyG follows one time attribute, so each edge gets the later of its own and its source's.
    data = network.prepared_graph(trainer.task.training_graph).to_pyg()
    for (source, _, _), store in data.edge_items():
        times = [store.edge_time] if "edge_time" in store else []
        times += (
            [data[source].node_time[store.edge_index[0]]] if "node_time" in data[source] else []
        )
        store.when = torch.stack(times or [store.edge_index[0] * 0 - 2**40]).amax(0) + 1
    loader = NeighborLoader(
        data,
        fanout,
        ("driver", torch.from_numpy(seeds.nodes[0])),
        torch.from_numpy(seeds.times),
        time_attr="when",
        temporal_strategy="last",
        batch_size=trainer.config.loader.batch_size,
        shuffle=True,
    )
    optimizer = torch.optim.Adam(plain.parameters(), fused=True)

    def plain_step(batch: Any) -> None:
        optimizer.zero_grad()
        F.cross_entropy(plain(batch), seeds.labels[batch["driver"].input_id]).backward()
        optimizer.step()

    steps = {loader: plain_step, trainer.training_loader: lambda batch: trainer.step(batch, 128)}

    def timer(batches: Iterable[Any]) -> Timing:
        started = time.perf_counter()
        count = len(
            [steps[batches](batch) for batch in itertools.islice(batches, settings.batches)]
        )
        return Timing(1000 * (time.perf_counter() - started) / count, 0, 0)

    peer, ours = race(dict(enumerate(steps)), settings.rounds, timer=timer).values()
    times = [f"{timing.milliseconds:.1f}" for timing in (peer, ours)]
    return [str(fanout), *times, f"{peer.milliseconds / ours.milliseconds:.1f}x"]
