"""The task that a config names, or else that its graph suggests."""

from typing import Any

from salient.graph.graph import Graph
from salient.training.config import Config
from salient.training.tasks.edge_labels import EdgeLabelTask
from salient.training.tasks.links import LinkTask
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.task import Task


def make_task(graph: Graph, config: Config, record: dict[str, Any] | None = None) -> Task:
    """`record` is that of a trained model."""
    name = config.train.task if record is None else record["name"]
    if name == "link" or (name is None and "y" not in graph and graph.link_split):
        return LinkTask(graph, config, record)
    return (EdgeLabelTask if name == "edge_label" else NodeTask)(graph, config, record)
