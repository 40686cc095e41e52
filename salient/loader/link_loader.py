"""This module holds the loader whose seeds are links."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.loader

from salient._arrays import Array
from salient.loader.hooked import HookedLoader
from salient.loader.surprises import leave_zero_to_negatives
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds, read_edge_label_index
from salient.sampling.mixing import read_seeds
from salient.sampling.negatives import read_neg_sampling
from salient.sampling.options import SamplingOptions
from salient.sampling.sampler import native_sampler_of
from salient.sampling.seeding import LinkSeeding


class LinkNeighborLoader(HookedLoader, torch_geometric.loader.LinkNeighborLoader):
    """This is PyG's `LinkNeighborLoader`, run on a native sampler and worker threads.

    Each batch has some links, perhaps negatives for them, and what was sampled around their ends.

    Args:
        edge_label_index: The seed links, as `[2, n]` ids. By default, all edges. In a heterogeneous
            graph, an edge type, `(type, links)`, or a dict from several types to their links. The
            other arguments with an entry per link are then dicts too.
        edge_label: Each link's label. With binary negatives, all gain 1 if the least is 0.
        edge_label_time: Each link's time, which `time_attr` needs.
        neg_sampling: `"binary"` adds random links with the label 0. `"triplet"` draws other targets
            for each link, as `dst_neg_index`. PyG's `NegativeSampling` gives amounts and weights.
        neg_sampling_ratio: The amount of binary negatives, in place of `neg_sampling`.
        dst_negatives: Your own negative targets, `[n]` or `[n, k]`. Alone they make triplets, and
            with `neg_sampling` they come before the drawn ones.
        exclude_seed_edges: A batch's links, their reverses and their parallel copies carry no
            messages in that batch.
        filter_negatives: No drawn negative is an edge of the graph, or one of `edge_label_index`.
        data, num_neighbors, replace, subgraph_type, disjoint, temporal_strategy, time_attr,
            weight_attr, transform, transform_sampler_output, is_sorted, filter_per_worker,
            neighbor_sampler, directed, input_id, custom_cls, seed, shard, device, feature_cache,
            shuffle_block, sampling, strict_time, time_window, sample_on, gather_on, aggregate,
            sample_direction, kwargs: As for `salient.NeighborLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        custom_cls: Any = None,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        feature_cache: str | float | None = None,
        shuffle_block: int | None = None,
        sampling: str = "neighbor",
        strict_time: bool = False,
        time_window: int | None = None,
        exclude_seed_edges: bool = False,
        filter_negatives: bool = False,
        sample_on: str = "host",
        gather_on: str | None = None,
        aggregate: str | None = None,
        sample_direction: str = "forward",
        dst_negatives: Any = None,
        **kwargs: Any,
    ) -> None:
        self.data, self.custom_cls, self.filter_per_worker = data, custom_cls, filter_per_worker
        self.transform, self.transform_sampler_output = transform, transform_sampler_output
        options = SamplingOptions(
            num_neighbors,
            subgraph_type,
            replace,
            disjoint,
            temporal_strategy,
            time_attr,
            weight_attr,
            sampling=sampling,
            strict_time=strict_time,
            time_window=time_window,
            exclude_seed_edges=exclude_seed_edges,
            filter_negatives=filter_negatives,
            sample_direction=sample_direction,
        )
        on_device = DeviceOptions(device, feature_cache, sample_on, gather_on, aggregate)
        self.edge_label_index, self.neg_sampling_ratio = edge_label_index, neg_sampling_ratio
        is_zero = isinstance(neg_sampling_ratio, numbers.Real) and neg_sampling_ratio == 0
        if neg_sampling_ratio is not None and not is_zero:
            self.neg_sampling = read_neg_sampling(
                ("binary", neg_sampling_ratio), "neg_sampling_ratio"
            )
        else:
            self.neg_sampling = read_neg_sampling(neg_sampling)
        self.link_sampler = self._choose_sampler(options, neighbor_sampler, is_sorted, directed)
        if dst_negatives is not None and native_sampler_of(self.link_sampler) is None:
            raise ValueError("dst_negatives cannot be combined with a custom neighbor_sampler.")

        def read(given: Any, *others: Any) -> LinkSeeds:
            type_and_links = read_edge_label_index(self._topology, given)
            return LinkSeeds.read(self._topology, *type_and_links, *others)

        per_link = {"edge_label": edge_label, "edge_label_time": edge_label_time}
        per_link |= {"input_id": input_id, "dst_negatives": dst_negatives}
        self.edge_label, self.edge_label_time = edge_label, edge_label_time
        self.input_id, self.dst_negatives = input_id, dst_negatives
        self._seeds = read_seeds("edge_label_index", edge_label_index, read, per_link)
        if self.neg_sampling is not None and self.neg_sampling.is_binary():
            self._seeds = leave_zero_to_negatives(self._seeds)
        self._set_up(OrderOptions(seed, shard, shuffle_block), on_device, kwargs)

    @property
    def _sampler(self) -> Any:
        return self.link_sampler

    def _read_seeds(self, inputs: Any, earlier: LinkSeeds) -> LinkSeeds:
        seeds = LinkSeeds.from_pyg(self._topology, inputs)
        return dataclasses.replace(seeds, negatives=earlier.negatives)

    def _make_seeding(self, engine: Engine | None) -> LinkSeeding:
        return LinkSeeding(self._seeds, engine, read_neg_sampling(self.neg_sampling))

    def _sample_with_custom_sampler(self, positions: Array) -> Any:
        inputs = self.input_data[torch.from_numpy(positions)]
        return self.link_sampler.sample_from_edges(inputs, neg_sampling=self.neg_sampling)
