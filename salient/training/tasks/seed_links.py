"""This module reads the links of one edge type, with their splits and their times."""

import copy
import functools
from typing import Any

import numpy as np

from salient._arrays import Array, spans
from salient._checks import brief
from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.graph.source import Source
from salient.graph.topology import REVERSE_PREFIX, EdgeType, ends, share_reversed
from salient.training.tasks.task import store_of

_HOLD_OUT = "Convert its tables with --hold-out 0.05,0.1, or save a Graph that has link_split."


class SeedLinks:
    """This gives access to the links of one edge type in every split.

    The `train` links are the graph's edges. The others are held out from it.
    """

    def __init__(self, graph: Graph, named: Any, time_attr: str | None) -> None:
        """Finds the edge type, which is `named` unless that is None, and its time attribute.

        `time_attr` lists the names that may give a link its time, or is None for the usual names.
        """
        self._graph = graph
        self.type = _edge_type(graph, named)
        self.ends = ends(self.type)
        self.size = graph._topology.size(self.type)
        self.index = graph._topology.indexes[self.type]
        self._store = store_of(graph, self.type)
        self._end_stores = [store_of(graph, end) for end in self.ends]
        names = ["edge_time", "node_time", "time"] if time_attr is None else time_attr.split(",")
        stores = [self._store, *self._end_stores]
        names = sorted(
            (name.strip() for name in names if name), key=lambda name: name != "edge_time"
        )
        usual = None if time_attr is None else next(iter(names), None)
        self.time_attr = next((name for store in stores for name in names if name in store), usual)
        self.has_edge_times = self.time_attr is not None and any(
            attribute.level == "edge"
            for attribute in Source(graph).named(
                "loader.time_attr", self.time_attr, graph._topology
            )
        )
        self._indexes: dict[tuple[str, int], CscIndex] = {}
        self._before: int | None = None

    def before(self, moment: int | None) -> "SeedLinks":
        """Returns these links as they were known just before that moment, if there is one."""
        if moment is None:
            return self
        earlier = copy.copy(self)
        earlier._before, earlier._indexes = moment, {}
        return earlier

    def known(self, split: str) -> Array:
        """Returns the links of a split that have happened, which may be none."""
        links = self.links(split) if self.has(split) else np.empty((2, 0), np.int64)
        if self._before is None or links.size == 0 or (times := self.times(split, links)) is None:
            return links
        return links[:, times < self._before]

    @property
    def is_one_type(self) -> bool:
        return self.ends[0] == self.ends[1]

    @functools.cached_property
    def is_undirected(self) -> bool:
        return self.is_one_type and share_reversed(self.index, self.index) == 1

    def has(self, split: str) -> bool:
        held = self._of_type(self._graph.link_split.get(split))
        return split == "train" or (held is not None and np.size(held, 1) > 0)

    def links(self, split: str) -> Array:
        if split == "train":
            return self.index.to_edges()
        if not self.has(split):
            kind = "" if self.type is None else f" of the type {self.type}"
            raise ValueError(f"No links{kind} are held out as {split!r}. {_HOLD_OUT}")
        held = self._of_type(self._graph.link_split[split])
        return values.link_ids(f"The {split} links", held, *self.size).astype(np.int64)

    def attribute(self, split: str, name: str) -> Any:
        """Returns an attribute of the split's links, or None if they lack it."""
        if split == "train":
            return self._store[name] if name in self._store else None  # noqa: SIM401
        return (self._of_type(self._graph.link_attributes.get(split)) or {}).get(name)

    def times(self, split: str, links: Array) -> Array | None:
        """Returns the time of each link, where `links` are all of the split's links.

        If the times are on nodes, a link has the time of its newer end.
        """
        if (name := self.time_attr) is None:
            return None
        if self.has_edge_times and (given := self.attribute(split, name)) is not None:
            return values.times(name, given, links.shape[1], "link")
        of_ends = [
            values.times(name, store[name], count, "node")[nodes]
            for store, count, nodes in zip(self._end_stores, self.size, links, strict=True)
            if name in store and not self.has_edge_times
        ]
        if not of_ends:
            raise ValueError(
                f"The {split} links have no {name}, so nothing tells their past from their future. "
                "If times do not matter, set loader.time_attr=\"''\"."
            )
        return np.asarray(np.max(of_ends, 0))

    def index_of(self, split: str, end: int = 1) -> CscIndex:
        """Returns the split's links, grouped by target, or by source if `end` is 0."""
        if split == "train" and self._before is None and (end == 1 or self.is_undirected):
            return self.index
        if (split, end) not in self._indexes:
            links = self.known(split)
            links = np.hstack([links, links[::-1]]) if self.is_undirected else links
            step = 1 if end == 1 else -1
            self._indexes[split, end] = CscIndex.from_edges(links[::step], *self.size[::step])
        return self._indexes[split, end]

    def partners(self, splits: tuple[str, ...], end: int, nodes: Array) -> Array:
        """Returns a column for each link of `splits` that has one of `nodes` at `end`.

        The column holds that node's position in `nodes`, and the link's other end. If both ends
        have the same type, a node also counts as its own partner.
        """
        loops = np.stack([np.arange(len(nodes)), nodes])
        found = [loops if self.is_one_type else loops[:, :0]]
        for index in (self.index_of(split, end) for split in splits):
            starts = index.offsets[nodes]
            counts = index.offsets[nodes + 1] - starts
            positions = np.repeat(np.arange(len(nodes)), counts)
            found.append(np.stack([positions, index.sources_at(spans(starts, counts))]))
        return np.hstack(found)

    def degrees(self, end: int) -> Array:
        """Returns how many training links each node has at `end`."""
        if end == 1:
            return self.index.degrees()
        return np.bincount(self.index.sources, minlength=self.size[0])

    def _of_type(self, by_type: Any) -> Any:
        is_by_type = len(self._graph._topology.indexes) > 1 and by_type is not None
        return by_type.get(self.type) if is_by_type else by_type


def _edge_type(graph: Graph, named: Any) -> EdgeType:
    """Returns the edge type that is `named`, or else the only one that could be meant."""
    topology = graph._topology
    if named is not None:
        if not topology.is_hetero:
            raise ValueError(f"train.edge_type is {brief(named)}, but the graph has no types.")
        edge_type = named.split(",") if isinstance(named, str) and "," in named else named
        return topology.edge_type("train.edge_type", edge_type)
    if len(topology.indexes) == 1:
        return next(iter(topology.indexes))
    held: list[EdgeType] = [key for by_type in graph.link_split.values() for key in by_type]
    held = list(dict.fromkeys(held or topology.indexes))
    held = [key for key in held if "edge_label" in store_of(graph, key)] or held
    forward = [key for key in held if key and not key[1].startswith(REVERSE_PREFIX)] or held
    if len(forward) > 1:
        raise ValueError(f"The links could be of the types {forward}. Name one as train.edge_type.")
    return forward[0]
