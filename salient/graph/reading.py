"""This module reads the topology of a PyG `Data` or `HeteroData`."""

from typing import Any

import torch
from torch_geometric.data import HeteroData

from salient.graph import values
from salient.graph.adjacency import Adjacency, index_edges, stored_edges
from salient.graph.attributes import stores_of
from salient.graph.topology import (
    EdgeType,
    NodeType,
    Topology,
    checked_node_count,
    ends,
    store_label,
)


def read_topology(data: Any) -> Topology:
    stores = stores_of(data)
    is_hetero = isinstance(data, HeteroData)
    node_types: list[NodeType] = data.node_types if is_hetero else [None]
    edge_types: list[EdgeType] = data.edge_types if is_hetero else [None]
    edges = {key: stored_edges(stores[key], store_label(key)) for key in edge_types}

    referenced = [end for edge_type in edge_types for end in ends(edge_type)]
    num_nodes = {
        key: _count_nodes(key, stores.get(key), edges)
        for key in dict.fromkeys(node_types + referenced)
    }
    indexes = {}
    for key, (name, ids) in edges.items():
        source, target = ends(key)
        matrix = Adjacency.of(stores[key], store_label(key))
        size = num_nodes[source], num_nodes[target]
        indexes[key] = index_edges(name, ids, size, ids if matrix is None else matrix.value)

    dtypes = {getattr(ids, "dtype", None) for _, ids in edges.values()}
    return Topology(num_nodes, indexes, torch.int32 if dtypes == {torch.int32} else torch.int64)


def _count_nodes(node_type: NodeType, store: Any, edges: dict[EdgeType, tuple[str, Any]]) -> int:
    try:
        count = None if store is None else store.num_nodes
    except (IndexError, TypeError, RuntimeError) as error:
        label = store_label(node_type)
        raise ValueError(
            f"PyG cannot count the nodes of {label} from its attributes ({error}). Give x a row "
            f"per node, or set {label}.num_nodes."
        ) from error
    if count is None:  # As in PyG, the edges then decide.
        count = 0
        for edge_type, (name, ids) in edges.items():
            array = values.integers(name, ids, "node ids")
            if array.ndim != 2:
                continue
            for end, row in zip(ends(edge_type), array, strict=False):
                if end == node_type:
                    count = max(count, int(row.max(initial=-1)) + 1)
    return checked_node_count(node_type, count)
