"""This module defines the table of examples that every task trains on, scores and answers for."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array


@dataclass(frozen=True)
class Seeds:
    """This holds some examples, each of which is a node or a link."""

    nodes: Array
    """This has a row of nodes, or for links a row of sources and a row of targets."""
    times: Array | None = None
    """Each seed sees only what came before its time."""
    labels: Tensor | None = None
    features: Tensor | None = None
    """These are a link's own features."""
    edge_ids: Tensor | None = None
    stored_times: Tensor | None = None
    """These tell apart the examples of the same nodes, even in a run that ignores times."""

    def __len__(self) -> int:
        return int(self.nodes.shape[1])

    def where(self, mask: Array) -> "Seeds":
        if mask.all():
            return self

        def taken(rows: Any) -> Any:
            return None if rows is None else rows[torch.from_numpy(mask)]

        times = None if self.times is None else self.times[mask]
        others = map(taken, (self.labels, self.features, self.edge_ids, self.stored_times))
        return Seeds(self.nodes[:, mask], times, *others)
