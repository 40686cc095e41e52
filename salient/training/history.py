"""This module records how far a run has come."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class EpochResult:
    """This describes a finished epoch, and is one line of metrics.jsonl."""

    epoch: int
    loss: float
    metric: str
    valid_score: float | None
    """The score is None if the graph has no validation split."""
    seeds: int
    """All ranks together trained on this many seeds."""
    seconds: float
    """Training took this long, without validation."""
    wait_share: float
    """This fraction of the training time was spent waiting for data."""


@dataclass
class Tally:
    """This holds the totals of the epoch in progress, over all ranks."""

    steps: int = 0
    seeds: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    """The ranks waited this long for data, on average."""
    is_trained: bool = False
    """If true, only the epoch's validation remains."""


@dataclass
class History:
    """This holds the finished epochs, and the totals of the one in progress."""

    epochs: list[EpochResult] = field(default_factory=list)
    best_epoch: int = 0
    current: Tally = field(default_factory=Tally)

    @property
    def best(self) -> EpochResult:
        return self.epochs[self.best_epoch - 1]

    @property
    def wait_share(self) -> float:
        """Returns the fraction of all training time that was spent waiting for data."""
        waited = sum(epoch.wait_share * epoch.seconds for epoch in self.epochs)
        return waited / sum(epoch.seconds for epoch in self.epochs)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "History":
        epochs = [EpochResult(**epoch) for epoch in state["epochs"]]
        return cls(epochs, state["best_epoch"], Tally(**state["current"]))
