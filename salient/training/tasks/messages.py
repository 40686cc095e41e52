"""This module builds the graph that a task passes messages over.

That is the store's own graph, with any held-out links, reverses and labels that the task adds.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array, mixed_bits
from salient.graph.attributes import classify, ensure_store, stores_of
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.graph.topology import REVERSE_PREFIX, EdgeType, Topology, ends, share_reversed

EARLIEST = -(2**62)
"""This is the time of an edge that has always been there."""
_MOSTLY = 0.9
HISTORY, IS_REVERSE = "edge_history", "edge_is_reverse"


class EdgeList(NamedTuple):
    """This holds the edges of one type as a `[2, n]` array, with their attributes."""

    links: Array
    attributes: dict[str, Tensor]

    def flipped(self) -> "EdgeList":
        """Returns the reversed edges without labels, since a reverse is never an example."""
        kept = {name: rows for name, rows in self.attributes.items() if name != "edge_label"}
        return EdgeList(self.links[::-1], kept)

    def keys(self) -> Array:
        """Returns a number for each edge that differs unless both ends and the time are equal."""
        times = [self.attributes["edge_time"].numpy()] if "edge_time" in self.attributes else []
        return mixed_bits(*self.links, *times)

    def where(self, mask: Array) -> "EdgeList":
        rows = torch.from_numpy(mask)
        return EdgeList(
            self.links[:, mask], {name: column[rows] for name, column in self.attributes.items()}
        )


class MessageGraph:
    """This builds a graph with added edges, and copies only the edge types that change."""

    def __init__(self, graph: Graph) -> None:
        self.graph = copy.copy(graph)
        self._changed: dict[EdgeType, EdgeList] = {}

    @property
    def edge_types(self) -> list[EdgeType]:
        return list({**self.graph._topology.indexes, **self._changed})

    def edges(self, edge_type: EdgeType) -> EdgeList:
        topology = self.graph._topology
        if edge_type in self._changed:
            return self._changed[edge_type]
        if edge_type not in topology.indexes:
            return EdgeList(np.empty((2, 0), np.int64), {})
        attributes = {
            attribute.name: torch.as_tensor(attribute.value)
            for attribute in classify(self.graph._attributes, topology)
            if (attribute.store, attribute.level, attribute.axis) == (edge_type, "edge", 0)
            and isinstance(attribute.value, Tensor | np.ndarray)
        }
        return EdgeList(topology.indexes[edge_type].to_edges(), attributes)

    def set_attribute(self, edge_type: EdgeType, name: str, rows: Tensor) -> None:
        links, attributes = self.edges(edge_type)
        self._changed[edge_type] = EdgeList(links, attributes | {name: rows})

    def append(self, edge_type: EdgeType, added: EdgeList) -> None:
        """Adds edges to a type, and fills in the attributes that the old or the new ones lack."""
        existing = self.edges(edge_type)
        attributes = {
            name: torch.cat([_column(existing, name, like), _column(added, name, like)])
            for name, like in (added.attributes | existing.attributes).items()
        }
        self._changed[edge_type] = EdgeList(np.hstack([existing.links, added.links]), attributes)

    def add_held_out(self, splits: Collection[str], needed: str | None = None) -> None:
        """Adds the held-out links of `splits`, with reverses where the graph's edges have them.

        If `needed` names an attribute, links that lack it are left out.
        """
        graph, topology = self.graph, self.graph._topology
        for split in splits:
            held = held_out_links(graph, split)
            for edge_type, (links, known) in held.items():
                names = self.edges(edge_type).attributes.keys()
                added = EdgeList(
                    links,
                    {name: torch.as_tensor(rows) for name, rows in known.items() if name in names},
                )
                if needed is not None and needed not in added.attributes:
                    continue
                self.append(edge_type, added)
                if is_undirected(graph, edge_type):
                    flipped = added.flipped()
                    self.append(edge_type, flipped.where(~np.isin(flipped.keys(), added.keys())))
                elif (reverse := topology.named_reverse(edge_type)) and reverse not in held:
                    self.append(reverse, added.flipped())

    def add_reverses(self) -> None:
        """Adds reverse edges for every edge type that has none."""
        topology = self.graph._topology
        for edge_type in topology.indexes:
            source, target = ends(edge_type)
            if topology.named_reverse(edge_type) or is_undirected(self.graph, edge_type):
                continue
            links, attributes = self.edges(edge_type).flipped()
            if edge_type is None or source == target:
                marks = {IS_REVERSE: torch.ones(links.shape[1])}
                self.append(edge_type, EdgeList(links, attributes | marks))
            else:
                reverse = edge_type[2], REVERSE_PREFIX + edge_type[1], edge_type[0]
                self.append(reverse, EdgeList(links, attributes))

    def mark_reverses(self) -> None:
        """Lets a model that reads `edge_history` tell an added reverse from an edge."""
        for edge_type, (_, attributes) in self._changed.items():
            if IS_REVERSE in attributes:
                columns = [attributes[name] for name in (HISTORY, IS_REVERSE) if name in attributes]
                self.set_attribute(edge_type, HISTORY, torch.column_stack(columns))

    def build(self) -> Graph:
        graph, topology = self.graph, self.graph._topology
        indexes = dict(topology.indexes)
        for edge_type, (links, attributes) in self._changed.items():
            sizes = (topology.num_nodes[end] for end in ends(edge_type))
            indexes[edge_type] = CscIndex.from_edges(np.ascontiguousarray(links), *sizes)
            ensure_store(graph._attributes, edge_type).update(attributes)
        if self._changed:
            vars(graph)["_topology"] = Topology(topology.num_nodes, indexes)
        return graph


def is_undirected(graph: Graph, edge_type: EdgeType) -> bool:
    """Tells whether nearly every edge has a reverse. A reply at a later time is not one."""
    source, target = ends(edge_type)
    index = graph._topology.indexes[edge_type]
    if source != target or share_reversed(index, index) <= _MOSTLY:
        return False
    edges = MessageGraph(graph).edges(edge_type)
    return bool(np.isin(edges.flipped().keys(), edges.keys()).mean() > _MOSTLY)


def held_out_links(graph: Graph, split: str) -> dict[EdgeType, tuple[Array, Mapping[str, Any]]]:
    """Returns the links of a held-out split and their attributes, by edge type."""
    if split not in graph.link_split:
        return {}
    links, known = graph.link_split[split], graph.link_attributes.get(split, {})
    if not isinstance(links, dict):
        links, known = (dict.fromkeys(graph._topology.indexes, value) for value in (links, known))
    return {key: (np.asarray(value), known.get(key, {})) for key, value in links.items()}


def with_all_for_training(graph: Graph) -> Graph:
    """Returns the graph with its held-out links among its edges, and its splits as one."""
    messages = MessageGraph(graph)
    messages.add_held_out(("valid", "test"))
    whole = messages.build()
    whole.link_split, whole.link_attributes = {}, {}
    splits = [name for name in ("train", "valid", "test") if name in graph.split]
    whole.split, whole.split_attributes = (
        {"train": _joined([by_split[name] for name in splits if name in by_split])}
        if by_split
        else {}
        for by_split in (graph.split, graph.split_attributes)
    )
    return whole


def use_standard_time_names(graph: Graph, names: Collection[str]) -> None:
    """Makes the attributes in `names` the graph's only `node_time` and `edge_time`."""
    attributes = classify(graph._attributes, graph._topology)
    named = [attribute for attribute in attributes if attribute.name in names]
    stores = stores_of(graph._attributes)
    for store in stores.values():
        store.pop("node_time", None)
        store.pop("edge_time", None)
    for attribute in named:
        stores[attribute.store][f"{attribute.level}_time"] = torch.as_tensor(attribute.value)


def _joined(splits: list[Any]) -> Any:
    """Concatenates the splits' tensors, or their dicts of tensors key by key."""
    if not isinstance(splits[0], dict):
        return torch.cat(list(map(torch.as_tensor, splits)))
    keys = dict.fromkeys(key for split in splits for key in split)
    return {key: _joined([split[key] for split in splits if key in split]) for key in keys}


def _column(edges: EdgeList, name: str, like: Tensor) -> Tensor:
    """Returns an attribute of the edges in the dtype of `like`, or filler if they lack it."""
    if name in edges.attributes:
        return edges.attributes[name].to(like.dtype)
    no_label = torch.nan if like.is_floating_point() else -1
    fill = {"edge_label": no_label, "edge_time": EARLIEST, "edge_weight": 1}.get(name, 0)
    return like.new_full((edges.links.shape[1], *like.shape[1:]), fill)
