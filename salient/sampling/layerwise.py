"""Sampling a block for each layer, in which every node so far draws its neighbours afresh."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from salient._arrays import Allocator
from salient.graph.minibatch import MiniBatch
from salient.sampling.engine import Engine


class SampledBlock(NamedTuple):
    edge_index: Tensor
    e_id: Tensor
    size: tuple[int, int]
    """The numbers of its sources and of its targets."""


class LayerwiseEngine(Engine):
    """A batch's metadata becomes its number of seeds and its blocks, the seeds' own first."""

    _is_layerwise = True

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        sampler, seeds = self._idle_sampler(), batch.seeds[None]
        (node_hops,), (edge_hops,), _ = sampler.sample([(0, seeds)], None, [], batch.random_key)
        sizes = list(accumulate(node_hops))
        n_id, ids = allocate((sizes[-1],), torch.int64)
        blocks, arrays = [], []
        for hop, count in enumerate(edge_hops):
            edges = allocate((2, count), torch.int64)
            edge_ids = allocate((count,), torch.int64)
            blocks.append(SampledBlock(edges.tensor, edge_ids.tensor, (sizes[hop + 1], sizes[hop])))
            arrays.append((edges.array[0], edges.array[1], edge_ids.array))
        sampler.write([(ids, None)], arrays, None)
        self._idle.append(sampler)
        batch.subgraph, batch.metadata = {(None, "n_id"): n_id}, (len(seeds), blocks)
        batch.costs["edges"] += sum(edge_hops)
