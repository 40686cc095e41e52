"""How far a run has come."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class EpochResult:
    """A line of metrics.jsonl."""

    epoch: int
    loss: float
    metric: str
    valid_score: float | None
    """It is None if the graph has no validation split."""
    seeds: int
    """How many the ranks trained on together."""
    seconds: float
    """Of training, without validation."""
    wait_share: float


@dataclass
class Tally:
    """The epoch in progress, over all ranks."""

    steps: int = 0
    seeds: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    """The mean of the ranks."""
    is_trained: bool = False
    """Whether only its validation remains."""


@dataclass
class History:
    epochs: list[EpochResult] = field(default_factory=list)
    best_epoch: int = 0
    current: Tally = field(default_factory=Tally)

    @property
    def best(self) -> EpochResult:
        return self.epochs[self.best_epoch - 1]

    @property
    def wait_share(self) -> float:
        waited = sum(each.wait_share * each.seconds for each in self.epochs)
        return waited / sum(each.seconds for each in self.epochs)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "History":
        epochs = [EpochResult(**each) for each in state["epochs"]]
        return cls(epochs, state["best_epoch"], Tally(**state["current"]))
