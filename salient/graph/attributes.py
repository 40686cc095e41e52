"""Which of a PyG object's attributes have a row per node or per edge."""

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
"""A store and the name of an attribute in it."""
Extent: TypeAlias = Callable[[Any, Any, str, Any], tuple[int, int] | None]
"""A function like `extent`."""


@dataclass(frozen=True)
class Attribute:
    store: StoreKey
    name: str
    value: Any
    level: Level
    axis: int
    """Along which the rows lie."""

    @functools.cached_property
    def key(self) -> Key:
        return self.store, self.name

    @property
    def ids_key(self) -> Key:
        """Of the ids that pick a batch's rows."""
        return self.store, "n_id" if self.level == "node" else "e_id"

    @property
    def label(self) -> str:
        return f"{store_label(self.store)}.{self.name}"


def stores_of(data: Any) -> dict[StoreKey, Any]:
    """The node and edge stores of a `Data` or `HeteroData`, by type."""
    if isinstance(data, HeteroData):
        return dict(data.node_items() + data.edge_items())
    return {None: data.stores[0]}


def ensure_store(data: Any, key: StoreKey) -> Any:
    """The store of that type, which is added if `data` lacks it. None is `data`'s own."""
    if key is None:
        return data.stores[0]
    return data.get_node_store(key) if isinstance(key, str) else data.get_edge_store(*key)


def classify(data: Any, topology: Topology, rule: Extent | None = None) -> Iterator[Attribute]:
    """The attributes that have a row per node or per edge, by PyG's rule of matching sizes."""
    for key, store in stores_of(data).items():
        counts = list(row_counts(topology, key).items())
        # Rows added since the indexing, such as one for padding, belong to nodes without edges.
        if key in topology.num_nodes and (stated := stated_num_nodes(data, store)) is not None:
            counts += [("node", stated)] if stated > counts[0][1] else []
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
    """The count that `num_nodes`, or else `x`, gives now."""
    if "num_nodes" in store:
        return integer("num_nodes", store["num_nodes"])
    found = extent(data, store, "x", store.get("x"))
    return None if found is None else found[1]


def row_counts(topology: Topology, key: Any) -> dict[Level, int]:
    counts: dict[Level, int] = {}
    if key in topology.num_nodes:
        counts["node"] = topology.num_nodes[key]
    if key in topology.indexes:
        counts["edge"] = topology.indexes[key].num_edges
    return counts


def extent(data: Any, store: Any, name: str, value: Any) -> tuple[int, int] | None:
    """The axis along which the value would be sliced and its size there, if it has one."""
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
