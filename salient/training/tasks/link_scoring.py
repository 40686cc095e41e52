"""Judging a ranker on held-out links: against which negatives, and by which measure."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from salient._arrays import Array
from salient.convert.ogb import registry
from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.sampling.engine import Engine
from salient.sampling.negatives import Negatives
from salient.sampling.options import SamplingOptions
from salient.training.config import TrainConfig
from salient.training.tasks.link_metrics import Measure
from salient.training.tasks.ranking import Ranker, checked, places_behind
from salient.training.tasks.seed_links import SeedLinks
from salient.training.tasks.task import PARTS

_USUAL_NEGATIVES = 100


class LinkScoring:
    def __init__(
        self, graph: Graph, links: SeedLinks, options: TrainConfig, neighbors: SamplingOptions
    ) -> None:
        self._graph, self._links, self._neighbors = graph, links, neighbors
        source = graph._made("source")
        usual = registry.describe(source).metric if source in registry.LINK_NAMES else "mrr"
        self.measure = measure = Measure.named(options.metric or usual)
        self._amount = options.eval_negatives
        if measure.is_of_lists and self._amount not in (None, "all"):
            raise ValueError(f"{measure} ranks every candidate, so leave train.eval_negatives out.")
        if measure.kind == "roc_auc" and self._amount == "all":
            raise ValueError("roc_auc needs a number as train.eval_negatives, but that is 'all'.")
        has_rows = self._amount is not None or self._given("valid", "negative_targets") is not None
        self._is_pooled = measure.kind == "roc_auc" or (measure.kind == "hits" and not has_rows)
        self._given_name = "negative_links" if self._is_pooled else "negative_targets"
        self._drawn: dict[str, Array] = {}

    def score(self, part: str, ranker: Ranker) -> float:
        if self.measure.is_of_lists:
            return self._score_lists(part, ranker)
        pairs = self._links.links(part)
        times = self._links.times(part, pairs)
        if self._amount == "all":
            ranks = [ranker.filtered_ranks(pairs, times, end) for end in (0, 1)]
            return float(self.measure.of_ranks(torch.cat(ranks)).mean())
        negatives = self._negatives(part, pairs, times)
        if not self._is_pooled:
            return float(ranker.against_rows(pairs, negatives, times, self._of_rows).mean())
        if times is not None:
            times = np.concatenate([times, np.resize(times, negatives.shape[1])])
        scores = checked(ranker.outputs(np.hstack([pairs, negatives]), times)[:, 0])
        positives, others = scores.tensor_split([pairs.shape[1]])
        return self.measure.of_pool(positives, others)

    def top_k(self, part: str, ranker: Ranker, k: int) -> tuple[Array, Array, Array]:
        """The part's sources, and their lists from just before their first link in it."""
        return self._lists(part, ranker, k, *self._new_links(part))

    def _lists(
        self, part: str, ranker: Ranker, k: int, pairs: Array, times: Array | None
    ) -> tuple[Array, Array, Array]:
        sources, owners = np.unique(pairs[0], return_inverse=True)
        if times is not None:
            firsts = np.full(len(sources), times.max())
            np.minimum.at(firsts, owners, times)
            times = firsts
        return sources, *ranker.top_k(sources, times, k, _before(part))

    def candidates(self) -> str:
        if self.measure.is_of_lists:
            return "each source ranks all targets that it has no link to in an earlier part"
        if self._amount == "all":
            return "each end is ranked among all nodes but its known partners; a tie counts half"
        ties = "a tie misses" if self._is_pooled and self.measure.k else "a tie counts half"
        if self._given("test", self._given_name) is not None:
            return f"against the dataset's own negatives; {ties}"
        kind = "a pool of random pairs" if self._is_pooled else "random targets"
        return f"against {kind}, {self._count} for each link and none a known link; {ties}"

    @property
    def _count(self) -> int:
        return int(self._amount or (1 if self._is_pooled else _USUAL_NEGATIVES))

    def _of_rows(self, positives: Tensor, negatives: Tensor) -> Tensor:
        return self.measure.of_ranks(1 + places_behind(positives, negatives))

    def _score_lists(self, part: str, ranker: Ranker) -> float:
        (pairs, times), width = self._new_links(part), self._links.size[1]
        sources, lists, _ = self._lists(part, ranker, self.measure.k, pairs, times)
        truth = np.unique(sources.searchsorted(pairs[0]) * width + pairs[1])
        hits = np.isin(np.arange(len(sources))[:, None] * width + lists, truth) & (lists >= 0)
        return self.measure.of_lists(*map(torch.from_numpy, (hits, np.bincount(truth // width))))

    def _new_links(self, part: str) -> tuple[Array, Array | None]:
        """What lists are to find. Sparing a repeat from being left out would point to it."""
        links, pairs = self._links, self._links.links(part)
        times = links.times(part, pairs)
        if links.is_undirected:
            pairs, times = (
                np.hstack([pairs, pairs[::-1]]),
                times if times is None else np.tile(times, 2),
            )
        is_old = (pairs[0] == pairs[1]) & links.is_one_type
        for earlier in _before(part):
            is_old |= links.index_of(earlier).has_links(pairs[0], pairs[1])
        if is_old.all():
            raise ValueError(
                f"Lists hold only new links, but every {part} link repeats an earlier one. Score "
                "them with train.metric=mrr."
            )
        return pairs[:, ~is_old], None if times is None else times[~is_old]

    def _given(self, part: str, name: str) -> Any:
        return self._links.attribute(part, name) if self._amount is None else None

    def _negatives(self, part: str, pairs: Array, times: Array | None) -> Array:
        """`[2, n]` pairs for a pool, or else a row of targets for each link."""
        links = self._links
        if (given := self._given(part, self._given_name)) is not None:
            subject = f"The {self._given_name} of the {part} links"
            if self._is_pooled:
                return values.link_ids(subject, given, *links.size)
            rows = values.integers(subject, given, "node ids")
            if rows.ndim != 2 or len(rows) != pairs.shape[1]:
                raise ValueError(f"{subject} must have a row per link, but are {list(rows.shape)}.")
            values.check_range(subject, rows.reshape(-1), links.size[1])
            return rows
        if part not in self._drawn:
            self._drawn[part] = self._draw(part, pairs, times)
        return self._drawn[part]

    def _draw(self, part: str, pairs: Array, times: Array | None) -> Array:
        """They do not depend on the run's seed, so that any two runs can be compared."""
        links = self._links
        known = [links.index_of(each) for each in PARTS]
        if links.is_one_type:
            known.append(
                CscIndex.from_edges(np.tile(np.arange(links.size[0]), (2, 1)), *links.size)
            )
        engine = Engine.of(self._graph, self._neighbors)
        settings = NegativeSampling("binary" if self._is_pooled else "triplet", self._count)
        drawn, _ = Negatives(engine, links.type, settings).draw(
            pairs, times, known, PARTS.index(part)
        )
        return drawn if self._is_pooled else drawn[1].reshape(self._count, -1).T.copy()


def _before(part: str) -> tuple[str, ...]:
    return PARTS[: PARTS.index(part)]
