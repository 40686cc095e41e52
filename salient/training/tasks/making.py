"""This module makes the task that a config names, or else the one that its graph suggests."""

from typing import Any

from salient.graph.graph import Graph
from salient.training.config import Config
from salient.training.tasks.edge_labels import EdgeLabelTask
from salient.training.tasks.links import LinkTask
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.task import Task

_TASKS: dict[Any, Any] = {"link": LinkTask, "edge_label": EdgeLabelTask}


def make_task(graph: Graph, config: Config, record: dict[str, Any] | None = None) -> Task:
    """Returns the task for a graph. For a trained model, `record` is the checkpoint's `task`."""
    name = config.train.task if record is None else record["name"]
    if name is None and not has_node_labels(graph):
        name = "link"
    task: Task = _TASKS.get(name, NodeTask)(graph, config, record)
    return task


def has_node_labels(graph: Graph) -> bool:
    return "y" in graph or bool(graph.split_attributes)
