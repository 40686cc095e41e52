"""This module draws negative links."""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch_geometric.sampler import NegativeSampling

from salient._arrays import Array
from salient._checks import brief, warn
from salient._limits import BYTES_PER_NEGATIVE, require_memory
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.topology import EdgeType, NodeType, ends
from salient.sampling.engine import Engine

_REDRAWS = 64
_MOST_AMOUNT = 2**31


def read_neg_sampling(value: Any, name: str = "neg_sampling") -> Any:
    """Returns the `NegativeSampling` that a string, tuple or dict stands for, or None."""
    try:
        settings = NegativeSampling.cast(value)
    except (TypeError, ValueError, OverflowError, RuntimeError, AttributeError) as error:
        raise ValueError(
            f"{name} must give the mode 'binary' or 'triplet' and a positive amount, whole "
            f"for 'triplet', but is {brief(value)}: {error}"
        ) from error
    if settings is None:
        return None
    if not isinstance(settings.amount, numbers.Real) or not settings.amount < _MOST_AMOUNT:
        raise ValueError(
            f"{name} must give a finite amount below {_MOST_AMOUNT}, but gives "
            f"{brief(settings.amount)}."
        )
    return settings


class _Endpoints:
    """This draws the nodes at one end of negative links, among those that exist at a link's
    time."""

    def __init__(self, engine: Engine, node_type: NodeType, weight: Any, name: str) -> None:
        self._count = engine.topology.num_nodes[node_type]
        self._side: Any = "left" if engine.options.strict_time else "right"
        # Oldest first, so that the nodes which exist at a time are a prefix. None is all of them.
        self._nodes: Array | None = None
        self._times = self._totals = self._weights = None
        if (times := engine.relations.node_times.get(node_type)) is not None:
            self._nodes = np.argsort(times, kind="stable")
        if weight is not None:
            weights = values.weights(f"neg_sampling's {name}", weight, self._count, "node")
            if not weights.any():
                raise ValueError(f"neg_sampling's {name} must have a positive entry, but has none.")
            nodes = np.arange(self._count) if self._nodes is None else self._nodes
            self._nodes = nodes[weights[nodes] > 0]
            self._count = len(self._nodes)
            self._weights = weights[self._nodes].astype(np.float64) / weights.max()
            self._totals = np.cumsum(self._weights)
        if times is not None:
            self._times = times[self._nodes]

    def limits(self, count: int, times: Array | None) -> Array:
        """Returns how many nodes each draw chooses among.

        If none exists yet, it gets the oldest.
        """
        if self._times is None or times is None:
            return np.full(count, self._count)
        limits: Array = np.searchsorted(self._times, times, self._side)
        return np.maximum(limits, 1)

    def draw(self, limits: Array, random: np.random.Generator) -> Array:
        if self._totals is None:
            drawn = random.integers(limits)
        else:
            points = random.random(len(limits)) * self._totals[limits - 1]
            drawn = np.minimum(np.searchsorted(self._totals, points, "right"), limits - 1)
        return drawn if self._nodes is None else self._nodes[drawn]

    def draw_except(
        self, barred: Array, limit: int, count: int, random: np.random.Generator
    ) -> Array | None:
        """Draws nodes that are not `barred`, or returns None if all are.

        It lists every candidate.
        """
        nodes = np.arange(limit) if self._nodes is None else self._nodes[:limit]
        allowed = ~np.isin(nodes, barred)
        odds = allowed * (1.0 if self._weights is None else self._weights[:limit])
        return random.choice(nodes, count, p=odds / odds.sum()) if odds.any() else None


class Negatives:
    """This draws the negatives of one edge type.

    With `P` positives in a batch, negative `j` belongs to positive `j mod P`, and has its time.
    """

    def __init__(self, engine: Engine, edge_type: EdgeType, settings: Any) -> None:
        source, target = ends(edge_type)
        self.is_triplet: bool = settings.is_triplet()
        self.amount = settings.amount
        self._targets = _Endpoints(engine, target, settings.dst_weight, "dst_weight")
        self._sources = None
        if not self.is_triplet:
            self._sources = _Endpoints(engine, source, settings.src_weight, "src_weight")
        elif settings.src_weight is not None:
            warn("neg_sampling's src_weight has no effect, as in PyG: triplets draw only targets.")

    def draw(
        self,
        positives: Array,
        times: Array | None,
        real: Sequence[CscIndex],
        random_key: int,
        *,
        must_exist: bool = False,
    ) -> tuple[Array, Array]:
        """Returns `[2, N]` negatives that are edges of no `real` index, and each one's positive."""
        count = math.ceil(positives.shape[1] * self.amount)
        require_memory(
            count * BYTES_PER_NEGATIVE,
            f"A batch's {count} negatives",
            "Lower batch_size or neg_sampling's amount.",
        )
        random = np.random.default_rng(random_key)
        owners = np.arange(count) % max(positives.shape[1], 1)
        times = None if times is None else times[owners]
        target_limits = self._targets.limits(count, times)
        links = positives[:, owners]
        pending = np.arange(count)
        for _ in range(_REDRAWS):
            if self._sources is not None:
                limits = self._sources.limits(
                    len(pending), None if times is None else times[pending]
                )
                links[0, pending] = self._sources.draw(limits, random)
            links[1, pending] = self._targets.draw(target_limits[pending], random)
            pending = pending[_are_edges(links[:, pending], real)]
            if len(pending) == 0:
                return links, owners

        stuck = self._draw_exactly(links, pending, target_limits, real, random)
        if not stuck:
            return links, owners
        if must_exist:
            raise ValueError(
                "A source is linked to every target, so its links have no negative to be ranked "
                "against. Score them with train.eval_negatives=all, which counts such a link first."
            )
        if self.is_triplet:
            warn(
                "filter_negatives found a source that is linked to every destination. Its "
                "negatives repeat its positive destination, which gives a ranking loss no gradient."
            )
            links[1, stuck] = positives[1, owners[stuck]]
            return links, owners
        warn(
            "filter_negatives left out some negatives, because nearly every pair of nodes is an "
            "edge."
        )
        return np.delete(links, stuck, axis=1), np.delete(owners, stuck)

    def _draw_exactly(
        self,
        links: Array,
        pending: Array,
        limits: Array,
        real: Sequence[CscIndex],
        random: np.random.Generator,
    ) -> list[int]:
        """Gives each pending link a target that its source lacks. Returns those that have none."""
        stuck: list[int] = []
        for source in np.unique(links[0, pending]):
            barred = np.concatenate([index.targets_of(source) for index in real])
            for limit, run in itertools.groupby(pending[links[0, pending] == source], limits.item):
                positions = list(run)
                if (
                    targets := self._targets.draw_except(barred, limit, len(positions), random)
                ) is None:
                    stuck += positions
                else:
                    links[1, positions] = targets
        return stuck


def _are_edges(links: Array, indexes: Sequence[CscIndex]) -> Array:
    found = np.zeros(links.shape[1], bool)
    for index in indexes:
        found |= index.has_links(links[0], links[1])
    return found
