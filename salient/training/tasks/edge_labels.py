"""Classes or numbers on the edges of one type, such as ratings."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.metrics import LabelMetric, Score
from salient.training.tasks.targets import Targets
from salient.training.tasks.task import LINK_KEYS, PARTS, Scorer, store_of


class EdgeLabelTask(EdgeTask):
    name = "edge_label"
    targets: Targets
    metric: LabelMetric
    _usual_decoder = "mlp"

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config, record)
        self._refuse(*LINK_KEYS)
        self.stored_labels = graph._columns("edges", self.links.type).get("labels")
        self._class_names = (self.stored_labels or {}).get("class_names")
        if record is None:
            y = torch.cat([self._labels(part) for part in PARTS])
            self.targets = Targets.of("edge_label", y, None, self._class_names)
        else:
            self.targets = Targets(**record["targets"])
        self.width, self.baseline_name = self.targets.width, self.targets.baseline_name
        self.metric = self.targets.metric(config.train.metric)

    @property
    def record(self) -> dict[str, Any]:
        return super().record | {"targets": asdict(self.targets)}

    def seeds_of(self, part: str) -> Array:
        return self._labelled(part)[0]

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        links, times, y = self._labelled("train")
        given = self.config.train.class_weights
        self._weights = self.targets.class_weights(given, y, device)
        return self._seeding(links, times, sampling, labels=y)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        y = store_of(batch, self.links.type).edge_label
        return self.targets.losses(forward(batch, self._decode), y, self._weights)

    def score(self, part: str, scorer: Scorer) -> Score:
        links, times, y = self._labelled(part)
        outputs = self.ranker(scorer).outputs(links, times)
        return scorer.ranks.from_first(lambda: self._judge(outputs, y))

    def baseline(self, part: str, ranks: Ranks) -> float:
        y, constant = self._labels(part), self.targets.constant(self._labels("train"))
        return self._judge(constant.expand(len(y), -1), y).value

    def _decode(self, decoder: Any, out: Any, batch: Any) -> Any:
        places = store_of(batch, self.links.type).edge_label_index
        return decoder(*(self._rows_at(out, batch, end, places[end]) for end in (0, 1)))

    def _judge(self, outputs: Tensor, y: Tensor) -> Score:
        return self.targets.judge(self.metric, outputs, y, self._class_names)

    def _labels(self, part: str) -> Tensor:
        count = self.links.index.num_edges if part == "train" else self.links.links(part).shape[1]
        y = self.links.attribute(part, "edge_label")
        if y is None or y.shape[:1] != (count,):
            raise ValueError(
                f"The task edge_label needs an edge_label for each of the {part} links. Convert "
                "the graph with --edge-label COLUMN."
            )
        return torch.as_tensor(y)

    def _labelled(self, part: str) -> tuple[Array, Array | None, Tensor]:
        links, y = self.links.links(part), self._labels(part)
        is_labelled = self.targets.is_labelled(y)
        if not is_labelled.any():
            raise ValueError(f"None of the {len(is_labelled)} {part} links has a label.")
        times, kept = self.links.times(part, links), is_labelled.numpy()
        return links[:, kept], None if times is None else times[kept], y[kept]
