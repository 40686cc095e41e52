"""This module defines what a model's outputs mean: classes, multiple labels or quantities."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import brief
from salient.training.config import LabelKind, TrainConfig
from salient.training.tasks.metrics import METRICS, LabelMetric, Score
from salient.training.tasks.scaling import Scaling, fit_scaling, standardized

# Each task's first metric is its default.
_METRICS_BY_TASK = {
    "single_label": ("accuracy", "roc_auc", "pr_auc", "macro_f1"),
    "multi_label": ("micro_f1", "roc_auc", "pr_auc", "macro_f1"),
    "regression": ("rmse", "mae"),
}
_MOST_CLASSES = 10**6


@dataclass(frozen=True)
class Targets:
    """This describes a task's labels, and computes the loss, predictions and scores for them."""

    name: LabelKind
    width: int
    """The model has this many outputs for each seed."""
    class_names: list[str] | None = None
    """These name the classes, if the labels were words in the files that were converted."""
    scaling: Scaling | None = None
    """The outputs of a regression are standardised by this."""
    loss: str = "mse"

    @classmethod
    def of(cls, attribute: str, y: Tensor, name: Any, class_names: list[str] | None) -> "Targets":
        """Returns the targets for the labels `y`, after checking that they suit the kind `name`.

        If `name` is None, the kind is inferred from the labels.
        """
        if y.dim() not in (1, 2) or y.is_complex() or y.numel() == 0:
            raise ValueError(
                f"{attribute} must have a label or a row of labels per seed, but is {brief(y)}."
            )
        columns = 1 if y.dim() == 1 else y.size(1)
        if y.is_floating_point() and y.isinf().any():
            raise ValueError(f"{attribute} holds an infinite value. Mark an unknown one with NaN.")
        if name is None and columns == 1:
            name = "regression" if y.is_floating_point() else "single_label"
        elif name is None:
            name = "multi_label" if _are_flags(y) else "regression"
        if name == "multi_label" and not _are_flags(y):
            raise ValueError(
                "The task multi_label needs 0 or 1 in y, with -1 or NaN where a label is unknown, "
                "but y holds other values."
            )
        if name != "single_label":
            return cls(name, columns, class_names if name == "multi_label" else None)
        return cls(name, _count_classes(attribute, y), class_names)

    def fitted(self, y: Tensor, options: TrainConfig) -> "Targets":
        """Returns the targets with a regression's loss, and its scaling from the training `y`."""
        if self.name != "regression":
            return self
        scaling = fit_scaling(self.labels(y)) if options.standardize else None
        return replace(self, scaling=scaling, loss=options.loss)

    @property
    def baseline_name(self) -> str:
        if self.name != "regression":
            return "the commonest label"
        return "the median" if self.loss == "mae" else "the mean"

    def as_history(self, y: Tensor, names: list[str] | None) -> Tensor:
        """Returns the labels as features, of which the last says whether there is a label."""
        labels, is_known = self._renumbered(self.labels(y), names), self.is_labelled(y)
        if self.name == "single_label":
            columns = labels.unsqueeze(1) == torch.arange(self.width)
        else:
            columns = standardized(labels, self.scaling).nan_to_num(0)
        return torch.column_stack([columns.float(), is_known.float()])

    def labels(self, y: Tensor) -> Tensor:
        """Returns `y` as int64 classes with -1 for unknown, or as a float matrix with NaN."""
        if self.name == "single_label":
            return (y.nan_to_num(-1) if y.is_floating_point() else y).reshape(-1).long()
        matrix = y.reshape(len(y), self.width).float()
        return matrix.masked_fill(matrix < 0, torch.nan) if self.name == "multi_label" else matrix

    def is_labelled(self, y: Tensor) -> Tensor:
        labels = self.labels(y)
        return labels >= 0 if self.name == "single_label" else ~labels.isnan().all(1)

    def constant(self, y: Tensor) -> Tensor:
        """Returns the single row of outputs that fits `y` best."""
        labels = self.labels(y)
        if self.name == "single_label":
            return labels[labels >= 0].bincount(minlength=self.width).add(1).log().unsqueeze(0)
        means = labels.double().nanmean(0, keepdim=True).nan_to_num(0).float()
        if self.name != "regression":
            return means.logit(1e-6)
        medians = labels.nanmedian(0, keepdim=True).values.nan_to_num(0)
        return standardized(medians if self.loss == "mae" else means, self.scaling)

    def class_weights(self, given: Any, y: Tensor, device: torch.device) -> Tensor | None:
        """Returns the loss weight of each class or each label's positives, by the training `y`."""
        return None if given is None else self._weights(given, y).to(device)

    def _weights(self, given: str | list[float], y: Tensor) -> Tensor:
        if self.name == "regression":
            raise ValueError("train.class_weights needs classes, but the task is regression.")
        if isinstance(given, list):
            if len(given) != self.width or not any(given):
                raise ValueError(
                    f"train.class_weights must be {self.width} numbers, not all 0, but is {given}."
                )
            return torch.tensor(given)
        labels = self.labels(y)
        if self.name == "multi_label":
            return (labels == 0).sum(0).clamp(min=1) / (labels == 1).sum(0).clamp(min=1)
        counts = labels.bincount(minlength=self.width)
        return len(labels) / (counts.count_nonzero() * counts.clamp(min=1))

    def losses(self, out: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns a loss for each labelled seed, which is the mean over its known labels."""
        labels = self.labels(y)
        if self.name == "single_label":
            return F.cross_entropy(out.float(), labels, weights, reduction="none")
        known = ~labels.isnan()
        pair = out.float(), standardized(labels, self.scaling).nan_to_num(0)
        if self.name == "multi_label":
            losses = F.binary_cross_entropy_with_logits(*pair, reduction="none", pos_weight=weights)
        else:
            losses = (F.l1_loss if self.loss == "mae" else F.mse_loss)(*pair, reduction="none")
        return (losses * known).sum(1) / known.sum(1)

    def predictions(self, out: Tensor) -> Tensor:
        """Returns probabilities, or for regression the values in the labels' own units."""
        if self.name == "regression":
            centres, scales = torch.tensor(self.scaling or [[0.0], [1.0]], device=out.device)
            return torch.addcmul(centres, out.float(), scales)
        return out.float().softmax(1) if self.name == "single_label" else out.float().sigmoid()

    def metric(self, name: str | None) -> LabelMetric:
        """Returns the metric called `name` or the default one, if it suits these labels."""
        allowed = _METRICS_BY_TASK[self.name]
        name = name or allowed[0]
        if name not in allowed:
            raise ValueError(
                f"train.metric is {name}, but the task {self.name} has {list(allowed)}. If y is "
                "meant for another task, set train.task."
            )
        if name.endswith("_auc") and self.name == "single_label" and self.width != 2:
            raise ValueError(f"train.metric {name} needs two classes, but there are {self.width}.")
        return METRICS[name]

    def judge(
        self, metric: LabelMetric, outputs: Tensor, y: Tensor, names: list[str] | None
    ) -> Score:
        """Returns the score of the outputs over the labelled rows.

        `names` are the names of the classes in `y`, since each store numbers its own classes.
        """
        if not (known := self.is_labelled(y)).any():
            raise ValueError(f"None of the {len(y)} nodes has a label to score against.")
        outputs, labels = outputs[known].float(), self._renumbered(self.labels(y[known]), names)
        if not (valid := ~self.predictions(outputs).isnan().any(1)).any():
            raise ValueError(
                f"The model gave NaN for all {len(valid)} labelled seeds, so there is no score. "
                "Look for NaN or huge values in x."
            )
        outputs, labels, others = outputs[valid], labels[valid], []
        outputs = self.predictions(outputs) if self.name == "regression" else outputs
        for name in _METRICS_BY_TASK[self.name]:
            with contextlib.suppress(ValueError):  # A metric may not suit these labels.
                if (other := self.metric(name)) is not metric:
                    others.append((other, other.score(outputs, labels)))
        return Score(metric.score(outputs, labels), int((~valid).sum()), tuple(others))

    def _renumbered(self, labels: Tensor, names: list[str] | None) -> Tensor:
        """Returns the labels in the model's numbering, given the store's class `names`."""
        if self.class_names is None or names is None or names == self.class_names:
            return labels
        if self.name != "single_label":
            raise ValueError(
                "This graph's labels have other names than the model's. Convert it with --like."
            )
        numbers = {name: number for number, name in enumerate(self.class_names)}
        # A class that the model never saw gets a number that it cannot predict.
        return labels.new_tensor([*(numbers.get(name, len(numbers)) for name in names), -1])[labels]


def _are_flags(y: Tensor) -> bool:
    return bool(((y == 0) | (y == 1) | (y.float() == -1) | y.isnan()).all())


def _count_classes(attribute: str, y: Tensor) -> int:
    if y.dim() == 2 and y.size(1) > 1:
        raise ValueError(f"The task single_label needs one class per node, but y is {brief(y)}.")
    known = y[~y.isnan()] if y.is_floating_point() else y
    if y.is_floating_point() and not torch.equal(known, known.round()):
        raise ValueError("The task single_label needs classes in y, but it holds fractions.")
    count = int(known.max()) + 1 if known.numel() > 0 else 0
    if not 2 <= count <= _MOST_CLASSES:
        raise ValueError(
            f"The task single_label needs two classes or more, numbered from 0, but the largest in "
            f"{attribute} is {count - 1}. If it holds quantities, convert it with --label-kind "
            "number, or for nodes set train.task=regression."
        )
    if not ((known >= 0) & (known != known.max())).any():
        raise ValueError(
            f"The task single_label needs two classes or more, but {attribute} holds only "
            f"{count - 1}. A negative label means unknown, so number the classes from 0."
        )
    return count
