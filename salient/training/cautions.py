"""Signs that a run will finish with a score that misleads."""

from collections.abc import Iterator

import torch

from salient.training.config import Config
from salient.training.supervision import Supervision
from salient.training.task import Task

_CHECKED_ROWS = 256
_LARGEST_FEATURE = 1e5


def cautions(config: Config, supervision: Supervision, task: Task) -> Iterator[str]:
    graph, nodes = supervision.graph, supervision.nodes("train")
    times = [name for name in ("edge_time", "node_time") if name in graph]
    if times and config.loader.time_attr is None:
        yield (
            f"The graph has {times[0]}, but sampling ignores it, so the model may read the future. "
            f"Set loader.time_attr={times[0]}, or to \"''\" if times do not matter."
        )
    store = supervision.store_of(graph)
    if "x" in store and (rows := torch.as_tensor(store.x[nodes[:_CHECKED_ROWS]])).numel() > 0:
        largest = rows.float().abs().nan_to_num(0).reshape(len(rows), -1).amax(0)
        if largest.max() > _LARGEST_FEATURE:
            yield (
                f"Column {int(largest.argmax())} of x reaches {float(largest.max()):.2g}, which "
                "may drown the other features. Convert with --scale standard."
            )
    if task.name == "single_label" and config.train.task is None:
        present = len(task.labels(supervision.y).unique())
        if task.width > max(2 * present, 20):
            yield (
                f"y makes {task.width:,} classes, of which {present:,} occur. If it holds "
                "quantities, set train.task=regression."
            )
