"""Seed links and their negatives."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput

from salient._arrays import Array, torch_dtype
from salient._checks import brief
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import EdgeType, NodeType, Topology, ends
from salient.sampling.engine import Engine
from salient.sampling.negatives import Negatives


@dataclass(frozen=True)
class LinkSeeds:
    """Checked copies of the user's arrays, with an entry per link."""

    type: EdgeType
    links: Array
    labels: Tensor | None
    times: Array | None
    input_ids: Array | None
    size: tuple[int, int]

    @classmethod
    def read(
        cls,
        topology: Topology,
        edge_type: EdgeType,
        links: Any,
        labels: Any,
        times: Any,
        input_ids: Any,
    ) -> "LinkSeeds":
        if topology.is_hetero or edge_type is not None:
            edge_type = topology.edge_type("edge_label_index", edge_type, may_be_absent=True)
        size = topology.size(edge_type)
        ids = values.link_ids("edge_label_index", links, *size).astype(np.int64)
        count = ids.shape[1]
        return cls(
            edge_type,
            ids,
            None if labels is None else _read_labels(labels, count),
            values.per_seed("edge_label_time", times, count, "times"),
            values.per_seed("input_id", input_ids, count, "ids"),
            size,
        )

    @classmethod
    def from_pyg(cls, topology: Topology, inputs: Any) -> "LinkSeeds":
        links = torch.stack([inputs.row, inputs.col])
        return cls.read(
            topology, inputs.input_type, links, inputs.label, inputs.time, inputs.input_id
        )

    def __len__(self) -> int:
        return int(self.links.shape[1])

    @functools.cached_property
    def index(self) -> CscIndex:
        return CscIndex.from_edges(self.links, *self.size)

    def to_pyg(self) -> Any:
        input_ids, sources, targets, times = (
            None if array is None else torch.from_numpy(array)
            for array in (self.input_ids, *self.links, self.times)
        )
        inputs = EdgeSamplerInput(input_ids, torch.empty(0), torch.empty(0), self.labels, times)
        # Set afterwards, since the constructor would copy what may be all of the graph's edges.
        inputs.row, inputs.col, inputs.input_type = sources, targets, self.type
        return inputs


def _read_labels(labels: Any, count: int) -> Tensor:
    if not isinstance(labels, Tensor):
        array = values.to_numpy("edge_label", labels)
        if torch_dtype(native := array.dtype.newbyteorder("=")) is None:
            raise TypeError(f"edge_label must hold numbers, but is {brief(labels)}.")
        is_python_floats = native == np.float64 and not isinstance(labels, np.ndarray)
        labels = torch.from_numpy(array.astype(native))
        labels = labels.to(torch.get_default_dtype()) if is_python_floats else labels
    values.check_dense("edge_label", labels)
    if labels.dim() == 0 or len(labels) != count:
        raise ValueError(
            f"edge_label must have one entry per link ({count}), but is {brief(labels)}."
        )
    tensor: Tensor = labels.cpu()
    return tensor


class LinkSampling:
    """Gives a batch the links at its positions, their negatives, and their ends as seeds."""

    def __init__(self, engine: Engine, seeds: LinkSeeds, neg_sampling: Any) -> None:
        """`seeds` stands for all the links to come: it must have times and labels if they do."""
        options, topology = engine.options, engine.topology
        _check_arguments(engine, seeds, neg_sampling)
        self._engine = engine
        self._type = seeds.type
        self._reverse_types = None
        if options.exclude_seed_edges:
            self._reverse_types = topology.reverse_types(seeds.type)
        self._negatives = None
        if neg_sampling is not None:
            self._negatives = Negatives(engine, seeds.type, neg_sampling)

    def __call__(self, seeds: LinkSeeds, batch: MiniBatch) -> None:
        positions, random_key = batch.positions, batch.random_key
        positives = seeds.links[:, positions]
        count = len(positions)
        times = None if seeds.times is None else seeds.times[positions]
        labels = None if seeds.labels is None else seeds.labels[_tensor(positions)]
        links, owners = positives, np.arange(count)
        is_triplet = self._negatives is not None and self._negatives.is_triplet
        if self._negatives is not None:
            real = self._real_links(seeds)
            negatives, their_owners = self._negatives.draw(positives, times, real, random_key)
            links = np.concatenate([positives, negatives], axis=1)
            owners = np.concatenate([owners, their_owners])
            if not is_triplet:
                labels = _tensor(np.ones(count, np.float32)) if labels is None else labels
                labels = torch.cat([labels, labels.new_zeros(len(their_owners), *labels.shape[1:])])

        # A triplet's negatives share their positive's source, and so its tree.
        num_sources = count if is_triplet else len(owners)
        batch.seeds, source_rows, target_rows = self._place(links[0, :num_sources], links[1])
        tree_owners = np.concatenate([owners[:num_sources], owners])
        batch.seed_times = None if times is None else times[tree_owners]
        batch.tree_labels = tree_owners if self._engine.options.is_disjoint else None
        batch.excluded = self._excluded(links)

        input_ids = _tensor(positions if seeds.input_ids is None else seeds.input_ids[positions])
        link_times = None if times is None else _tensor(times[owners[:num_sources]])
        if self._negatives is not None and is_triplet:
            negative_rows = target_rows[count:].reshape(self._negatives.amount, count).T
            batch.metadata = (
                input_ids,
                _tensor(source_rows),
                _tensor(target_rows[:count]),
                _tensor(negative_rows[:, 0] if self._negatives.amount == 1 else negative_rows),
                link_times,
            )
        else:
            link_rows = torch.from_numpy(np.stack([source_rows, target_rows]))
            batch.metadata = (input_ids, link_rows, labels, link_times)

    def _real_links(self, seeds: LinkSeeds) -> list[CscIndex]:
        """What may not be a negative: the graph's edges, and the seeds, which it often lacks."""
        if not self._engine.options.filter_negatives:
            return []
        edges = self._engine.topology.indexes.get(self._type)
        return [seeds.index] if edges is None else [edges, seeds.index]

    def _place(self, sources: Array, targets: Array) -> tuple[dict[NodeType, Array], Array, Array]:
        """The seeds of each node type, and the row of each source and each target among them."""
        source_type, target_type = ends(self._type)
        if source_type == target_type:
            nodes, rows = self._seeds_and_rows(np.concatenate([sources, targets]))
            return {source_type: nodes}, rows[: len(sources)], rows[len(sources) :]
        source_nodes, source_rows = self._seeds_and_rows(sources)
        target_nodes, target_rows = self._seeds_and_rows(targets)
        return {source_type: source_nodes, target_type: target_nodes}, source_rows, target_rows

    def _seeds_and_rows(self, endpoints: Array) -> tuple[Array, Array]:
        if self._engine.options.is_disjoint:
            return endpoints, np.arange(len(endpoints))
        return np.unique(endpoints, return_inverse=True)

    def _excluded(self, links: Array) -> dict[EdgeType, tuple[Array, Array]] | None:
        """Negatives too: were only positives hidden, a visible edge would betray its label."""
        if self._reverse_types is None:
            return None
        excluded = {self._type: links}
        for edge_type in self._reverse_types:
            both = edge_type == self._type
            excluded[edge_type] = np.hstack([links, links[::-1]]) if both else links[::-1]
        return {edge_type: (pairs[0], pairs[1]) for edge_type, pairs in excluded.items()}


def _check_arguments(engine: Engine, seeds: LinkSeeds, neg_sampling: Any) -> None:
    options = engine.options
    if options.is_temporal and seeds.times is None:
        raise ValueError("time_attr needs edge_label_time, with a time for each link.")
    if not options.is_temporal and seeds.times is not None:
        raise ValueError("edge_label_time needs time_attr, which is not set.")
    if neg_sampling is None and options.filter_negatives:
        raise ValueError("filter_negatives needs neg_sampling, which is not set.")
    if neg_sampling is not None and neg_sampling.is_triplet() and seeds.labels is not None:
        raise ValueError(
            "edge_label cannot be combined with triplet negatives, whose batches tell them apart "
            "by src_index, dst_pos_index and dst_neg_index."
        )


def _tensor(array: Array) -> Tensor:
    """With a storage of its own."""
    return torch.from_numpy(array.copy())
