"""The configs for links, beside the same models written in plain PyG. One scorer judges both."""

import copy
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch import Tensor

import salient
from benchmarks.harness import Settings, print_table, require_peer, torch_threads
from salient._ranks import Ranks
from salient.cli.main import app
from salient.training.config_file import load_config
from salient.training.tasks.task import Scorer, store_of
from salient.training.trainer import Hooks, Trainer

_ROOT = Path(__file__).parents[1]


class _Model(torch.nn.Module):
    def __init__(self, data: Any, task: Any) -> None:
        super().__init__()
        options, layers = task.config.model, len(task.config.loader.fanout)
        width, self.is_hetero = options.hidden_channels, task.links.type is not None
        self.tables, self.inputs = torch.nn.ModuleDict(), torch.nn.ModuleDict()
        for store in data.node_stores:
            if options.embed or "x" not in store:
                self.tables[str(store._key)] = table = torch.nn.Embedding(store.num_nodes, width)
                torch.nn.init.normal_(table.weight, std=0.1)
            if self.is_hetero:
                self.inputs[store._key] = pyg.nn.Linear(-1, width, bias=False)
        self.gnn = pyg.nn.GraphSAGE((-1, -1), width, layers, dropout=options.dropout)
        if self.is_hetero:
            self.gnn = pyg.nn.to_hetero(self.gnn, data.metadata())
        self.decoder = task.decoder()

    def forward(self, batch: Any) -> dict[Any, Tensor]:
        x = {}
        for store in batch.node_stores:
            parts = [store.x] if "x" in store else []
            if str(store._key) in self.tables:
                parts.append(self.tables[str(store._key)](store.n_id))
            x[store._key] = torch.cat(parts, 1)
        if not self.is_hetero:
            return {None: self.gnn(x[None], batch.edge_index)}
        return self.gnn({k: self.inputs[k](rows) for k, rows in x.items()}, batch.edge_index_dict)


def run(settings: Settings) -> None:
    require_peer()
    if settings.data is None:
        raise SystemExit("This suite needs --data: cora/, collegemsg/ and movielens_small/.")
    header = "Config", "Metric", "Popularity", "Plain PyG", "salient train"
    with tempfile.TemporaryDirectory() as folder, torch_threads(1):
        rows = [
            _row(name, Path(folder), settings) for name in _convert(settings.data, Path(folder))
        ]
    print_table(f"Test score in %, mean and deviation of {settings.rounds} seeds", header, rows)


def _convert(data: Path, folder: Path) -> Iterator[str]:
    schema = folder / "schema.yaml"
    schema.write_text((_ROOT / "examples" / "movielens.yaml").read_text())
    for name in ("ratings.csv", "movies.csv"):
        (folder / name).symlink_to((data / "movielens_small" / name).resolve())
    messages = data / "collegemsg" / "CollegeMsg.txt"
    for name, words in {
        "cora-links": [data / "cora", "--hold-out", "0.05,0.1"],
        "movielens": ["--schema", schema],
        "collegemsg": ["--edges", messages, "--hold-out", "0.1,0.1"],
    }.items():
        app(["convert", "--undirected", *map(str, [*words, folder / name])], standalone_mode=False)
        yield name


def _row(name: str, folder: Path, settings: Settings) -> list[str]:
    graph, scores = salient.load(folder / name), []
    for seed in range(settings.rounds):
        config = load_config(_ROOT / "configs" / f"{name}.yaml", [f"seed={seed}", "device=cpu"])
        trainer = Trainer(graph, config, Ranks())
        scores.append([100 * _plain_pyg(trainer.task), 100 * trainer.run(Hooks())])
    task = trainer.task
    means = (
        f"{statistics.mean(each):.1f} ± {statistics.pstdev(each):.1f}"
        for each in zip(*scores, strict=True)
    )
    return [name, task.metric.name, f"{100 * task.baseline('test', Ranks()):.1f}", *means]


def _plain_pyg(task: Any) -> float:
    """PyG admits edges at the seed's own time, so that is taken one earlier."""
    config, links, data = task.config, task.links, task.training_graph.to_pyg().clone()
    # With times, held-out links carry messages once they have passed, as they do for us.
    history = task.scoring_graph.to_pyg().clone()
    times, is_in_batch = (
        store_of(data, links.type).get(links.time_attr),
        config.train.negatives == "in_batch",
    )
    options = {
        "batch_size": config.loader.batch_size,
        "time_attr": links.time_attr,
        "temporal_strategy": config.loader.temporal_strategy,
    }
    loader = pyg.loader.LinkNeighborLoader(
        data,
        config.loader.fanout,
        links.type,
        edge_label_time=None if times is None else times - 1,
        neg_sampling=None if is_in_batch else "triplet",
        shuffle=True,
        **options,
    )
    torch.manual_seed(config.seed)
    model = _Model(data, task)
    model(next(iter(loader)))
    optimizer = torch.optim.Adam(model.parameters(), config.train.learning_rate)
    sampler = pyg.sampler.NeighborSampler(
        history,
        config.loader.scoring_fanout,
        **{k: v for k, v in options.items() if k != "batch_size"},
    )

    @torch.no_grad()
    def encode(node_type: Any, nodes: Any, at: Any) -> Tensor:
        seeds, at = torch.from_numpy(nodes), None if at is None else torch.from_numpy(at) - 1
        seeds = seeds if node_type is None else (node_type, seeds)
        batches = pyg.loader.NeighborLoader(
            history, [], seeds, at, neighbor_sampler=sampler, **options
        )
        return torch.cat(
            [
                model(_recent(batch, task))[node_type][: store_of(batch, node_type).batch_size]
                for batch in batches
            ]
        )

    def score(split: str) -> Any:
        return task.score(split, Scorer(encode, model.decoder, Ranks(), torch.device("cpu")))

    epochs = []
    for _ in range(config.train.epochs):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            _loss(model, _recent(batch, task), task).backward()
            optimizer.step()
        model.eval()
        epochs.append((score("valid").value, copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(epochs, key=lambda epoch: epoch[0])[1])
    return score("test").value


def _loss(model: _Model, batch: Any, task: Any) -> Tensor:
    source, target = task.links.ends
    of_sources, of_targets = store_of(batch, source), store_of(batch, target)
    if is_triplet := "src_index" in of_sources:
        sources, targets = of_sources.src_index, of_targets.dst_pos_index
    else:
        sources, targets = store_of(batch, task.links.type).edge_label_index
    nodes, size = of_targets.n_id[targets], max(task.links.size)
    hidden = of_sources.n_id[sources] * size + nodes
    # Without times, the loader does not hide the links that it trains on.
    for store in () if task.links.time_attr else batch.edge_stores:
        key = store._key or (None, None, None)
        a, b = (store_of(batch, key[2 * end]).n_id[store.edge_index[end]] for end in (0, 1))
        is_seed = torch.isin(a * size + b, hidden) & (key[0] == source)
        is_seed |= torch.isin(b * size + a, hidden) & (key[0] == target)
        store.edge_index = store.edge_index[:, ~is_seed]
    out = model(batch)
    if is_triplet:
        both = torch.stack([targets, of_targets.dst_neg_index], 1)
        logits = model.decoder(out[source][sources].unsqueeze(1), out[target][both]).squeeze(2)
        return F.cross_entropy(logits, torch.zeros_like(sources))
    odds = torch.from_numpy(task.links.degrees(1) + 1.0)[nodes].float()
    logits = out[source][sources] @ out[target][targets].T - odds.log()
    is_repeat = (nodes == nodes.unsqueeze(1)).fill_diagonal_(False)
    return F.cross_entropy(logits.masked_fill(is_repeat, -torch.inf), torch.arange(len(nodes)))


def _recent(batch: Any, task: Any) -> Any:
    """PyG has no time window, but the newest edges that it samples include those within one."""
    if (window := task.config.loader.time_window) is not None:
        seed_times = batch.seed_time[batch.batch[batch.edge_index[1]] % len(batch.seed_time)]
        batch.edge_index = batch.edge_index[:, batch.edge_time > seed_times - window]
    return batch
