"""This module implements `salient train`."""

import contextlib
import dataclasses
import functools
import shlex
import shutil
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import user_path
from salient._ranks import Ranks
from salient.catalogue.named import open_together
from salient.cli.display import Display
from salient.graph.graph import Graph
from salient.training.config import NETWORK_KEYS
from salient.training.config_file import load_config
from salient.training.fingerprint import Calling
from salient.training.history import EpochResult
from salient.training.launch import join_job, launcher_id
from salient.training.models import find_model_class
from salient.training.placement import Placement, RunRequest, check_untrained, new_folder, place
from salient.training.recorder import Recorder
from salient.training.run_folder import RunFolder
from salient.training.stopping import StopRequest
from salient.training.tasks.messages import with_all_for_training
from salient.training.tensorboard import TensorBoard
from salient.training.trainer import Hooks, Trainer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in device=cpu."),
]


def train(
    config: Annotated[
        Path | None, typer.Argument(help="A YAML config. Without one, this runs the demo.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default, a new one under runs/.")
    ] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Carry on the run in --out, or this config's latest run."),
    ] = False,
) -> None:
    """Train a model and report its test score. Under torchrun, on many devices."""
    with join_job() as ranks:
        launchers = frozenset(filter(None, ranks.all_gather(launcher_id())))
        request = RunRequest(config, overrides or (), out, resume, launchers)
        placement = ranks.from_first(lambda: place(request))
        if config is not None and not ranks.is_first:
            # Each rank reads the config itself, since its paths may differ between machines.
            local_config = load_config(config, request.overrides)
            if placement.resumes:
                local_config = local_config.with_choices_of(placement.config)
            placement = dataclasses.replace(placement, config=local_config)
        status = _run(request, placement, ranks)
    raise typer.Exit(status)


def _run(request: RunRequest, placement: Placement, ranks: Ranks) -> int:
    """Trains, refits if the config asks for it, and returns the command's exit status."""
    config, display = placement.config, Display(ranks)
    # A wrong model name should fail before the data, which may take hours to convert.
    find_model_class(config.model.name)
    if config.train.tensorboard:
        TensorBoard.require()
    graph = open_together(config.data, ranks)
    warm = (
        None if config.train.warm_start is None else RunFolder(user_path(config.train.warm_start))
    )
    if warm is not None and ranks.from_first(lambda: warm.holds_run):
        earlier = ranks.from_first(warm.config)
        # The new graph may need reverses that the earlier one did not.
        open_keys = () if earlier.train.add_reverses else ("train.add_reverses",)
        config = config.with_choices_of(earlier, set(NETWORK_KEYS).difference(open_keys))
    job = _Job(request, ranks, display)
    trainer = job.trainer(graph, dataclasses.replace(placement, config=config), warm)
    baselines = trainer.baselines()
    folder = placement.folder or ranks.from_first(lambda: new_folder(request.name))
    with contextlib.ExitStack() as stack:
        ranks.from_first(lambda: stack.enter_context(folder.locked()))
        stop = stack.enter_context(StopRequest())
        job.fit(trainer, folder, baselines, stop, resumes=placement.resumes)
        if config.train.refit and not trainer.was_stopped:
            trainer = job.refit(trainer, folder, warm, stop)
    if trainer.was_stopped:
        command = shlex.join(["salient", "train", "--resume", "--out", str(folder.path)])
        how = f"under torchrun, on {ranks.count} ranks" if ranks.count > 1 else "from there"
        display.say(f"Stopped and saved {_position(trainer)}. To carry on {how}: {command}")
        return 128 + (stop.signal or signal.SIGTERM)
    return 0


@dataclasses.dataclass(frozen=True)
class _Job:
    """This holds what the first training and the refit of one `salient train` have in common."""

    request: RunRequest
    ranks: Ranks
    display: Display

    def trainer(self, graph: Graph, placement: Placement, warm: RunFolder | None) -> Trainer:
        """Returns a trainer, with the weights of the run `warm` unless it is going to resume."""
        ranks, calling = self.ranks, None
        if placement.resumes and (resumed := placement.folder) is not None:
            calling = ranks.from_first(lambda: Calling.recorded_in(resumed.load_checkpoint("last")))
        trainer = Trainer(graph, placement.config, ranks, calling)
        if warm is not None and not placement.resumes:
            trainer.start_from(ranks.from_first(lambda: warm.load_checkpoint("best")))
        return trainer

    def fit(
        self,
        trainer: Trainer,
        folder: RunFolder,
        baselines: dict[str, float],
        stop: StopRequest,
        *,
        resumes: bool,
    ) -> None:
        """Resumes or starts the run in `folder`, trains it, and records and prints the result."""
        ranks, display, config = self.ranks, self.display, trainer.config
        recorder = Recorder(folder, has_tensorboard=config.train.tensorboard)
        if resumes:
            checkpoint = ranks.from_first(lambda: folder.load_checkpoint("last"))
            trainer.load_checkpoint(checkpoint)
            ranks.from_first(lambda: recorder.derive(checkpoint))
        else:  # Another job may have trained there while this one opened its data.
            ranks.from_first(lambda: check_untrained(folder))
        ranks.from_first(lambda: folder.start(config, self.request.launchers))
        _announce(display, trainer, folder, ranks)
        if resumes:
            display.say(f"Resuming {_position(trainer)}")
        elif self.request.resume:
            display.say("There is no checkpoint to resume, so this starts from the beginning")
        report = functools.partial(_report_epoch, display, trainer)
        with display:
            trainer.run(
                Hooks(lambda: stop.signal is not None, recorder.save, display.progress, report)
            )
        outcome = None if trainer.was_stopped else _outcome(trainer, baselines, ranks)
        ranks.from_first(lambda: recorder.finish(trainer.history, outcome))
        if outcome is not None:
            _report_result(display, trainer, outcome)

    def refit(
        self, validated: Trainer, folder: RunFolder, warm: RunFolder | None, stop: StopRequest
    ) -> Trainer:
        """Trains anew on all the data, for as many epochs as validation chose."""
        ranks, refit_folder, epochs = self.ranks, folder.refitted, validated.history.best_epoch
        config = validated.config.but({"train.epochs": epochs, "train.refit": False})

        def prepare() -> bool:
            if refit_folder.has_checkpoint("last") and refit_folder.config().train.epochs != epochs:
                shutil.rmtree(
                    refit_folder.path
                )  # Further epochs have changed what validation chose.
            refit_folder.path.mkdir(exist_ok=True)
            return refit_folder.has_checkpoint("last")

        placement = Placement(config, refit_folder, ranks.from_first(prepare))
        self.display.say(f"Refitting on all the data for {epochs} epochs")
        trainer = self.trainer(with_all_for_training(validated.task.graph), placement, warm)
        trainer.take_validated(ranks.from_first(lambda: folder.load_checkpoint("best")))
        self.fit(trainer, refit_folder, {}, stop, resumes=placement.resumes)
        return trainer


def _outcome(trainer: Trainer, baselines: dict[str, float], ranks: Ranks) -> dict[str, Any]:
    """Returns the test score and the baselines, for result.json."""
    task, score = trainer.task, trainer.test_score
    if score is None:
        return {"test_score": None}
    return {
        "test_score": score.value,
        "other_scores": {metric.name: value for metric, value in score.others},
        "baseline": task.baseline_name,
        "baseline_score": baselines["test"],
        "other_baselines": task.strong_baselines("test", ranks),
        "protocol": task.protocol(),
    }


def _announce(display: Display, trainer: Trainer, folder: RunFolder, ranks: Ranks) -> None:
    config, graph = trainer.config, trainer.task.graph
    where = f"{ranks.count} {trainer.device.type} ranks" if ranks.count > 1 else trainer.device
    display.say(
        f"Training {config.model.name} on {config.data.name} ({graph.num_nodes:,} nodes, "
        f"{graph.num_edges:,} edges, {trainer.task.name}), on {where}"
    )
    counts = ", ".join(f"{count:,} {split}" for split, count in trainer.seed_counts.items())
    display.say(f"Labelled {trainer.task.noun}: {counts}")
    for choice in trainer.choices:
        display.say(str(choice))
    if config.loader.sample_on == "auto":
        display.say(f"Sampling on the {trainer.training_loader.stats.sampled_on}")
    display.say(f"Run folder: {folder.path}")


def _position(trainer: Trainer) -> str:
    """Describes how far training has come, as in `after epoch 3`."""
    done, steps = len(trainer.history.epochs), trainer.history.current.steps
    return f"after step {steps} of epoch {done + 1}" if steps else f"after epoch {done}"


def _report_epoch(display: Display, trainer: Trainer, result: EpochResult) -> None:
    score = result.valid_score
    valid = "" if score is None else f"valid {result.metric} {trainer.task.metric.text(score)}, "
    display.say(
        f"Epoch {result.epoch}/{trainer.config.train.epochs}: loss {result.loss:.4f}, "
        f"{valid}{result.seconds:.1f} s"
    )


def _report_result(display: Display, trainer: Trainer, outcome: dict[str, Any]) -> None:
    metric, history, patience = trainer.task.metric, trainer.history, trainer.config.train.patience
    if trainer.has_stalled:
        display.say(f"Stopped early, after {patience} epochs without a better score")
    if (score := trainer.test_score) is None:
        display.say("There is no test score, since nothing is held out for one.")
    else:
        if outcome["protocol"] is not None:
            display.say(f"Scoring: {outcome['protocol']}")
        baselines = {outcome["baseline"]: outcome["baseline_score"], **outcome["other_baselines"]}
        for name, value in baselines.items():
            display.say(f"Baseline, from {name}: {metric.text(value)}")
        display.say(f"Test {metric.name}: {metric.text(score.value)} (epoch {history.best_epoch})")
        if others := [f"{other.name} {other.text(value)}" for other, value in score.others]:
            display.say(f"By other metrics: {', '.join(others)}")
    display.say(f"Time spent waiting for data: {history.wait_share:.1%}")
