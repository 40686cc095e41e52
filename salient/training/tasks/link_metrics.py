"""This module has the ranking metrics for links, where a higher score means a likelier link."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from salient.training.tasks.metrics import roc_auc

_NAME = re.compile(r"(mrr|roc_auc)|(hits|recall|ndcg)@([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Measure:
    """This is a ranking metric, such as `mrr` or `hits@10`."""

    kind: str
    k: int = 0

    @classmethod
    def named(cls, name: str) -> "Measure":
        """Parses the value of `train.metric`."""
        if (match := _NAME.fullmatch(name.lower())) is None:
            raise ValueError(
                f"train.metric is {name}, but the task link has mrr, roc_auc, hits@K, recall@K and "
                "ndcg@K, where K is a number such as 10."
            )
        return cls(match[1] or match[2], int(match[3] or 0))

    def __str__(self) -> str:
        return f"{self.kind}@{self.k}" if self.k else self.kind

    @property
    def judges_lists(self) -> bool:
        """Tells whether the metric judges each source's top-k list, and not single links."""
        return self.kind in ("recall", "ndcg")

    def of_ranks(self, ranks: Tensor) -> Tensor:
        """Returns the metric's value for each link, given its rank among its candidates."""
        return ranks.reciprocal() if self.kind == "mrr" else (ranks <= self.k).double()

    def of_pool(self, positives: Tensor, negatives: Tensor) -> float:
        """Returns the metric when all positives are compared with one pool of negatives."""
        if self.kind == "roc_auc":
            labels = torch.cat([torch.ones_like(positives), torch.zeros_like(negatives)])
            return roc_auc(torch.cat([positives, negatives]).unsqueeze(1), labels.unsqueeze(1))
        return float((positives > negatives.topk(self.k).values[-1]).double().mean())

    def of_lists(self, hits: Tensor, counts: Tensor) -> float:
        """Returns the metric's mean over the sources' top-k lists.

        `hits` marks each source's true targets in its list, and `counts` has how many it has in
        all.
        """
        if self.kind == "recall":
            return float((hits.sum(1).double() / counts).mean())
        gains = torch.arange(2, hits.size(1) + 2, dtype=torch.float64).log2().reciprocal()
        best = gains.cumsum(0)[counts.clamp(max=hits.size(1)) - 1]
        return float((hits.double() @ gains / best).mean())
