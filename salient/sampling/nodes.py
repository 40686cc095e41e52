"""This module reads and checks the nodes that a loader takes as seeds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import NodeSamplerInput

from salient._arrays import Array
from salient._checks import brief
from salient.graph import values
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import NodeType, Topology, store_label
from salient.sampling.engine import Engine
from salient.sampling.mixing import MixedSeeds, each_type, joined, split


@dataclass(frozen=True)
class NodeSeeds:
    """This holds checked int64 copies of the user's arrays, with an entry per seed."""

    type: NodeType
    nodes: Array
    times: Array | None
    input_ids: Array | None

    @classmethod
    def read(
        cls, topology: Topology, node_type: NodeType, nodes: Any, times: Any, input_ids: Any
    ) -> "NodeSeeds":
        if topology.is_hetero or node_type is not None:
            topology.node_type("input_nodes", node_type)
        nodes = values.seed_ids("input_nodes", nodes)
        ids = values.node_ids("input_nodes", nodes, topology.num_nodes[node_type])
        return cls(
            node_type,
            ids.astype(np.int64),
            values.per_seed("input_time", times, len(ids), "times"),
            values.per_seed("input_id", input_ids, len(ids), "ids"),
        )

    @classmethod
    def from_pyg(cls, topology: Topology, inputs: Any) -> "NodeSeeds":
        return cls.read(topology, inputs.input_type, inputs.node, inputs.time, inputs.input_id)

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def anchors(self) -> tuple[NodeType, Array]:
        """Returns the node type and the nodes that stand for the seeds: the seeds themselves."""
        return self.type, self.nodes

    def to_pyg(self) -> Any:
        input_ids, nodes, times = (
            None if array is None else torch.from_numpy(array)
            for array in (self.input_ids, self.nodes, self.times)
        )
        return NodeSamplerInput(input_ids, nodes, times, self.type)


class NodeSampling:
    """This gives a batch the seeds at its positions.

    With `MixedSeeds`, the batch's metadata is a dict by node type.
    """

    def __init__(self, engine: Engine | None, seeds: NodeSeeds | MixedSeeds) -> None:
        self._seeds = seeds
        self._own_times = {
            of_type.type: _own_times(engine, of_type) for of_type in each_type(seeds)
        }

    def __call__(self, batch: MiniBatch) -> None:
        times, metadata = [], {}
        for seeds, positions in split(self._seeds, batch.positions):
            batch.seeds[seeds.type] = nodes = seeds.nodes[positions]
            given = None if seeds.times is None else seeds.times[positions]
            node_times = self._own_times[seeds.type]
            times.append(given if node_times is None else node_times[nodes])
            input_ids = positions.copy() if seeds.input_ids is None else seeds.input_ids[positions]
            given_times = None if given is None else torch.from_numpy(given)
            metadata[seeds.type] = torch.from_numpy(input_ids), given_times
        batch.seed_times = joined(times)
        batch.metadata = metadata if isinstance(self._seeds, MixedSeeds) else metadata[seeds.type]


def _own_times(engine: Engine | None, seeds: NodeSeeds) -> Array | None:
    """Returns the times of the graph's nodes if the seeds take theirs from those, or else None."""
    time_attr = None if engine is None else engine.options.time_attr
    if time_attr is None and seeds.times is not None:
        raise ValueError("input_time needs time_attr, which is not set.")
    if engine is None or time_attr is None or seeds.times is not None:
        return None
    if seeds.type not in engine.relations.node_times:
        raise ValueError(
            f"time_attr is {time_attr!r}, but the nodes of {store_label(seeds.type)} have no time "
            "of their own. Pass input_time, with a time for each seed."
        )
    return engine.relations.node_times[seeds.type]


def read_input_nodes(
    topology: Topology, input_nodes: Any, name: str = "input_nodes"
) -> tuple[NodeType, Any, Array | None]:
    """Returns the seeds' type, their ids, and their `input_id`, which is None but for a mask."""
    node_type, nodes = None, input_nodes
    if isinstance(input_nodes, str):
        node_type, nodes = input_nodes, None
    elif (
        isinstance(input_nodes, tuple | list)
        and len(input_nodes) == 2
        and isinstance(input_nodes[0], str)
    ):
        node_type, nodes = input_nodes
    if topology.is_hetero != (node_type is not None):
        expected = (
            "a node type or (node type, nodes), or a dict"
            if topology.is_hetero
            else "ids or a mask"
        )
        raise ValueError(f"{name} must be {expected} for this graph, but is {brief(input_nodes)}.")
    if node_type is not None:
        topology.node_type(name, node_type)

    count = topology.num_nodes[node_type]
    if nodes is None:
        values.check_seed_count(name, count)
        return node_type, np.arange(count), None
    array = values.to_numpy(name, nodes)
    if array.ndim == 2 and array.shape[1] == 1:  # As from nonzero(), or from OGB's labels.
        array = array[:, 0]
    if array.dtype != bool:
        values.check_seed_count(name, array.size)
        return node_type, values.seed_ids(name, nodes).reshape(array.shape), None
    values.check_vector(f"A mask as {name}", array, count, "node")
    ids = np.flatnonzero(array)
    return node_type, ids, ids
