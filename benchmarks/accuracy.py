"""PyG's GraphSAGE, trained through this loader and through PyG's."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.loader as pyg
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import salient
from benchmarks.harness import Settings, print_table, require_peer
from salient.datasets.small import read_cora, read_tolokers

_SEEDS = range(5)
_EPOCHS = 20


def run(settings: Settings) -> None:
    require_peer()
    if settings.data is None:
        raise SystemExit("This suite needs --data, a folder that holds cora/ and tolokers/.")
    header = ("Graph", "PyG's loader", "This loader", "Difference")
    print_table("Test score in %: mean and spread over five seeds", header, _rows(settings.data))


def _rows(folder: Path) -> Iterator[list[str]]:
    tasks = {
        "Cora, accuracy": (read_cora(folder / "cora"), 32),
        "tolokers, ROC AUC": (read_tolokers(folder / "tolokers"), 512),
    }
    for name, (data, batch_size) in tasks.items():
        scores = [
            [100 * train_and_score(kind, data, batch_size, seed) for seed in _SEEDS]
            for kind in (pyg.NeighborLoader, salient.NeighborLoader)
        ]
        cells = [f"{statistics.mean(each):.2f} ± {statistics.stdev(each):.2f}" for each in scores]
        yield [name, *cells, f"{statistics.mean(scores[1]) - statistics.mean(scores[0]):+.2f}"]


def train_and_score(kind: Any, data: Data, batch_size: int, seed: int) -> float:
    """The test score at the best validation score. Scoring uses the whole graph, and no loader."""
    torch.manual_seed(seed)
    model = GraphSAGE(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    loader = kind(data, [10, 10], data.train_mask, batch_size=batch_size, shuffle=True)
    ones = torch.ones(data.num_edges)
    adj_t = torch.sparse_coo_tensor(
        data.edge_index.flip(0), ones, (data.num_nodes,) * 2
    ).to_sparse_csr()
    history = []
    for _ in range(_EPOCHS):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch.x, batch.edge_index)[: batch.batch_size]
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
