"""Scores of predictions against class labels."""

import torch
from torch import Tensor


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).double().mean())


def roc_auc(logits: Tensor, labels: Tensor) -> float:
    """The chance that a random positive outranks a random negative, a tie counting half."""
    if logits.size(1) != 2:
        raise ValueError(f"roc_auc needs two classes, but there are {logits.size(1)}.")
    scores = logits[:, 1] - logits[:, 0]
    positives, negatives = scores[labels == 1], scores[labels == 0].sort().values
    if len(positives) == 0 or len(negatives) == 0:
        raise ValueError("roc_auc needs nodes of both classes, but a split has only one.")
    below = torch.searchsorted(negatives, positives)
    not_above = torch.searchsorted(negatives, positives, right=True)
    return float((below + not_above).double().mean()) / (2 * len(negatives))


METRICS = {"accuracy": accuracy, "roc_auc": roc_auc}
