"""This module has the training loop, which is the same on one process and on every rank."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.overlaps import SPLITS
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs
from salient.inference.feeding import coverage_with, source_for
from salient.inference.job import Job, evaluating
from salient.inference.readout import Request, plan_readout
from salient.inference.sampled import SampledInference, Sampling
from salient.loader.source import BatchSource
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions, count_workers
from salient.training import randomness
from salient.training.capturing import CapturedSteps
from salient.training.choosing import choose_settings
from salient.training.config import Config
from salient.training.fingerprint import (
    Calling,
    check_fingerprint,
    check_labels,
    feature_names,
    graph_fingerprint,
    label_form,
    split_digest,
    weights_for,
)
from salient.training.history import EpochResult, History, Tally
from salient.training.identity import count_seen, held_out_digest, seen_in_training
from salient.training.launch import choose_device
from salient.training.learner import Learner, autocast, load_weights
from salient.training.meter import Meter
from salient.training.models import build_network
from salient.training.network import Network, model_of
from salient.training.probing import reads_node_numbers
from salient.training.stopping import StoppedError, StopVote
from salient.training.tasks.making import make_task
from salient.training.tasks.metrics import Score
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.task import Scorer, rows_for


def _ignore(*_: Any) -> None:
    pass


@dataclass(frozen=True)
class Hooks:
    """The trainer calls these functions while it runs."""

    wants_stop: Callable[[], bool] = lambda: False
    """This is called at every step. If it is true on any rank, all stop within three steps."""
    save: Callable[[dict[str, Any]], None] = _ignore
    """This is called with each checkpoint, on the first rank."""
    progress: Callable[[str, int, int], None] = _ignore
    """This is called with the name of a pass, its finished steps and its total steps."""
    report: Callable[[EpochResult], None] = _ignore
    """This is called with the result of each epoch."""


class Trainer:
    """This trains a model on a graph, validates it after each epoch, and tests the best one."""

    def __init__(
        self, graph: Graph, config: Config, ranks: Ranks, calling: Calling | None = None
    ) -> None:
        """Builds the task, the model and the loaders. A resumed run passes its saved `calling`."""
        config, self.choices = choose_settings(config, graph)
        self.config = config
        self._ranks = ranks
        self.device = choose_device(config.device)
        self.task = task = make_task(graph, config)
        # The seeds are read before the model is built, since their errors are more helpful.
        self.seed_counts = {
            split: len(task.seeds(split)) for split in SPLITS if split == "train" or task.has(split)
        }
        torch.manual_seed(config.seed)
        # On a CPU, the host holds the weights, their gradients and Adam's two averages.
        copies = 4 if self.device.type == "cpu" else 1
        optional = None if calling is None else calling.optional_inputs
        network, inputs = build_network(task, optional, host_copies=copies)
        if isinstance(network, Network) and network.standardizer is not None:
            network.standardizer.fit(task)
        self._inputs = Inputs() if isinstance(network, Network) else inputs
        self._fanout = config.loader.fanout
        if any(map(torch.nn.parameter.is_lazy, network.parameters())):
            self._shape_lazy_layers(network)
        self.learner = Learner(network, config.train, self.device, ranks)
        self._forward = self.learner.forward
        if not isinstance(network, Network):
            self._forward = functools.partial(inputs.seed_rows, self.learner.forward)
        if calling is None or calling.samples_degrees:
            self._fanout = self._fanout_with_degrees(network)
        calling = Calling(inputs.optional, len(self._fanout) > len(config.loader.fanout))
        self.training_loader = self._training_loader(network)
        self.coverage = coverage_with(_feature_consumer(network), self.training_loader)
        self._scoring = self._scoring_inference(network, calling)
        self._scoring_job = Job.for_model(
            network, ranks, config.loader.batch_size, config.loader.num_workers
        )
        self._fingerprint: dict[str, Any] = graph_fingerprint(graph, network) | {
            "calling": calling._asdict(),
            "labels": label_form(task),
            "split": split_digest(task),
            "held_out": held_out_digest(task),
            "seen": seen_in_training(task),
        }
        if reads_node_numbers(network, inputs, lambda: self._first_batch(network)):
            self._fingerprint["embedded"] = list(graph._topology.num_nodes)
        self._captured = None
        if config.train.capture and isinstance(task, NodeTask):
            if graph.split_attributes:
                raise ValueError(
                    "train.capture needs the labels as y, but they are a table of examples."
                )
            self._captured = CapturedSteps(self.training_loader, self.learner, task.losses_of)
        self.history = History()
        self._best_weights: dict[str, Any] = {}
        self._resumed_generators: dict[str, Tensor] = {}
        self._hooks = Hooks()
        self.test_score: Score | None = None
        self.was_stopped = False

    @property
    def training_batches(self) -> Any:
        """Returns the iterable of the batches that `step` takes."""
        return self.training_loader if self._captured is None else self._captured.batches

    def baselines(self) -> dict[str, float]:
        """Returns the baseline's score on each held-out split.

        This also refuses, before any training, a split on which the metric means nothing.
        """
        held_out = [split for split in self.seed_counts if split != "train"]
        return {split: self.task.baseline(split, self._ranks) for split in held_out}

    def run(self, hooks: Hooks) -> float | None:
        """Trains, and returns the best epoch's test score.

        Returns None if there is no test split, or if the run `was_stopped`.
        """
        self._hooks = hooks
        try:
            self._run_epochs()
            self.learner.model.load_state_dict(self._best_weights)
            self.test_score = self._score("test") if "test" in self.seed_counts else None
            return None if self.test_score is None else self.test_score.value
        except StoppedError:
            self.was_stopped = True
            return None
        finally:
            if self._captured is not None:
                self._captured.batches.release()

    @property
    def has_stalled(self) -> bool:
        """Tells whether `train.patience` epochs have passed without a better score."""
        patience, history = self.config.train.patience, self.history
        return patience is not None and len(history.epochs) - history.best_epoch >= patience

    def start_from(self, best: dict[str, Any]) -> None:
        """Loads only the weights of another run, unless they may have trained on held-out seeds."""
        task, earlier = self.task, best.get("meaning", {})
        check_fingerprint(best, task.graph)
        self._check_task(best, "train.warm_start")
        for split in list(self.seed_counts)[1:]:
            if count := count_seen(earlier, task, split, self._fingerprint["split"]):
                raise ValueError(
                    f"The run of train.warm_start may have trained on {count:,} {task.noun} of "
                    f"this graph's {split} split. Keep its split, split by time, or start afresh."
                )
        load_weights(self.learner.model, weights_for(best, task.graph))
        seen = [earlier["seen"]] if "seen" in earlier else []
        self._fingerprint["seen"] = seen_in_training(task, seen)

    def take_validated(self, best: dict[str, Any]) -> None:
        """Copies item-kNN's weight, which only validation can set, from the run before a refit."""
        tuned = {
            name: value for name, value in best["model"].items() if name.endswith("knn_weight")
        }
        self.learner.model.load_state_dict(tuned, strict=False)

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Resumes from a checkpoint, after checking that the graph and the task still fit it."""
        check_fingerprint(checkpoint, self.task.graph)
        recorded = checkpoint.get("meaning", {})
        self._fingerprint["seen"] = recorded.get("seen", self._fingerprint["seen"])
        self._check_task(checkpoint, "The run")
        if any(
            recorded.get(key) not in (None, self._fingerprint[key]) for key in ("split", "held_out")
        ):
            raise ValueError(
                f"This graph holds out other {self.task.noun} than the run's, which may have "
                "trained on them. Start a new run."
            )
        self.training_loader.plan.load_state_dict(checkpoint["loader"])
        tables = zip(recorded.get("tables", ()), self._fingerprint.get("tables", ()), strict=False)
        if not all(torch.equal(then, now) for (_, then), (_, now) in tables):
            raise ValueError(
                "This graph's ids differ from the run's. Start a new run with train.warm_start."
            )
        self.learner.load_state_dict(checkpoint)
        self.history = History.from_state_dict(checkpoint["history"])
        if (done := len(self.history.epochs)) > self.config.train.epochs:
            raise ValueError(
                f"train.epochs is {self.config.train.epochs}, but the run has finished {done}. "
                f"Set it to {done} or more."
            )
        self._best_weights = checkpoint["best_model"]
        if self.history.current.steps > 0 and not self.history.current.is_trained:
            self._resumed_generators = checkpoint["generators"][self._ranks.rank]

    def _check_task(self, checkpoint: dict[str, Any], subject: str) -> None:
        """Refuses a checkpoint of another task or other classes. `subject` starts the message."""
        if (name := checkpoint["task"]["name"]) != self.task.name:
            raise ValueError(f"{subject} has the task {name}, but this one is {self.task.name}.")
        check_labels(checkpoint, self.task)
        theirs, ours = (
            record.get("targets", record).get("class_names")
            for record in (checkpoint["task"], self.task.record)
        )
        if theirs != ours:
            raise ValueError(
                f"{subject} has the classes {brief(theirs)}, but this graph has {brief(ours)}. "
                "Convert it with --like."
            )

    def _shape_lazy_layers(self, network: torch.nn.Module) -> None:
        """Runs one batch to give lazy layers their sizes, which DDP needs beforehand."""
        with evaluating(network):
            self._inputs.seed_rows(network.to(self.device), self._first_batch(network))

    def _first_batch(self, network: torch.nn.Module) -> Any:
        with contextlib.closing(self._training_loader(network)) as loader:
            return next(iter(loader))

    def _fanout_with_degrees(self, network: torch.nn.Module) -> Any:
        """Returns the fanout, with one more hop if the model needs the furthest nodes' degrees.

        GCN is such a model, since it divides by them.
        """
        task, seeds = self.task, self.task.seeds("train")
        request = Request(network, self._inputs, self._fanout, neighbors=task.neighbors)
        with evaluating(network):
            first_ends = task.seed_types[0], seeds.nodes[0], seeds.times
            readout = plan_readout(request, task.training_graph, *first_ends, self.device)
        return readout.num_neighbors

    def _scoring_inference(self, network: torch.nn.Module, calling: Calling) -> SampledInference:
        loader, task = self.config.loader, self.task
        fanout, samples_degrees = loader.scoring_fanout, calling.samples_degrees
        request = Request(network, self._inputs, fanout, False, samples_degrees, task.neighbors)
        device = loader.options(DeviceOptions, device=self.device, sample_on=loader.eval_sample_on)
        sampling = Sampling(self.config.seed, device, loader.prefetch_factor)
        return SampledInference(request, task.scoring_graph, sampling, _feature_consumer(network))

    def _training_loader(self, network: torch.nn.Module) -> BatchSource:
        config, task, shard = self.config, self.task, (self._ranks.rank, self._ranks.count)
        loader, capture = config.loader, "train.capture" if config.train.capture else None
        sampling = replace(task.neighbors, num_neighbors=self._fanout, sampling=loader.sampling)
        order = loader.options(OrderOptions, seed=config.seed, shard=shard, shuffle=True)
        workers = loader.options(WorkerOptions, num_workers=count_workers(loader.num_workers))
        device = loader.options(DeviceOptions, device=self.device)
        model, seeding = _feature_consumer(network), task.training_seeds(sampling, self.device)
        return source_for(model, task.training_graph, seeding, order, workers, device, capture)

    def _run_epochs(self) -> None:
        while len(self.history.epochs) < self.config.train.epochs and not self.has_stalled:
            try:
                if not self.history.current.is_trained:
                    self._train()
                self._close_epoch(
                    self._score("valid").value if "valid" in self.seed_counts else None
                )
            except StoppedError:
                self._save()
                raise
            self._save()
            self._hooks.report(self.history.epochs[-1])

    def _train(self) -> None:
        """Trains for what remains of the current epoch."""
        loader, tally = self.training_loader, self.history.current
        number = len(self.history.epochs) + 1
        randomness.seed_epoch(self.config.seed, number, self._ranks.rank)
        if tally.steps > 0:
            randomness.restore_generators(self._resumed_generators, self.device)
        self.learner.model.train()
        meter, vote = Meter(loader, self.device), StopVote(self._ranks, self._hooks.wants_stop)
        for batch in self.training_batches:
            vote.cast()
            seeds = loader.plan.seeds_of_all_ranks(tally.steps)
            meter.loss_sum += self.step(batch, seeds)
            tally.steps += 1
            tally.seeds += seeds
            tally.is_trained = tally.steps == len(loader)
            self._hooks.progress(f"Epoch {number}", tally.steps, len(loader))
            is_due = tally.steps % self.config.train.checkpoint_steps == 0
            stops = vote.has_passed(is_last=tally.is_trained)
            if stops or is_due or tally.is_trained:
                meter.add_to(tally, self._ranks)
                _check_finite(tally.loss_sum, number)
            if stops:
                raise StoppedError
            if is_due and not tally.is_trained:
                self._save()

    def step(self, batch: Any, all_seeds: int) -> Tensor:
        """Trains on a batch, and returns this rank's summed loss.

        `all_seeds` is the number of seeds that all ranks have in this step.
        """
        own_seeds = self.count_seeds(batch)
        # This weight turns the mean of the ranks' gradients into a mean over seeds.
        weight = self._ranks.count / all_seeds
        self.learner.set_rate(self.config.train.epochs * len(self.training_loader))
        if self._captured is not None:
            loss_sum = self._captured.step(own_seeds, weight)
        else:
            loss_sum = self.task.losses(self._forward, batch)[:own_seeds].sum()
            self.learner.step(loss_sum * weight)
        self.learner.observe(loss_sum.detach() / all_seeds)
        return loss_sum.detach()

    def count_seeds(self, batch: Any) -> int:
        return 0 if batch.is_padding else self.task.count_seeds(batch)

    def _score(self, split: str) -> Score:
        self.learner.take_first_ranks_buffers()
        network = self.learner.model.eval()
        vote = StopVote(self._ranks, self._hooks.wants_stop)

        def after_step(step: int, steps: int) -> None:
            vote.cast()
            self._hooks.progress(f"Scoring {split}", step, steps)
            if vote.has_passed(is_last=step == steps):
                raise StoppedError

        def encode(node_type: NodeType, nodes: Array, times: Array | None) -> Tensor:
            with torch.no_grad(), autocast(self.config.train, self.device):
                rows = self._scoring.rows(self._scoring_job, node_type, nodes, times, after_step)
            return rows_for(rows, len(nodes), self.task.out_channels).float()

        decoder = network.decoder if isinstance(network, Network) else None
        scorer = Scorer(encode, decoder, self._ranks, self.device)
        score = self.task.validate(scorer) if split == "valid" else self.task.score(split, scorer)
        if score.missing:
            raise ValueError(
                f"The model gave NaN for {score.missing} {split} {self.task.noun}. Look for NaN or "
                "huge values in x, or lower train.learning_rate."
            )
        return score

    def _close_epoch(self, score: float | None) -> None:
        """Adds the epoch to the history, and keeps its weights if its score is the best so far."""
        history, tally = self.history, self.history.current
        number = len(history.epochs) + 1
        _check_finite(score or 0, number)
        best = history.best.valid_score if history.epochs else None
        if score is None or best is None or self.task.metric.improves(score, on=best):
            history.best_epoch, self._best_weights = number, self.learner.weights()
        loss, wait_fraction = tally.loss_sum / tally.seeds, tally.wait_seconds / tally.seconds
        history.epochs.append(
            EpochResult(
                number,
                loss,
                self.task.metric.name,
                score,
                tally.seeds,
                tally.seconds,
                wait_fraction,
            )
        )
        history.current = Tally()

    def _save(self) -> None:
        """Gathers every rank's generator states, and has the first rank save a checkpoint."""
        generators = self._ranks.collect(randomness.generator_states(self.device))

        def save() -> None:
            checkpoint = self.learner.state_dict() | {
                "best_model": self._best_weights,
                "task": self.task.record,
                "feature_names": feature_names(self.task.graph),
                "meaning": self._fingerprint,
                "history": self.history.state_dict(),
                "loader": self.training_loader.plan.state_dict(),
                "generators": generators,
            }
            self._hooks.save(checkpoint)

        self._ranks.from_first(save)


def _feature_consumer(network: torch.nn.Module) -> torch.nn.Module:
    """Returns the module that gets a batch's `x` as the loader made it."""
    changes_x = isinstance(network, Network) and (network.embedded_types or network.standardizer)
    return network if changes_x else model_of(network)


def _check_finite(value: float, epoch: int) -> None:
    if not math.isfinite(value):
        raise ValueError(
            f"The loss or the score became {value} in epoch {epoch}. Look for NaN or huge values "
            "in x, or lower train.learning_rate."
        )
