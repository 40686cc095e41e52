"""This module samples a block for each layer, in which every node so far draws new neighbours."""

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
    """This counts the block's sources and its targets."""


class LayerwiseEngine(Engine):
    """This engine sets a batch's metadata to its number of seeds and its blocks.

    The block whose targets are the seeds comes first.
    """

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
