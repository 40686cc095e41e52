"""From a batch's links to their negatives, and to the nodes that are sampled around."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import EdgeType, NodeType, ends
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import MixedSeeds, each_type, joined, split
from salient.sampling.negatives import Negatives


def makes_triplets(seeds: LinkSeeds, neg_sampling: Any) -> bool:
    return seeds.negatives is not None if neg_sampling is None else neg_sampling.is_triplet()


@dataclass(frozen=True)
class _Chosen:
    """A batch's links of one type: the positives, and then the negatives."""

    seeds: LinkSeeds
    positions: Array
    links: Array
    owners: Array
    """Each link's positive."""
    is_triplet: bool

    @property
    def endpoints(self) -> tuple[Array, Array]:
        """A triplet's negatives share their positive's source, and so its tree."""
        return self.links[0, : len(self.positions) if self.is_triplet else None], self.links[1]

    def times_of(self, count: int) -> Array | None:
        """Of the first so many links."""
        times = self.seeds.times
        return None if times is None else times[self.positions[self.owners[:count]]]

    def metadata(self, sources: Array, targets: Array, negatives_each: int) -> tuple[Any, ...]:
        """In PyG's layout, given the endpoints' rows."""
        seeds, positions, count = self.seeds, self.positions, len(self.positions)
        input_ids = _tensor(positions if seeds.input_ids is None else seeds.input_ids[positions])
        times = None if (given := self.times_of(len(sources))) is None else _tensor(given)
        if self.is_triplet:
            negatives = targets[count:].reshape(negatives_each, count).T
            negatives = negatives[:, 0] if negatives_each == 1 else negatives
            return input_ids, *map(_tensor, (sources, targets[:count], negatives)), times
        labels = None if seeds.labels is None else seeds.labels[_tensor(positions)]
        if negatives_each > 0:
            labels = _tensor(np.ones(count, np.float32)) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(len(targets) - count, *labels.shape[1:])])
        return input_ids, torch.from_numpy(np.stack([sources, targets])), labels, times


class LinkSampling:
    """Gives a batch the links at its positions, their negatives, and their ends as seeds. With
    `MixedSeeds`, its metadata is by type."""

    def __init__(self, engine: Engine, seeds: LinkSeeds | MixedSeeds, neg_sampling: Any) -> None:
        """`seeds` stands for all the links to come, which must be of its `kind`."""
        self._engine, self._neg_sampling = engine, neg_sampling
        self._reverse_types: dict[EdgeType, list[EdgeType]] = {}
        self._negatives: dict[EdgeType, Negatives] = {}
        for each in each_type(seeds):
            _check_arguments(engine, each, neg_sampling)
            if engine.options.exclude_seed_edges:
                self._reverse_types[each.type] = engine.topology.reverse_types(each.type)
            if neg_sampling is not None:
                self._negatives[each.type] = Negatives(engine, each.type, neg_sampling)

    def __call__(self, seeds: LinkSeeds | MixedSeeds, batch: MiniBatch) -> None:
        chosen = [
            self._choose(own, positions, batch.random_key + (number << 64))
            for number, (own, positions) in enumerate(split(seeds, batch.positions))
        ]
        rows = self._place(chosen, batch)
        batch.excluded = self._excluded(chosen) if self._reverse_types else None
        drawn = 0 if self._neg_sampling is None else self._neg_sampling.amount
        metadata = {}
        for each in chosen:
            key, given = each.seeds.type, each.seeds.negatives
            amount = drawn + (0 if given is None else given.shape[1])
            metadata[key] = each.metadata(rows[key, 0], rows[key, 1], amount)
        batch.metadata = metadata if isinstance(seeds, MixedSeeds) else metadata[seeds.type]

    def _choose(self, seeds: LinkSeeds, positions: Array, random_key: int) -> _Chosen:
        """Negative `j` belongs to positive `j mod P`. The user's own come first."""
        positives = seeds.links[:, positions]
        links, owners = [positives], [np.arange(len(positions))]
        if seeds.negatives is not None:
            targets = seeds.negatives[positions].T.ravel()
            values.check_range("A batch's dst_negatives", targets, seeds.size[1])
            owners.append(np.tile(owners[0], seeds.negatives.shape[1]))
            links.append(np.stack([positives[0, owners[1]], targets]))
        if (negatives := self._negatives.get(seeds.type)) is not None:
            times = None if seeds.times is None else seeds.times[positions]
            drawn, theirs = negatives.draw(positives, times, self._real_links(seeds), random_key)
            links.append(drawn)
            owners.append(theirs)
        is_triplet = makes_triplets(seeds, self._neg_sampling)
        return _Chosen(seeds, positions, np.hstack(links), joined(owners), is_triplet)

    def _real_links(self, seeds: LinkSeeds) -> list[CscIndex]:
        """What may not be a negative: the graph's edges, and the seeds, which it often lacks."""
        if not self._engine.options.filter_negatives:
            return []
        edges = self._engine.topology.indexes.get(seeds.type)
        return [seeds.index] if edges is None else [edges, seeds.index]

    def _place(self, chosen: list[_Chosen], batch: MiniBatch) -> dict[tuple[EdgeType, int], Array]:
        """Makes the endpoints the batch's seeds. Returns their rows, by edge type and end."""
        by_node_type: defaultdict[NodeType, list[tuple[_Chosen, int, int]]] = defaultdict(list)
        first_tree = 0
        for each in chosen:
            for end, node_type in enumerate(ends(each.seeds.type)):
                by_node_type[node_type].append((each, end, first_tree))
            first_tree += len(each.positions)
        is_disjoint, rows, times, trees = self._engine.options.is_disjoint, {}, [], []
        for node_type, own in by_node_type.items():
            nodes = joined([each.endpoints[end] for each, end, _ in own])
            batch.seeds[node_type], places = (
                (nodes, np.arange(len(nodes))) if is_disjoint else np.unique(nodes, False, True)
            )
            for each, end, first_tree in own:
                count = len(each.endpoints[end])
                rows[each.seeds.type, end], places = places[:count], places[count:]
                times.append(each.times_of(count))
                trees.append(first_tree + each.owners[:count] if is_disjoint else None)
        batch.seed_times, batch.tree_labels = joined(times), joined(trees)
        return rows

    def _excluded(self, chosen: list[_Chosen]) -> dict[EdgeType, tuple[Array, Array]]:
        """Negatives too: were only positives hidden, a visible edge would betray its label."""
        hidden: defaultdict[EdgeType, list[Array]] = defaultdict(list)
        for each in chosen:
            hidden[each.seeds.type].append(each.links)
            for edge_type in self._reverse_types[each.seeds.type]:
                hidden[edge_type].append(each.links[::-1])
        return {key: tuple(np.hstack(links)) for key, links in hidden.items()}


def _check_arguments(engine: Engine, seeds: LinkSeeds, neg_sampling: Any) -> None:
    options = engine.options
    if options.is_temporal and seeds.times is None:
        raise ValueError(
            "Conflicting arguments: 'edge_label_time' is not set while 'time_attr' is set. Pass "
            "edge_label_time, with a time for each link."
        )
    if not options.is_temporal and seeds.times is not None:
        raise ValueError(
            "Conflicting arguments: 'edge_label_time' is set while 'time_attr' is not set. Name "
            "the graph's times in time_attr."
        )
    if neg_sampling is None and options.filter_negatives:
        raise ValueError("filter_negatives needs neg_sampling, which is not set.")
    if makes_triplets(seeds, neg_sampling) and seeds.labels is not None:
        raise ValueError(
            "edge_label cannot be combined with triplet negatives, whose batches tell them apart "
            "by src_index, dst_pos_index and dst_neg_index."
        )


def _tensor(array: Array) -> Tensor:
    """With a storage of its own."""
    return torch.from_numpy(array.copy())
