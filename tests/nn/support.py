"""Batches for the models, and their gradients."""

import torch.nn.functional as F

from salient import NeighborLoader
from tests.nn.graphs import (
    awkward_graph,
)


def batches(fanout=(4, 3, 2), data=None, **options):
    options = {"batch_size": 30, "seed": 0, "num_workers": 0} | options
    return list(NeighborLoader(data or awkward_graph(), list(fanout), **options))


def gradients(model, out, batch):
    model.zero_grad()
    F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size]).backward()
    return {key: value.grad.clone() for key, value in model.named_parameters()}
