"""A run's best model on a graph, ready to apply."""

import functools
import json
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.exact import infer_exact
from salient.inference.job import Job, Progress
from salient.inference.readout import DEFAULT_FANOUT, Request
from salient.inference.sampled import SampledInference, Sampling
from salient.nn import GIN
from salient.pipeline.options import DeviceOptions
from salient.training.config import Config
from salient.training.config_file import flatten
from salient.training.launch import choose_device
from salient.training.learner import autocast, load_weights
from salient.training.meaning import Calling, check_labels, check_meaning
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
        *,
        serves: bool = False,
    ) -> None:
        """One that `serves` is asked often, and mostly about a few nodes."""
        self._config, self._ranks, self._serves = config, ranks, serves
        self._calling = Calling.recorded_in(checkpoint)
        self._device = choose_device(config.device)
        self.cautions = check_meaning(checkpoint, graph)
        self.task = make_task(graph, config, checkpoint["task"])
        self.cautions += check_labels(checkpoint, self.task)
        with torch.random.fork_rng([]):
            network, self._inputs = build_network(self.task, self._calling.optional_inputs)
        load_weights(network, checkpoint["model"])
        self.model, self._graph, self._decoder = model_of(network).to(self._device), graph, None
        if isinstance(network, Network):
            self._graph = network.with_embeddings(graph)
            self._decoder = network.decoder and network.decoder.to(self._device)
        self.model.eval()
        sizes = config.loader.batch_size, config.loader.num_workers
        self._job = Job.for_model(self.model, ranks, *sizes, spill, progress)
        self._inferences: dict[Any, SampledInference] = {}
        self._lock = threading.Lock()

    @property
    def default_fanout(self) -> list[int]:
        scored = self._config.loader.scoring_fanout
        is_kept = isinstance(self.model, GIN) or self._decoder is not None
        return scored if is_kept else [DEFAULT_FANOUT] * len(scored)

    @property
    def has_exact(self) -> bool:
        return not self.task.neighbors.time_attr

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
        samples_degrees, neighbors = self._calling.samples_degrees, self.task.neighbors
        request = Request(self.model, self._inputs, fanout, embeddings, samples_degrees, neighbors)
        with torch.no_grad(), autocast(self._config.train, self._device):
            if fanout is None:
                return self._infer_exact(request, node_type, nodes)
            with self._lock:
                inference = self._sampled(request)
            is_few = self._serves and len(nodes) <= self._job.batch_size
            return (inference.few_rows if is_few else inference.rows)(
                self._job, node_type, nodes, times
            )

    def _infer_exact(self, request: Request, node_type: NodeType, nodes: Array) -> Tensor:
        if time_attr := self.task.neighbors.time_attr:
            raise ValueError(
                f"Exact inference would read the future, which the run hides by {time_attr}."
            )
        return infer_exact(self._job, request, self._graph, node_type, nodes)

    def _sampled(self, request: Request) -> SampledInference:
        """Those of one fanout are kept, so that the device is set up for them only once."""
        key, loader = (tuple(request.num_neighbors), request.embeddings), self._config.loader
        if (inference := self._inferences.get(key)) is None:
            device = loader.options(DeviceOptions, device=self._device)
            sampling = Sampling(self._config.seed, device, capture=self._config.train.capture)
            kept = {other: kept for other, kept in self._inferences.items() if other[0] == key[0]}
            inference = SampledInference(request, self._graph, sampling)
            self._inferences = kept | {key: inference}
        return inference
