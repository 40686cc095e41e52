"""This module loads a run's best model onto a graph, ready for inference."""

import dataclasses
import functools
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GINConv, GINEConv, GraphConv, SAGEConv

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.moments import read_moment
from salient.graph.overlaps import SPLITS
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs
from salient.inference.exact import infer_exact
from salient.inference.job import Job, ProgressCallback
from salient.inference.readout import Request
from salient.inference.sampled import SampledInference, Sampling
from salient.nn import GIN, LightGCN, TemporalSAGE
from salient.pipeline.options import DeviceOptions
from salient.training.config import Config
from salient.training.config_file import flatten
from salient.training.fingerprint import (
    Calling,
    check_fingerprint,
    check_labels,
    split_digest,
    weights_for,
)
from salient.training.identity import count_seen
from salient.training.launch import choose_device
from salient.training.learner import autocast, load_weights
from salient.training.models import build_network
from salient.training.network import Network, model_of
from salient.training.run_folder import RunFolder
from salient.training.tasks.making import make_task
from salient.training.tasks.task import Scorer

_FOR_SAMPLING = (
    *("seed", "loader.feature_cache", "loader.sample_on", "loader.gather_on", "train.capture"),
)
# Inference may change only these, since the others describe the model or how it was trained.
_SETTABLE = (
    *("data.", "device", "model.name", "train.metric", "train.eval_negatives", "train.precision"),
    *("loader.batch_size", "loader.num_workers", *_FOR_SAMPLING),
)


def inference_config(
    folder: RunFolder,
    overrides: Iterable[str],
    exact: bool = False,
    changes: dict[str, Any] | None = None,
) -> Config:
    """Returns the run's config for inference, and refuses overrides that cannot apply to it."""
    # Training's device settings apply only as far as this machine and this fanout allow, unless
    # --set asks for them.
    trained = folder.config()
    offloads = trained.train.capture or trained.loader.sample_on != "host"
    relaxed = {
        "loader.sample_on": "auto" if offloads else "host",
        "loader.gather_on": "host" if trained.loader.gather_on == "host" else None,
        "train.capture": False,
    }
    config = folder.config(overrides, relaxed | (changes or {}))
    saved = flatten(trained) | relaxed
    for key, value in flatten(config).items():
        if value != saved[key] and not key.startswith(_SETTABLE):
            raise ValueError(f"--set cannot change {key} after training, only {list(_SETTABLE)}.")
        if exact and key in _FOR_SAMPLING and value not in (saved[key], None, "host"):
            raise ValueError(f"Exact inference samples nothing, so leave --set {key} out.")
    return config


def answering_checkpoint(folder: RunFolder, *, knows_all: bool) -> dict[str, Any]:
    """Returns the refitted model's checkpoint if `knows_all` and there is one, or else the best.

    A refitted model has trained on all the data, so it cannot be used to score a split.
    """
    is_refitted = knows_all and folder.refitted.is_finished and folder.config().train.refit
    return (folder.refitted if is_refitted else folder).load_checkpoint("best")


class TrainedModel:
    """This applies a checkpoint's model to a graph. A fanout of None asks for exact inference."""

    def __init__(
        self,
        config: Config,
        checkpoint: dict[str, Any],
        graph: Graph,
        ranks: Ranks,
        spill: Path | None = None,
        progress: ProgressCallback | None = None,
        *,
        serves: bool = False,
        knows_all: bool = False,
    ) -> None:
        """Checks that the graph fits the checkpoint, and loads the model.

        With `serves`, it expects many requests, mostly for a few nodes. With `knows_all`, it also
        uses what is held out, and so cannot be scored.
        """
        self._config, self._ranks, self._serves = config, ranks, serves
        self._calling = Calling.recorded_in(checkpoint)
        self._device = choose_device(config.device)
        check_fingerprint(checkpoint, graph)
        self._fingerprint = checkpoint.get("meaning", {})
        self._known = SPLITS if knows_all and config.train.history else SPLITS[:1]
        self.task = make_task(graph, config, checkpoint["task"])
        self.notes = check_labels(checkpoint, self.task)
        with torch.random.fork_rng([]):
            network, self._inputs = build_network(self.task, self._calling.optional_inputs)
        load_weights(network, weights_for(checkpoint, graph))
        self._messages = self.task.serving_graph if knows_all else self.task.scoring_graph
        self._network, self.model, self._decoder = network.eval(), model_of(network), None
        self._standardizes = isinstance(network, Network) and network.standardizer is not None
        (network if self._standardizes else self.model).to(self._device)
        if isinstance(network, Network) and network.decoder is not None:
            self._decoder = network.decoder.to(self._device)
        sizes = config.loader.batch_size, config.loader.num_workers
        self._job = Job.for_model(self.model, ranks, *sizes, spill, progress)
        self._inferences: dict[Any, SampledInference] = {}
        self._lock = threading.Lock()

    @functools.cached_property
    def _graph(self) -> Graph:
        """Returns the graph with the features that the model takes, which may all be in memory."""
        network, graph = self._network, self._messages
        return network.prepared_graph(graph) if isinstance(network, Network) else graph

    @property
    def default_fanout(self) -> list[int]:
        """Returns the fanout with which the run was validated."""
        return self._config.loader.scoring_fanout

    def count_seen(self, split: str) -> int:
        """Counts the seeds of a held-out split that the model may have trained on."""
        if split == "train":
            return 0
        return count_seen(self._fingerprint, self.task, split, split_digest(self.task))

    def moment(self, name: str, value: Any) -> int | None:
        """Returns the argument `name` as a time in the store's unit, or None if it is None."""
        if value is None:
            return None
        moment = read_moment(name, value, self.task.graph._made("time_unit"))
        self.task.require_history(name, moment)
        return moment

    def check_exact(self) -> None:
        """Refuses exact inference for a model that sums over neighbours and saw only samples.

        A sum over all neighbours would be larger than any that the model saw in training.
        """
        sums = isinstance(self.model, GIN) or any(
            isinstance(layer, GINConv | GINEConv | GraphConv | SAGEConv)
            and layer.aggr in ("add", "sum")
            for layer in self.model.modules()
        )
        indexes, fanout = self._messages._topology.indexes.values(), self.default_fanout
        if sums and any(
            0 <= hop < index.degrees().max(initial=0) for hop in fanout for index in indexes
        ):
            raise ValueError(
                f"The model sums over neighbours, and was validated with the fanout {fanout}, so "
                "exact inference would give it sums that it never saw. Leave --exact out."
            )

    @property
    def has_exact(self) -> bool:
        """Tells whether exact inference is possible, which it is not with temporal sampling."""
        return not self.task.neighbors.time_attr

    def scorer(self, fanout: list[int] | None, at: int | None = None) -> Scorer:
        encode = functools.partial(self._infer, fanout)
        return Scorer(encode, self._decoder, self._ranks, self._device, self._known, at)

    def embeddings(
        self, node_type: NodeType, nodes: Array, fanout: list[int] | None, at: int | None = None
    ) -> Tensor:
        """Returns what the decoder reads, or without one the last hidden state."""
        times = self.task.times(node_type, nodes, at)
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
        if fanout is None and self.has_exact and isinstance(self.model, TemporalSAGE | LightGCN):
            fanout = [-1] * self.model.num_layers
        samples_degrees, neighbors = self._calling.samples_degrees, self.task.neighbors
        request = Request(self.model, self._inputs, fanout, embeddings, samples_degrees, neighbors)
        if self._standardizes and fanout is not None and not embeddings:
            # The network standardises each batch, so the whole graph's features need not be read.
            request = dataclasses.replace(request, model=self._network, inputs=Inputs())
        with torch.no_grad(), autocast(self._config.train, self._device):
            if fanout is None:
                return self._infer_exact(request, node_type, nodes)
            with self._lock:
                inference = self._sampled(request)
            is_few = self._serves and len(nodes) <= self._job.batch_size
            compute = inference.few_rows if is_few else inference.rows
            return compute(self._job, node_type, nodes, times)

    def _infer_exact(self, request: Request, node_type: NodeType, nodes: Array) -> Tensor:
        if time_attr := self.task.neighbors.time_attr:
            raise ValueError(
                f"Exact inference would read the future, which the run hides by {time_attr}."
            )
        return infer_exact(self._job, request, self._graph, node_type, nodes)

    def _sampled(self, request: Request) -> SampledInference:
        """Returns the sampled inference for a request.

        Those of the latest fanout are cached, so that the device is set up for them only once.
        """
        key, loader = (tuple(request.num_neighbors), request.embeddings), self._config.loader
        if (inference := self._inferences.get(key)) is None:
            device = loader.options(DeviceOptions, device=self._device)
            sampling = Sampling(self._config.seed, device, capture=self._config.train.capture)
            graph = self._graph if request.model is self.model else self._messages
            kept = {
                other: cached for other, cached in self._inferences.items() if other[0] == key[0]
            }
            inference = SampledInference(request, graph, sampling)
            self._inferences = kept | {key: inference}
        return inference
