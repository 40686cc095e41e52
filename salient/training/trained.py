"""A run's model on its data, ready to apply."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.inference.api import DEFAULT_FANOUT, infer
from salient.inference.files import Rows
from salient.inference.job import Progress
from salient.inference.layers import supports_exact
from salient.nn import GIN
from salient.training.config import Config
from salient.training.launch import choose_device
from salient.training.learner import autocast, load_weights
from salient.training.meaning import check_meaning
from salient.training.models import build_model
from salient.training.supervision import Supervision
from salient.training.task import Task, read_names


@dataclass(frozen=True)
class Inference:
    nodes: Tensor
    outputs: Tensor
    seconds: float


class TrainedModel:
    def __init__(
        self,
        config: Config,
        checkpoint: dict[str, Any],
        graph: Graph,
        ranks: Ranks,
        spill: Path | None,
        progress: Progress,
    ) -> None:
        self.supervision = Supervision(graph)
        self.task = Task(**checkpoint["task"])
        self.metric = self.task.metric(config)
        self._config = config
        self._device = choose_device(config.device)
        self.model = build_model(config, graph, self.task.width)
        self.cautions = check_meaning(checkpoint, graph, self.model)
        load_weights(self.model, checkpoint["model"])
        self.model.to(self._device)
        self._options: dict[str, Any] = {
            "batch_size": config.loader.batch_size,
            "num_workers": config.loader.num_workers,
            "shard": ranks.count > 1,
            "spill": spill,
            "progress": progress,
        }

    @property
    def default_fanout(self) -> list[int]:
        trained = self._config.loader.eval_fanout or self._config.loader.fanout
        return trained if isinstance(self.model, GIN) else [DEFAULT_FANOUT] * len(trained)

    def apply(
        self, nodes: Tensor, fanout: list[int] | None, *, embeddings: bool = False
    ) -> Inference:
        """Exactly, if there is no fanout."""
        loader = self._config.loader
        sampling: dict[str, Any] = {
            "seed": self._config.seed,
            "feature_cache": loader.feature_cache,
            "sample_on": loader.sample_on,
            "capture": self._config.train.capture,
            "gather_on": loader.gather_on,
        }
        if fanout is not None:
            times = self.supervision.seed_times(nodes, loader.time_attr)
            sampling |= loader.eligibility | {"input_time": times}
        elif loader.time_attr:
            raise ValueError("Exact inference would read the future, which loader.time_attr hides.")
        started = time.perf_counter()
        with autocast(self._config.train, self._device):
            outputs = infer(
                self.model,
                self.supervision.graph,
                fanout,
                self.supervision.as_input(nodes),
                embeddings=embeddings,
                **({"exact": True} if fanout is None else sampling),
                **self._options,
            )
        return Inference(nodes, outputs, time.perf_counter() - started)

    @property
    def has_exact(self) -> bool:
        is_plain = self.supervision.node_type is None and not self._config.loader.time_attr
        return is_plain and supports_exact(self.model)

    def has_labels(self, nodes: Tensor) -> bool:
        has_y = "y" in self.supervision.store_of(self.supervision.graph)
        return has_y and bool(self.task.is_labelled(self.supervision.y[nodes]).any())

    def score(self, inference: Inference) -> tuple[float, int]:
        """Over its labelled nodes that have a prediction, and how many of them have none."""
        y = self.supervision.y[inference.nodes]
        known = self.task.is_labelled(y)
        if not known.any():
            raise ValueError(f"None of the {len(y)} nodes has a label to score against.")
        outputs, labels = inference.outputs[known].float(), self._as_trained(y[known])
        valid = ~self.task.predictions(outputs).isnan().any(1)
        if not valid.any():
            raise ValueError(
                f"The model gave NaN for all {len(valid)} labelled nodes, so there is no score. "
                "Look for NaN or huge values in x."
            )
        return self.metric.score(outputs[valid], labels[valid]), int((~valid).sum())

    def _as_trained(self, y: Tensor) -> Tensor:
        """Labels in the model's numbering, since each store numbers its own words."""
        labels, trained = self.task.labels(y), self.task.class_names
        if trained is None or (names := read_names(self._config.data, "class")) is None:
            return labels
        numbers = {name: number for number, name in enumerate(trained)}
        # A class that the model never saw gets a number that it cannot predict.
        return labels.new_tensor([numbers.get(name, len(trained)) for name in names])[labels]

    def rows(self, inference: Inference, *, embeddings: bool) -> Rows:
        ids, node_type = self.supervision.graph.original_ids, self.supervision.node_type
        if ids is not None and node_type is not None:
            ids = ids.get(node_type)
        common = inference.nodes.numpy(), ids, inference.outputs
        if embeddings:
            return Rows(*common, Tensor.float, "embedding")
        task = self.task
        if task.name == "single_label":
            classes = np.array(task.class_names or range(task.width))
            return Rows(*common, task.predictions, "probability", classes)
        column = "prediction" if task.name == "regression" else "probability"
        return Rows(*common, task.predictions, column)
