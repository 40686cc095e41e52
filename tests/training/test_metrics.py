import math

import pytest
import torch

from salient.training.tasks import metrics
from salient.training.tasks.targets import Targets

NAN = math.nan


def test_accuracy():
    logits = torch.tensor([[2.0, 1], [0, 1], [3, 0], [0, 5]])
    assert metrics.accuracy(logits, torch.tensor([0, 1, 1, 1])) == 0.75


def test_roc_auc_counts_a_tie_as_half():
    scores = torch.tensor([0.1, 0.4, 0.4, 0.8])
    logits = torch.stack([torch.ones(4), 1 + scores], dim=1)
    assert metrics.roc_auc(logits, torch.tensor([0, 0, 1, 1])) == 3.5 / 4
    with pytest.raises(ValueError, match="both classes"):
        metrics.roc_auc(logits, torch.tensor([1, 1, 1, 1]))


def test_multi_label_scores_leave_unknown_labels_out():
    logits = torch.tensor([[1.0, -1, 1], [-1, 1, 1], [2, 3, -1]])
    labels = torch.tensor([[1, 1, 1], [0, 0, 1], [NAN, NAN, 1]])
    assert metrics.micro_f1(logits, labels) == 2 * 3 / (4 + 5)
    assert metrics.roc_auc(logits, labels) == (1 + 0) / 2


def test_errors_leave_unknown_labels_out():
    values, labels = torch.tensor([[1.0, 5], [2, 9]]), torch.tensor([[4.0, 1], [2, NAN]])
    assert metrics.mae(values, labels) == pytest.approx(7 / 3)
    assert metrics.rmse(values, labels) == pytest.approx(math.sqrt(25 / 3))


def test_an_unknown_label_has_no_loss_and_no_gradient():
    out = torch.tensor([[1.0, 5], [2, 9]], requires_grad=True)
    losses = Targets("regression", 2).losses(out, torch.tensor([[4.0, 1], [0, NAN]]))
    losses.sum().backward()
    assert losses.tolist() == [12.5, 4]
    assert out.grad.tolist() == [[-3, 4], [4, 0]]
