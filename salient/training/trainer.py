"""The training loop, the same on one process and on every rank of a job."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from salient._checks import brief
from salient._ranks import Ranks
from salient.graph.graph import Graph
from salient.graph.minibatch import MiniBatch
from salient.inference.job import evaluating
from salient.inference.layers import choose_aggregate, explaining_capture, require_capturable
from salient.loader.node_loader import NeighborLoader
from salient.nn.calling import call_with_tensors, takes_tensors
from salient.training import randomness
from salient.training.capturing import CapturedSteps
from salient.training.cautions import cautions
from salient.training.config import Config
from salient.training.history import EpochResult, History, Tally
from salient.training.launch import choose_device
from salient.training.learner import Learner, load_weights
from salient.training.meaning import check_meaning, meaning_of
from salient.training.meter import Meter
from salient.training.models import build_model
from salient.training.stopping import StopVote
from salient.training.supervision import PARTS, Supervision
from salient.training.task import Task, read_names


def _ignore(*_: Any) -> None:
    pass


@dataclass(frozen=True)
class Hooks:
    wants_stop: Callable[[], bool] = lambda: False
    """Asked at every step. If any rank says so, all stop together, within three steps."""
    save: Callable[[dict[str, Any]], None] = _ignore
    """Gets each checkpoint, on the first rank."""
    progress: Callable[[str, int, int], None] = _ignore
    """Hears a pass's name, the steps done and the steps to do."""
    report: Callable[[EpochResult], None] = _ignore


class _StoppedError(Exception):
    """Raised on all ranks at the same step."""


class Trainer:
    def __init__(self, graph: Graph, config: Config, ranks: Ranks) -> None:
        self._config = config
        self._ranks = ranks
        self._supervision = Supervision(graph)
        self.device = choose_device(config.device)
        self.task = Task.of(self._supervision.y, config)
        self.metric = self.task.metric(config)
        self._feature_names = read_names(config.data, "feature")
        for part in PARTS:  # Before the model, whose errors are less telling.
            self._supervision.nodes(part)
        torch.manual_seed(config.seed)
        # The weights, their gradients and Adam's two averages.
        copies = 4 if self.device.type == "cpu" else 1
        model = build_model(config, graph, self.task.width, host_copies=copies)
        self._takes_tensors = takes_tensors(model)
        if any(map(torch.nn.parameter.is_lazy, model.parameters())):
            self._shape_lazy_layers(model)
        self.learner = Learner(model, config.train, self.device, ranks)
        if config.train.capture:
            require_capturable(model, "train.capture")
        self._loaders = {part: self._loader(part, model) for part in PARTS}
        self._class_weights = None
        if config.train.class_weights is not None:
            y = self._supervision.y[self._supervision.labelled_nodes("train", self.task)]
            weights = self.task.class_weights(config.train.class_weights, y)
            self._class_weights = weights.to(self.device)
        self._meaning = meaning_of(graph, model)
        self.cautions = list(cautions(config, self._supervision, self.task))
        self._captured = None
        if config.train.capture:
            self._captured = CapturedSteps(self.training_loader, self.learner, self._losses)
        self.history = History()
        self._best_weights: dict[str, Any] = {}
        self._resumed_generators: dict[str, Tensor] = {}
        self._hooks = Hooks()

    @property
    def labelled_counts(self) -> dict[str, int]:
        return {part: len(loader.dataset) for part, loader in self._loaders.items()}

    @property
    def training_loader(self) -> NeighborLoader:
        return self._loaders["train"]

    @property
    def training_batches(self) -> Any:
        """What `step` takes."""
        return self.training_loader if self._captured is None else self._captured.batches

    def run(self, hooks: Hooks) -> float | None:
        """The best epoch's test score, or None if the run was asked to stop."""
        self._hooks = hooks
        try:
            self._run_epochs()
            self.learner.model.load_state_dict(self._best_weights)
            return self._score("test")
        except _StoppedError:
            return None
        finally:
            if self._captured is not None:
                self._captured.batches.release()

    @property
    def has_stalled(self) -> bool:
        patience, history = self._config.train.patience, self.history
        return patience is not None and len(history.epochs) - history.best_epoch >= patience

    def start_from(self, best: dict[str, Any]) -> None:
        """Takes another run's weights, and nothing else of it."""
        self.cautions += check_meaning(best, self._supervision.graph, self.learner.model)
        if (theirs := best["task"].get("class_names")) != self.task.class_names:
            raise ValueError(
                f"train.warm_start has the classes {brief(theirs)}, but this graph has "
                f"{brief(self.task.class_names)}. Convert it with --like."
            )
        load_weights(self.learner.model, best["model"])

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.cautions += check_meaning(checkpoint, self._supervision.graph, self.learner.model)
        self._loaders["train"].load_state_dict(checkpoint["loader"])
        self.learner.load_state_dict(checkpoint)
        self.history = History.from_state_dict(checkpoint["history"])
        if (done := len(self.history.epochs)) > self._config.train.epochs:
            raise ValueError(
                f"train.epochs is {self._config.train.epochs}, but the run has finished {done}. "
                f"Set it to {done} or more."
            )
        self._best_weights = checkpoint["best_model"]
        if self.history.current.steps > 0 and not self.history.current.is_trained:
            self._resumed_generators = checkpoint["generators"][self._ranks.rank]

    def _shape_lazy_layers(self, model: torch.nn.Module) -> None:
        """They take their sizes from a batch, and DDP needs those beforehand."""
        with contextlib.closing(self._loader("train", model)) as loader, evaluating(model):
            self._call(model.to(self.device), next(iter(loader)))

    def _call(self, forward: Callable[..., Any], batch: Any) -> Any:
        if self._takes_tensors:
            return call_with_tensors(forward, self._supervision.node_type, batch)
        return forward(batch)

    def _loader(self, part: str, model: torch.nn.Module) -> NeighborLoader:
        nodes = self._supervision.labelled_nodes(part, self.task)
        options, is_training = self._config.loader, part == "train"
        sample_on = options.sample_on if is_training else options.eval_sample_on
        is_captured = is_training and self._config.train.capture
        sides: dict[str, Any] = {
            "feature_cache": options.feature_cache,
            "sample_on": "device" if is_captured else sample_on,
            "gather_on": options.gather_on,
        }
        make = functools.partial(
            NeighborLoader,
            self._supervision.graph,
            options.fanout if is_training else options.eval_fanout or options.fanout,
            self._supervision.as_input(nodes),
            self._supervision.seed_times(nodes, options.time_attr),
            batch_size=options.batch_size,
            shuffle=is_training,
            shuffle_block=options.shuffle_block if is_training else None,
            sampling=options.sampling if is_training else "neighbor",
            num_workers=options.num_workers,
            prefetch_factor=options.prefetch_factor,
            seed=self._config.seed,
            shard=(self._ranks.rank, self._ranks.count),
            device=self.device,
            aggregate=choose_aggregate(model, self._supervision.graph, **sides),
            **options.eligibility,
            **sides,
        )
        with explaining_capture("train.capture") if is_captured else contextlib.nullcontext():
            return make()

    def _run_epochs(self) -> None:
        while len(self.history.epochs) < self._config.train.epochs and not self.has_stalled:
            try:
                if not self.history.current.is_trained:
                    self._train()
                self._close_epoch(self._score("valid"))
            except _StoppedError:
                self._save()
                raise
            self._save()
            self._hooks.report(self.history.epochs[-1])

    def _train(self) -> None:
        """What remains of the current epoch."""
        loader, tally = self._loaders["train"], self.history.current
        number = len(self.history.epochs) + 1
        randomness.seed_epoch(self._config.seed, number, self._ranks.rank)
        if tally.steps > 0:
            randomness.restore_generators(self._resumed_generators, self.device)
        self.learner.model.train()
        meter, vote = Meter(loader, self.device), StopVote(self._ranks, self._hooks.wants_stop)
        for batch in self.training_batches:
            vote.cast()
            seeds = loader._plan.seeds_of_all_ranks(tally.steps)
            meter.loss_sum += self.step(batch, seeds)
            tally.steps += 1
            tally.seeds += seeds
            tally.is_trained = tally.steps == len(loader)
            self._hooks.progress(f"Epoch {number}", tally.steps, len(loader))
            is_due = tally.steps % self._config.train.checkpoint_steps == 0
            stops = vote.has_passed(is_last=tally.is_trained)
            if stops or is_due or tally.is_trained:
                meter.add_to(tally, self._ranks)
                _check_finite(tally.loss_sum, number)
            if stops:
                raise _StoppedError
            if is_due and not tally.is_trained:
                self._save()

    def step(self, batch: Any, all_seeds: int) -> Tensor:
        """This rank's summed loss. `all_seeds` counts those of every rank."""
        own = self.count_seeds(batch)
        # Gradients are averaged over ranks, which this makes an average over seeds.
        weight = self._ranks.count / all_seeds
        self.learner.set_rate(self._config.train.epochs * len(self.training_loader))
        if self._captured is not None:
            loss_sum = self._captured.step(own, weight)
        else:
            out, labels = self._paired(self._call(self.learner.forward, batch), batch)
            loss_sum = self.task.losses(out, labels, self._class_weights)[:own].sum()
            self.learner.step(loss_sum * weight)
        self.learner.observe(loss_sum.detach() / all_seeds)
        return loss_sum.detach()

    def count_seeds(self, batch: Any) -> int:
        if batch.is_padding:
            return 0
        is_plan = isinstance(batch, MiniBatch)
        return (
            len(batch.positions) if is_plan else int(self._supervision.store_of(batch).batch_size)
        )

    def _losses(self, out: Tensor, y: Tensor) -> Tensor:
        return self.task.losses(out, self.task.labels(y), self._class_weights)

    def _paired(self, out: Any, batch: Any) -> tuple[Tensor, Tensor]:
        seeds = self._supervision.store_of(batch)
        shape = seeds.batch_size, self.task.width
        if not isinstance(out, Tensor) or out.shape != shape:
            raise ValueError(
                f"The model must return a row of out_channels for each seed, here {list(shape)}, "
                f"but returned {brief(out)}."
            )
        return out, self.task.labels(seeds.y[: seeds.batch_size])

    def _score(self, part: str) -> float:
        loader = self._loaders[part]
        loader.set_epoch(0)  # The same samples each time, so that scores differ by the weights.
        self.learner.take_first_ranks_buffers()
        self.learner.model.eval()
        pairs, vote = [], StopVote(self._ranks, self._hooks.wants_stop)
        for step, batch in enumerate(loader, 1):
            vote.cast()
            if not batch.is_padding:
                out, labels = self._paired(self._call(self.learner.predict, batch), batch)
                # Copies, since a view would keep a row for every node of the batch.
                pairs.append((out.to(torch.float32, copy=True), labels.clone()))
            self._hooks.progress(f"Scoring {part}", step, len(loader))
            if vote.has_passed(is_last=step == len(loader)):
                raise _StoppedError
        own = [torch.cat(column).cpu() for column in zip(*pairs, strict=True)]
        # A score such as ROC AUC cannot be put together from the ranks' scores.
        columns = zip(*filter(None, self._ranks.collect(own)), strict=True)
        return self._ranks.from_first(lambda: self._judge(part, *map(torch.cat, columns)))

    def _judge(self, part: str, outputs: Tensor, labels: Tensor) -> float:
        if count := int(outputs.isnan().any(1).sum()):
            raise ValueError(
                f"The model gave NaN for {count} {part} nodes. Look for NaN or huge values in x, "
                "or lower train.learning_rate."
            )
        return self.metric.score(outputs, labels)

    def _close_epoch(self, score: float) -> None:
        history, tally = self.history, self.history.current
        number = len(history.epochs) + 1
        _check_finite(score, number)
        if not history.epochs or self.metric.improves(score, on=history.best.valid_score):
            history.best_epoch, self._best_weights = number, self.learner.weights()
        loss, wait_share = tally.loss_sum / tally.seeds, tally.wait_seconds / tally.seconds
        history.epochs.append(
            EpochResult(
                number, loss, self.metric.name, score, tally.seeds, tally.seconds, wait_share
            )
        )
        history.current = Tally()

    def _save(self) -> None:
        generators = self._ranks.collect(randomness.generator_states(self.device))

        def save() -> None:
            checkpoint = self.learner.state_dict() | {
                "best_model": self._best_weights,
                "task": asdict(self.task),
                "feature_names": self._feature_names,
                "meaning": self._meaning,
                "history": self.history.state_dict(),
                "loader": self._loaders["train"].state_dict(),
                "generators": generators,
            }
            self._hooks.save(checkpoint)

        self._ranks.from_first(save)


def _check_finite(value: float, epoch: int) -> None:
    if not math.isfinite(value):
        raise ValueError(
            f"The loss or the score became {value} in epoch {epoch}. Look for NaN or huge values "
            "in x, or lower train.learning_rate."
        )
