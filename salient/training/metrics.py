"""Scores of a model's outputs against labels.

Class labels are a vector. Other labels are a matrix, in which NaN marks what is not known.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Metric:
    name: str
    score: Callable[[Tensor, Tensor], float]
    is_error: bool = False
    """Lower is then better, and it is not a share."""

    def improves(self, score: float, on: float) -> bool:
        return score < on if self.is_error else score > on

    def text(self, score: float) -> str:
        return f"{score:.4g}" if self.is_error else f"{score:.2%}"


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).double().mean())


def micro_f1(logits: Tensor, labels: Tensor) -> float:
    predicted, actual = (logits > 0) & ~labels.isnan(), labels == 1
    return 2 * int((predicted & actual).sum()) / max(int(predicted.sum() + actual.sum()), 1)


def roc_auc(logits: Tensor, labels: Tensor) -> float:
    """The chance that a random positive outranks a random negative, a tie counting half.

    With several labels, it is the mean over those of which both values occur.
    """
    if labels.dim() == 1:
        logits, labels = logits[:, 1:] - logits[:, :1], labels.unsqueeze(1)
    areas = []
    for scores, truth in zip(logits.T, labels.T, strict=True):
        positives, negatives = scores[truth == 1], scores[truth == 0].sort().values
        if len(positives) > 0 and len(negatives) > 0:
            below = torch.searchsorted(negatives, positives)
            not_above = torch.searchsorted(negatives, positives, right=True)
            areas.append(float((below + not_above).double().mean()) / (2 * len(negatives)))
    if not areas:
        raise ValueError("roc_auc needs nodes of both classes, but a split has only one.")
    return sum(areas) / len(areas)


def mae(values: Tensor, labels: Tensor) -> float:
    return float(_errors(values, labels).abs().mean())


def rmse(values: Tensor, labels: Tensor) -> float:
    return float(_errors(values, labels).square().mean().sqrt())


def _errors(values: Tensor, labels: Tensor) -> Tensor:
    return (values.double() - labels)[~labels.isnan()]


METRICS = {
    each.name: each
    for each in (
        Metric("accuracy", accuracy),
        Metric("micro_f1", micro_f1),
        Metric("roc_auc", roc_auc),
        Metric("mae", mae, is_error=True),
        Metric("rmse", rmse, is_error=True),
    )
}
