"""What the trainer and a trained run ask of a task."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.topology import EdgeType, NodeType
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder
from salient.training.tasks.metrics import Metric, Score
from salient.training.tasks.targets import Targets

PARTS = ("train", "valid", "test")

Encode: TypeAlias = Callable[[NodeType, Array, Array | None], Tensor]
"""From nodes, and perhaps a time for each, to the model's rows for them on the host. All ranks
make the same calls, and all get every row."""


@dataclass(frozen=True)
class Scorer:
    """A model as it stands, for scoring."""

    encode: Encode
    decoder: Any
    ranks: Ranks
    device: torch.device


class Task(abc.ABC):
    """Making one from a checkpoint's `record` reads no labels, since new data may have none."""

    name: str
    noun: str
    """What its seeds are called."""
    metric: Metric
    out_channels: int
    """Of the model."""
    neighbors: SamplingOptions
    """It says which neighbours are drawn."""
    baseline_name: str
    targets: Targets | None = None
    """What its labels are, if it has any."""
    stored_labels: dict[str, Any] | None = None
    """What the store records of the column that they came from."""

    def __init__(self, graph: Graph, config: Config) -> None:
        self.graph, self.config = graph, config

    @property
    @abc.abstractmethod
    def record(self) -> dict[str, Any]:
        """What the model's outputs mean, for a checkpoint."""

    @abc.abstractmethod
    def seeds_of(self, part: str) -> Array:
        """Nodes, or `[2, n]` links. Having none is an error."""

    @abc.abstractmethod
    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        """Returns the training seeds with their sampler, and readies the loss on the device."""

    @abc.abstractmethod
    def count_seeds(self, batch: Any) -> int: ...

    @abc.abstractmethod
    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        """One per seed."""

    @abc.abstractmethod
    def score(self, part: str, scorer: Scorer) -> Score:
        """The same on all ranks."""

    @abc.abstractmethod
    def baseline(self, part: str, ranks: Ranks) -> float:
        """The score of a plain rule that needs no model."""

    @abc.abstractmethod
    def times(self, node_type: NodeType, nodes: Array) -> Array | None:
        """The loaders' `input_time` for applying the model to those nodes."""

    @abc.abstractmethod
    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        """The type whose embeddings a user asks for."""

    def predictions(self, out: Tensor) -> Tensor:
        """What users get of the outputs."""
        return out.float() if self.targets is None else self.targets.predictions(out)

    def decoder(self) -> Decoder | None:
        return None

    def protocol(self) -> str | None:
        """What a reader needs to know to compare the score with others."""
        return None

    def cautions(self) -> Iterator[str]:
        """Signs that a run will finish with a score that misleads."""
        times = [name for name in ("edge_time", "node_time", "time") if name in self.graph]
        if times and self.neighbors.time_attr is self.config.loader.time_attr is None:
            yield (
                f"The graph has {times[0]}, but sampling ignores it, so the model may read the "
                f"future. Set loader.time_attr={times[0]}, or to \"''\" if times do not matter."
            )

    def _refuse(self, *keys: str) -> None:
        """Settings that would have no effect."""
        for section, _, name in (key.partition(".") for key in keys):
            settings = getattr(self.config, section)
            if getattr(settings, name) != getattr(type(settings), name):
                raise ValueError(f"{section}.{name} does not apply to the task {self.name}.")


LINK_KEYS = ("train.negatives", "train.num_negatives", "train.eval_negatives")


def store_of(data: Any, key: NodeType | EdgeType) -> Any:
    """Where a graph or a batch has a type's attributes."""
    return data if key is None else data[key]


def rows_for(out: Any, count: int, width: int) -> Tensor:
    if not isinstance(out, Tensor) or out.shape != (count, width):
        raise ValueError(
            f"The model must return a row of out_channels for each seed, here {[count, width]}, "
            f"but returned {brief(out)}."
        )
    return out
