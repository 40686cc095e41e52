"""This module gives a batch's links their negatives, and makes their endpoints the seeds."""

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
    """Tells whether batches hold (source, positive, negative) triplets, not labelled links."""
    return seeds.negatives is not None if neg_sampling is None else neg_sampling.is_triplet()


@dataclass(frozen=True)
class _Chosen:
    """This holds a batch's links of one type: the positives, and then the negatives."""

    seeds: LinkSeeds
    positions: Array
    links: Array
    owners: Array
    """This gives, for each link, the number of the positive that it belongs to."""
    is_triplet: bool

    @property
    def endpoints(self) -> tuple[Array, Array]:
        """Returns the sources and the targets to sample around.

        A triplet's negatives share their positive's source, and so its tree.
        """
        return self.links[0, : len(self.positions) if self.is_triplet else None], self.links[1]

    def times_of(self, count: int) -> Array | None:
        """Returns the times of the first `count` links, or None if the seeds have no times."""
        times = self.seeds.times
        return None if times is None else times[self.positions[self.owners[:count]]]

    def metadata(self, sources: Array, targets: Array, negatives_each: int) -> tuple[Any, ...]:
        """Returns the metadata that PyG's samplers give, from the endpoints' rows in the batch."""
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
    """This gives a batch the links at its positions, their negatives, and their ends as seeds.

    With `MixedSeeds`, the batch's metadata is a dict by edge type.
    """

    def __init__(self, engine: Engine, seeds: LinkSeeds | MixedSeeds, neg_sampling: Any) -> None:
        """Checks the arguments against `seeds`. Later calls must pass seeds of the same `kind`."""
        self._engine, self._neg_sampling = engine, neg_sampling
        self._reverse_types: dict[EdgeType, list[EdgeType]] = {}
        self._negatives: dict[EdgeType, Negatives] = {}
        for of_type in each_type(seeds):
            _check_arguments(engine, of_type, neg_sampling)
            if engine.options.exclude_seed_edges:
                self._reverse_types[of_type.type] = engine.topology.reverse_types(of_type.type)
            if neg_sampling is not None:
                self._negatives[of_type.type] = Negatives(engine, of_type.type, neg_sampling)

    def __call__(self, seeds: LinkSeeds | MixedSeeds, batch: MiniBatch) -> None:
        chosen = [
            self._choose(of_type, positions, batch.random_key + (number << 64))
            for number, (of_type, positions) in enumerate(split(seeds, batch.positions))
        ]
        rows = self._place(chosen, batch)
        batch.excluded = self._excluded(chosen) if self._reverse_types else None
        drawn = 0 if self._neg_sampling is None else self._neg_sampling.amount
        metadata = {}
        for group in chosen:
            key, given = group.seeds.type, group.seeds.negatives
            amount = drawn + (0 if given is None else given.shape[1])
            metadata[key] = group.metadata(rows[key, 0], rows[key, 1], amount)
        batch.metadata = metadata if isinstance(seeds, MixedSeeds) else metadata[seeds.type]

    def _choose(self, seeds: LinkSeeds, positions: Array, random_key: int) -> _Chosen:
        """Joins the positives to their negatives, of which the user's come before the drawn ones.

        With `P` positives, negative `j` belongs to positive `j mod P`.
        """
        positives = seeds.links[:, positions]
        links, owners = [positives], [np.arange(len(positions))]
        if seeds.negatives is not None:
            targets = seeds.negatives[positions].T.ravel()
            values.check_range("A batch's dst_negatives", targets, seeds.size[1])
            owners.append(np.tile(owners[0], seeds.negatives.shape[1]))
            links.append(np.stack([positives[0, owners[1]], targets]))
        if (negatives := self._negatives.get(seeds.type)) is not None:
            times = None if seeds.times is None else seeds.times[positions]
            drawn, drawn_owners = negatives.draw(
                positives, times, self._real_links(seeds), random_key
            )
            links.append(drawn)
            owners.append(drawn_owners)
        is_triplet = makes_triplets(seeds, self._neg_sampling)
        return _Chosen(seeds, positions, np.hstack(links), joined(owners), is_triplet)

    def _real_links(self, seeds: LinkSeeds) -> list[CscIndex]:
        """Returns the links that may not be negatives: the graph's edges, and the seed links."""
        if not self._engine.options.filter_negatives:
            return []
        edges = self._engine.topology.indexes.get(seeds.type)
        return [seeds.index] if edges is None else [edges, seeds.index]

    def _place(self, chosen: list[_Chosen], batch: MiniBatch) -> dict[tuple[EdgeType, int], Array]:
        """Makes the endpoints the batch's seeds. Returns their rows, by edge type and end."""
        by_node_type: defaultdict[NodeType, list[tuple[_Chosen, int, int]]] = defaultdict(list)
        first_tree = 0
        for group in chosen:
            for end, node_type in enumerate(ends(group.seeds.type)):
                by_node_type[node_type].append((group, end, first_tree))
            first_tree += len(group.positions)
        is_disjoint, rows, times, trees = self._engine.options.is_disjoint, {}, [], []
        for node_type, members in by_node_type.items():
            nodes = joined([group.endpoints[end] for group, end, _ in members])
            if is_disjoint:
                places = np.arange(len(nodes))
            else:
                nodes, places = np.unique(nodes, return_inverse=True)
            batch.seeds[node_type] = nodes
            for group, end, first_tree in members:
                count = len(group.endpoints[end])
                rows[group.seeds.type, end], places = places[:count], places[count:]
                times.append(group.times_of(count))
                trees.append(first_tree + group.owners[:count] if is_disjoint else None)
        batch.seed_times, batch.tree_labels = joined(times), joined(trees)
        return rows

    def _excluded(self, chosen: list[_Chosen]) -> dict[EdgeType, tuple[Array, Array]]:
        """Returns the links, and their reverses, that sampling must skip.

        Negatives are among them: if only positives were hidden, a visible edge would betray its
        label.
        """
        hidden: defaultdict[EdgeType, list[Array]] = defaultdict(list)
        for group in chosen:
            hidden[group.seeds.type].append(group.links)
            for edge_type in self._reverse_types[group.seeds.type]:
                hidden[edge_type].append(group.links[::-1])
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
    """Returns a copy of the array as a tensor, which shares no storage with anything."""
    return torch.from_numpy(array.copy())
