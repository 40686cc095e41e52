"""The native sampler, set up for one graph and one set of options."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler.base import SubgraphType

from salient import _native
from salient._arrays import Allocator, Array
from salient._limits import BYTES_PER_BIDIRECTIONAL_EDGE, BYTES_PER_SAMPLED_EDGE
from salient._system import memory_share
from salient.graph.topology import EdgeType, NodeType, ends
from salient.sampling.options import SamplingOptions, read_fanouts
from salient.sampling.relations import Relations
from salient.sampling.reordering import bidirectional_partners, make_bidirectional
from salient.sampling.subgraph import SampledEdges, SampledNodes, Subgraph

_MOST_ROWS = 2**31 - 2
_NO_LINKS = (np.empty(0, np.int64), np.empty(0, np.int64))


class Engine:
    """Never changes once made, so any number of threads may sample through it at once."""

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
        self._max_size = min(memory_share() // edge_bytes, _MOST_ROWS)
        self._type_numbers = {key: number for number, key in enumerate(self.topology.num_nodes)}
        self._idle: deque[_native.Sampler] = deque()

    def sample(
        self,
        seeds: Mapping[NodeType, Array],
        random_key: int,
        allocate: Allocator,
        *,
        seed_times: Array | None = None,
        tree_labels: Array | None = None,
        excluded: Mapping[EdgeType, tuple[Array, Array]] | None = None,
    ) -> Subgraph:
        """Samples around the seeds, never along the `excluded` (sources, targets).

        `seed_times` and `tree_labels` have an entry per seed, type after type.
        """
        try:
            sampler = self._idle.pop()
        except IndexError:
            sampler = self._new_sampler()
        hop_sizes = sampler.sample(
            [(self._type_numbers[key], nodes) for key, nodes in seeds.items()],
            seed_times,
            [excluded.get(key, _NO_LINKS) for key in self.fanouts] if excluded else [],
            random_key,
        )
        subgraph = self._collect(sampler, *hop_sizes, tree_labels, allocate)
        self._idle.append(sampler)
        if self._partners is not None:
            make_bidirectional(subgraph, self._partners, allocate)
        return subgraph

    def release(self) -> None:
        """Frees the scratch space that no thread is using."""
        self._idle.clear()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque()}

    def _collect(
        self,
        sampler: _native.Sampler,
        node_hops: list[list[int]],
        edge_hops: list[list[int]],
        tree_labels: Array | None,
        allocate: Allocator,
    ) -> Subgraph:
        dtype = self.topology.id_dtype
        subgraph = Subgraph({}, {})
        node_arrays, edge_arrays = [], []
        for node_type, hops in zip(self._type_numbers, node_hops, strict=True):
            shape = (sum(hops),)
            ids = allocate((node_type, "n_id"), shape, dtype)
            trees = allocate((node_type, "batch"), shape, dtype) if self._disjoint else (None, None)
            node_arrays.append((ids.array, trees[1]))
            subgraph.nodes[node_type] = SampledNodes(ids, trees[0], None if self._induced else hops)
        for edge_type, hops in zip(self.fanouts, edge_hops, strict=True):
            count = sum(hops)
            rows = allocate((edge_type, "edge_index"), (2, count), dtype)
            ids = allocate((edge_type, "e_id"), (count,), torch.int64)
            edge_arrays.append((rows.array[0], rows.array[1], ids.array))
            subgraph.edges[edge_type] = SampledEdges(rows, ids, None if self._induced else hops)
        sampler.write(node_arrays, edge_arrays, tree_labels)
        return subgraph

    def _new_sampler(self) -> _native.Sampler:
        relations = []
        for edge_type, relation in self.relations.by_type.items():
            source, target = ends(edge_type)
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
        )
        return _native.Sampler(list(self.topology.num_nodes.values()), relations, options)
