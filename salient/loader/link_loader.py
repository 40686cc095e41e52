"""The loader for seed links."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch_geometric.loader

from salient._arrays import Array
from salient._checks import brief
from salient._limits import BYTES_PER_SEED_LINK
from salient.graph import values
from salient.graph.attributes import StoreKey
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import EdgeType, NodeType, Topology, ends
from salient.loader.base import ThreadedLoader
from salient.loader.samplers import choose_sampler, engine_of
from salient.loader.surprises import leave_zero_to_negatives
from salient.sampling.engine import Engine
from salient.sampling.link_sampling import makes_triplets
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import read_seeds
from salient.sampling.negatives import read_neg_sampling


class LinkNeighborLoader(ThreadedLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, on a native sampler and worker threads.

    Each batch has some links, perhaps negatives for them, and what was sampled around their ends.

    Args:
        edge_label_index: The seed links, as `[2, n]` ids. By default, all edges. In a heterogeneous
            graph, an edge type, `(type, links)`, or a dict from several types to their links. The
            other arguments with an entry per link are then dicts too.
        edge_label: Each link's label. If one is 0, binary negatives make all greater by 1.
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

    _seeds: Any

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
        self._keep_arguments(locals())
        is_zero = isinstance(neg_sampling_ratio, numbers.Real) and neg_sampling_ratio == 0
        if neg_sampling_ratio is not None and not is_zero:
            self.neg_sampling = read_neg_sampling(
                ("binary", neg_sampling_ratio), "neg_sampling_ratio"
            )
        else:
            self.neg_sampling = read_neg_sampling(neg_sampling)
        self.link_sampler, self._topology = choose_sampler(self)
        if dst_negatives is not None and engine_of(self.link_sampler) is None:
            raise ValueError("dst_negatives cannot be combined with a custom neighbor_sampler.")

        def read(given: Any, *others: Any) -> LinkSeeds:
            own = _read_edge_label_index(self._topology, given)
            return LinkSeeds.read(self._topology, *own, *others)

        beside = {"edge_label": edge_label, "edge_label_time": edge_label_time}
        beside |= {"input_id": input_id, "dst_negatives": dst_negatives}
        seeds = read_seeds("edge_label_index", edge_label_index, read, beside)
        if self.neg_sampling is not None and self.neg_sampling.is_binary():
            seeds = leave_zero_to_negatives(seeds)
        self._set_up(seeds, kwargs)

    @property
    def _sampler(self) -> Any:
        return self.link_sampler

    def _read_seeds(self, inputs: Any, earlier: LinkSeeds) -> LinkSeeds:
        seeds = LinkSeeds.from_pyg(self._topology, inputs)
        return dataclasses.replace(seeds, negatives=earlier.negatives)

    def _seed_chooser(self, engine: Engine) -> Callable[[MiniBatch], None]:
        sampling = self.link_sampler._link_sampling(
            self._seeds, read_neg_sampling(self.neg_sampling)
        )
        return functools.partial(sampling, self._seeds)

    def _sample_with_foreign(self, positions: Array) -> Any:
        inputs = self.input_data[torch.from_numpy(positions)]
        return self.link_sampler.sample_from_edges(inputs, neg_sampling=self.neg_sampling)

    def _most_nodes(self, seeds: LinkSeeds, count: int) -> Iterable[tuple[NodeType, int]]:
        settings = read_neg_sampling(self.neg_sampling)
        links = count + (0 if settings is None else math.ceil(count * settings.amount))
        links += 0 if seeds.negatives is None else count * seeds.negatives.shape[1]
        sources = count if makes_triplets(seeds, settings) else links
        return zip(ends(seeds.type), (sources, links), strict=True)

    def _node_counts(self, seeds: LinkSeeds, positions: Array) -> Iterable[tuple[NodeType, Array]]:
        settings, sizes = self.neg_sampling, self._topology.num_nodes
        for end, key, nodes in zip(("src", "dst"), ends(seeds.type), seeds.links, strict=True):
            count = np.bincount(nodes[positions], minlength=sizes[key]).astype(np.float64)
            if settings is not None and (end == "dst" or settings.is_binary()):
                weight = getattr(settings, f"{end}_weight")
                odds = np.ones(sizes[key]) if weight is None else values.to_numpy("weight", weight)
                count += len(positions) * settings.amount * odds / odds.sum()
            if seeds.negatives is not None and end == "dst":
                count += np.bincount(seeds.negatives[positions].ravel(), minlength=sizes[key])
            yield key, count

    def _attributes_of(
        self, seeds: LinkSeeds, metadata: Any
    ) -> Iterable[tuple[StoreKey, str, Any]]:
        key = seeds.type
        if not makes_triplets(seeds, self.neg_sampling):
            names = ("input_id", "edge_label_index", "edge_label", "edge_label_time")
            return [(key, name, value) for name, value in zip(names, metadata, strict=False)]
        # Several edge types may share a node type, so each then has its triplets in its own store.
        source, target = ends(key) if seeds is self._seeds else (key, key)
        input_id, sources, positives, negatives, seed_time = metadata[:5]
        return (
            (key, "input_id", input_id),
            (key, "edge_label_index", None),
            (key, "edge_label_time", None),
            (source, "src_index", sources),
            (target, "dst_pos_index", positives),
            (target, "dst_neg_index", negatives),
            (source, "seed_time", seed_time),
            (target, "seed_time", seed_time),
        )


def _read_edge_label_index(topology: Topology, given: Any) -> tuple[EdgeType, Any]:
    edge_type, links = None, given
    if topology.is_hetero:
        is_sequence = isinstance(given, tuple | list) and len(given) > 0
        if is_sequence and len(given) == 2 and not isinstance(given[1], str):
            named, links = given
        elif is_sequence or isinstance(given, str):
            named, links = given, None
        else:
            raise ValueError(
                "edge_label_index must be an edge type or (edge type, links) for this graph, but "
                f"is {brief(given)}."
            )
        edge_type = topology.edge_type("edge_label_index", named, may_be_absent=links is not None)
    if links is not None:
        links = values.integers("edge_label_index", links, "node ids")
    count = topology.indexes[edge_type].num_edges if links is None else links.size // 2
    values.check_seed_count("edge_label_index", count, BYTES_PER_SEED_LINK)
    return edge_type, topology.indexes[edge_type].to_edges() if links is None else links
