"""This module defines the interface of a sampler, and `Engine`, which samples on the host."""

import contextlib
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch_geometric.sampler.base import SubgraphType

from salient import _native
from salient._arrays import Allocator, Array
from salient._device import Upload
from salient._limits import BYTES_PER_BIDIRECTIONAL_EDGE, BYTES_PER_SAMPLED_EDGE
from salient._system import memory_share
from salient.graph.minibatch import MiniBatch, Subgraph
from salient.graph.source import Source
from salient.graph.topology import EdgeType, NodeType, Topology
from salient.sampling.options import SamplingOptions, read_fanouts
from salient.sampling.popularity import propagate
from salient.sampling.relations import Relations
from salient.sampling.reordering import bidirectional_partners, make_bidirectional

_Kind = TypeVar("_Kind", bound="Engine")
_MOST_ROWS = 2**31 - 2
_NO_LINKS = (np.empty(0, np.int64), np.empty(0, np.int64))


def most_batch_size(edge_bytes: int = BYTES_PER_SAMPLED_EDGE) -> int:
    """Returns the most nodes and edges, together, that a batch may have on this machine."""
    return min(memory_share() // edge_bytes, _MOST_ROWS)


class SubgraphSampler(Protocol):
    """A sampler adds the subgraph to a batch that has its seeds.

    A sampler on the host does all of its work in `prepare`.
    """

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        """Does the host's work, on any thread. If it sets `batch.request`, `launch` follows."""

    def launch(self, batch: MiniBatch, upload: Upload) -> None:
        """Starts the device's work, on the current stream."""
        return

    def collect(self, batch: MiniBatch) -> None:
        """Takes the device's result, once its sizes have reached the host."""
        return


class Engine(SubgraphSampler):
    """An engine is the host's neighbour sampler for one graph and one set of options.

    It never changes once made, so any number of threads may sample through it at once.
    """

    _is_layerwise = False

    def __init__(self, relations: Relations, options: SamplingOptions) -> None:
        self.relations = relations
        self.topology = relations.topology
        self.options = options
        self.fanouts = read_fanouts(options.num_neighbors, self.topology)
        self.hops = max(map(len, self.fanouts.values()), default=0)
        self._disjoint = options.is_disjoint
        self._induced = options.subgraph_type == SubgraphType.induced
        self._partners, edge_bytes = None, BYTES_PER_SAMPLED_EDGE
        if options.subgraph_type == SubgraphType.bidirectional:
            self._partners = bidirectional_partners(self.topology)
            edge_bytes = BYTES_PER_BIDIRECTIONAL_EDGE
        self._max_size = most_batch_size(edge_bytes)
        self._type_numbers = {key: number for number, key in enumerate(self.topology.num_nodes)}
        self._idle: deque[_native.Sampler] = deque()

    @classmethod
    def of(cls: type[_Kind], data: Any, options: SamplingOptions, is_sorted: bool = False) -> _Kind:
        return cls(Relations.read(Source(data), options, is_sorted), options)

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        sampler = self._idle_sampler()
        excluded, is_backward = batch.excluded, self.relations.is_backward
        if excluded and is_backward:
            excluded = {key: links[::-1] for key, links in excluded.items()}
        node_hops, edge_hops, cut_edges = sampler.sample(
            [(self._type_numbers[key], nodes) for key, nodes in batch.seeds.items()],
            batch.seed_times,
            [excluded.get(key, _NO_LINKS) for key in self.fanouts] if excluded else [],
            batch.random_key,
            batch.cuts_last_hop,
        )
        dtype = self.topology.id_dtype
        subgraph: Subgraph = {}
        node_arrays, edge_arrays = [], []
        for node_type, hops in zip(self._type_numbers, node_hops, strict=True):
            shape, trees = (sum(hops),), None
            subgraph[node_type, "n_id"], ids = allocate(shape, dtype)
            if self._disjoint:
                subgraph[node_type, "batch"], trees = allocate(shape, dtype)
            subgraph[node_type, "num_sampled_nodes"] = None if self._induced else hops
            node_arrays.append((ids, trees))
        for key, hops in zip(self.fanouts, edge_hops, strict=True):
            count = sum(hops)
            subgraph[key, "edge_index"], rows = allocate((2, count), dtype)
            subgraph[key, "e_id"], ids = allocate((count,), torch.int64)
            subgraph[key, "num_sampled_edges"] = None if self._induced else hops
            edge_arrays.append((rows[1], rows[0], ids) if is_backward else (rows[0], rows[1], ids))
        neighbors = None
        if batch.cuts_last_hop:
            width = torch.int32 if self.topology.num_nodes[None] < 2**31 else torch.int64
            listed = allocate((sum(edge_hops[0]) + cut_edges,), width)
            bounds = allocate((sum(node_hops[0]) + 1,), torch.int32)
            batch.neighborhood, neighbors = (listed[0], bounds[0]), (listed[1], bounds[1])
        sampler.write(node_arrays, edge_arrays, batch.tree_labels, neighbors)
        self._idle.append(sampler)
        if self._partners is not None:
            make_bidirectional(subgraph, self._partners, allocate)
        batch.subgraph = subgraph

    def require_last_hop(self) -> None:
        """Raises unless the batches have a last hop that `aggregate` can replace."""
        if self.topology.is_hetero:
            raise ValueError("aggregate needs a homogeneous graph, but this one has types.")
        if (kind := self.options.subgraph_type) != SubgraphType.directional:
            raise ValueError(
                f"aggregate needs hops, which subgraph_type={kind.value!r} mixes. Use "
                "subgraph_type='directional'."
            )
        if self.relations.is_backward:
            raise ValueError(
                "aggregate needs each node's sources, so it needs sample_direction='forward'."
            )
        if self.hops == 0:
            raise ValueError("aggregate needs a last hop, but num_neighbors is empty.")

    def popularity(self, seed_rates: Mapping[NodeType, Array]) -> dict[NodeType, Array]:
        """Estimates each node's chance of being in a batch, given how often each is a seed."""

        def as_sampled(key: EdgeType) -> EdgeType:
            return key[::-1] if key and self.relations.is_backward else key

        indexes = {
            as_sampled(key): relation.index for key, relation in self.relations.by_type.items()
        }
        fanouts = {as_sampled(key): hops for key, hops in self.fanouts.items()}
        return propagate(Topology(self.topology.num_nodes, indexes), fanouts, seed_rates)

    def release(self) -> None:
        """Frees the scratch space that no thread is using."""
        self._idle.clear()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque()}

    def _idle_sampler(self) -> _native.Sampler:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        relations = []
        for edge_type, relation in self.relations.by_type.items():
            source, target = self.relations.ends(edge_type)
            timeline, weights = relation.timeline, relation.weights
            relations.append(
                _native.Relation(
                    self._type_numbers[source],
                    self._type_numbers[target],
                    relation.index.native(),
                    self.fanouts[edge_type],
                    None if timeline is None else timeline.times,
                    None if weights is None else (weights.values, weights.totals),
                )
            )
        options = _native.Options(
            hops=self.hops,
            replace=self.options.replace,
            labor=self.options.sampling == "labor",
            disjoint=self._disjoint,
            induced=self._induced,
            newest=self.options.temporal_strategy == "last",
            strict_time=self.options.strict_time,
            time_window=self.options.time_window,
            max_size=self._max_size,
            layerwise=self._is_layerwise,
        )
        return _native.Sampler(list(self.topology.num_nodes.values()), relations, options)
