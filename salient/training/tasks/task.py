"""This module defines the interface that training and inference use for every task."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient._ranks import Ranks
from salient.graph import values
from salient.graph.attributes import stores_of
from salient.graph.graph import Graph
from salient.graph.overlaps import SPLITS
from salient.graph.source import Source
from salient.graph.topology import EdgeType, NodeType
from salient.nn.temporal_sage import EDGE_INPUTS
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder
from salient.training.tasks.messages import MessageGraph, use_standard_time_names
from salient.training.tasks.metrics import Metric, Score
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.targets import Targets

Encode: TypeAlias = Callable[[NodeType, Array, Array | None], Tensor]
"""This takes a node type, nodes and optional times, and returns the model's rows on the host.

All ranks make the same calls, and all get every row.
"""

LINK_KEYS = ("train.negatives", "train.num_negatives", "train.eval_negatives", "model.item_knn")


@dataclass(frozen=True)
class Scorer:
    """This gives a task what it needs of a model in order to score it.

    A task caches a scorer's embeddings, so make a new one whenever the weights have changed.
    """

    encode: Encode
    decoder: Any
    ranks: Ranks
    device: torch.device
    known: tuple[str, ...] = ("train",)
    """The links of these splits count as known, whatever their times."""
    before: int | None = None
    """If this is set, only the links from before this time count as known."""


class Task(abc.ABC):
    """A task defines the seeds, the loss and the scores of a run.

    Making one from a checkpoint's `record` needs no labels, since new data may have none.
    """

    name: str
    noun: str
    """Messages call the task's seeds by this word."""
    seed_types: tuple[NodeType, ...]
    """This has the type of the seed nodes, or the types of the seed links' two ends."""
    metric: Metric
    out_channels: int
    """This is the width of the model's rows."""
    width: int
    """This is the width of the task's outputs, which a decoder may make from the model's rows."""
    baseline_name: str
    targets: Targets | None = None
    """This describes the task's labels, if it has any."""
    stored_labels: dict[str, Any] | None = None
    """This is what the store records of the column that the labels came from."""
    answers_with_lists = False
    """If true, inference gives each node's best targets unless the user asks for another thing."""
    _sampling: SamplingOptions

    def __init__(self, graph: Graph, config: Config) -> None:
        self.graph, self.config = graph, config
        self._reads_events = config.model.name == "TemporalSAGE"

    @property
    @abc.abstractmethod
    def record(self) -> dict[str, Any]:
        """Returns what the model's outputs mean, for a checkpoint."""

    @abc.abstractmethod
    def has(self, split: str) -> bool:
        """Tells whether the graph has this split."""

    @abc.abstractmethod
    def examples(self, split: str) -> Seeds:
        """Returns all examples of a split, with or without labels. A missing split is an error."""

    @abc.abstractmethod
    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        """Returns the training seeds with their sampler, and readies the loss on the device."""

    @abc.abstractmethod
    def count_seeds(self, batch: Any) -> int:
        """Returns the number of seeds in a batch."""

    @abc.abstractmethod
    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        """Returns a loss for each seed of the batch."""

    @abc.abstractmethod
    def outputs(self, seeds: Seeds, scorer: Scorer) -> Tensor:
        """Returns a row for each seed, which `predictions` turns into what users get."""

    @abc.abstractmethod
    def score(self, split: str, scorer: Scorer) -> Score:
        """Returns the model's score on a split, which is the same on all ranks."""

    @abc.abstractmethod
    def baseline(self, split: str, ranks: Ranks) -> float:
        """Returns the score of a plain rule that needs no model."""

    @abc.abstractmethod
    def strong_baselines(self, split: str, ranks: Ranks) -> dict[str, float]:
        """Returns, by name, the scores of what a user would try before a graph neural network."""

    @abc.abstractmethod
    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        """Returns the type whose embeddings a user asks for."""

    def seeds(self, split: str) -> Seeds:
        """Returns the examples of a split that can be trained on or scored."""
        seeds = self.examples(split)
        if self.targets is None or seeds.labels is None:
            return seeds
        if not (is_labelled := self.targets.is_labelled(seeds.labels).numpy()).any():
            raise ValueError(
                f"None of the {len(seeds)} {self.noun} of the {split} split has a label."
            )
        return seeds.where(is_labelled)

    def validate(self, scorer: Scorer) -> Score:
        """Returns the validation score, and may tune what the training seeds cannot teach."""
        return self.score("valid", scorer)

    def top_k(self, sources: Array | str, k: int, scorer: Scorer) -> tuple[Array, Array, Array]:
        """Returns the sources, their best targets and the scores. A split may name the sources."""
        raise ValueError(f"--top-k and top_k need a run on links, but the task is {self.name}.")

    def times(self, node_type: NodeType, nodes: Array, at: int | None = None) -> Array | None:
        """Returns the moments as of which the model answers for those nodes."""
        if self.neighbors.time_attr is None:
            if at is not None:
                raise ValueError(
                    "The run was trained without times, so it cannot answer as of one."
                )
            return None
        return np.full(len(nodes), self._now if at is None else at)

    def predictions(self, out: Tensor) -> Tensor:
        """Returns what users get of the outputs."""
        return out.float() if self.targets is None else self.targets.predictions(out)

    def decoder(self) -> Decoder | None:
        """Returns a new decoder, or None if the model's rows are already the outputs."""
        return None

    def protocol(self) -> str | None:
        """Returns what a reader needs to know to compare the score with others."""
        return None

    @functools.cached_property
    def neighbors(self) -> SamplingOptions:
        """Returns the sampling options, which say which neighbours are drawn."""
        if not (self._reads_events and self._sampling.is_temporal):
            return self._sampling
        names = tuple(name for name in ("node_time", "edge_time") if name in self.training_graph)
        return replace(self._sampling, time_attr=names)

    @functools.cached_property
    def training_graph(self) -> Graph:
        """Returns the graph that training samples from, which has no held-out links."""
        return self._messages(())

    @functools.cached_property
    def scoring_graph(self) -> Graph:
        """Returns the graph that validation and test sample from.

        It may include held-out links and labels, as long as strict times hide each from its own
        seed.
        """
        is_fair = self.config.train.history and self._sampling.strict_time
        return self._messages(SPLITS[1:], by_time=True) if is_fair else self.training_graph

    @functools.cached_property
    def serving_graph(self) -> Graph:
        """Returns the graph for inference, which with `train.history` has all that is held out."""
        return self._messages(SPLITS[1:]) if self.config.train.history else self.training_graph

    def all_times(self, graph: Graph) -> list[Array]:
        """Returns the values of every time attribute of `graph` that sampling uses."""
        source, names = Source(graph), self.neighbors.time_names
        named = [
            found
            for name in names
            for found in source.named("loader.time_attr", name, graph._topology)
        ]
        return [values.to_numpy(attribute.label, attribute.value).ravel() for attribute in named]

    def require_history(self, subject: str, moment: int) -> None:
        """Refuses a moment before all events, which is most likely in another unit."""
        if self._start is not None and moment < self._start:
            raise ValueError(
                f"{subject} is earlier than the store's first time, {self._start}. Give a date "
                "such as 2024-01-31, or a number in the store's unit."
            )

    @functools.cached_property
    def _start(self) -> int | None:
        """Returns the time of the store's first event, if the run uses times."""
        if self.neighbors.time_attr is None:
            return None
        stored = self.all_times(self.serving_graph)
        return min((int(times.min()) for times in stored if len(times)), default=None)

    @functools.cached_property
    def _now(self) -> int:
        """Returns the time just after the graph's latest event."""
        return 1 + max(
            (int(times.max()) for times in self.all_times(self.serving_graph) if len(times)),
            default=0,
        )

    def _add_label_history(self, messages: MessageGraph, splits: tuple[str, ...]) -> None:
        """Gives edges the labels of those splits as `edge_history`."""
        return

    def _messages(self, held_out: tuple[str, ...], *, by_time: bool = False) -> Graph:
        """Returns the graph with the `held_out` splits, reverses and label history added.

        If `by_time`, held-out links that have no time are left out.
        """
        train, names = self.config.train, self._sampling.time_names
        if not (self._reads_events or train.add_reverses or (held_out and self.graph.link_split)):
            return self.graph
        messages = MessageGraph(self.graph)
        for needed in names if by_time else [None]:
            messages.add_held_out(held_out, needed)
        if self._reads_events:
            messages = MessageGraph(messages.build())
            use_standard_time_names(messages.graph, names)
            if not self.config.model.edge_features:
                for store in stores_of(messages.graph._attributes).values():
                    for name in EDGE_INPUTS:
                        store.pop(name, None)
        if train.add_reverses:
            messages.add_reverses()
        if train.label_history:
            self._add_label_history(messages, ("train", *held_out))
        messages.mark_reverses()
        return messages.build()

    def _refuse(self, *keys: str) -> None:
        """Refuses settings that would have no effect."""
        for section, _, name in (key.partition(".") for key in keys):
            settings = getattr(self.config, section)
            if getattr(settings, name) != getattr(type(settings), name):
                raise ValueError(f"{section}.{name} does not apply to the task {self.name}.")


def store_of(data: Any, key: NodeType | EdgeType) -> Any:
    """Returns where a graph or a batch has a type's attributes."""
    return data if key is None else data[key]


def rows_for(out: Any, count: int, width: int) -> Tensor:
    """Returns the model's output, after checking that its shape is `[count, width]`."""
    if not isinstance(out, Tensor) or out.shape != (count, width):
        raise ValueError(
            f"The model must return a row of out_channels for each seed, here {[count, width]}, "
            f"but returned {brief(out)}."
        )
    return out
