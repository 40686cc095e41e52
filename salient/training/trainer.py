"""Training GraphSAGE for node classification."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from salient.graph.graph import Graph
from salient.loader.node_loader import NeighborLoader
from salient.nn import GraphSAGE
from salient.training.config import Config
from salient.training.metrics import METRICS


@dataclass(frozen=True)
class EpochResult:
    number: int
    loss: float
    valid_score: float
    seconds: float
    wait_seconds: float


@dataclass(frozen=True)
class RunResult:
    epochs: list[EpochResult]
    best: EpochResult
    test_score: float
    """Of the weights after the best epoch."""

    @property
    def wait_share(self) -> float:
        return sum(e.wait_seconds for e in self.epochs) / sum(e.seconds for e in self.epochs)


class Trainer:
    def __init__(self, graph: Graph, config: Config) -> None:
        self._config = config
        self.device = _choose_device(config.device)
        self._loaders = {part: self._loader(graph, part) for part in ("train", "valid", "test")}
        torch.manual_seed(config.seed)
        self.model = GraphSAGE(
            graph.x.size(1),
            config.model.hidden_channels,
            len(config.loader.fanout),
            graph.num_classes,
            config.model.dropout,
        ).to(self.device)
        self._optimizer = torch.optim.Adam(
            self.model.parameters(),
            lr=config.train.learning_rate,
            weight_decay=config.train.weight_decay,
        )

    def run(
        self,
        track: Callable[[NeighborLoader, int], Iterable[Any]] = lambda loader, _: loader,
        report: Callable[[EpochResult], None] = lambda _: None,
    ) -> RunResult:
        """`track` wraps each epoch's batches, and `report` hears of each epoch's end."""
        loader = self._loaders["train"]
        epochs: list[EpochResult] = []
        for number in range(1, self._config.train.epochs + 1):
            loss = self._train_on(track(loader, number))
            stats = loader.stats
            result = EpochResult(
                number, loss, self._score("valid"), stats.elapsed_seconds, stats.wait_seconds
            )
            if all(result.valid_score > earlier.valid_score for earlier in epochs):
                best, best_weights = result, copy.deepcopy(self.model.state_dict())
            epochs.append(result)
            report(result)
        self.model.load_state_dict(best_weights)
        return RunResult(epochs, best, self._score("test"))

    def _loader(self, graph: Graph, part: str) -> NeighborLoader:
        options, is_training = self._config.loader, part == "train"
        return NeighborLoader(
            graph,
            options.fanout if is_training else options.eval_fanout or options.fanout,
            graph.split[part],
            batch_size=options.batch_size,
            shuffle=is_training,
            num_workers=options.num_workers,
            seed=self._config.seed,
            device=self.device,
            feature_cache=options.feature_cache,
        )

    def _train_on(self, batches: Iterable[Any]) -> float:
        self.model.train()
        # Summed on the device, since reading a loss would make the host wait at every step.
        total, seeds = torch.zeros((), device=self.device), 0
        for batch in batches:
            self._optimizer.zero_grad()
            loss = F.cross_entropy(self.model(batch), batch.y[: batch.batch_size])
            loss.backward()
            self._optimizer.step()
            total += loss.detach() * batch.batch_size
            seeds += batch.batch_size
        return float(total) / seeds

    @torch.no_grad()
    def _score(self, part: str) -> float:
        self.model.eval()
        pairs = [(self.model(batch), batch.y[: batch.batch_size]) for batch in self._loaders[part]]
        logits, labels = (torch.cat(column) for column in zip(*pairs, strict=True))
        return METRICS[self._config.train.metric](logits, labels)


def _choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return name
