"""This module holds the edges of one type grouped by target, as the sampler reads them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from salient import _native
from salient._arrays import Array
from salient._limits import BYTES_PER_LISTED_EDGE, BYTES_PER_TIME_OR_WEIGHT, require_memory
from salient._system import default_threads
from salient.graph.sharing import SharedResults
from salient.graph.values import check_range

_NARROW_LIMIT = 2**31
_DAMAGED = "The graph's index is damaged:"


@dataclass(frozen=True, eq=False)
class CscIndex:
    """This index holds edges in compressed sparse column (CSC) form.

    The edges into target `t` lie at the positions from `offsets[t]` up to `offsets[t + 1]`.
    """

    offsets: Array
    sources: Array
    edge_ids: Array | None
    """This holds the user's id of the edge at each position.

    None means that ids equal positions.
    """
    num_sources: int

    @property
    def num_targets(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    @classmethod
    def from_edges(cls, edges: Array, num_sources: int, num_targets: int) -> "CscIndex":
        """Indexes `[2, E]` ids that are in range. Each target's edges keep their order."""
        sources, targets = edges
        if _native.first_descent(targets) < 0:
            bounds = np.arange(num_targets, dtype=np.result_type(targets, id_dtype(num_targets)))
            offsets = np.append(np.searchsorted(targets, bounds), len(targets))
            return cls.from_grouped(offsets, sources, None, num_sources)
        offsets = np.empty(num_targets + 1, np.int64)
        grouped, edge_ids = _empty_columns(len(sources), num_sources)
        _native.group_by_target(sources, targets, offsets, grouped, edge_ids, default_threads())
        return cls(offsets, grouped, edge_ids, num_sources)

    @classmethod
    def from_grouped(
        cls, offsets: Array, sources: Array, edge_ids: Array | None, num_sources: int
    ) -> "CscIndex":
        """Returns an index with a compact copy of edges that are already grouped and in range."""
        offsets = offsets.astype(np.int64)
        if edge_ids is None:
            return cls(offsets, sources.astype(id_dtype(num_sources)), None, num_sources)
        columns = _empty_columns(len(sources), num_sources)
        columns[0][:], columns[1][:] = sources, edge_ids
        return cls(offsets, *columns, num_sources)

    def native(self) -> _native.Csc:
        return _native.Csc(self.offsets, self.sources, self.edge_ids, self.num_sources)

    def to_edges(self) -> Array:
        """Returns the edges as `[2, E]` int64 node ids, in the user's order."""
        require_memory(
            self.num_edges * BYTES_PER_LISTED_EDGE,
            f"Listing {self.num_edges} edges",
            "Loaders take the graph itself.",
        )
        edges = np.full((2, self.num_edges), -1, np.int64)
        places = self._checked_edge_ids()
        edges[0, places] = self.sources
        # This also finds an id that no edge has.
        check_range(f"{_DAMAGED} the list of sources", edges[0], self.num_sources)
        edges[1, places] = np.repeat(np.arange(self.num_targets), self.degrees())
        return edges

    def transposed(self) -> "CscIndex":
        """Returns the same edges, with the same ids, grouped by source.

        Callers share the result.
        """
        if (found := _transposes.find(self, None)) is None:
            found = CscIndex.from_edges(self.to_edges()[::-1], self.num_targets, self.num_sources)
            _transposes.add(self, None, found)
        return found

    def degrees(self) -> Array:
        if (position := _native.first_descent(self.offsets)) >= 0:
            raise ValueError(f"{_DAMAGED} the edges of node {position - 1} end before they start.")
        return np.diff(self.offsets)

    def sources_at(self, positions: Array) -> Array:
        sources: Array = self.sources[positions]
        check_range(f"{_DAMAGED} a sample of its sources", sources, self.num_sources)
        return sources

    def has_links(self, sources: Array, targets: Array) -> Array:
        """Returns a mask of the (source, target) pairs that are edges."""
        found = np.empty(len(sources), bool)
        _native.find_links(self.native(), sources, targets, found)
        return found

    def targets_of(self, source: int) -> Array:
        """Returns the targets of the edges that leave `source`. This reads every edge."""
        return np.searchsorted(self.offsets, np.flatnonzero(self.sources == source), "right") - 1

    def order_by_time(self, times: Array, *, by_source: bool) -> "Timeline":
        """Sorts each target's edges from oldest to newest.

        `times` has one entry per source node if `by_source`, and otherwise one per edge.
        """
        self._require_tables("time_attr")
        sources, edge_ids = _empty_columns(self.num_edges, self.num_sources)
        ordered = np.empty(self.num_edges, np.int64)
        _native.order_by_time(
            self.native(), times, by_source, sources, edge_ids, ordered, default_threads()
        )
        if self.edge_ids is None and _native.first_descent(edge_ids) < 0:
            return Timeline(self, ordered)
        return Timeline(CscIndex(self.offsets, sources, edge_ids, self.num_sources), ordered)

    def weigh(self, weights: Array) -> "EdgeWeights":
        """Builds the tables for weighted sampling from one weight per edge, in the user's order."""
        self._require_tables("weight_attr")
        ordered = weights.copy() if self.edge_ids is None else weights[self._checked_edge_ids()]
        totals = np.empty(self.num_edges, np.float64)
        _native.accumulate_weights(self.native(), ordered, totals, default_threads())
        return EdgeWeights(ordered, totals)

    def _checked_edge_ids(self) -> Array | slice:
        """Checks the edge ids, since a damaged store's may be negative and NumPy would accept
        that."""
        if self.edge_ids is None:
            return slice(None)
        check_range(f"{_DAMAGED} the list of edge ids", self.edge_ids, self.num_edges, "they")
        return self.edge_ids

    def _require_tables(self, argument: str) -> None:
        require_memory(
            self.num_edges * BYTES_PER_TIME_OR_WEIGHT,
            f"The tables of {argument} for {self.num_edges} edges",
            "They cannot stay on disk.",
        )


_transposes: SharedResults[CscIndex] = SharedResults()


@dataclass(frozen=True, eq=False)
class Timeline:
    """A timeline holds an index whose edges go from oldest to newest per target, and their
    times."""

    index: CscIndex
    times: Array


@dataclass(frozen=True, eq=False)
class EdgeWeights:
    """This holds, for each position in an index, the weight and its target's running total."""

    values: Array
    totals: Array


class _Columns(NamedTuple):
    sources: Array
    edge_ids: Array


def id_dtype(count: int) -> type[np.integer]:
    """Returns the narrower of int32 and int64 that can number `count` items."""
    return np.int32 if count <= _NARROW_LIMIT else np.int64


def _empty_columns(num_edges: int, num_sources: int) -> _Columns:
    if id_dtype(num_sources) is not id_dtype(num_edges):
        return _Columns(
            np.empty(num_edges, id_dtype(num_sources)), np.empty(num_edges, id_dtype(num_edges))
        )
    # Side by side, so that one cache miss fetches both an edge's source and its id.
    return _Columns(*np.empty((num_edges, 2), id_dtype(num_edges)).T)
