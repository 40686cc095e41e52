"""Measures of how links rank. A higher score means a likelier link."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from salient.training.tasks.metrics import roc_auc

_NAME = re.compile(r"(mrr|roc_auc)|(hits|recall|ndcg)@([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Measure:
    kind: str
    k: int = 0

    @classmethod
    def named(cls, name: str) -> "Measure":
        if (match := _NAME.fullmatch(name.lower())) is None:
            raise ValueError(
                f"train.metric is {name}, but the task link has mrr, roc_auc, hits@K, recall@K and "
                "ndcg@K, where K is a number such as 10."
            )
        return cls(match[1] or match[2], int(match[3] or 0))

    def __str__(self) -> str:
        return f"{self.kind}@{self.k}" if self.k else self.kind

    @property
    def is_of_lists(self) -> bool:
        return self.kind in ("recall", "ndcg")

    def of_ranks(self, ranks: Tensor) -> Tensor:
        """For each link."""
        return ranks.reciprocal() if self.kind == "mrr" else (ranks <= self.k).double()

    def of_pool(self, positives: Tensor, negatives: Tensor) -> float:
        if self.kind == "roc_auc":
            labels = torch.cat([torch.ones_like(positives), torch.zeros_like(negatives)])
            return roc_auc(torch.cat([positives, negatives]).unsqueeze(1), labels.unsqueeze(1))
        return float((positives > negatives.topk(self.k).values[-1]).double().mean())

    def of_lists(self, hits: Tensor, counts: Tensor) -> float:
        """`hits` marks each source's true targets in its list, and `counts` has their number."""
        if self.kind == "recall":
            return float((hits.sum(1).double() / counts).mean())
        gains = torch.arange(2, hits.size(1) + 2, dtype=torch.float64).log2().reciprocal()
        best = gains.cumsum(0)[counts.clamp(max=hits.size(1)) - 1]
        return float((hits.double() @ gains / best).mean())
