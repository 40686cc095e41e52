"""What a model's outputs mean: classes, several labels at once, or quantities."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import brief, user_path
from salient.catalogue.named import DataConfig, official_metric
from salient.store.manifest import read_manifest
from salient.training.config import Config, TaskName
from salient.training.metrics import METRICS, Metric

# The first of each is the default.
_METRICS_BY_TASK = {
    "single_label": ("accuracy", "roc_auc", "pr_auc", "macro_f1"),
    "multi_label": ("micro_f1", "roc_auc", "pr_auc", "macro_f1"),
    "regression": ("rmse", "mae"),
}
_MOST_CLASSES = 10**6


@dataclass(frozen=True)
class Task:
    name: TaskName
    width: int
    """Of the model's output."""
    class_names: list[str] | None = None
    """If the labels were words in the files that the store was converted from."""

    @classmethod
    def of(cls, y: Tensor, config: Config) -> "Task":
        """Checks that the labels suit the config's task. Without one, they decide it."""
        name = config.train.task
        if y.dim() not in (1, 2) or y.is_complex() or y.numel() == 0:
            raise ValueError(f"y must have a label or a row of labels per node, but is {brief(y)}.")
        columns = 1 if y.dim() == 1 else y.size(1)
        if y.is_floating_point() and y.isinf().any():
            raise ValueError("y holds an infinite value. Mark an unknown label with NaN.")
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
            return cls(name, columns)
        return cls(name, _count_classes(y), read_names(config.data, "class"))

    def labels(self, y: Tensor) -> Tensor:
        """Rows of `y`, as int64 classes with -1 for unknown, or as a float matrix with NaN."""
        if self.name == "single_label":
            return (y.nan_to_num(-1) if y.is_floating_point() else y).reshape(-1).long()
        matrix = y.reshape(len(y), self.width).float()
        return matrix.masked_fill(matrix < 0, torch.nan) if self.name == "multi_label" else matrix

    def is_labelled(self, y: Tensor) -> Tensor:
        labels = self.labels(y)
        return labels >= 0 if self.name == "single_label" else ~labels.isnan().all(1)

    def class_weights(self, given: str | list[float], y: Tensor) -> Tensor:
        """Of each class, or of each label's positives. `y` is of the training nodes."""
        if self.name == "regression":
            raise ValueError("train.class_weights needs classes, but the task is regression.")
        if isinstance(given, list):
            if len(given) != self.width or min(given) < 0:
                raise ValueError(
                    f"train.class_weights must be {self.width} numbers from 0 up, but is {given}."
                )
            return torch.tensor(given)
        labels = self.labels(y)
        if self.name == "multi_label":
            return (labels == 0).sum(0).clamp(min=1) / (labels == 1).sum(0).clamp(min=1)
        counts = labels.bincount(minlength=self.width)
        return len(labels) / (counts.count_nonzero() * counts.clamp(min=1))

    def losses(self, out: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """One per labelled node, as the mean over what is known of it."""
        if self.name == "single_label":
            return F.cross_entropy(out.float(), labels, weights, reduction="none")
        known, pair = ~labels.isnan(), (out.float(), labels.nan_to_num(0))
        if self.name == "multi_label":
            each = F.binary_cross_entropy_with_logits(*pair, reduction="none", pos_weight=weights)
        else:
            each = F.mse_loss(*pair, reduction="none")
        return (each * known).sum(1) / known.sum(1)

    def predictions(self, out: Tensor) -> Tensor:
        """Probabilities, or for regression the values."""
        if self.name == "regression":
            return out.float()
        return out.float().softmax(1) if self.name == "single_label" else out.float().sigmoid()

    def metric(self, config: Config) -> Metric:
        allowed = _METRICS_BY_TASK[self.name]
        name = config.train.metric or allowed[0]
        if name not in allowed:
            raise ValueError(
                f"train.metric is {name}, but the task {self.name} has {list(allowed)}. If y is "
                "meant for another task, set train.task."
            )
        if name.endswith("_auc") and self.name == "single_label" and self.width != 2:
            raise ValueError(f"train.metric {name} needs two classes, but there are {self.width}.")
        # Every dataset with a scorer of its own is judged by accuracy.
        official = official_metric(config.data) if name == "accuracy" else None
        return METRICS[name] if official is None else Metric(name, official)


def read_names(data: DataConfig, of: Literal["class", "feature"]) -> list[str] | None:
    """As the files had them that the store was converted from."""
    if data.name != "store" or data.path is None:
        return None
    return read_manifest(user_path(data.path)).made.get(f"{of}_names")


def _are_flags(y: Tensor) -> bool:
    return bool(((y == 0) | (y == 1) | (y.float() == -1) | y.isnan()).all())


def _count_classes(y: Tensor) -> int:
    if y.dim() == 2 and y.size(1) > 1:
        raise ValueError(f"The task single_label needs one class per node, but y is {brief(y)}.")
    known = y[~y.isnan()] if y.is_floating_point() else y
    if y.is_floating_point() and not torch.equal(known, known.round()):
        raise ValueError("The task single_label needs classes in y, but it holds fractions.")
    count = int(known.max()) + 1 if known.numel() > 0 else 0
    if not 2 <= count <= _MOST_CLASSES:
        raise ValueError(
            f"The task single_label needs two classes or more, numbered from 0, but the largest in "
            f"y is {count - 1}. If y holds quantities, set train.task=regression."
        )
    if not ((known >= 0) & (known != known.max())).any():
        raise ValueError(
            f"The task single_label needs two classes or more, but y holds only {count - 1}. A "
            "negative label means unknown, so number the classes from 0."
        )
    return count
