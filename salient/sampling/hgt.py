"""This module implements the sampler of the Heterogeneous Graph Transformer (Hu et al., 2020)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import BaseSampler

from salient import _native
from salient._arrays import Allocator, allocate_fresh
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import Topology, ends
from salient.sampling.engine import SubgraphSampler
from salient.sampling.nodes import NodeSampling, NodeSeeds
from salient.sampling.options import read_hops
from salient.sampling.sampler import draw_key
from salient.sampling.subgraph import to_pyg


class HgtSampler(BaseSampler, SubgraphSampler):
    def __init__(self, topology: Topology, num_samples: Any) -> None:
        self.topology = topology
        if not isinstance(num_samples, Mapping):
            num_samples = dict.fromkeys(topology.num_nodes, num_samples)
        if missing := [key for key in topology.num_nodes if key not in num_samples]:
            raise ValueError(f"num_samples must cover every node type, but lacks {missing}.")
        counts = [read_hops("num_samples", num_samples[key]) for key in topology.num_nodes]
        if any(count < 0 for hops in counts for count in hops):
            raise ValueError(f"num_samples must not be negative, but is {num_samples}.")
        self.num_samples, self.num_hops = num_samples, max(map(len, counts))
        self._counts = [hops + [0] * (self.num_hops - len(hops)) for hops in counts]

    def sample_from_nodes(self, inputs: Any) -> Any:
        seeds = NodeSeeds.from_pyg(self.topology, inputs)
        batch = MiniBatch(np.arange(len(seeds)), draw_key())
        NodeSampling(None, seeds)(batch)
        self.prepare(batch, allocate_fresh)
        return to_pyg(batch)

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        raise NotImplementedError("HGT's sampler takes nodes as its seeds, and not links.")

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        sizes, indexes = self.topology.num_nodes, self.topology.indexes
        numbers = {key: number for number, key in enumerate(sizes)}
        relations = [
            _native.Relation(
                numbers[ends(key)[0]], numbers[ends(key)[1]], index.native(), [], None, None
            )
            for key, index in indexes.items()
        ]
        ((seed_type, seeds),) = batch.seeds.items()
        request = self._counts, numbers[seed_type], seeds, batch.random_key
        sample = _native.sample_hgt(list(sizes.values()), relations, *request)
        for node_type, number in numbers.items():
            nodes = sample.nodes(number)
            n_id = allocate(nodes.shape, torch.int64)
            n_id.array[:] = nodes
            batch.subgraph[node_type, "n_id"] = n_id.tensor
        for number, key in enumerate(indexes):
            count = sample.num_edges(number)
            edges = allocate((2, count), torch.int64)
            e_id = allocate((count,), torch.int64)
            sample.write(number, edges.array[0], edges.array[1], e_id.array)
            batch.subgraph |= {(key, "edge_index"): edges.tensor, (key, "e_id"): e_id.tensor}
