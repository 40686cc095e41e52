"""This module chooses the settings that a config leaves unset, by looking at the graph.

docs/training.md lists the rules.
"""

import math
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from salient.convert.ogb import registry
from salient.graph.graph import Graph
from salient.graph.topology import ends
from salient.training.config import Config
from salient.training.standardizing import has_unscaled_features
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.making import has_node_labels, make_task
from salient.training.tasks.messages import is_undirected
from salient.training.tasks.metrics import METRICS
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.seed_links import SeedLinks
from salient.training.tasks.task import LINK_KEYS, Task, store_of

_TIMES = ("node_time", "edge_time", "time")
_LATEST_EVENTS = 32
_RARE, _MOST_HISTORY_CLASSES, _FEWEST_TARGETS_FOR_LISTS = 1 / 3, 64, 100


class ChosenSettings(NamedTuple):
    """These settings were chosen together, for a reason that is printed for the user."""

    settings: dict[str, Any]
    reason: str

    def __str__(self) -> str:
        named = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"Chose {named}, since {self.reason}."


def choose_settings(config: Config, graph: Graph) -> tuple[Config, list[ChosenSettings]]:
    """Returns the config with every setting decided, and the choices to report to the user."""
    if not config.unset:
        return config, []
    chooser = _Chooser(config, graph)
    chooser.run()
    return chooser.config.settled(), chooser.choices


class _Chooser:
    """This applies the rules in order, so that a later rule sees what earlier ones chose."""

    def __init__(self, config: Config, graph: Graph) -> None:
        self.config, self._graph = config, graph
        self.choices: list[ChosenSettings] = []

    def run(self) -> None:
        if self.config.model.name == "SAGERI":
            self._set(None, {"model.dropout": 0.1})
        if self._graph._made("source") in registry.NAMES:  # OGB datasets keep OGB's protocol.
            return
        if "train.task" in self.config.unset and self._is_about_edge_labels():
            self._set("the edges have labels", {"train.task": "edge_label"})
        self._choose_times(make_task(self._graph, self.config))
        task = make_task(self._graph, self.config)
        self._choose_scoring(task)
        self._choose_model(task)
        self._choose_reverses(task)
        if self.config.model.name == "TemporalSAGE":
            self._set(None, {"model.standardize": True})
        elif "model.standardize" in self.config.unset and has_unscaled_features(task):
            self._set("some features are far from unit scale", {"model.standardize": True})

    def _set(self, reason: str | None, settings: dict[str, Any]) -> None:
        """Applies those of the settings that are still unset.

        A choice without a reason is not printed, so only the run's config.yaml shows it.
        """
        chosen = {key: value for key, value in settings.items() if key in self.config.unset}
        self.config = self.config.but(chosen)
        if chosen and reason is not None:
            self.choices.append(ChosenSettings(chosen, reason))

    def _is_about_edge_labels(self) -> bool:
        """Tells whether the task should be `edge_label`.

        It should not if the config has a setting that only the task `link` takes.
        """
        graph, train = self._graph, self.config.train
        if has_node_labels(graph) or "edge_label" not in graph:
            return False
        is_default = all(
            attrgetter(key)(self.config) == attrgetter(key)(Config()) for key in LINK_KEYS
        )
        is_labelled = (
            SeedLinks(graph, train.edge_type, "").attribute("train", "edge_label") is not None
        )
        return is_default and is_labelled and train.metric in (None, *METRICS)

    def _choose_times(self, task: Task) -> None:
        """Turns on temporal sampling if the graph has times."""
        graph, given = self._graph, self.config.loader.time_attr
        names = [name for name in _TIMES if name in graph]
        if isinstance(task, EdgeTask):
            named = list(task.links.type) if task.links.type else None
            self._set(None, {"train.edge_type": named, "train.history": True})
            names = names if task.links.time_attr else []
        # Filtering by only one time attribute would leak the future through the others.
        if given in names and len(names) > 1:
            self.config = self.config.but({"loader.time_attr": ",".join(names)})
        if names and given is None:
            settings = {"loader.time_attr": ",".join(names), "loader.strict_time": True}
            self._set("a seed may see only what came strictly before it", settings)
        if self.config.loader.time_attr:
            self._set(None, {"loader.strict_time": True, "train.history": True})

    def _choose_scoring(self, task: Task) -> None:
        """Chooses the metric, and for regression also the loss."""
        targets = task.targets
        if targets is None:
            sizes = [self._graph._topology.num_nodes[key] for key in task.seed_types]
            has_default_negatives = self.config.train.eval_negatives is None
            recommends = len(set(task.seed_types)) > 1 and sizes[1] > _FEWEST_TARGETS_FOR_LISTS
            if recommends and has_default_negatives and _has_new_links(task):
                self._set(
                    "links join two types, as in recommendation", {"train.metric": "recall@20"}
                )
        elif targets.name == "regression":
            self._set(
                "the labels are quantities", {"train.metric": "mae", "train.standardize": True}
            )
            self._set(None, {"train.loss": "mae" if self.config.train.metric == "mae" else "mse"})
        elif targets.name == "single_label" and (y := task.seeds("train").labels) is not None:
            counts = torch.bincount(targets.labels(y))
            if (minority := 1 - float(counts.max() / counts.sum())) < _RARE:
                metric = "roc_auc" if targets.width == 2 else "macro_f1"
                self._set(
                    f"one class has {1 - minority:.0%} of the labels", {"train.metric": metric}
                )

    def _choose_model(self, task: Task) -> None:
        """Chooses the model, and the hyperparameters that suit it."""
        graph, config = self._graph, self.config
        has_edge_inputs = "edge_attr" in graph or (
            "edge_weight" in graph and not config.loader.weight_attr
        )
        if has_edge_inputs:
            self._set(None, {"model.edge_features": True})
        has_edge_inputs = has_edge_inputs and self.config.model.edge_features
        is_timed = bool(config.loader.time_attr)
        recommends = task.targets is None and len(set(task.seed_types)) > 1
        has_x = any("x" in store_of(graph, key) for key in task.seed_types)
        # A config that sets model.args or train.capture was written for the default model.
        may_choose = "model.name" in config.unset and not (
            config.model.args or config.train.capture
        )
        if (
            may_choose
            and task.targets is None
            and not (has_x or has_edge_inputs)
            and (recommends or not is_timed)
        ):
            self._set("the links have no features", {"model.name": "LightGCN"})
        elif may_choose and (is_timed or has_edge_inputs):
            reason = "the graph has times" if is_timed else "the edges have features"
            self._set(reason, {"model.name": "TemporalSAGE"})
        name, count = self.config.model.name, len(task.seeds("train"))
        if name == "TemporalSAGE":
            self._tune_temporal_sage(task, count)
        elif name == "LightGCN":
            self._tune_light_gcn(count)
        is_top_k_metric = str(self.config.train.metric).startswith(("recall", "ndcg"))
        if recommends and is_top_k_metric and name in ("LightGCN", "TemporalSAGE"):
            self._set("a user's own items tell which others fit", {"model.item_knn": True})

    def _tune_temporal_sage(self, task: Task, count: int) -> None:
        config, is_timed = self.config, bool(self.config.loader.time_attr)
        batch_size = 128 if count < 50_000 else 512
        settings = {"model.hidden_channels": 64, "model.dropout": 0.1, "train.schedule": "cosine"}
        settings |= {"loader.fanout": self._event_fanout(task), "loader.batch_size": batch_size}
        settings["train.epochs"] = _epochs(count, batch_size, steps=500, most=30)
        settings["train.learning_rate"] = 0.003 if count < 5000 else 0.001
        if is_timed and config.loader.weight_attr is None:
            settings["loader.temporal_strategy"] = "last"
        if task.targets is not None and is_timed:  # Embeddings would learn each node's future.
            settings["model.embed"] = False
        self._set("they suit TemporalSAGE on this many seeds", settings)
        has_times = (
            task.has_timed_labels if isinstance(task, NodeTask) else "edge_time" in self._graph
        )
        is_small = task.targets is not None and task.targets.width <= _MOST_HISTORY_CLASSES
        if is_small and is_timed and has_times and self.config.loader.strict_time:
            reason = "a label is taken to be known just after its time (see train.label_delay)"
            self._set(reason, {"train.label_history": True})

    def _event_fanout(self, task: Task) -> list[int]:
        """Returns the fanout for TemporalSAGE.

        The fewer neighbours the seeds have, as an order has one customer, the wider the second hop
        is. Among several node types a third hop follows, since the second often ends at a row that
        a key names, such as a team, whose own latest events are what describes it.
        """
        if len(task.seed_types) == 2:
            return [_LATEST_EVENTS]
        topology = self._graph._topology
        is_relational = len(topology.num_nodes) > 1
        latest = _LATEST_EVENTS // 2 if is_relational else _LATEST_EVENTS
        degrees = topology.in_degrees(task.seed_types[0], task.seeds("train").nodes[0])
        sampled = max(float(np.minimum(degrees, latest).mean()), 1)
        second_hop = int(np.clip(2 * latest // sampled, 2, _LATEST_EVENTS))
        return [latest, second_hop, 2] if is_relational else [latest, second_hop]

    def _tune_light_gcn(self, count: int) -> None:
        is_timed, batch_size = bool(self.config.loader.time_attr), 1024
        settings: dict[str, Any] = {
            "model.hidden_channels": 64,
            "model.dropout": 0.0,
            "train.learning_rate": 0.02,
        }
        settings |= {
            "loader.fanout": [32] if is_timed else [20, 10],
            "loader.batch_size": batch_size,
        }
        settings["train.epochs"] = _epochs(count, batch_size, steps=600, most=20)
        if self.config.train.num_negatives == 1 and self.config.loader.batch_size > 1:
            settings["train.negatives"] = "in_batch"
        if is_timed and self.config.loader.weight_attr is None:
            settings["loader.temporal_strategy"] = "last"
        self._set("they suit LightGCN on this many links", settings)

    def _choose_reverses(self, task: Task) -> None:
        """Adds reverse edges if the seeds would otherwise miss the messages that matter."""
        topology, seeds = self._graph._topology, task.seeds("train")
        if isinstance(task, EdgeTask):
            key = task.links.type
            lacks_reverses = not (
                topology.opposites(key)
                if len(set(task.seed_types)) > 1
                else is_undirected(self._graph, key)
            )
            is_needed = len(set(task.seed_types)) > 1 or self.config.model.name in (
                "LightGCN",
                "TemporalSAGE",
            )
            if lacks_reverses and is_needed:
                self._set("a source would not see its own links", {"train.add_reverses": True})
            return
        node_type, nodes = task.seed_types[0], seeds.nodes[0]
        unreached = nodes[topology.in_degrees(node_type, nodes) == 0]
        if 2 * len(unreached) > len(nodes):
            leaving = [
                index.sources
                for key, index in topology.indexes.items()
                if ends(key)[0] == node_type
            ]
            if any(np.isin(unreached, sources).any() for sources in leaving):
                self._set(
                    "edges leave most labelled nodes, but none reaches them",
                    {"train.add_reverses": True},
                )


def _has_new_links(task: Any) -> bool:
    """Tells whether most validation links are new, and not repeats of training links.

    Top-k lists hold only new links, so they cannot judge links that mostly repeat.
    """
    if not task.has("valid"):
        return True
    return bool(task.links.index.has_links(*task.links.links("valid")).mean() < 0.5)


def _epochs(count: int, batch_size: int, *, steps: int, most: int) -> int:
    """Returns the number of epochs that take about `steps` steps, from 3 up to `most`."""
    return max(3, min(most, round(steps / math.ceil(count / batch_size))))
