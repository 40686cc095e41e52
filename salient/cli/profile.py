"""This module implements `salient profile`."""

import contextlib
import math
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from salient._atomic import replacing
from salient._checks import byte_size, user_path
from salient.cli.display import Display
from salient.cli.train import Overrides
from salient.profiling.budget import Budget
from salient.profiling.choices import Choice, Lossy
from salient.profiling.report import describe_choice, describe_profile, describe_tuning
from salient.profiling.running import Recording
from salient.profiling.situation import Situation, spare_memory
from salient.profiling.summary import summarise
from salient.profiling.timeline import draw_timeline, write_trace
from salient.profiling.tuning import Tuner, seconds_per_run
from salient.profiling.workbench import Workbench
from salient.store.parts import is_in_parts
from salient.store.publishing import is_vacant
from salient.training.choosing import choose_settings
from salient.training.config import Config
from salient.training.config_file import load_config
from salient.training.launch import join_job
from salient.training.models import find_model_class
from salient.training.placement import new_folder
from salient.training.stopping import StopRequest

_PROFILE_SECONDS, _TUNING_SECONDS = 10, 300


def profile(
    config: Annotated[
        Path | None, typer.Argument(help="A YAML config. Without one, this profiles the demo.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the results. By default, one under runs/.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            help=f"How long to measure: by default {_PROFILE_SECONDS}. With --tune, the whole "
            f"budget: by default {_TUNING_SECONDS}."
        ),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Try other settings, and write the best as a config.")
    ] = False,
    allow: Annotated[
        list[Lossy] | None,
        typer.Option(help="A lossy option that --tune may choose. May be repeated."),
    ] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="The most host memory to propose for features, such as 32GB."
        ),
    ] = None,
) -> None:
    """Show where training spends its time, and what to change."""
    if seconds is None:
        seconds = _TUNING_SECONDS if tune else _PROFILE_SECONDS
    _check_options(seconds, out, tune, allow)
    settings = load_config(config, overrides or ())
    memory = _memory_for_features(settings, max_memory)
    # A wrong model name should fail before the data, which may take hours to convert.
    find_model_class(settings.model.name)
    _check_job(settings, tune)
    with join_job() as ranks, contextlib.closing(Workbench(ranks)) as workbench:
        display = Display(ranks)
        settings, _ = choose_settings(settings, workbench.graph(settings))
        stop = StopRequest()
        budget = Budget(seconds, lambda: stop.signal is not None)
        display.say(f"Profiling {settings.model.name} on {settings.data.name}")
        recording = workbench.record(settings, seconds_per_run(seconds) if tune else seconds)
        situation = workbench.situation(settings, memory)
        if not ranks.is_first:
            return
        folder = out or new_folder(f"{'demo' if config is None else config.stem}-profile").path
        _report(display, recording, situation, folder)
        if tune:
            with stop, display:
                _tune(display, Tuner(workbench, situation, allow or (), budget, folder), budget)
    if stop.signal is not None:
        raise typer.Exit(128 + stop.signal)


def _check_options(seconds: float, out: Path | None, tune: bool, allow: list[Lossy] | None) -> None:
    if not 0 < seconds < math.inf:
        raise ValueError(f"--seconds must be a number above 0, but is {seconds}.")
    if allow and not tune:
        raise ValueError("--allow says what tuning may choose, so it needs --tune.")
    if out is not None:
        if not is_vacant(out):
            raise ValueError(f"--out must be a new or an empty folder, but {out} is not.")
        nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise PermissionError(f"{nearest} is not a folder to write in. Choose another --out.")


def _check_job(config: Config, tune: bool) -> None:
    """Refuses tuning on a partitioned store, and several ranks on a whole one."""
    is_partitioned = config.data.path is not None and is_in_parts(user_path(config.data.path))
    if is_partitioned and tune:
        raise ValueError("--tune needs a whole store. Tune on the one that the parts came from.")
    if not is_partitioned and os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ:
        raise ValueError(
            "salient profile measures one process, unless data.path holds parts. Run it without "
            "torchrun."
        )


def _memory_for_features(config: Config, max_memory: str | None) -> int:
    """Returns the most bytes of host memory that advice and tuning may spend on features."""
    given = config.data.host_cache
    cache = 0 if given is None else byte_size("data.host_cache", given)
    if max_memory is None:
        return max(spare_memory(), cache)
    if (size := byte_size("--max-memory", max_memory)) < cache:
        raise ValueError(f"--max-memory is {max_memory}, but data.host_cache is {given} already.")
    return size


def _report(display: Display, recording: Recording, situation: Situation, folder: Path) -> None:
    """Prints the profile, and writes its timeline and its trace into `folder`."""
    steps, config = recording.stats.batches, situation.config
    display.say(f"Measured {steps:,} steps, after {recording.warm_up_steps:,} to warm up\n")
    for line in describe_profile(summarise(recording), situation):
        display.say(line)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(picture := folder / "timeline.png") as file:
        draw_timeline(recording, f"{config.model.name} on {config.data.name}", file)
    with replacing(trace := folder / "trace.json") as file:
        write_trace(recording, file)
    display.say(f"\nWrote {picture}, and {trace} for https://ui.perfetto.dev")


def _tune(display: Display, tuner: Tuner, budget: Budget) -> None:
    def on_run(choice: Choice) -> None:
        spent, total = round(budget.seconds - budget.left), math.ceil(budget.seconds)
        display.progress(f"Trying {describe_choice(choice, tuner.start)}", spent, total)

    display.say(f"\nTuning for up to {max(budget.left, 0):.0f} s\n")
    path = tuner.run(on_run)
    for line in describe_tuning(tuner):
        display.say(line)
    display.say(f"To train with it: {shlex.join(['salient', 'train', str(path)])}")
