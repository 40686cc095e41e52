"""This module scores a model's outputs against labels.

Class labels are a vector. Other labels are a matrix, in which NaN marks what is not known.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Metric:
    """This says how a metric's values are compared and printed."""

    name: str
    is_error: bool = False
    """If true, lower is better, and the value is not printed as a percentage."""

    def improves(self, score: float, on: float) -> bool:
        return score < on if self.is_error else score > on

    def text(self, score: float) -> str:
        return f"{score:.4g}" if self.is_error else f"{score:.2%}"


@dataclass(frozen=True, kw_only=True)
class LabelMetric(Metric):
    """This is a metric with the function that computes it from outputs and labels."""

    score: Callable[[Tensor, Tensor], float]


class Score(NamedTuple):
    """This is the result of scoring a split."""

    value: float
    missing: int = 0
    """The score leaves out this many seeds, since the model gave NaN for them."""
    others: tuple[tuple[Metric, float], ...] = ()
    """These are the other metrics that fit the task."""


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).double().mean())


def micro_f1(logits: Tensor, labels: Tensor) -> float:
    predicted, actual = (logits > 0) & ~labels.isnan(), labels == 1
    return 2 * int((predicted & actual).sum()) / max(int(predicted.sum() + actual.sum()), 1)


def roc_auc(logits: Tensor, labels: Tensor) -> float:
    """Returns the chance that a random positive outranks a random negative; a tie counts half.

    With several labels, it is the mean over those of which both values occur.
    """
    areas = []
    for positives, negatives in _by_label("roc_auc", logits, labels):
        below = torch.searchsorted(negatives, positives)
        not_above = torch.searchsorted(negatives, positives, right=True)
        areas.append(float((below + not_above).double().mean()) / (2 * len(negatives)))
    return sum(areas) / len(areas)


def pr_auc(logits: Tensor, labels: Tensor) -> float:
    """Returns the average precision: the mean of the precision at each positive's score."""
    areas = []
    for positives, negatives in _by_label("pr_auc", logits, labels):
        hits, misses = (
            len(scores) - torch.searchsorted(scores, positives) for scores in (positives, negatives)
        )
        areas.append(float((hits.double() / (hits + misses)).mean()))
    return sum(areas) / len(areas)


def macro_f1(logits: Tensor, labels: Tensor) -> float:
    """Returns the mean F1 over the classes or labels that occur or are predicted."""
    if labels.dim() == 1:
        predicted, count = logits.argmax(1), max(logits.size(1), int(labels.max()) + 1)
        hits = labels[predicted == labels].bincount(minlength=count)
        totals = torch.cat([predicted, labels]).bincount(minlength=count)
    else:
        predicted, actual = (logits > 0) & ~labels.isnan(), labels == 1
        hits, totals = (predicted & actual).sum(0), predicted.sum(0) + actual.sum(0)
    return float((2 * hits.double() / totals)[totals > 0].mean().nan_to_num(0))


def _by_label(name: str, logits: Tensor, labels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Returns the ascending scores of the positives and the negatives, for each label with both."""
    if labels.dim() == 1:
        logits, labels = logits[:, 1:] - logits[:, :1], labels.unsqueeze(1)
    pairs = [
        (scores[truth == 1].sort().values, scores[truth == 0].sort().values)
        for scores, truth in zip(logits.T, labels.T, strict=True)
    ]
    pairs = [pair for pair in pairs if all(map(len, pair))]
    if not pairs:
        raise ValueError(f"{name} needs seeds of both classes, but a split has only one.")
    return pairs


def mae(values: Tensor, labels: Tensor) -> float:
    return float(_errors(values, labels).abs().mean())


def rmse(values: Tensor, labels: Tensor) -> float:
    return float(_errors(values, labels).square().mean().sqrt())


def _errors(values: Tensor, labels: Tensor) -> Tensor:
    return (values.double() - labels)[~labels.isnan()]


METRICS = {
    metric.name: metric
    for metric in (
        LabelMetric("accuracy", score=accuracy),
        LabelMetric("micro_f1", score=micro_f1),
        LabelMetric("macro_f1", score=macro_f1),
        LabelMetric("roc_auc", score=roc_auc),
        LabelMetric("pr_auc", score=pr_auc),
        LabelMetric("mae", score=mae, is_error=True),
        LabelMetric("rmse", score=rmse, is_error=True),
    )
}
