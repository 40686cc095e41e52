"""This module fits a baseline that uses the seeds' own features, without the graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from salient.training.tasks.scaling import fit_scaling, standardized
from salient.training.tasks.targets import Targets

_HIDDEN_CHANNELS, _STEPS, _BATCH_SIZE = 64, 300, 256


def fit_without_graph(x: Tensor, y: Tensor, targets: Targets) -> Callable[[Tensor], Tensor]:
    """Trains a small perceptron, and returns it as a function from features to outputs."""
    scaling = fit_scaling(x)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(x.size(1), _HIDDEN_CHANNELS),
            torch.nn.ReLU(),
            torch.nn.Dropout(0.2),
            torch.nn.Linear(_HIDDEN_CHANNELS, targets.width),
        )
        optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.1, fused=True)
        x = standardized(x, scaling).nan_to_num(0)
        for rows in torch.randint(len(x), (_STEPS, min(_BATCH_SIZE, len(x)))):
            optimizer.zero_grad()
            targets.losses(model(x[rows]), y[rows]).mean().backward()
            optimizer.step()
    model.eval().requires_grad_(False)
    return lambda rows: model(standardized(rows, scaling).nan_to_num(0))
