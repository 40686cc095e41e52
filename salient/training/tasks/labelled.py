"""This module has the base class of the tasks with labels, whether on nodes or on edges."""

import numpy as np
import torch
from torch import Tensor

from salient._ranks import Ranks
from salient.features.stored import take_together
from salient.training.tasks.graphless import fit_without_graph
from salient.training.tasks.metrics import LabelMetric, Score
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.targets import Targets
from salient.training.tasks.task import Scorer, Task, store_of

# The model without the graph sees at most this many values of a split's features.
_MOST_VALUES = 1 << 22


class LabelledTask(Task):
    """This task scores a model's outputs against the labels of its seeds."""

    targets: Targets
    metric: LabelMetric

    def score(self, split: str, scorer: Scorer) -> Score:
        seeds = self.seeds(split)
        outputs = self.outputs(seeds, scorer)
        # A score such as ROC AUC cannot be put together from the ranks' scores.
        return scorer.ranks.from_first(lambda: self.judge(seeds, outputs))

    def judge(self, seeds: Seeds, outputs: Tensor) -> Score:
        """Returns the score of `outputs` against the labels of `seeds`."""
        assert seeds.labels is not None
        return self.targets.judge(self.metric, outputs, seeds.labels, self._class_names)

    def baseline(self, split: str, ranks: Ranks) -> float:
        seeds, y = self.seeds(split), self.seeds("train").labels
        assert y is not None
        return self.judge(seeds, self.targets.constant(y).expand(len(seeds), -1)).value

    def strong_baselines(self, split: str, ranks: Ranks) -> dict[str, float]:
        train, seeds = self.seeds("train"), self.seeds(split)
        first = self._own_features(train.where(np.arange(len(train)) == 0))
        if first is None:
            return {}
        most = max(_MOST_VALUES // first.size(1), 1)
        train, seeds = (
            examples.where(np.arange(len(examples)) % (1 + len(examples) // most) == 0)
            for examples in (train, seeds)
        )
        x, held_out = self._own_features(train), self._own_features(seeds)

        def score() -> float:
            assert x is not None and held_out is not None and train.labels is not None  # noqa: PT018
            return self.judge(
                seeds, fit_without_graph(x, train.labels, self.targets)(held_out)
            ).value

        return {"a perceptron without the graph": ranks.from_first(score)}

    @property
    def _class_names(self) -> list[str] | None:
        return (self.stored_labels or {}).get("class_names")

    def _adopt(self, targets: Targets) -> None:
        """Sets the targets, and the output width, the baseline and the metric that follow."""
        self.targets, self.width, self.baseline_name = targets, targets.width, targets.baseline_name
        self.metric = targets.metric(self.config.train.metric)

    def _own_features(self, seeds: Seeds) -> Tensor | None:
        """Returns each seed's node and edge features side by side, or None if there are none."""
        stores = [store_of(self.graph, key) for key in self.seed_types]
        columns = [
            take_together(store.x, nodes)
            for store, nodes in zip(stores, seeds.nodes, strict=True)
            if "x" in store
        ]
        if seeds.features is not None:
            columns.append(seeds.features)
        rows = [column.reshape(len(seeds), -1).float() for column in columns if column.numel() > 0]
        return torch.cat(rows, 1) if rows else None
