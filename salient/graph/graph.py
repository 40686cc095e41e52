"""This module defines `Graph`, which holds an indexed graph and its attributes."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage

from salient import _migrations
from salient._checks import brief
from salient.graph.adjacency import Adjacency
from salient.graph.attributes import stores_of
from salient.graph.reading import read_topology
from salient.graph.topology import Topology, store_label

_SPLIT_PREFIXES = {"train": ("train",), "valid": ("val", "valid"), "test": ("test",)}
_TOPOLOGY_NAMES = ("edge_index", "adj", "adj_t", "num_nodes", "num_edges")
_AS_IN_PYG = (
    *("metadata", "node_types", "edge_types", "node_items", "node_stores", "collect"),
    *("keys", "node_attrs", "node_offsets"),
    *("num_features", "num_node_features", "num_edge_features"),
)
"""A graph forwards these names to its PyG object, which can answer them without edges."""
OTHER_FIELDS = ("split_attributes", "link_split", "link_attributes", "_record")
"""A graph has these besides its topology, its attributes, its split and its ids."""


class _IndexedEdges(EdgeStorage):
    """This view of an edge type's attributes knows `num_edges` without an `edge_index`."""

    @property
    def num_edges(self) -> int:
        return int(self._count)

    def __getattr__(self, name: str) -> Any:
        if name == "edge_index":
            raise AttributeError("A graph's edges are indexed, and to_pyg() lists them.")
        return super().__getattr__(name)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(Graph._changeable(name), value)


class Graph:
    """A `Graph` indexes its edges once, and any number of loaders take it in place of `data`.

    Its attributes are those of a PyG object: `graph.x`, or `graph["paper"].x`. They may be added,
    replaced and deleted without indexing again. Its edges are fixed. Make one with `from_pyg`
    or `salient.load`.

    It answers what scripts ask of `data`: `metadata()`, `node_types`, `edge_types`, `num_features`,
    `num_node_features`, `num_edge_features`, `x_dict` and `graph[edge_type].num_edges`. Only
    `to_pyg()` has an `edge_index`.

    Attributes:
        split: The node ids of `"train"`, `"valid"` and `"test"`, where known. In a heterogeneous
            graph each is a dict by node type.
        split_attributes: Where the labels came as a table of examples, a node may occur in `split`
            many times. This is then laid out like `split`, with a dict of each example's `y` and
            `time`.
        original_ids: The id that each node had in the files that it was converted from, as in
            `graph.original_ids[batch.n_id]`, or None if those are the graph's own ids. In a
            heterogeneous graph it is a dict by node type.
        link_split: The held-out links of `"valid"` and `"test"`, which are not among the edges, as
            `[2, n]` tensors. With several edge types each is a dict by edge type.
        link_attributes: Laid out likewise, a dict of what else is known of those links, such as
            `edge_time` or `edge_label`.
    """

    split: dict[str, Any]
    split_attributes: dict[str, Any]
    link_split: dict[str, Any]
    link_attributes: dict[str, Any]
    original_ids: Any
    _topology: Topology
    _attributes: Any
    _record: Any
    """This is the store's record of how it was made, or None if the graph was not loaded from
    one."""

    def __init__(self) -> None:
        raise TypeError("Make a Graph with Graph.from_pyg(data) or salient.load(path).")

    @classmethod
    def _from_parts(
        cls,
        topology: Topology,
        attributes: Any,
        split: dict[str, Any],
        original_ids: Any = None,
        others: dict[str, Any] | None = None,
    ) -> "Graph":
        graph = object.__new__(cls)
        state = {"_topology": topology, "_attributes": attributes, "split": split}
        graph.__setstate__(state | {"original_ids": original_ids} | (others or {}))
        return graph

    @classmethod
    def from_pyg(cls, data: Data | HeteroData) -> "Graph":
        """Indexes `data`, sharing its attributes but not keeping its edges alive.

        `split` comes from the masks `train_mask`, `val_mask` and `test_mask`. The values of a
        sparse `adj_t` become `edge_weight`, or `edge_attr` if they are vectors.
        """
        if not isinstance(data, Data | HeteroData):
            raise TypeError(f"data must be a Data or a HeteroData, but is {brief(data)}.")
        topology = read_topology(data)
        attributes = copy.copy(data)
        stores = stores_of(attributes)
        for edge_type in topology.indexes:
            _remove_edges(stores[edge_type], store_label(edge_type))
        return cls._from_parts(
            Topology(topology.num_nodes, topology.indexes), attributes, _read_split(attributes)
        )

    def to_pyg(self) -> Data | HeteroData:
        """Returns a PyG object with the same attributes, and the `edge_index` that `e_id` refers
        to."""
        data = copy.copy(self._attributes)
        for edge_type, index in self._topology.indexes.items():
            store = data if edge_type is None else data[edge_type]
            store.edge_index = torch.from_numpy(index.to_edges())
        for node_type, count in self._topology.num_nodes.items():
            store = data if node_type is None else data[node_type]
            if "x" not in store:
                store.num_nodes = count
        return data

    @property
    def num_nodes(self) -> int:
        return sum(self._topology.num_nodes.values())

    @property
    def num_edges(self) -> int:
        return sum(index.num_edges for index in self._topology.indexes.values())

    @property
    def num_classes(self) -> int:
        """Returns the largest class in `y` plus one, or the width of a `y` with several columns."""
        labels = [store["y"] for store in self._attributes.node_stores if "y" in store]
        if len(labels) != 1:
            raise ValueError(f"num_classes needs y on one node type, but {len(labels)} have it.")
        y = torch.as_tensor(labels[0])
        if y.dim() > 1 and y.size(1) > 1:
            return y.size(1)
        known = y[~y.isnan()] if y.is_floating_point() else y
        if y.is_floating_point() and not torch.equal(known, known.round()):
            raise ValueError("num_classes needs classes in y, but it holds fractions.")
        return int(known.max()) + 1 if known.numel() > 0 else 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._own_store():
            return self._own_store()[name]
        is_edges = name in ("edge_index", "edge_index_dict")
        if name in _AS_IN_PYG or (name.endswith("_dict") and not is_edges):
            with contextlib.suppress(AttributeError, KeyError):
                return getattr(self._attributes, name)
        if name == "edge_stores":
            return [self[key] for key in self.edge_types] if self._topology.is_hetero else [self]
        if name == "edge_items" and self._topology.is_hetero:
            return lambda: [(key, self[key]) for key in self.edge_types]
        hint = ": its edges are indexed, and to_pyg() lists them" if is_edges else ""
        raise AttributeError(f"The graph has no attribute {name!r}{hint}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("split", "split_attributes", "original_ids", "link_split", "link_attributes"):
            vars(self)[name] = value
        else:
            setattr(self._attributes, self._changeable(name), value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        delattr(self._attributes, self._changeable(name))

    def __getitem__(self, key: Any) -> Any:
        """Returns an attribute by name, or in a heterogeneous graph the attributes of a type."""
        if isinstance(key, str) and key in self._own_store():
            return self._own_store()[key]
        if not self._topology.is_hetero:
            raise KeyError(key)
        if isinstance(key, str) and key in self._topology.num_nodes:
            return self._attributes[key]
        edge_type = self._topology.edge_type("The key", key)
        view: Any = object.__new__(_IndexedEdges)
        count = self._topology.indexes[edge_type].num_edges
        vars(view).update(vars(self._attributes[edge_type]), _count=count)
        return view

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        yield from self._own_store().items()

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def __copy__(self) -> "Graph":
        attributes = copy.copy(self._attributes)
        others = {name: copy.copy(vars(self)[name]) for name in OTHER_FIELDS}
        return self._from_parts(
            self._topology, attributes, dict(self.split), self.original_ids, others
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_migrations.graph_pickle(state))

    def __repr__(self) -> str:
        return (
            f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, "
            f"attributes={sorted(self._attributes.keys())})"
        )

    def _made(self, key: str) -> Any:
        """Returns the entry `key` of the manifest's `made` section, or None if there is none."""
        return self._record.made.get(key) if self._record else None

    def _columns(self, section: str, key: Any) -> dict[str, Any]:
        """Returns the record of the table columns that one type was converted from, or an empty
        dict. `section` is "nodes" or "edges"."""
        if not self._record:
            return {}
        return getattr(self._record, section).get(key) or {}

    def _own_store(self) -> Any:
        return self._attributes.stores[0]

    @staticmethod
    def _changeable(name: str) -> str:
        if name in (*_TOPOLOGY_NAMES, "num_classes"):
            raise AttributeError(f"A graph's {name} cannot be changed. Make a new Graph instead.")
        return name


def _remove_edges(store: Any, label: str) -> None:
    if (matrix := Adjacency.of(store, label)) is not None:
        if (entries := matrix.entries()) is not None:
            name = "edge_weight" if entries.dim() == 1 else "edge_attr"
            if name in store and not torch.equal(store[name], entries):
                raise ValueError(
                    f"The values of {label}.{matrix.name} would replace {label}.{name}. "
                    "Rename or delete it."
                )
            store[name] = entries
        del store[matrix.name]
    del store["edge_index"]


def _read_split(data: Any) -> dict[str, Any]:
    split: dict[str, Any] = {}
    for split_name, prefixes in _SPLIT_PREFIXES.items():
        found = {
            key: mask.nonzero().flatten().cpu()
            for key, store in stores_of(data).items()
            for prefix in prefixes
            if not isinstance(key, tuple) and _is_mask(mask := store.get(f"{prefix}_mask"))
        }
        if found:
            split[split_name] = found.get(None, found)
    return split


def _is_mask(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bool and value.dim() == 1
