"""Which nodes of a graph have labels, and what those are."""

from typing import Any

import torch
from torch import Tensor

from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.training.task import Task

PARTS = ("train", "valid", "test")


class Supervision:
    """A heterogeneous graph must have its training split on one node type."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.node_type = _supervised_type(graph)
        self.num_nodes = graph._topology.num_nodes[self.node_type]

    @property
    def y(self) -> Tensor:
        store = self.store_of(self.graph)
        if "y" not in store:
            raise ValueError("The graph has no labels: it lacks the attribute y.")
        y = torch.as_tensor(store.y)
        if y.dim() == 0 or len(y) != self.num_nodes:
            raise ValueError(
                f"y must have a row per node ({self.num_nodes}), but has shape {list(y.shape)}."
            )
        return y

    def store_of(self, data: Any) -> Any:
        """Where a graph or a batch has the attributes of the supervised nodes."""
        return data if self.node_type is None else data[self.node_type]

    def nodes(self, part: str) -> Tensor:
        nodes = self.graph.split.get(part)
        if nodes is not None and self.node_type is not None:
            nodes = nodes.get(self.node_type)
        if nodes is None or len(nodes) == 0:
            raise ValueError(
                f"The graph has no {part} split, or an empty one. To make one at random, convert "
                "its tables with --make-split 0.8,0.1,0.1."
            )
        ids = values.node_ids(f"The {part} split", nodes, self.num_nodes)
        return torch.tensor(ids, dtype=torch.int64)

    def labelled_nodes(self, part: str, task: Task) -> Tensor:
        nodes = self.nodes(part)
        labelled = nodes[task.is_labelled(self.y[nodes])]
        if len(labelled) == 0:
            raise ValueError(f"None of the {len(nodes)} nodes of the {part} split has a label.")
        return labelled

    def seed_times(self, nodes: Tensor, time_attr: str | None) -> Tensor | None:
        """A loader's `input_time`, which it needs unless the times are the nodes' own."""
        store = self.store_of(self.graph)
        if not time_attr or (time_attr in store and not time_attr.startswith("edge")):
            return None
        if time_attr not in self.graph:
            raise ValueError(
                f"loader.time_attr is {time_attr}, but the graph has no such attribute."
            )
        if "node_time" not in store:
            raise ValueError(
                f"loader.time_attr is {time_attr}, so each seed needs a time of its own, but the "
                "graph has no node_time. Convert it with a column of times among the nodes."
            )
        return torch.as_tensor(store.node_time)[nodes]

    def as_input(self, nodes: Tensor) -> Any:
        """As a loader's `input_nodes`."""
        return nodes if self.node_type is None else (self.node_type, nodes)


def _supervised_type(graph: Graph) -> NodeType:
    if not graph._topology.is_hetero:
        return None
    types: list[str] = list(graph.split.get("train", ()))
    if len(types) != 1:
        raise ValueError(f"The train split must lie on one node type, but lies on {types}.")
    return types[0]
