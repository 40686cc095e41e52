"""This module reads the topology and the times of a `(FeatureStore, GraphStore)` pair."""

import copy
from typing import Any

import numpy as np
import torch

from salient._arrays import Array
from salient.graph import values
from salient.graph.attributes import Attribute, Level
from salient.graph.index import CscIndex
from salient.graph.topology import EdgeType, NodeType, Topology, checked_node_count, ends


def read_topology(feature_store: Any, graph_store: Any) -> Topology:
    edge_attrs = graph_store.get_all_edge_attrs()
    if not edge_attrs:
        raise ValueError("The GraphStore has no edges. Add some with put_edge_index.")
    sources, offsets, edge_ids = graph_store.csc()
    if not isinstance(sources, dict):
        sources, offsets, edge_ids = {None: sources}, {None: offsets}, {None: edge_ids}
    arrays = {
        key: (
            values.integers(_label(key, "colptr"), offsets[key], "offsets"),
            values.integers(_label(key, "row"), sources[key], "node ids"),
        )
        for key in sources
    }
    num_nodes = _count_nodes(feature_store, edge_attrs, arrays)
    indexes = {}
    for key, (group_offsets, group_sources) in arrays.items():
        source, target = ends(key)
        size = num_nodes[source], num_nodes[target]
        indexes[key] = _index(key, group_offsets, group_sources, edge_ids[key], size)
    is_narrow = all(array.dtype == np.int32 for _, array in arrays.values())
    return Topology(num_nodes, indexes, torch.int32 if is_narrow else torch.int64)


def read_times(feature_store: Any, name: str) -> list[Attribute]:
    attrs = [
        copy.copy(attr) for attr in feature_store.get_all_tensor_attrs() if attr.attr_name == name
    ]
    for attr in attrs:
        attr.index = None
    return [
        Attribute(attr.group_name, name, value, time_level(attr.group_name, name), axis=0)
        for attr, value in zip(attrs, feature_store.multi_get_tensor(attrs), strict=True)
    ]


def time_level(group: Any, name: str) -> Level:
    """Tells whether times belong to nodes or edges.

    Without types, PyG takes only `time` for nodes.
    """
    return "node" if isinstance(group, str) or (group is None and name == "time") else "edge"


def _count_nodes(
    feature_store: Any, edge_attrs: list[Any], arrays: dict[EdgeType, tuple[Array, Array]]
) -> dict[NodeType, int]:
    """Counts each type's nodes from the declared sizes, or else the features, or else the edges."""
    counts: dict[NodeType, int] = {}
    for attr in edge_attrs:
        for end, size in zip(ends(attr.edge_type), attr.size or (), strict=False):
            counts[end] = max(counts.get(end, 0), size)
    for attr in feature_store.get_all_tensor_attrs():
        group = attr.group_name
        is_node_type = group is None if None in arrays else isinstance(group, str)
        if is_node_type and group not in counts:
            counts[group] = feature_store.get_tensor_size(attr)[0]
    reached: dict[NodeType, int] = {}
    for edge_type, (offsets, sources) in arrays.items():
        seen = int(sources.max(initial=-1)) + 1, len(offsets) - 1
        for end, size in zip(ends(edge_type), seen, strict=True):
            reached[end] = max(reached.get(end, 0), size)
    return {key: checked_node_count(key, count) for key, count in (reached | counts).items()}


def _index(
    key: EdgeType, offsets: Array, sources: Array, edge_ids: Any, size: tuple[int, int]
) -> CscIndex:
    num_sources, num_targets = size
    values.check_vector(_label(key, "colptr"), offsets)
    values.node_ids(_label(key, "row"), sources, num_sources)
    steps = np.diff(offsets, prepend=0, append=len(sources))
    if len(offsets) > num_targets + 1 or steps[0] != 0 or steps[-1] != 0 or (steps < 0).any():
        raise ValueError(
            f"{_label(key, 'colptr')} must rise from 0 to the number of edges ({len(sources)}) "
            f"in at most {num_targets + 1} entries, but does not."
        )
    offsets = np.pad(offsets, (0, num_targets + 1 - len(offsets)), constant_values=len(sources))
    if edge_ids is not None:
        edge_ids = values.integers(_label(key, "permutation"), edge_ids, "edge ids")
    return CscIndex.from_grouped(offsets, sources, edge_ids, num_sources)


def _label(key: EdgeType, array_name: str) -> str:
    return f"The GraphStore's {array_name}" + ("" if key is None else f" for {key}")
