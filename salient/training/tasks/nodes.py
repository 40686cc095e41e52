"""Classes or numbers on the nodes of one type."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.features.stored import take_together
from salient.graph import values
from salient.graph.graph import Graph
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.sampling.engine import Engine
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import NodeSeeding, Seeding
from salient.training.config import Config
from salient.training.tasks.metrics import LabelMetric, Score
from salient.training.tasks.targets import Targets
from salient.training.tasks.task import LINK_KEYS, Scorer, Task, rows_for, store_of

_CHECKED_ROWS = 256
_LARGEST_FEATURE = 1e5


class NodeTask(Task):
    noun = "nodes"
    targets: Targets
    metric: LabelMetric

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config)
        fields = dict(record or {})
        self.node_type = fields.pop("node_type", None) or _supervised_type(graph)
        self._class_names = (graph._columns("nodes", self.node_type).get("labels") or {}).get(
            "class_names"
        )
        self.stored_labels = graph._columns("nodes", self.node_type).get("labels")
        if record is None:
            self.targets = Targets.of("y", self.y, config.train.task, self._class_names)
        else:
            self.targets = Targets(**fields)
        self.name, self.out_channels = self.targets.name, self.targets.width
        self._refuse("model.decoder", "train.edge_type", *LINK_KEYS)
        self.baseline_name = self.targets.baseline_name
        self.neighbors = config.loader.neighbors()
        self.metric = self.targets.metric(config.train.metric)

    @property
    def record(self) -> dict[str, Any]:
        return asdict(self.targets) | ({"node_type": self.node_type} if self.node_type else {})

    @property
    def y(self) -> Tensor:
        store, count = self._store, self.graph._topology.num_nodes[self.node_type]
        if "y" not in store:
            raise ValueError(
                "The graph has no labels: it lacks the attribute y. To predict its links, convert "
                "it with --hold-out 0.05,0.1 and set train.task=link."
            )
        y = torch.as_tensor(store.y)
        if y.dim() == 0 or len(y) != count:
            raise ValueError(
                f"y must have a row per node ({count}), but has shape {list(y.shape)}."
            )
        return y

    def nodes(self, part: str) -> Array:
        """Of a split, or `all`."""
        count = self.graph._topology.num_nodes[self.node_type]
        if part == "all":
            return np.arange(count)
        nodes = self.graph.split.get(part)
        if nodes is not None and self.node_type is not None:
            nodes = nodes.get(self.node_type)
        if nodes is None or len(nodes) == 0:
            raise ValueError(
                f"The graph has no {part} split, or an empty one. To make one at random, convert "
                "its tables with --make-split 0.8,0.1,0.1."
                + " For its held-out links, set train.task=link."
                * bool(self.graph.link_split)
            )
        return values.node_ids(f"The {part} split", nodes, count).astype("int64")

    def has_labels(self, nodes: Array) -> bool:
        return "y" in self._store and bool(self.targets.is_labelled(self._y_of(nodes)).any())

    def times(self, node_type: NodeType, nodes: Array) -> Array | None:
        """A loader's `input_time`, which it needs unless the times are the nodes' own."""
        store, time_attr = store_of(self.graph, node_type), self.neighbors.time_attr
        if not time_attr or (time_attr in store and not time_attr.startswith("edge")):
            return None
        if time_attr not in self.graph:
            raise ValueError(
                f"loader.time_attr is {time_attr}, but the graph has no such attribute."
            )
        if "node_time" not in store:
            raise ValueError(
                f"loader.time_attr is {time_attr}, so each seed needs a time of its own, but the "
                "graph has no node_time. Convert it with a column of times among the nodes."
            )
        times: Array = values.to_numpy("node_time", store.node_time)[nodes]
        return times

    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        return self.node_type if named is None else self.graph._topology.node_type(argument, named)

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        nodes, given = self.seeds_of("train"), self.config.train.class_weights
        self._weights = self.targets.class_weights(given, self._y_of(nodes), device)
        engine, times = Engine.of(self.graph, sampling), self.times(self.node_type, nodes)
        return NodeSeeding.of(engine, self.node_type, nodes, times)

    def count_seeds(self, batch: Any) -> int:
        if isinstance(batch, MiniBatch):
            return len(batch.positions)
        return int(store_of(batch, self.node_type).batch_size)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        seeds = store_of(batch, self.node_type)
        out = rows_for(rows_of(forward(batch), self.node_type), seeds.batch_size, self.out_channels)
        return self.losses_of(out, seeds.y[: seeds.batch_size])

    def losses_of(self, out: Tensor, y: Tensor) -> Tensor:
        return self.targets.losses(out, y, self._weights)

    def score(self, part: str, scorer: Scorer) -> Score:
        nodes = self.seeds_of(part)
        outputs = scorer.encode(self.node_type, nodes, self.times(self.node_type, nodes))
        # A score such as ROC AUC cannot be put together from the ranks' scores.
        return scorer.ranks.from_first(lambda: self.judge(nodes, outputs))

    def judge(self, nodes: Array, outputs: Tensor) -> Score:
        return self.targets.judge(self.metric, outputs, self._y_of(nodes), self._class_names)

    def baseline(self, part: str, ranks: Ranks) -> float:
        nodes = self.seeds_of(part)
        constant = self.targets.constant(self._y_of(self.seeds_of("train")))
        return self.judge(nodes, constant.expand(len(nodes), -1)).value

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        nodes = self.nodes("train")[:_CHECKED_ROWS]
        if "x" in self._store and (rows := take_together(self._store.x, nodes)).numel() > 0:
            largest = rows.float().abs().nan_to_num(0).reshape(len(rows), -1).amax(0)
            if largest.max() > _LARGEST_FEATURE:
                yield (
                    f"Column {int(largest.argmax())} of x reaches {float(largest.max()):.2g}, "
                    "which may drown the other features. Convert with --scale standard."
                )
        if self.name == "single_label" and self.config.train.task is None:
            present = len(self.targets.labels(self.y).unique())
            if self.out_channels > max(2 * present, 20):
                yield (
                    f"y makes {self.out_channels:,} classes, of which {present:,} occur. If it "
                    "holds quantities, set train.task=regression."
                )

    @property
    def _store(self) -> Any:
        return store_of(self.graph, self.node_type)

    def _y_of(self, nodes: Array) -> Tensor:
        return self.y[torch.from_numpy(nodes)]

    def seeds_of(self, part: str) -> Array:
        nodes = self.nodes(part)
        labelled: Array = nodes[self.targets.is_labelled(self._y_of(nodes)).numpy()]
        if len(labelled) == 0:
            raise ValueError(f"None of the {len(nodes)} nodes of the {part} split has a label.")
        return labelled


def _supervised_type(graph: Graph) -> NodeType:
    if not graph._topology.is_hetero:
        return None
    types: list[str] = list(graph.split.get("train", ()))
    if len(types) != 1:
        raise ValueError(
            f"The train split must lie on one node type, but lies on {types}. To predict links, "
            "convert the graph with --hold-out 0.05,0.1 and set train.task=link."
        )
    return types[0]
