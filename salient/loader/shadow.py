"""This module holds ShaDow's loader (Zeng et al., NeurIPS 2021), with a subgraph per seed."""

import copy
import functools
from typing import Any

import torch
import torch_geometric.loader

from salient._checks import flag, integer
from salient._limits import MOST_HOPS
from salient.graph import values
from salient.graph.adjacency import sparse_matrix
from salient.graph.source import Source
from salient.loader.plain import PlainLoader
from salient.loader.spec import BatchSpec
from salient.loader.subgraph_layout import ShadowLayout
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.induced import ShadowSampler
from salient.sampling.nodes import read_input_nodes


class ShaDowKHopSampler(PlainLoader, torch_geometric.loader.ShaDowKHopSampler):
    """This is PyG's `ShaDowKHopSampler`, run on a native sampler and worker threads.

    A batch is a `Batch` with an induced subgraph for each seed. `root_n_id` has the seeds' rows,
    and `y` only their labels.

    Args:
        data: A `Data` with an `edge_index` or an `adj_t`, or a `salient.Graph` without types.
        depth: The number of hops.
        num_neighbors: How many edges each node draws in each hop. -1 takes all.
        node_idx: The seeds, as ids or a mask. By default, all nodes.
        replace: Whether a node with more edges than `num_neighbors` may draw one several times.
        seed, shard, device, kwargs: As for `salient.NeighborLoader`.
    """

    _UNUSED_METHODS = ("__collate__",)
    _FIXED_NAMES = ("depth", "num_neighbors", "replace", "adj_t")

    def __init__(
        self,
        data: Any,
        depth: int,
        num_neighbors: int,
        node_idx: Any = None,
        replace: bool = False,
        *,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        self.depth, self.replace = integer("depth", depth, 0, MOST_HOPS), flag("replace", replace)
        self.num_neighbors = integer("num_neighbors", num_neighbors)
        self._topology, self.data = self._read_topology(data), copy.copy(data)
        index, self.is_sparse_tensor = self._topology.indexes[None], "adj_t" in data
        nodes = read_input_nodes(self._topology, node_idx, "node_idx")[1]
        self._seeds = values.node_ids("node_idx", nodes, index.num_targets).astype("int64")
        self.node_idx = torch.from_numpy(self._seeds.copy())
        self._native_sampler = ShadowSampler(index, self.depth, self.num_neighbors, self.replace)
        self._set_up(OrderOptions(seed, shard), DeviceOptions(device), kwargs)

    @functools.cached_property
    def adj_t(self) -> Any:
        """This is the data's own `adj_t`, or else a matrix like `NeighborSampler.adj_t`."""
        if self.is_sparse_tensor:
            return self.data.adj_t
        index = self._topology.indexes[None]
        return sparse_matrix(index, torch.arange(index.num_edges), is_transposed=True)

    def _describe(self) -> BatchSpec:
        sampling = self._native_sampler, self._plain_seeding
        return BatchSpec(Source(self.data), self._topology, *sampling, layout=ShadowLayout)
