"""The links of one edge type: which part each is in, when it happened, and which are known."""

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

_FEWEST_PERIODS, _MOST_PERIODS = 16, 256
_TIMES_SAMPLED = 1 << 16
_HOLD_OUT = "Convert its tables with --hold-out 0.05,0.1, or save a Graph that has link_split."


class SeedLinks:
    """Those of `train` are the graph's edges. The others are held out, and carry no messages."""

    def __init__(self, graph: Graph, named: Any, time_attr: str | None, window: int | None) -> None:
        """A `time_attr` of None stands for the times that the graph has."""
        self._graph, self._has_window = graph, window is not None
        self.type = _edge_type(graph, named)
        self.ends = ends(self.type)
        self.size = graph._topology.size(self.type)
        self.index = graph._topology.indexes[self.type]
        self._store = store_of(graph, self.type)
        self._end_stores = [store_of(graph, end) for end in self.ends]
        if time_attr is None:
            usual = [(name, self._store) for name in ("edge_time", "time")]
            usual += [(name, each) for name in ("node_time", "time") for each in self._end_stores]
            time_attr = next((name for name, store in usual if name in store), None)
        self.time_attr = time_attr or None
        self.has_edge_times = bool(time_attr) and any(
            each.level == "edge" for each in self._named_times()
        )
        self._indexes: dict[tuple[str, int], CscIndex] = {}

    @property
    def is_one_type(self) -> bool:
        return self.ends[0] == self.ends[1]

    @functools.cached_property
    def is_undirected(self) -> bool:
        return self.is_one_type and share_reversed(self.index, self.index) == 1

    def has(self, part: str) -> bool:
        held = self._of_type(self._graph.link_split.get(part))
        return part == "train" or (held is not None and np.size(held, 1) > 0)

    def links(self, part: str) -> Array:
        if part == "train":
            return self.index.to_edges()
        if not self.has(part):
            kind = "" if self.type is None else f" of the type {self.type}"
            raise ValueError(f"No links{kind} are held out as {part!r}. {_HOLD_OUT}")
        held = self._of_type(self._graph.link_split[part])
        return values.link_ids(f"The {part} links", held, *self.size).astype(np.int64)

    def attribute(self, part: str, name: str) -> Any:
        """None if the links lack it."""
        if part == "train":
            return self._store[name] if name in self._store else None  # noqa: SIM401
        return (self._of_type(self._graph.link_attributes.get(part)) or {}).get(name)

    def times(self, part: str, links: Array) -> Array | None:
        """Of all the part's links. With times on nodes, a link is as old as its newer end."""
        if (name := self.time_attr) is None:
            return None
        if self.has_edge_times and (given := self.attribute(part, name)) is not None:
            return values.times(name, given, links.shape[1], "link")
        of_ends = [
            values.times(name, store[name], count, "node")[nodes]
            for store, count, nodes in zip(self._end_stores, self.size, links, strict=True)
            if name in store and not self.has_edge_times
        ]
        if not of_ends:
            raise ValueError(
                f"The {part} links have no {name}, so nothing tells their past from their future. "
                "If times do not matter, set loader.time_attr=\"''\"."
            )
        return np.asarray(np.max(of_ends, 0))

    def now(self, count: int) -> Array | None:
        """Times for that many seeds, just after all of the graph's."""
        return None if self.time_attr is None else np.full(count, self._latest + 1)

    def periods(self, times: Array | None, count: int) -> list[tuple[Array, int | None]]:
        """Groups of positions that can share their candidates' rows, each with its first time."""
        if times is None:
            return [(np.arange(count), None)]
        # As many as cost about what an epoch does.
        most = np.clip(2 * self.index.num_edges // max(self.size), _FEWEST_PERIODS, _MOST_PERIODS)
        # Unless a window moves on, links with no edge between them have one history.
        keys = times if self._has_window else self._some_times.searchsorted(times)
        numbers = np.sort(keys).searchsorted(keys) * most // count
        groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
        return [(group, int(times[group].min())) for group in groups]

    def index_of(self, part: str, end: int = 1) -> CscIndex:
        """The part's links, grouped by their targets, or for `end` 0 by their sources."""
        if part == "train" and (end == 1 or self.is_undirected):
            return self.index
        if (part, end) not in self._indexes:
            links = self.links(part) if self.has(part) else np.empty((2, 0), np.int64)
            links = np.hstack([links, links[::-1]]) if self.is_undirected else links
            step = 1 if end == 1 else -1
            self._indexes[part, end] = CscIndex.from_edges(links[::step], *self.size[::step])
        return self._indexes[part, end]

    def partners(self, parts: tuple[str, ...], end: int, nodes: Array) -> Array:
        """For each link of those parts with one of `nodes` at `end`: that node's position among
        them, and the link's other end. A node counts as its own partner."""
        found = [np.stack([np.arange(len(nodes)), nodes])[:, : len(nodes) * self.is_one_type]]
        for index in (self.index_of(part, end) for part in parts):
            starts = index.offsets[nodes]
            counts = index.offsets[nodes + 1] - starts
            positions = np.repeat(np.arange(len(nodes)), counts)
            found.append(np.stack([positions, index.sources_at(spans(starts, counts))]))
        return np.hstack(found)

    def degrees(self, end: int) -> Array:
        """How many training links each node has at that end."""
        if end == 1:
            return self.index.degrees()
        return np.bincount(self.index.sources, minlength=self.size[0])

    def _of_type(self, by_type: Any) -> Any:
        is_by_type = len(self._graph._topology.indexes) > 1 and by_type is not None
        return by_type.get(self.type) if is_by_type else by_type

    def _named_times(self) -> list[Any]:
        return Source(self._graph).named("loader.time_attr", self.time_attr, self._graph._topology)

    def _all_times(self) -> list[Array]:
        return [values.to_numpy(each.label, each.value).ravel() for each in self._named_times()]

    @functools.cached_property
    def _latest(self) -> int:
        return max((int(each.max()) for each in self._all_times() if len(each) > 0), default=0)

    @functools.cached_property
    def _some_times(self) -> Array:
        times = self._all_times()
        step = sum(map(len, times)) // _TIMES_SAMPLED + 1
        return np.sort(np.concatenate([each[::step] for each in times]))


def _edge_type(graph: Graph, named: Any) -> EdgeType:
    topology = graph._topology
    if named is not None:
        if not topology.is_hetero:
            raise ValueError(f"train.edge_type is {brief(named)}, but the graph has no types.")
        parts = named.split(",") if isinstance(named, str) and "," in named else named
        return topology.edge_type("train.edge_type", parts)
    if len(topology.indexes) == 1:
        return next(iter(topology.indexes))
    held: list[EdgeType] = list(graph.link_split.get("valid", ()))
    if not held:
        raise ValueError(f"No links are held out as 'valid'. {_HOLD_OUT}")
    forward = [key for key in held if key and not key[1].startswith(REVERSE_PREFIX)] or held
    if len(forward) > 1:
        raise ValueError(f"Links of the types {forward} are held out. Name one as train.edge_type.")
    return forward[0]
