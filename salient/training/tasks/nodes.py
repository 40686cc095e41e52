"""This module defines the task of predicting classes or numbers on nodes."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.minibatch import MiniBatch
from salient.graph.overlaps import SPLITS, refuse_shared_nodes
from salient.graph.topology import NodeType, title_of
from salient.inference.calling import rows_of
from salient.sampling.engine import Engine
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import NodeSeeding, Seeding
from salient.training.config import Config
from salient.training.tasks.labelled import LabelledTask
from salient.training.tasks.messages import HISTORY, EdgeList, MessageGraph
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.targets import Targets
from salient.training.tasks.task import LINK_KEYS, Scorer, rows_for, store_of


class NodeTask(LabelledTask):
    """This task predicts the labels of one node type, given as `y` or as a table of examples."""

    noun = "nodes"

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config)
        fields = dict(record or {})
        named = fields.pop("node_type", None) or config.train.node_type
        self.node_type = (
            graph._topology.node_type("train.node_type", named) if named else _labelled_type(graph)
        )
        self.seed_types, self._store = (self.node_type,), store_of(graph, self.node_type)
        self.stored_labels = graph._columns("nodes", self.node_type).get("labels")
        self._sampling = config.loader.neighbors()
        self._adopt(self._read_targets() if record is None else Targets(**fields))
        self.name, self.out_channels = self.targets.name, self.targets.width
        self._refuse("model.decoder", "train.edge_type", *LINK_KEYS)

    @property
    def record(self) -> dict[str, Any]:
        return asdict(self.targets) | ({"node_type": self.node_type} if self.node_type else {})

    @property
    def has_timed_labels(self) -> bool:
        known = self._of_split(self.graph.split_attributes, "train") or {}
        return "time" in known or self._own_times() is not None

    def has(self, split: str) -> bool:
        nodes = self._of_split(self.graph.split, split)
        has_any = any(self._of_split(self.graph.split, name) is not None for name in SPLITS)
        return (nodes is not None and len(nodes) > 0) or (split == "train" and not has_any)

    def examples(self, split: str) -> Seeds:
        seeds = self._stored(split)
        if self._sampling.is_temporal and seeds.times is not None:
            return seeds
        return replace(seeds, times=self.times(self.node_type, seeds.nodes[0]))

    def seeds(self, split: str) -> Seeds:
        if (seeds := super().seeds(split)).labels is None:
            raise ValueError(_NO_LABELS)
        return seeds

    def times(self, node_type: NodeType, nodes: Array, at: int | None = None) -> Array | None:
        """Returns the times as of which the model answers for these nodes.

        A node of the labelled type that has a time is answered as of that time at the latest. That
        is how it was trained, and afterwards its own label would be history.
        """
        is_own = node_type == self.node_type and not self.graph.split_attributes
        if is_own and (times := self._own_times()) is not None:
            return np.asarray(times[nodes] if at is None else np.minimum(times[nodes], at))
        return super().times(node_type, nodes, at)

    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        return self.node_type if named is None else self.graph._topology.node_type(argument, named)

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        seeds: Any = self.seeds("train")
        self._weights = self.targets.class_weights(
            self.config.train.class_weights, seeds.labels, device
        )
        self._labels = seeds.labels.to(device) if self.graph.split_attributes else None
        engine = Engine.of(self.training_graph, sampling)
        return NodeSeeding.of(engine, self.node_type, seeds.nodes[0], seeds.times)

    def count_seeds(self, batch: Any) -> int:
        if isinstance(batch, MiniBatch):
            return len(batch.positions)
        return int(store_of(batch, self.node_type).batch_size)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        seeds = store_of(batch, self.node_type)
        out = rows_for(rows_of(forward(batch), self.node_type), seeds.batch_size, self.out_channels)
        y = seeds.y[: seeds.batch_size] if self._labels is None else self._labels[seeds.input_id]
        return self.losses_of(out, y)

    def losses_of(self, out: Tensor, y: Tensor) -> Tensor:
        return self.targets.losses(out, y, self._weights)

    def outputs(self, seeds: Seeds, scorer: Scorer) -> Tensor:
        return scorer.encode(self.node_type, seeds.nodes[0], seeds.times)

    def _add_label_history(self, messages: MessageGraph, splits: tuple[str, ...]) -> None:
        """Adds each label as a timed self-loop, which a seed of that same time cannot see."""
        key = (self.node_type, "had_label", self.node_type) if self.node_type else None
        empty_attributes = {"edge_time": torch.empty(0, dtype=torch.int64)}
        empty_attributes[HISTORY] = torch.empty(0, self.targets.width + 1)
        messages.append(key, EdgeList(np.empty((2, 0), np.int64), empty_attributes))
        for seeds in map(self._stored, filter(self.has, splits)):
            if seeds.labels is None or seeds.times is None:
                continue
            history = self.targets.as_history(seeds.labels, self._class_names)
            times = torch.from_numpy(seeds.times + self.config.train.label_delay)
            loops = EdgeList(seeds.nodes.repeat(2, 0), {"edge_time": times, HISTORY: history})
            messages.append(key, loops.where(history[:, -1].bool().numpy()))

    def _stored(self, split: str) -> Seeds:
        """Returns the examples with the times that the store gives them, if any."""
        count = self.graph._topology.num_nodes[self.node_type]
        if split != "all" and not self.has(split):
            links = " For its held-out links, set train.task=link." if self.graph.link_split else ""
            raise ValueError(
                f"The graph has no {split} split, or an empty one. To make one, convert its tables "
                f"with --make-split 0.8,0.1,0.1.{links}"
            )
        given = self._of_split(self.graph.split, split)
        nodes = (
            np.arange(count)
            if given is None
            else values.node_ids(f"The {split} split", given, count)
        )
        nodes, own_times = nodes.astype(np.int64), self._own_times()
        known = self._of_split(self.graph.split_attributes, split) or {}
        if "y" in known:
            y = torch.as_tensor(known["y"])
        elif self.graph.split_attributes or "y" not in self._store:
            return Seeds(nodes[None])
        else:
            y = self._y()[torch.from_numpy(nodes)]
        if "time" in known:
            times = values.times("time", known["time"], len(nodes), "seed")
            return Seeds(nodes[None], times, y, stored_times=torch.as_tensor(known["time"]))
        return Seeds(nodes[None], None if own_times is None else own_times[nodes], y)

    def _read_targets(self) -> Targets:
        splits = {name: self._stored(name) for name in SPLITS if name == "train" or self.has(name)}
        labels = [seeds.labels for seeds in splits.values() if seeds.labels is not None]
        if not labels:
            raise ValueError(_NO_LABELS)
        seeds = {name: (stored.nodes[0], {"time": stored.times}) for name, stored in splits.items()}
        refuse_shared_nodes(title_of(self.node_type), seeds)
        y = torch.cat(labels) if self.graph.split_attributes else self._y()
        train = self.config.train
        return Targets.of("y", y, train.task, self._class_names).fitted(labels[0], train)

    def _y(self) -> Tensor:
        y, count = torch.as_tensor(self._store.y), self.graph._topology.num_nodes[self.node_type]
        if y.dim() == 0 or len(y) != count:
            raise ValueError(
                f"y must have a row per node ({count}), but has shape {list(y.shape)}."
            )
        return y

    def _own_times(self) -> Array | None:
        """Returns the time of each node of the labelled type, or None if sampling uses none."""
        count = self.graph._topology.num_nodes[self.node_type]
        names = list(self._sampling.time_names)
        if self._sampling.is_temporal:
            names.append("node_time")
        for name in names:
            if (
                name in self._store
                and not name.startswith("edge")
                and len(self._store[name]) == count
            ):
                return values.times(name, self._store[name], count, "node")
        return None

    def _of_split(self, by_split: dict[str, Any], split: str) -> Any:
        """Returns the labelled node type's entry for a split, or None if there is none."""
        entry = by_split.get(split)
        return entry if entry is None or self.node_type is None else entry.get(self.node_type)


_NO_LABELS = (
    "The graph has no labels: it lacks the attribute y. To predict its links, convert it with "
    "--hold-out 0.05,0.1 and set train.task=link."
)


def _labelled_type(graph: Graph) -> NodeType:
    if not graph._topology.is_hetero:
        return None
    types: list[str] = list(graph.split_attributes.get("train") or graph.split.get("train", ()))
    types = types or [str(key) for key in graph._topology.num_nodes if "y" in graph[key]]
    if not types:
        raise ValueError(_NO_LABELS)
    if len(types) > 1:
        raise ValueError(f"The node types {types} all have labels. Name one as train.node_type.")
    return types[0]
