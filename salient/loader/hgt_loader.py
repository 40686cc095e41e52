"""This module holds the loader that takes a fixed number of nodes of each type in each hop."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch_geometric.loader

from salient.graph.source import Source
from salient.loader.node_loader import HookedNodeLoader
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.hgt import HgtSampler


class HGTLoader(HookedNodeLoader, torch_geometric.loader.HGTLoader):
    """This is PyG's `HGTLoader`, run on a native sampler and worker threads.

    Each sampled node spreads a budget over its sources. A hop then takes nodes of each type in
    proportion to the squares of their budgets. As in PyG, at most 50 of a node's edges of each type
    get a budget, and at most 50 are looked at for the batch.

    Args:
        data: A `HeteroData`, or a `salient.Graph` with several types.
        num_samples: How many nodes of each type each hop takes, such as `[512, 512]`, or a dict of
            such lists by node type.
        input_nodes: The seeds' node type, or `(type, nodes)`.
        is_sorted: PyG's promise that edges are sorted by target, which is never needed here.
        transform, transform_sampler_output, filter_per_worker, custom_cls, input_id, seed, shard,
            device, kwargs: As for `salient.NeighborLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_samples: Any,
        input_nodes: Any,
        is_sorted: bool = False,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        filter_per_worker: bool | None = None,
        *,
        custom_cls: Any = None,
        input_id: Any = None,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        self.data, self.custom_cls, self.filter_per_worker = data, custom_cls, filter_per_worker
        self.transform, self.transform_sampler_output = transform, transform_sampler_output
        self.num_samples, self.is_sorted = num_samples, is_sorted
        self._topology = Source(data).topology()
        if not self._topology.is_hetero:
            raise ValueError("HGTLoader needs a graph with node types, but data has none.")
        if isinstance(input_nodes, Mapping):
            raise ValueError("HGTLoader takes seeds of one type, but input_nodes is a dict.")
        self.node_sampler = HgtSampler(self._topology, num_samples)
        self._take_seeds(input_nodes, None, input_id)
        self._set_up(OrderOptions(seed, shard), DeviceOptions(device), kwargs)

    @property
    def _native_sampler(self) -> HgtSampler | None:
        return self.node_sampler if type(self.node_sampler) is HgtSampler else None
