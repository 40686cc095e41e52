"""This module defines the task of link prediction."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from salient._arrays import Array
from salient._ranks import Ranks
from salient.convert.ogb.registry import LINK_NAMES
from salient.graph.graph import Graph
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder, make_decoder
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.item_knn import ItemKnn, KnnTerm
from salient.training.tasks.link_scoring import LinkScoring
from salient.training.tasks.metrics import Metric, Score
from salient.training.tasks.periods import Periods
from salient.training.tasks.ranking import Ranker
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.task import Scorer, store_of

_LEAST_KNN_WEIGHT, _MOST_KNN_WEIGHT = 1 / 16, 64


class LinkTask(EdgeTask):
    """This task predicts which links of one type exist.

    Its loss is a softmax over a link's target and its negatives (Bengio and Senécal, 2008).
    """

    name = "link"
    baseline_name = "popularity"
    width = 1
    answers_with_lists = True

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config, record)
        self._refuse("train.class_weights", "train.label_history")
        self.scoring = LinkScoring(graph, self.links, config.train, self._sampling)
        self.metric = Metric(str(self.scoring.measure))
        self._log_odds: Tensor | None = None
        self._knn = functools.lru_cache(maxsize=2)(self._fit_knn)

    def seeds(self, split: str) -> Seeds:
        """Returns the split's links. Training skips self-loops, which are never candidates."""
        seeds = self.examples(split)
        if split == "train" and self.links.is_one_type:
            seeds = seeds.where(seeds.nodes[0] != seeds.nodes[1])
        if len(seeds) == 0:
            raise ValueError("The graph has no links to train on.")
        return seeds

    def decoder(self) -> Decoder:
        decoder = make_decoder(self.config.model.decoder or "dot", self.out_channels, self.width)
        if self.config.model.item_knn:
            decoder.register_buffer("knn_weight", torch.ones(()))
        return decoder

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        self._refuse_known_links()
        train, negatives = self.config.train, None
        odds = torch.from_numpy(self.links.degrees(1) + 1.0)  # Adding 1 lets any node be drawn.
        if train.negatives == "in_batch" and self.config.loader.batch_size == 1:
            raise ValueError("train.negatives=in_batch needs a loader.batch_size above 1.")
        if train.negatives != "uniform":
            self._log_odds = odds.log().float().to(device)
        if train.negatives != "in_batch":
            weight = odds if train.negatives == "degree" else None
            negatives = NegativeSampling("triplet", train.num_negatives, dst_weight=weight)
        return self._seeding(self.seeds("train"), sampling, negatives)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        logits, nodes = forward(batch, self._decode)
        is_in_batch = self.config.train.negatives == "in_batch"
        # The true target is on the diagonal for in-batch negatives, and otherwise in column 0.
        if is_in_batch:
            true_column = torch.arange(len(logits), device=logits.device).unsqueeze(1)
        else:
            true_column = logits.new_zeros((len(logits), 1), dtype=torch.int64)
        # Without this correction, a model would learn to rank low whatever is often drawn.
        logits = logits.float() if self._log_odds is None else logits - self._log_odds[nodes]
        is_masked = (nodes == nodes.gather(1, true_column)).scatter_(1, true_column, False)
        if is_in_batch and self.links.time_attr is not None:  # Later links' rows know the future.
            times = store_of(batch, self.links.type).edge_label_time
            is_masked |= times > times.unsqueeze(1)
        return F.cross_entropy(
            logits.masked_fill(is_masked, -torch.inf), true_column[:, 0], reduction="none"
        )

    def score(self, split: str, scorer: Scorer) -> Score:
        return self.scoring.score(split, self.ranker(scorer))

    def validate(self, scorer: Scorer) -> Score:
        """Returns the validation score, after trying to halve and to double item-kNN's weight.

        The training links cannot set that weight, since the embeddings memorise them.
        """
        ranker = self.ranker(scorer)
        if (term := ranker.knn) is None:
            return self.score("valid", scorer)
        scores = {}
        for weight in (term.weight, term.weight / 2, term.weight * 2):
            if _LEAST_KNN_WEIGHT <= weight <= _MOST_KNN_WEIGHT:
                ranker.knn = replace(term, weight=weight)
                scores[weight] = self.score("valid", scorer)
        best = max(scores, key=lambda weight: scores[weight].value)
        scorer.decoder.knn_weight.fill_(best)
        return scores[best]

    def top_k(self, sources: Array | str, k: int, scorer: Scorer) -> tuple[Array, Array, Array]:
        if isinstance(sources, str):
            return self.scoring.top_k(sources, self.ranker(scorer), k)
        return super().top_k(sources, k, scorer)

    def baseline(self, split: str, ranks: Ranks) -> float:
        """Returns the score of ranking by popularity.

        A pair scores the product of its ends' numbers of training links, each plus one.
        """
        return self._score_rule(split, ranks, [self.links.degrees(end) + 1.0 for end in (0, 1)])

    def strong_baselines(self, split: str, ranks: Ranks) -> dict[str, float]:
        if not self.scoring.measure.judges_lists:
            return {}
        # Popularity only breaks the ties.
        ties = [np.full(self.links.size[0], 1e-9), self.links.degrees(1) + 0.0]
        return {
            "item-kNN": self._score_rule(
                split, ranks, ties, KnnTerm(self._knn(("train",), None), 1)
            )
        }

    def _score_rule(
        self, split: str, ranks: Ranks, factors: list[Array], knn: KnnTerm | None = None
    ) -> float:
        """Returns the score of a rule that rates a pair by the product of its ends' `factors`."""

        def encode(end: int, nodes: Array, _: Any) -> Tensor:
            return torch.from_numpy(factors[end][nodes, None])

        cpu, periods = torch.device("cpu"), Periods(self.links, [])
        return self.scoring.score(
            split, Ranker(self.links, encode, Decoder(), ranks, cpu, periods, knn)
        ).value

    def _knn_term(self, scorer: Scorer) -> KnnTerm | None:
        if not self.config.model.item_knn:
            return None
        return KnnTerm(self._knn(scorer.known, scorer.before), float(scorer.decoder.knn_weight))

    def _fit_knn(self, splits: tuple[str, ...], before: int | None) -> ItemKnn:
        links = self.links.before(before)
        return ItemKnn(np.hstack([links.known(split) for split in splits]), links.size)

    def _refuse_known_links(self) -> None:
        """Refuses held-out links that are also training edges, unless times tell them apart."""
        links = self.links
        if links.time_attr or "edge_time" in self.graph or self.graph._made("source") in LINK_NAMES:
            return
        for split in filter(links.has, ("valid", "test")):
            if count := int(links.index.has_links(*links.links(split)).sum()):
                raise ValueError(
                    f"{count:,} of the {split} links are also among the training edges, so a score "
                    "would come from data that the model has seen. Remove them from one split."
                )

    def protocol(self) -> str:
        return f"{self.scoring.candidates()}; {super().protocol()}"

    def _decode(self, decoder: Decoder, out: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """Returns the logits of each link's candidates, and the candidates' node ids."""
        source_store, target_store = (store_of(batch, end) for end in self.links.ends)
        if self.config.train.negatives == "in_batch":
            sources, targets = store_of(batch, self.links.type).edge_label_index
            rows = self._rows_at(out, batch, 0, sources), self._rows_at(out, batch, 1, targets)
            return decoder.all_pairs(*rows), target_store.n_id[targets].expand(len(sources), -1)
        sources = source_store.src_index.unsqueeze(1)
        targets = torch.column_stack([target_store.dst_pos_index, target_store.dst_neg_index])
        rows = self._rows_at(out, batch, 0, sources), self._rows_at(out, batch, 1, targets)
        return decoder(*rows).squeeze(2), target_store.n_id[targets]
