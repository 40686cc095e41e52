"""This module holds everything in which a loader of nodes differs from a loader of links."""

import abc
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from salient._arrays import Array
from salient.graph import values
from salient.graph.attributes import StoreKey
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import NodeType, Topology, ends
from salient.sampling.engine import Engine
from salient.sampling.link_sampling import LinkSampling, makes_triplets
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import MixedSeeds, each_type, split
from salient.sampling.nodes import NodeSampling, NodeSeeds

SeedAttributes: TypeAlias = Iterable[tuple[StoreKey, str, Any]]
"""Each item is a store, an attribute's name and its value in a batch.

None deletes the attribute.
"""


class Seeding(abc.ABC):
    """A seeding gives each batch its seeds, and says what attributes and sizes follow from them."""

    def __init__(self, seeds: Any, engine: Engine | None) -> None:
        """`seeds` may be `MixedSeeds`. Without an engine, no time or link is checked against it."""
        self.seeds, self.engine = seeds, engine

    @property
    @abc.abstractmethod
    def choose(self) -> Callable[[MiniBatch], None]:
        """Returns a function that gives a batch its seeds. Conflicting arguments raise here."""

    def most_nodes(self, batch_size: int) -> Counter[NodeType]:
        """Returns the most nodes of each type that a batch can start from."""
        most: Counter[NodeType] = Counter()
        for seeds in each_type(self.seeds):
            for node_type, count in self._most_nodes(seeds, min(batch_size, len(seeds))):
                most[node_type] += count
        return most

    def node_counts(self, topology: Topology, positions: Array) -> dict[NodeType, Array]:
        """Returns how often a pass over those seeds is expected to start from each node."""
        totals: dict[NodeType, Array] = {}
        for seeds, own_positions in split(self.seeds, positions):
            for node_type, counts in self._node_counts(topology, seeds, own_positions):
                totals[node_type] = totals.get(node_type, 0) + counts
        return totals

    def attributes(self, metadata: Any) -> SeedAttributes:
        """Yields the attributes that describe a batch's seeds, under PyG's names."""
        by_type = metadata if isinstance(self.seeds, MixedSeeds) else {self.seeds.type: metadata}
        for seeds in each_type(self.seeds):
            yield from self._attributes(seeds, by_type[seeds.type])

    @abc.abstractmethod
    def _most_nodes(self, seeds: Any, count: int) -> Iterable[tuple[NodeType, int]]: ...

    @abc.abstractmethod
    def _node_counts(
        self, topology: Topology, seeds: Any, positions: Array
    ) -> Iterable[tuple[NodeType, Array]]: ...

    @abc.abstractmethod
    def _attributes(self, seeds: Any, metadata: Any) -> SeedAttributes: ...


class NodeSeeding(Seeding):
    @classmethod
    def of(cls, engine: Engine, node_type: NodeType, nodes: Array, times: Any) -> "NodeSeeding":
        return cls(NodeSeeds.read(engine.topology, node_type, nodes, times, None), engine)

    @functools.cached_property
    def choose(self) -> Callable[[MiniBatch], None]:
        return NodeSampling(self.engine, self.seeds)

    def _most_nodes(self, seeds: NodeSeeds, count: int) -> Iterable[tuple[NodeType, int]]:
        yield seeds.type, count

    def _node_counts(
        self, topology: Topology, seeds: NodeSeeds, positions: Array
    ) -> Iterable[tuple[NodeType, Array]]:
        size = topology.num_nodes[seeds.type]
        yield seeds.type, np.bincount(seeds.nodes[positions], minlength=size)

    def _attributes(self, seeds: NodeSeeds, metadata: Any) -> SeedAttributes:
        input_id, seed_time = metadata[:2]
        yield seeds.type, "input_id", input_id
        yield seeds.type, "seed_time", seed_time
        yield seeds.type, "batch_size", input_id.shape[0]


class LinkSeeding(Seeding):
    def __init__(self, seeds: Any, engine: Engine | None, neg_sampling: Any) -> None:
        super().__init__(seeds, engine)
        self._neg_sampling = neg_sampling

    @functools.cached_property
    def choose(self) -> Callable[[MiniBatch], None]:
        assert self.engine is not None
        sampling = LinkSampling(self.engine, self.seeds, self._neg_sampling)
        return functools.partial(sampling, self.seeds)

    def _most_nodes(self, seeds: LinkSeeds, count: int) -> Iterable[tuple[NodeType, int]]:
        settings = self._neg_sampling
        links = count + (0 if settings is None else math.ceil(count * settings.amount))
        links += 0 if seeds.negatives is None else count * seeds.negatives.shape[1]
        sources = count if makes_triplets(seeds, settings) else links
        return zip(ends(seeds.type), (sources, links), strict=True)

    def _node_counts(
        self, topology: Topology, seeds: LinkSeeds, positions: Array
    ) -> Iterable[tuple[NodeType, Array]]:
        settings, sizes = self._neg_sampling, topology.num_nodes
        for end, key, nodes in zip(("src", "dst"), ends(seeds.type), seeds.links, strict=True):
            count = np.bincount(nodes[positions], minlength=sizes[key]).astype(np.float64)
            if settings is not None and (end == "dst" or settings.is_binary()):
                weight = getattr(settings, f"{end}_weight")
                odds = np.ones(sizes[key]) if weight is None else values.to_numpy("weight", weight)
                count += len(positions) * settings.amount * odds / odds.sum()
            if seeds.negatives is not None and end == "dst":
                count += np.bincount(seeds.negatives[positions].ravel(), minlength=sizes[key])
            yield key, count

    def _attributes(self, seeds: LinkSeeds, metadata: Any) -> SeedAttributes:
        key = seeds.type
        if not makes_triplets(seeds, self._neg_sampling):
            names = ("input_id", "edge_label_index", "edge_label", "edge_label_time")
            return [(key, name, value) for name, value in zip(names, metadata, strict=False)]
        # Several edge types may share a node type, so each then has its triplets in its own store.
        source, target = ends(key) if seeds is self.seeds else (key, key)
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
