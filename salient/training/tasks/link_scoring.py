"""This module scores a ranker on held-out links."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from salient._arrays import Array
from salient.convert.ogb import registry
from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.index import CscIndex, id_dtype
from salient.graph.overlaps import SPLITS
from salient.sampling.engine import Engine
from salient.sampling.negatives import Negatives
from salient.sampling.options import SamplingOptions
from salient.training.config import TrainConfig
from salient.training.tasks.link_metrics import Measure
from salient.training.tasks.metrics import Metric, Score
from salient.training.tasks.ranking import Ranker, checked, places_behind
from salient.training.tasks.seed_links import SeedLinks

_DEFAULT_NEGATIVES, _MOST_NEGATIVES = 100, 1 << 20


class LinkScoring:
    """This chooses the metric and the negatives for held-out links, and computes the score.

    A link is ranked against a pool of pairs, against its own row of targets, or against all nodes.
    """

    def __init__(
        self, graph: Graph, links: SeedLinks, options: TrainConfig, neighbors: SamplingOptions
    ) -> None:
        self._graph, self._links, self._neighbors = graph, links, neighbors
        source = graph._made("source")
        usual = registry.describe(source).metric if source in registry.LINK_NAMES else "mrr"
        self.measure = measure = Measure.named(options.metric or usual)
        self._amount = options.eval_negatives
        if measure.judges_lists and self._amount not in (None, "all"):
            raise ValueError(f"{measure} ranks every candidate, so leave train.eval_negatives out.")
        if measure.kind == "roc_auc" and self._amount == "all":
            raise ValueError("roc_auc needs a number as train.eval_negatives, but that is 'all'.")
        if isinstance(self._amount, int) and self._amount > _MOST_NEGATIVES:
            raise ValueError(f"train.eval_negatives may be at most {_MOST_NEGATIVES:,}, or all.")
        has_rows = self._amount is not None or self._given("valid", "negative_targets") is not None
        self._is_pooled = measure.kind == "roc_auc" or (measure.kind == "hits" and not has_rows)
        self._given_name = "negative_links" if self._is_pooled else "negative_targets"
        self._drawn: dict[str, Array] = {}

    def score(self, split: str, ranker: Ranker) -> Score:
        """Returns the split's score, with the other metrics that the same ranking gives."""
        if self.measure.judges_lists:
            return self._score_lists(split, ranker)
        pairs = self._links.links(split)
        times = self._links.times(split, pairs)
        if self._amount == "all":
            ranks = torch.cat([ranker.filtered_ranks(pairs, times, end) for end in (0, 1)])
            return self._score_ranks(ranks, max(self._links.size) - 1)
        negatives = self._negatives(split, pairs, times)
        if not self._is_pooled:
            ranks = ranker.against_rows(
                pairs, negatives, times, lambda *scores: 1 + places_behind(*scores)
            )
            return self._score_ranks(ranks, negatives.shape[1])
        self._require_negatives(negatives.shape[1])
        if times is not None:
            times = np.concatenate([times, np.resize(times, negatives.shape[1])])
        scores = checked(ranker.outputs(np.hstack([pairs, negatives]), times)[:, 0])
        positives, others = scores.tensor_split([pairs.shape[1]])
        measures = [Measure("roc_auc")]
        return self._scored(measures, lambda measure: measure.of_pool(positives, others))

    def _score_ranks(self, ranks: Tensor, num_negatives: int) -> Score:
        self._require_negatives(num_negatives)
        measures = [Measure("mrr"), *(Measure("hits", k) for k in (1, 10) if k <= num_negatives)]
        return self._scored(measures, lambda measure: float(measure.of_ranks(ranks).mean()))

    def _scored(self, measures: list[Measure], value_of: Callable[[Measure], float]) -> Score:
        others = tuple(
            (Metric(str(measure)), value_of(measure))
            for measure in measures
            if measure != self.measure
        )
        return Score(value_of(self.measure), 0, others)

    def _require_negatives(self, count: int) -> None:
        if count < self.measure.k:
            raise ValueError(
                f"{self.measure} means nothing among {count} negatives, since every link is a hit. "
                "Choose a smaller K in train.metric, or raise train.eval_negatives."
            )

    def top_k(self, split: str, ranker: Ranker, k: int) -> tuple[Array, Array, Array]:
        """Returns the split's sources, their `k` best targets and the scores.

        Each source is answered as of just before its first link in the split.
        """
        return self._lists(split, ranker, k, *self._new_links(split))

    def _lists(
        self, split: str, ranker: Ranker, k: int, pairs: Array, times: Array | None
    ) -> tuple[Array, Array, Array]:
        sources, owners = np.unique(pairs[0], return_inverse=True)
        if times is not None:
            firsts = np.full(len(sources), times.max())
            np.minimum.at(firsts, owners, times)
            times = firsts
        return sources, *ranker.top_k(sources, times, k, _before(split))

    def candidates(self) -> str:
        """Describes for the user what each link is ranked against, and how ties count."""
        if self.measure.judges_lists:
            return "each source ranks all targets that it has no link to in an earlier split"
        if self._amount == "all":
            return "each end is ranked among all nodes but its known partners; a tie counts half"
        ties = "a tie misses" if self._is_pooled and self.measure.k else "a tie counts half"
        if self._given("test", self._given_name) is not None:
            return f"against the dataset's own negatives; {ties}"
        kind = "a pool of random pairs" if self._is_pooled else "random targets"
        return f"against {kind}, {self._count} for each link and none a known link; {ties}"

    @property
    def _count(self) -> int:
        """Returns the number of negatives to draw for each link."""
        return int(self._amount or (1 if self._is_pooled else _DEFAULT_NEGATIVES))

    def _score_lists(self, split: str, ranker: Ranker) -> Score:
        self._require_negatives(
            self._links.size[1] - 1 if self.measure.kind == "recall" else self.measure.k
        )
        (pairs, times), width = self._new_links(split), self._links.size[1]
        sources, lists, _ = self._lists(split, ranker, self.measure.k, pairs, times)
        truth = np.unique(sources.searchsorted(pairs[0]) * width + pairs[1])
        hits = np.isin(np.arange(len(sources))[:, None] * width + lists, truth) & (lists >= 0)
        found, counts = map(torch.from_numpy, (hits, np.bincount(truth // width)))
        measures = [Measure(kind, self.measure.k) for kind in ("recall", "ndcg")]
        return self._scored(measures, lambda measure: measure.of_lists(found, counts))

    def _new_links(self, split: str) -> tuple[Array, Array | None]:
        """Returns the split's links that repeat no earlier one, and their times.

        Top-k lists leave out known links, and making an exception for a repeat would give it away.
        """
        links, pairs = self._links, self._links.links(split)
        times = links.times(split, pairs)
        if links.is_undirected:
            pairs = np.hstack([pairs, pairs[::-1]])
            times = None if times is None else np.tile(times, 2)
        is_old = (pairs[0] == pairs[1]) & links.is_one_type
        for earlier in _before(split):
            is_old |= links.index_of(earlier).has_links(pairs[0], pairs[1])
        if is_old.all():
            raise ValueError(
                f"Lists hold only new links, but every {split} link repeats an earlier one. Score "
                "them with train.metric=mrr."
            )
        return pairs[:, ~is_old], None if times is None else times[~is_old]

    def _given(self, split: str, name: str) -> Any:
        """Returns the dataset's own negatives, or None if it has none or the config overrides."""
        return self._links.attribute(split, name) if self._amount is None else None

    def _negatives(self, split: str, pairs: Array, times: Array | None) -> Array:
        """Returns a pool of `[2, n]` negative pairs, or else a row of targets for each link."""
        links = self._links
        if (given := self._given(split, self._given_name)) is not None:
            subject = f"The {self._given_name} of the {split} links"
            if self._is_pooled:
                return values.link_ids(subject, given, *links.size)
            rows = values.integers(subject, given, "node ids")
            if rows.ndim != 2 or len(rows) != pairs.shape[1]:
                raise ValueError(f"{subject} must have a row per link, but are {list(rows.shape)}.")
            values.check_range(subject, rows.reshape(-1), links.size[1])
            return rows
        if split not in self._drawn:
            self._drawn[split] = self._draw(split, pairs, times)
        return self._drawn[split]

    def _draw(self, split: str, pairs: Array, times: Array | None) -> Array:
        """Draws negatives that do not depend on the run's seed, so that runs can be compared."""
        links = self._links
        known = [links.index_of(name) for name in SPLITS]
        if links.is_one_type:
            known.append(
                CscIndex.from_edges(np.tile(np.arange(links.size[0]), (2, 1)), *links.size)
            )
        engine = Engine.of(self._graph, self._neighbors)
        settings = NegativeSampling("binary" if self._is_pooled else "triplet", self._count)
        negatives, key = Negatives(engine, links.type, settings), SPLITS.index(split)
        if self._is_pooled:
            return negatives.draw(pairs, times, known, key)[0]
        # A million links have 100 million negatives, so they are drawn in blocks and kept on disk.
        with tempfile.TemporaryFile() as file:
            rows = np.memmap(
                file, id_dtype(links.size[1]), "w+", shape=(pairs.shape[1], self._count)
            )
        size = max(_MOST_NEGATIVES // self._count, 1)
        for number, start in enumerate(range(0, len(rows), size)):
            block = slice(start, start + size)
            seeds = pairs[:, block], None if times is None else times[block]
            drawn, _ = negatives.draw(*seeds, known, key + (number << 64), must_exist=True)
            rows[block] = drawn[1].reshape(self._count, -1).T
        return np.asarray(rows)


def _before(split: str) -> tuple[str, ...]:
    """Returns the splits that come before `split`."""
    return SPLITS[: SPLITS.index(split)]
