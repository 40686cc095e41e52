"""This module reads and checks the links that a loader takes as seeds."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput

from salient._arrays import Array, torch_dtype
from salient._checks import brief
from salient._limits import BYTES_PER_SEED_LINK
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.topology import EdgeType, NodeType, Topology, ends


@dataclass(frozen=True)
class LinkSeeds:
    """This holds checked copies of the user's arrays, with an entry per link."""

    type: EdgeType
    links: Array
    labels: Tensor | None
    times: Array | None
    input_ids: Array | None
    size: tuple[int, int]
    negatives: Array | None = None
    """These are `[links, k]` negative targets, not copied so that the user may mine harder ones."""

    @classmethod
    def read(
        cls,
        topology: Topology,
        edge_type: EdgeType,
        links: Any,
        labels: Any,
        times: Any,
        input_ids: Any,
        negatives: Any = None,
    ) -> "LinkSeeds":
        if topology.is_hetero or edge_type is not None:
            edge_type = topology.edge_type("edge_label_index", edge_type, may_be_absent=True)
        size = topology.size(edge_type)
        ids = values.link_ids("edge_label_index", links, *size).astype(np.int64)
        count = ids.shape[1]
        return cls(
            edge_type,
            ids,
            None if labels is None else _read_labels(labels, count),
            values.per_seed("edge_label_time", times, count, "times"),
            values.per_seed("input_id", input_ids, count, "ids"),
            size,
            None if negatives is None else _read_negatives(negatives, count, size[1]),
        )

    @classmethod
    def from_pyg(cls, topology: Topology, inputs: Any) -> "LinkSeeds":
        links = torch.stack([inputs.row, inputs.col])
        return cls.read(
            topology, inputs.input_type, links, inputs.label, inputs.time, inputs.input_id
        )

    def __len__(self) -> int:
        return int(self.links.shape[1])

    @property
    def kind(self) -> tuple[Any, ...]:
        """Returns everything that decides how these links are sampled, apart from their values."""
        return self.type, *(array is None for array in (self.times, self.labels, self.negatives))

    @property
    def anchors(self) -> tuple[NodeType, Array]:
        """Returns the node type and the nodes that stand for the links: their sources."""
        return ends(self.type)[0], self.links[0]

    @functools.cached_property
    def index(self) -> CscIndex:
        return CscIndex.from_edges(self.links, *self.size)

    def to_pyg(self) -> Any:
        input_ids, sources, targets, times = (
            None if array is None else torch.from_numpy(array)
            for array in (self.input_ids, *self.links, self.times)
        )
        inputs = EdgeSamplerInput(input_ids, torch.empty(0), torch.empty(0), self.labels, times)
        # Set afterwards, since the constructor would copy what may be all of the graph's edges.
        inputs.row, inputs.col, inputs.input_type = sources, targets, self.type
        return inputs


def read_edge_label_index(topology: Topology, given: Any) -> tuple[EdgeType, Any]:
    edge_type, links = None, given
    if topology.is_hetero:
        is_sequence = isinstance(given, tuple | list) and len(given) > 0
        if is_sequence and len(given) == 2 and not isinstance(given[1], str):
            named, links = given
        elif is_sequence or isinstance(given, str):
            named, links = given, None
        else:
            raise ValueError(
                "edge_label_index must be an edge type or (edge type, links) for this graph, but "
                f"is {brief(given)}."
            )
        edge_type = topology.edge_type("edge_label_index", named, may_be_absent=links is not None)
    if links is not None:
        links = values.seed_ids("edge_label_index", links)
    count = topology.indexes[edge_type].num_edges if links is None else links.size // 2
    values.check_seed_count("edge_label_index", count, BYTES_PER_SEED_LINK)
    return edge_type, topology.indexes[edge_type].to_edges() if links is None else links


def _read_negatives(negatives: Any, count: int, num_targets: int) -> Array:
    ids = values.integers("dst_negatives", negatives, "node ids")
    if ids.ndim not in (1, 2) or len(ids) != count or 0 in ids.shape[1:]:
        raise ValueError(
            f"dst_negatives must have an entry or a row per link ({count}), but is "
            f"{brief(negatives)}."
        )
    values.check_range("dst_negatives", ids.ravel(), num_targets)
    return ids[:, None] if ids.ndim == 1 else ids


def _read_labels(labels: Any, count: int) -> Tensor:
    if not isinstance(labels, Tensor):
        array = values.to_numpy("edge_label", labels)
        if torch_dtype(native := array.dtype.newbyteorder("=")) is None:
            raise TypeError(f"edge_label must hold numbers, but is {brief(labels)}.")
        is_python_floats = native == np.float64 and not isinstance(labels, np.ndarray)
        labels = torch.from_numpy(array.astype(native))
        labels = labels.to(torch.get_default_dtype()) if is_python_floats else labels
    values.check_dense("edge_label", labels)
    if labels.dim() == 0 or len(labels) != count:
        raise ValueError(
            f"edge_label must have one entry per link ({count}), but is {brief(labels)}."
        )
    tensor: Tensor = labels.cpu()
    return tensor
