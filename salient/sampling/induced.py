"""This module defines samplers that choose a batch's nodes, and then take every edge among them."""

import abc
from collections import deque
from typing import Any

import numpy as np
import torch

from salient import _native
from salient._arrays import Allocator, Array, spans
from salient.graph.index import CscIndex
from salient.graph.minibatch import MiniBatch
from salient.sampling.engine import SubgraphSampler, most_batch_size


class InducedSampler(SubgraphSampler, abc.ABC):
    """This sampler takes the subgraph that is induced by the nodes which `choose` returns.

    It never changes once made, so any number of threads may sample through it at once.
    """

    _sorts = True

    def __init__(self, index: CscIndex, *, is_by_source: bool) -> None:
        """A batch's edges are grouped as the index's are, which may be by their sources."""
        self._index, self._is_by_source = index, is_by_source
        self._idle: deque[_native.Inducer] = deque()

    @abc.abstractmethod
    def choose(self, batch: MiniBatch) -> tuple[Array, Array | None]:
        """Returns the nodes, and if they make up several subgraphs, the bounds of those."""

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        nodes, bounds = self.choose(batch)
        try:
            inducer = self._idle.pop()
        except IndexError:
            inducer = _native.Inducer(self._index.native(), most_batch_size())
        bounds = np.array([0, len(nodes)]) if bounds is None else bounds
        count = inducer.induce(nodes, bounds, self._sorts)
        n_id = allocate(nodes.shape, torch.int64)
        edges = allocate((2, count), torch.int64)
        e_id = allocate((count,), torch.int64)
        n_id.array[:] = nodes
        sources, targets = edges.array[::-1] if self._is_by_source else edges.array
        inducer.write(sources, targets, e_id.array)
        self._idle.append(inducer)
        batch.subgraph |= {
            (None, "n_id"): n_id.tensor,
            (None, "edge_index"): edges.tensor,
            (None, "e_id"): e_id.tensor,
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque()}


class SaintSampler(InducedSampler):
    """This is the base of GraphSAINT's samplers, which group a batch's edges by source."""

    def __init__(self, incoming: CscIndex, count: int) -> None:
        """`count` is the number of walks, nodes or edges that a batch draws."""
        super().__init__(incoming.transposed(), is_by_source=True)
        self._count = count


class WalkSampler(SaintSampler):
    """This sampler takes the nodes that random walks visit."""

    def __init__(self, incoming: CscIndex, count: int, length: int) -> None:
        super().__init__(incoming, count)
        self._length = length

    def choose(self, batch: MiniBatch) -> tuple[Array, None]:
        outgoing = self._index.native()
        return _native.walk_nodes(outgoing, self._count, self._length, batch.random_key), None


class DegreeSampler(SaintSampler):
    """This sampler draws nodes in proportion to the number of edges that leave them."""

    def choose(self, batch: MiniBatch) -> tuple[Array, None]:
        return _native.edge_sources(self._index.native(), self._count, batch.random_key), None


class EdgeSampler(SaintSampler):
    """This sampler draws edges in proportion to source in-degree plus target out-degree."""

    def __init__(self, incoming: CscIndex, count: int) -> None:
        super().__init__(incoming, count)
        self._incoming = incoming
        self._totals = np.cumsum(incoming.degrees() * self._index.degrees().astype(np.float64))

    def choose(self, batch: MiniBatch) -> tuple[Array, None]:
        outgoing, key = self._index.native(), batch.random_key
        if not self._totals[-1:].any():  # No edge follows another, so all weights are equal.
            positions = np.random.default_rng(key).integers(0, self._index.num_edges, self._count)
            sources = np.searchsorted(self._index.offsets, positions, "right") - 1
            return np.union1d(sources, self._index.sources_at(positions)), None
        incoming = self._incoming.native()
        return _native.edge_ends(outgoing, incoming, self._totals, self._count, key), None


class ClusterSampler(InducedSampler):
    """A batch's seeds are clusters, each of which is a run of consecutive nodes."""

    _sorts = False

    def __init__(self, index: CscIndex, bounds: Array, *, is_by_source: bool) -> None:
        super().__init__(index, is_by_source=is_by_source)
        self._starts, self._sizes = bounds[:-1], np.diff(bounds)

    def choose(self, batch: MiniBatch) -> tuple[Array, None]:
        clusters = batch.seeds[None]
        return spans(self._starts[clusters], self._sizes[clusters]), None


class ShadowSampler(InducedSampler):
    """This sampler gives each seed a subgraph of its own, as ShaDow-GNN does.

    A batch's metadata holds the bounds of the subgraphs and the rows of the seeds.
    """

    _sorts = False  # The layout asks for an order of its own.

    def __init__(self, incoming: CscIndex, depth: int, fanout: int, replace: bool) -> None:
        super().__init__(incoming, is_by_source=False)
        self._options = depth, fanout, replace, most_batch_size()

    def choose(self, batch: MiniBatch) -> tuple[Array, Array]:
        index, seeds = self._index.native(), batch.seeds[None]
        nodes, bounds, roots = _native.neighborhoods(index, seeds, *self._options, batch.random_key)
        batch.metadata = torch.from_numpy(bounds.copy()), torch.from_numpy(roots.copy())
        subgraphs = np.repeat(np.arange(len(seeds)), np.diff(bounds))
        batch.subgraph[None, "batch"] = torch.from_numpy(subgraphs)
        return nodes, bounds
