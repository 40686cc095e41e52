"""PyG's GraphSAGE, trained through this loader and through PyG's."""

import statistics
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.loader as pyg
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import salient
from benchmarks.harness import Settings, print_table, require_peer
from salient.catalogue.small import read_cora, read_tolokers

SEEDS = range(5)


def run(settings: Settings) -> None:
    require_peer()
    header = ("Graph", "PyG's loader", "This loader", "Difference")
    rows = _rows(real_tasks(settings))
    print_table("Test score in %: mean and spread over five seeds", header, rows)


def real_tasks(settings: Settings) -> dict[str, tuple[Data, int]]:
    """Each graph with its batch size."""
    if settings.data is None:
        raise SystemExit("This suite needs --data, a folder that holds cora/ and tolokers/.")
    return {
        "Cora, accuracy": (read_cora(settings.data / "cora"), 32),
        "tolokers, ROC AUC": (read_tolokers(settings.data / "tolokers"), 512),
    }


def summary(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"


def _rows(tasks: dict[str, tuple[Data, int]]) -> Iterator[list[str]]:
    for name, (data, batch_size) in tasks.items():
        scores = []
        for kind in (pyg.NeighborLoader, salient.NeighborLoader):
            loader = kind(data, [10, 10], data.train_mask, batch_size=batch_size, shuffle=True)
            scores.append([100 * train_and_score(loader, data, seed) for seed in SEEDS])
        difference = statistics.mean(scores[1]) - statistics.mean(scores[0])
        yield [name, *map(summary, scores), f"{difference:+.2f}"]


def train_and_score(loader: Iterable[Any], data: Data, seed: int, epochs: int = 20) -> float:
    """The test score at the best validation score. Scoring uses the whole graph, and no loader."""
    torch.manual_seed(seed)
    model = GraphSAGE(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    ones = torch.ones(data.num_edges)
    adj_t = torch.sparse_coo_tensor(
        data.edge_index.flip(0), ones, (data.num_nodes,) * 2
    ).to_sparse_csr()
    history = []
    for _ in range(epochs):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch.x.float(), batch.edge_index)[: batch.batch_size]
            F.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimizer.step()
        with torch.no_grad():
            logits = model.eval()(data.x, adj_t)
        history.append(
            [_score(logits[mask], data.y[mask]) for mask in (data.val_mask, data.test_mask)]
        )
    return max(history, key=lambda scores: scores[0])[1]


def _score(logits: Tensor, labels: Tensor) -> float:
    """ROC AUC for two classes, and otherwise accuracy."""
    if logits.size(1) > 2:
        return float((logits.argmax(1) == labels).float().mean())
    margins = logits[:, 1] - logits[:, 0]
    return float((margins[labels == 1].unsqueeze(1) > margins[labels == 0]).float().mean())
