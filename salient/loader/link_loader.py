"""The loader for seed links."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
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
from salient.loader.samplers import choose_sampler
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds
from salient.sampling.negatives import read_neg_sampling


class LinkNeighborLoader(ThreadedLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, on a native sampler and worker threads.

    It has the additions of `salient.NeighborLoader`, and two of its own.

    Args:
        exclude_seed_edges: A batch's links, their reverses and their parallel copies carry no
            messages in that batch.
        filter_negatives: No negative is an edge of the graph, or one of `edge_label_index`.
    """

    _seeds: LinkSeeds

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
        edge_type, links = _read_edge_label_index(self._topology, edge_label_index)
        seeds = LinkSeeds.read(
            self._topology, edge_type, links, edge_label, edge_label_time, input_id
        )
        labels = seeds.labels
        is_binary = self.neg_sampling is not None and self.neg_sampling.is_binary()
        if is_binary and labels is not None and labels.numel() > 0 and labels.min() == 0:
            seeds = dataclasses.replace(seeds, labels=_leave_zero_to_negatives(labels))
        self._set_up(seeds, ends(seeds.type), kwargs)

    @property
    def _sampler(self) -> Any:
        return self.link_sampler

    def _read_seeds(self, inputs: Any) -> LinkSeeds:
        return LinkSeeds.from_pyg(self._topology, inputs)

    def _seed_chooser(self, engine: Engine) -> Callable[[MiniBatch], None]:
        sampling = self.link_sampler._link_sampling(
            self._seeds, read_neg_sampling(self.neg_sampling)
        )
        return functools.partial(sampling, self._seeds)

    def _most_seeds(self, batch_size: int) -> Mapping[NodeType, int]:
        settings = read_neg_sampling(self.neg_sampling)
        links = batch_size + (0 if settings is None else math.ceil(batch_size * settings.amount))
        sources = batch_size if settings is not None and settings.is_triplet() else links
        source, target = ends(self._seeds.type)
        return {source: sources + links} if source == target else {source: sources, target: links}

    def _sample_with_foreign(self, positions: Array) -> Any:
        inputs = self.input_data[torch.from_numpy(positions)]
        return self.link_sampler.sample_from_edges(inputs, neg_sampling=self.neg_sampling)

    def _seed_attributes(self, metadata: Any) -> Iterable[tuple[StoreKey, str, Any]]:
        key = self._seeds.type
        if self.neg_sampling is None or self.neg_sampling.is_binary():
            names = ("input_id", "edge_label_index", "edge_label", "edge_label_time")
            return [(key, name, value) for name, value in zip(names, metadata, strict=False)]
        source, target = ends(key)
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

    def _seed_nodes(self) -> tuple[NodeType, Array]:
        return ends(self._seeds.type)[0], self._seeds.links[0]

    def _seed_counts(self, positions: Array | slice) -> Mapping[NodeType, Array]:
        counts: dict[NodeType, Array] = {}
        settings = self.neg_sampling
        for end, key, nodes in zip(
            ("src", "dst"), ends(self._seeds.type), self._seeds.links[:, positions], strict=True
        ):
            size = self._topology.num_nodes[key]
            count = np.bincount(nodes, minlength=size).astype(np.float64)
            if settings is not None and (end == "dst" or settings.is_binary()):
                weight = getattr(settings, f"{end}_weight")
                odds = np.ones(size) if weight is None else values.to_numpy("weight", weight)
                count += len(nodes) * settings.amount * odds / odds.sum()
            counts[key] = counts.get(key, 0) + count
        return counts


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


def _leave_zero_to_negatives(labels: torch.Tensor) -> torch.Tensor:
    shifted = labels + 1
    if not labels.is_floating_point() and bool((shifted < labels).any()):
        raise ValueError(
            f"edge_label must gain 1 for the negatives' 0, which overflows {labels.dtype}."
        )
    return shifted
