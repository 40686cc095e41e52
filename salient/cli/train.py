"""`salient train`."""

import contextlib
import dataclasses
import functools
import shlex
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import user_path
from salient._ranks import Ranks
from salient.catalogue.named import open_together
from salient.cli.display import Display
from salient.graph.graph import Graph
from salient.training.baseline import features_only_accuracy
from salient.training.config import Config
from salient.training.config_file import load_config
from salient.training.history import EpochResult
from salient.training.launch import join_job, launcher_id
from salient.training.meaning import Calling
from salient.training.models import find_model_class
from salient.training.placement import Placement, Request, check_untrained, new_folder, place
from salient.training.recorder import Recorder
from salient.training.run_folder import RunFolder
from salient.training.stopping import StopRequest
from salient.training.tasks.task import Task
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
        launchers = frozenset(filter(None, ranks.share(launcher_id())))
        request = Request(config, overrides or (), out, resume, launchers)
        placement = ranks.from_first(lambda: place(request))
        if config is not None and not ranks.is_first:  # Its paths may differ on this machine.
            own = load_config(config, request.overrides, placement.config)
            placement = dataclasses.replace(placement, config=own)
        status = _run(request, placement, ranks)
    raise typer.Exit(status)


def _run(request: Request, placement: Placement, ranks: Ranks) -> int:
    config, display = placement.config, Display(ranks)
    find_model_class(config.model.name)  # Before the data, which may take hours to convert.
    if config.train.tensorboard:
        TensorBoard.require()
    graph = open_together(config.data, ranks)
    calling = None
    if placement.resumes and (resumed := placement.folder) is not None:
        calling = ranks.from_first(lambda: Calling.recorded_in(resumed.load_checkpoint("last")))
    trainer = Trainer(graph, config, ranks, calling)
    if config.train.warm_start is not None and not placement.resumes:
        earlier = RunFolder(user_path(config.train.warm_start))
        trainer.start_from(ranks.from_first(lambda: earlier.load_checkpoint("best")))
    folder = placement.folder or ranks.from_first(lambda: new_folder(request.name))
    recorder = Recorder(folder, has_tensorboard=config.train.tensorboard)
    with contextlib.ExitStack() as stack:
        ranks.from_first(lambda: stack.enter_context(folder.locked()))
        if placement.resumes:
            checkpoint = ranks.from_first(lambda: folder.load_checkpoint("last"))
            trainer.load_checkpoint(checkpoint)
            ranks.from_first(lambda: recorder.derive(checkpoint))
        else:  # Another job may have trained there while this one opened its data.
            ranks.from_first(lambda: check_untrained(folder))
        ranks.from_first(lambda: folder.start(config, request.launchers))
        stop = stack.enter_context(StopRequest())
        _announce(display, trainer, graph, config, folder, ranks)
        if placement.resumes:
            display.say(f"Resuming {_position(trainer)}")
        elif request.resume:
            display.say("There is no checkpoint to resume, so this starts from the beginning")
        report = functools.partial(_report_epoch, display, trainer, config)
        with display:
            score = trainer.run(
                Hooks(lambda: stop.signal is not None, recorder.save, display.progress, report)
            )
        outcome = None if score is None else _outcome(trainer.task, score, ranks)
        ranks.from_first(lambda: recorder.finish(trainer.history, outcome))
    if outcome is None:
        command = shlex.join(["salient", "train", "--resume", "--out", str(folder.path)])
        how = f"under torchrun, on {ranks.count} ranks" if ranks.count > 1 else "from there"
        display.say(f"Stopped and saved {_position(trainer)}. To carry on {how}: {command}")
        return 128 + (stop.signal or signal.SIGTERM)
    if ranks.is_first:
        _report_result(display, trainer, graph, config, outcome)
    return 0


def _outcome(task: Task, score: float, ranks: Ranks) -> dict[str, Any]:
    return {
        "test_score": score,
        "baseline": task.baseline_name,
        "baseline_score": task.baseline("test", ranks),
        "protocol": task.protocol(),
    }


def _announce(
    display: Display,
    trainer: Trainer,
    graph: Graph,
    config: Config,
    folder: RunFolder,
    ranks: Ranks,
) -> None:
    where = f"{ranks.count} {trainer.device.type} ranks" if ranks.count > 1 else trainer.device
    display.say(
        f"Training {config.model.name} on {config.data.name} ({graph.num_nodes:,} nodes, "
        f"{graph.num_edges:,} edges, {trainer.task.name}), on {where}"
    )
    counts = ", ".join(f"{count:,} {part}" for part, count in trainer.seed_counts.items())
    display.say(f"Labelled {trainer.task.noun}: {counts}")
    if config.loader.sample_on == "auto":
        display.say(f"Sampling on the {trainer.training_loader.stats.sampled_on}")
    for caution in trainer.cautions:
        display.say(f"Warning: {caution}")
    display.say(f"Run folder: {folder.path}")


def _position(trainer: Trainer) -> str:
    done, steps = len(trainer.history.epochs), trainer.history.current.steps
    return f"after step {steps} of epoch {done + 1}" if steps else f"after epoch {done}"


def _report_epoch(display: Display, trainer: Trainer, config: Config, result: EpochResult) -> None:
    score = trainer.task.metric.text(result.valid_score)
    display.say(
        f"Epoch {result.epoch}/{config.train.epochs}: loss {result.loss:.4f}, "
        f"valid {result.metric} {score}, {result.seconds:.1f} s"
    )


def _report_result(
    display: Display, trainer: Trainer, graph: Graph, config: Config, outcome: dict[str, Any]
) -> None:
    metric, history = trainer.task.metric, trainer.history
    if trainer.has_stalled:
        display.say(f"Stopped early, after {config.train.patience} epochs without a better score")
    if config.data.name == "generated" and metric.name == "accuracy":
        display.say(f"Test accuracy from the features alone: {features_only_accuracy(graph):.2%}")
    score, baseline = (metric.text(outcome[key]) for key in ("test_score", "baseline_score"))
    if outcome["protocol"] is not None:
        display.say(f"Scoring: {outcome['protocol']}")
    display.say(f"Baseline, from {outcome['baseline']}: {baseline}")
    display.say(f"Test {metric.name}: {score} (epoch {history.best_epoch})")
    display.say(f"Time spent waiting for data: {history.wait_share:.1%}")
