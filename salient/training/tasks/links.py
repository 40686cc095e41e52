"""Which links of one type exist."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.link_scoring import LinkScoring
from salient.training.tasks.metrics import Metric, Score
from salient.training.tasks.ranking import Ranker
from salient.training.tasks.task import Scorer, store_of


class LinkTask(EdgeTask):
    """The loss is a softmax over a link's target and its negatives (Bengio and Senécal, 2008)."""

    name = "link"
    baseline_name = "popularity"
    width = 1
    _usual_decoder = "dot"

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config, record)
        self._refuse("train.class_weights")
        self.scoring = LinkScoring(graph, self.links, config.train, self.neighbors)
        self.metric = Metric(str(self.scoring.measure))
        self._log_odds: Tensor | None = None

    def seeds_of(self, part: str) -> Array:
        return self._training_links()[0] if part == "train" else self.links.links(part)

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        train, negatives = self.config.train, None
        odds = torch.from_numpy(self.links.degrees(1) + 1.0)  # So that every node can be drawn.
        if train.negatives == "in_batch" and self.config.loader.batch_size == 1:
            raise ValueError("train.negatives=in_batch needs a loader.batch_size above 1.")
        if train.negatives != "uniform":
            self._log_odds = odds.log().float().to(device)
        if train.negatives != "in_batch":
            weight = odds if train.negatives == "degree" else None
            negatives = NegativeSampling("triplet", train.num_negatives, dst_weight=weight)
        return self._seeding(*self._training_links(), sampling, neg_sampling=negatives)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        logits, nodes = forward(batch, self._decode)
        is_in_batch = self.config.train.negatives == "in_batch"
        own = torch.arange(len(logits), device=logits.device).mul_(is_in_batch).unsqueeze(1)
        # Or a model would learn to rank low whatever is often drawn.
        logits = logits.float() if self._log_odds is None else logits - self._log_odds[nodes]
        is_barred = (nodes == nodes.gather(1, own)).scatter_(1, own, False)
        if is_in_batch and self.links.time_attr is not None:  # Later links' rows know the future.
            times = store_of(batch, self.links.type).edge_label_time
            is_barred |= times > times.unsqueeze(1)
        return F.cross_entropy(
            logits.masked_fill(is_barred, -torch.inf), own[:, 0], reduction="none"
        )

    def score(self, part: str, scorer: Scorer) -> Score:
        return Score(self.scoring.score(part, self.ranker(scorer)))

    def baseline(self, part: str, ranks: Ranks) -> float:
        """A pair scores the product of its ends' numbers of training links, each plus one."""
        degrees = [self.links.degrees(end) + 1 for end in (0, 1)]

        def encode(end: int, nodes: Array, _: Any) -> Tensor:
            return torch.from_numpy(degrees[end][nodes, None])

        ranker = Ranker(self.links, encode, Decoder(), ranks, torch.device("cpu"))
        return self.scoring.score(part, ranker)

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if self.config.train.negatives == "in_batch" and self.links.time_attr is not None:
            yield (
                "With times, every in-batch negative is active at its own moment, so the model "
                "never learns to rank idle nodes low. Set train.negatives=uniform."
            )

    def protocol(self) -> str:
        return f"{self.scoring.candidates()}; {super().protocol()}"

    def _training_links(self) -> tuple[Array, Array | None]:
        """Without self-loops, which are never candidates."""
        links = self.links.links("train")
        times = self.links.times("train", links)
        if self.links.is_one_type and not (kept := links[0] != links[1]).all():
            links, times = links[:, kept], None if times is None else times[kept]
        if np.size(links) == 0:
            raise ValueError("The graph has no links to train on.")
        return links, times

    def _decode(self, decoder: Decoder, out: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """For each link, its candidates' logits and their nodes."""
        of_sources, of_targets = (store_of(batch, end) for end in self.links.ends)
        if self.config.train.negatives == "in_batch":
            sources, targets = store_of(batch, self.links.type).edge_label_index
            rows = self._rows_at(out, batch, 0, sources), self._rows_at(out, batch, 1, targets)
            return decoder.all_pairs(*rows), of_targets.n_id[targets].expand(len(sources), -1)
        sources = of_sources.src_index.unsqueeze(1)
        targets = torch.column_stack([of_targets.dst_pos_index, of_targets.dst_neg_index])
        rows = self._rows_at(out, batch, 0, sources), self._rows_at(out, batch, 1, targets)
        return decoder(*rows).squeeze(2), of_targets.n_id[targets]
