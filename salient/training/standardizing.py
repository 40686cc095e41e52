"""This module standardises features by the statistics of the rows that training may see."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.features.stored import take_together
from salient.graph.attributes import StoreKey
from salient.training.tasks.scaling import fit_scaling, standardized
from salient.training.tasks.task import Task, store_of

_MOST_VALUES, _ROWS_SAMPLED = 1 << 23, 512
_LARGEST_USUAL, _SMALLEST_USUAL = 10, 1e-3


class Standardizer(torch.nn.Module):
    """This standardises node and edge features. Its statistics are saved with the weights."""

    def __init__(self, task: Task, edge_inputs: tuple[str, ...]) -> None:
        super().__init__()
        graph = task.training_graph
        keys: list[tuple[StoreKey, str]] = [(key, "x") for key in graph._topology.num_nodes]
        keys += [(key, name) for key in graph._topology.indexes for name in edge_inputs]
        self.keys = sorted((key for key in keys if key[1] in store_of(graph, key[0])), key=str)
        for number, (key, name) in enumerate(self.keys):
            width = int(np.prod(store_of(graph, key)[name].shape[1:]))
            self.register_buffer(f"scaling{number}", torch.tensor([[0.0], [1.0]]).repeat(1, width))

    def fit(self, task: Task) -> None:
        """Estimates the mean and the scale of each column from a sample of the training rows."""
        for (key, name), scaling in zip(self.keys, self.buffers(), strict=True):
            rows = _training_rows(task, key, name, _MOST_VALUES // max(scaling.size(1), 1))
            if rows.numel() > 0:
                scaling.copy_(torch.tensor(fit_scaling(rows)))

    def forward(self, data: Any) -> None:
        """Standardises the features of a batch or of a graph, by replacing its attributes."""
        for (key, name), scaling in zip(self.keys, self.buffers(), strict=True):
            store = store_of(data, key)
            rows = in_memory(store[name])
            setattr(store, name, standardized(rows, scaling.to(rows.device)))


def in_memory(rows: Any) -> Tensor:
    """Returns the rows as a plain tensor, reading all of them if they are stored features."""
    return rows if type(rows) is Tensor else take_together(rows, np.arange(len(rows)))


def has_unscaled_features(task: Task) -> bool:
    """Tells whether any node type's features are far from unit scale.

    Integers do not count, since a model may look them up in a table.
    """
    for key in task.graph._topology.num_nodes:
        if "x" not in store_of(task.graph, key):
            continue
        rows = _training_rows(task, key, "x", _ROWS_SAMPLED)
        if rows.is_floating_point() and rows.numel() > 0:
            largest = float(rows.double().square().nanmean(0).nan_to_num(0).max().sqrt())
            if largest > _LARGEST_USUAL or 0 < largest < _SMALLEST_USUAL:
                return True
    return False


def _training_rows(task: Task, key: StoreKey, name: str, most: int) -> Tensor:
    """Returns at most `most` rows of an attribute, evenly spaced among those that training sees.

    These are the training seeds' own rows, or else those from before validation begins, or else
    all.
    """
    store = store_of(task.training_graph, key)
    rows: Array | None = None
    time_name = "node_time" if name == "x" else "edge_time"
    if name == "x" and task.seed_types == (key,):
        rows = np.unique(task.seeds("train").nodes)
    elif time_name in store and (split := next(filter(task.has, ("valid", "test")), None)):
        times = task.seeds(split).times
        rows = None if times is None else np.flatnonzero(np.asarray(store[time_name]) < times.min())
    if rows is None or len(rows) == 0:
        return take_together(
            store[name], np.arange(0, len(store[name]), 1 + len(store[name]) // most)
        )
    return take_together(store[name], rows[:: 1 + len(rows) // most])
