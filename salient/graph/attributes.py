"""This module decides which of a PyG object's attributes have a row per node or per edge."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import SparseTensor, TensorFrame

from salient._checks import integer
from salient.graph.topology import EdgeType, NodeType, Topology, store_label

Level: TypeAlias = Literal["node", "edge"]
StoreKey: TypeAlias = NodeType | EdgeType
Key: TypeAlias = tuple[StoreKey, str]
"""A key names an attribute by its node or edge type and its name."""
Extent: TypeAlias = Callable[[Any, Any, str, Any], tuple[int, int] | None]
"""This is the type of a function with the signature of `extent`."""


@dataclass(frozen=True)
class Attribute:
    """An attribute is a value in a PyG object that has a row per node or per edge."""

    store: StoreKey
    name: str
    value: Any
    level: Level
    axis: int
    """The rows lie along this axis."""

    @functools.cached_property
    def key(self) -> Key:
        return self.store, self.name

    @property
    def ids_key(self) -> Key:
        """Returns the key of the ids, `n_id` or `e_id`, that pick a batch's rows of this
        attribute."""
        return self.store, "n_id" if self.level == "node" else "e_id"

    @property
    def label(self) -> str:
        return f"{store_label(self.store)}.{self.name}"


def stores_of(data: Any) -> dict[StoreKey, Any]:
    """Returns the node and edge stores of a `Data` or `HeteroData`, by type."""
    if isinstance(data, HeteroData):
        return dict(data.node_items() + data.edge_items())
    return {None: data.stores[0]}


def ensure_store(data: Any, key: StoreKey) -> Any:
    """Returns the store of a type, and adds it if needed. The key None means the global store."""
    if key is None:
        return data.stores[0]
    return data.get_node_store(key) if isinstance(key, str) else data.get_edge_store(*key)


def classify(data: Any, topology: Topology, rule: Extent | None = None) -> Iterator[Attribute]:
    """Yields the attributes that have a row per node or per edge, judging by size as PyG does."""
    for key, store in stores_of(data).items():
        counts = list(row_counts(topology, key).items())
        if key in topology.num_nodes:
            # Rows added after indexing, such as one for padding, belong to nodes without edges.
            stated = stated_num_nodes(data, store)
            if stated is not None and stated > topology.num_nodes[key]:
                counts.append(("node", stated))
        for name, value in store.items():
            found = None if name == "edge_index" else (rule or extent)(data, store, name, value)
            if found is None:
                continue
            axis, size = found
            levels = [level for level, count in counts if count == size]
            if levels:
                is_edge = "node" not in levels or ("edge" in levels and "edge" in name)
                yield Attribute(key, name, value, "edge" if is_edge else "node", axis)


def stated_num_nodes(data: Any, store: Any) -> int | None:
    """Returns the store's current number of nodes, according to `num_nodes` or else to `x`."""
    if "num_nodes" in store:
        return integer("num_nodes", store["num_nodes"])
    found = extent(data, store, "x", store.get("x"))
    return None if found is None else found[1]


def row_counts(topology: Topology, key: Any) -> dict[Level, int]:
    """Returns how many rows a node attribute and an edge attribute of the type `key` have."""
    counts: dict[Level, int] = {}
    if key in topology.num_nodes:
        counts["node"] = topology.num_nodes[key]
    if key in topology.indexes:
        counts["edge"] = topology.indexes[key].num_edges
    return counts


def extent(data: Any, store: Any, name: str, value: Any) -> tuple[int, int] | None:
    """Returns the axis along which `value` would be sliced and its size there, or else None."""
    if isinstance(value, list | tuple | TensorFrame):
        return 0, len(value)
    if isinstance(value, SparseTensor):
        shape = value.sizes()
    elif isinstance(value, Tensor) and value.is_nested:
        shape = [value.size(0)]
    elif isinstance(value, Tensor | np.ndarray):
        shape = value.shape
    else:
        return None
    axis = data.__cat_dim__(name, value, store)
    if not shape or not isinstance(axis, int):
        return None
    return axis % len(shape), shape[axis]
