"""A run's best model on a graph, ready to apply."""

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.api import DEFAULT_FANOUT, infer
from salient.inference.job import Progress
from salient.inference.layers import supports_exact
from salient.inference.on_demand import OnDemand
from salient.nn import GIN
from salient.nn.hetero import HeteroModel
from salient.training.config import Config
from salient.training.config_file import flatten
from salient.training.launch import choose_device
from salient.training.learner import autocast, load_weights
from salient.training.meaning import check_labels, check_meaning
from salient.training.models import build_network
from salient.training.network import Network, model_of
from salient.training.run_folder import RunFolder
from salient.training.tasks.choosing import make_task
from salient.training.tasks.task import Scorer

# The other settings describe the model, or how it was trained.
_FOR_SAMPLING = (
    *("seed", "loader.feature_cache", "loader.sample_on", "loader.gather_on", "train.capture"),
)
_SETTABLE = (
    *("data.", "device", "model.name", "train.metric", "train.eval_negatives", "train.precision"),
    *("loader.batch_size", "loader.num_workers", *_FOR_SAMPLING),
)


def inference_config(folder: RunFolder, overrides: Iterable[str], exact: bool = False) -> Config:
    # What made training fast holds as far as this machine and this fanout allow. --set insists.
    trained = folder.config()
    offloads = trained.train.capture or trained.loader.sample_on != "host"
    relaxed = {
        "loader.sample_on": "auto" if offloads else "host",
        "loader.gather_on": "host" if trained.loader.gather_on == "host" else None,
        "train.capture": False,
    }
    config = folder.config(
        [*(f"{key}={json.dumps(value)}" for key, value in relaxed.items()), *overrides]
    )
    saved = flatten(trained) | relaxed
    for key, value in flatten(config).items():
        if value != saved[key] and not key.startswith(_SETTABLE):
            raise ValueError(f"--set cannot change {key} after training, only {list(_SETTABLE)}.")
        if exact and key in _FOR_SAMPLING and value not in (saved[key], None, "host"):
            raise ValueError(f"Exact inference samples nothing, so leave --set {key} out.")
    return config


class TrainedModel:
    """A fanout of None stands for exact inference."""

    def __init__(
        self,
        config: Config,
        checkpoint: dict[str, Any],
        graph: Graph,
        ranks: Ranks,
        spill: Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._config, self._ranks = config, ranks
        self._device = choose_device(config.device)
        self.cautions = check_meaning(checkpoint, graph)
        self.task = make_task(graph, config, checkpoint["task"])
        self.cautions += check_labels(checkpoint, self.task)
        with torch.random.fork_rng([]):
            network = build_network(self.task)
        load_weights(network, checkpoint["model"])
        self.model, self._graph, self._decoder = model_of(network).to(self._device), graph, None
        if isinstance(network, Network):
            self._graph = network.with_embeddings(graph)
            self._decoder = network.decoder and network.decoder.to(self._device)
        self.model.eval()
        self._options: dict[str, Any] = {
            "shard": ranks.count > 1,
            "spill": spill,
            "progress": progress,
        }

    @property
    def default_fanout(self) -> list[int]:
        scored = self._config.loader.scoring_fanout
        is_kept = isinstance(self.model, GIN) or self._decoder is not None
        return scored if is_kept else [DEFAULT_FANOUT] * len(scored)

    @property
    def has_exact(self) -> bool:
        is_covered = isinstance(self.model, HeteroModel) or not self._graph._topology.is_hetero
        return is_covered and supports_exact(self.model) and not self.task.eligibility["time_attr"]

    def scorer(self, fanout: list[int] | None) -> Scorer:
        encode = functools.partial(self._infer, fanout)
        return Scorer(encode, self._decoder, self._ranks, self._device)

    def outputs(self, node_type: NodeType, nodes: Array, fanout: list[int] | None) -> Tensor:
        return self._infer(fanout, node_type, nodes, self.task.times(node_type, nodes))

    def embeddings(self, node_type: NodeType, nodes: Array, fanout: list[int] | None) -> Tensor:
        """What the decoder reads, or without one the last hidden state."""
        times = self.task.times(node_type, nodes)
        return self._infer(fanout, node_type, nodes, times, embeddings=self._decoder is None)

    def _infer(
        self,
        fanout: list[int] | None,
        node_type: NodeType,
        nodes: Array,
        times: Array | None,
        *,
        embeddings: bool = False,
    ) -> Tensor:
        loader = self._config.loader
        sampling: dict[str, Any] = {
            "seed": self._config.seed,
            "feature_cache": loader.feature_cache,
            "sample_on": loader.sample_on,
            "capture": self._config.train.capture,
            "gather_on": loader.gather_on,
            "input_time": times,
            **self.task.eligibility,
        }
        if fanout is None and (time_attr := sampling["time_attr"]):
            raise ValueError(
                f"Exact inference would read the future, which the run hides by {time_attr}."
            )
        options: dict[str, Any] = {"exact": True} if fanout is None else sampling
        with autocast(self._config.train, self._device):
            return infer(
                self.model,
                self._graph,
                fanout,
                nodes if node_type is None else (node_type, nodes),
                embeddings=embeddings,
                batch_size=loader.batch_size,
                num_workers=loader.num_workers,
                **options | self._options,
            )


class ServedModel(TrainedModel):
    """For one process that asks often about few nodes."""

    @functools.cached_property
    def _on_demand(self) -> Callable[..., OnDemand]:
        options = {"seed": self._config.seed, **self.task.eligibility}
        return functools.cache(
            functools.partial(OnDemand, self.model, self._graph, self.default_fanout, **options)
        )

    def _infer(
        self,
        fanout: list[int] | None,
        node_type: NodeType,
        nodes: Array,
        times: Array | None,
        *,
        embeddings: bool = False,
    ) -> Tensor:
        if fanout != self.default_fanout or len(nodes) > self._config.loader.batch_size:
            return super()._infer(fanout, node_type, nodes, times, embeddings=embeddings)
        apply = self._on_demand(node_type, embeddings=embeddings, has_times=times is not None)
        with autocast(self._config.train, self._device):
            return apply(nodes, times)
