"""This module decides which folder a job trains in, and whether it resumes a run there."""

import contextlib
import functools
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from salient.training.config import Config
from salient.training.config_file import flatten, load_config
from salient.training.run_folder import RunFolder

_RUNS = Path("runs")
# Changing any other key would make the resumed run a different experiment.
_FREE_ON_RESUME = (
    *("device", "data.path", "data.source", "data.max_memory", "data.host_cache"),
    *("data.remote_cache", "loader.num_workers", "loader.prefetch_factor", "loader.feature_cache"),
    *("loader.sample_on", "loader.gather_on"),
    *("train.epochs", "train.compile", "train.capture", "train.checkpoint_steps"),
    *("train.patience", "train.tensorboard", "train.refit"),
)


@dataclass(frozen=True)
class RunRequest:
    """This holds the arguments of `salient train`, and the ids of the job's launchers."""

    config_path: Path | None
    overrides: Sequence[str]
    out: Path | None
    resume: bool
    launchers: frozenset[str]

    @property
    def name(self) -> str:
        return "demo" if self.config_path is None else self.config_path.stem


@dataclass(frozen=True)
class Placement:
    """This says with which config and in which folder a job trains, and whether it resumes."""

    config: Config
    folder: RunFolder | None
    """None stands for a new folder under `runs`."""
    resumes: bool = False


def place(request: RunRequest) -> Placement:
    """Returns the placement for a request.

    It writes nothing, so that a job which fails to start leaves nothing behind.
    """
    # This loads lazily, since overrides that suit a resumed run may not suit the defaults.
    given = functools.cache(lambda: load_config(request.config_path, request.overrides))
    if request.out is None:
        earlier = _numbered_runs(request.name)
    else:
        folder = RunFolder(request.out)
        earlier = [folder] if folder.holds_run else []
        if not earlier and not folder.is_vacant:
            raise ValueError(f"--out must be a new or an empty folder, but {request.out} is not.")

    restarted = (run for run in earlier if _is_restart(run, given(), request.launchers))
    chosen = next(iter(earlier) if request.resume else restarted, None)
    if chosen is None:
        if request.resume and request.out is not None and request.config_path is None:
            raise ValueError(f"{request.out} holds no run to resume. To start one, name a config.")
        if request.out is not None:
            check_untrained(folder)
        return Placement(given(), None if request.out is None else folder)
    uses_saved_config = (
        request.resume and not request.config_path and (chosen.path / "config.yaml").exists()
    )
    config = chosen.config(request.overrides) if uses_saved_config else given()
    if not chosen.has_checkpoint("last"):
        check_untrained(chosen)
        return Placement(config, chosen)
    config = config.with_choices_of(chosen.config())
    if change := _first_change(chosen.config(), config):
        raise ValueError(
            f"{change} in {chosen.path}. A resumed run can change only {list(_FREE_ON_RESUME)}."
        )
    # Configs in different folders may share a name, and differ only in their graph.
    before, now = flatten(chosen.config())["data.path"], flatten(config)["data.path"]
    if request.out is None and before != now:
        raise ValueError(
            f"data.path is {now}, but was {before} in {chosen.path}. If the graph is the same, "
            "name that run with --out."
        )
    return Placement(config, chosen, resumes=True)


def check_untrained(folder: RunFolder) -> None:
    """Refuses a folder that has checkpoints, which training from the beginning would replace."""
    if folder.has_checkpoint("last"):
        raise ValueError(
            f"{folder.path} holds a run already. Carry it on with --resume, or choose another "
            "--out."
        )
    if folder.has_checkpoint("best"):
        raise ValueError(
            f"{folder.path} holds a run's best.pt, but not the last.pt that resuming needs. "
            "Choose another --out."
        )


def new_folder(name: str) -> RunFolder:
    """Creates the next of `runs/name-1`, `runs/name-2` and so on, which no other job can take."""
    root = _root()
    root.mkdir(exist_ok=True)
    last = max((number for number, _ in _numbered(name)), default=0)
    for number in itertools.count(last + 1):
        with contextlib.suppress(FileExistsError):
            (path := root / f"{name}-{number}").mkdir()
            break
    return RunFolder(path)


def _root() -> Path:
    """Returns `runs`, or a temporary folder if that cannot be written, so that the demo runs."""
    is_usable = os.access(_RUNS, os.W_OK) if _RUNS.is_dir() else os.access(".", os.W_OK)
    if is_usable and not _RUNS.is_file():
        return _RUNS
    return Path(tempfile.gettempdir()) / f"salient-runs-{os.getuid()}"


def _numbered(name: str) -> Iterator[tuple[int, Path]]:
    for path in _root().glob("*"):
        if match := re.fullmatch(rf"{re.escape(name)}-([0-9]+)", path.name):
            yield int(match[1]), path


def _numbered_runs(name: str) -> list[RunFolder]:
    """Returns the runs called `name-1`, `name-2` and so on, with the newest first."""
    folders = (RunFolder(path) for _, path in sorted(_numbered(name), reverse=True))
    return [folder for folder in folders if folder.holds_run]


def _is_restart(folder: RunFolder, config: Config, launchers: frozenset[str]) -> bool:
    """Tells whether the folder holds this job's own run, from before torchrun restarted it."""
    try:
        return bool(launchers and launchers & folder.launchers()) and not (
            folder.has_checkpoint("last") and _first_change(folder.config(), config)
        )
    except (ValueError, OSError):  # Another release's run, or a damaged one, is not this job's.
        return False


def _first_change(saved: Config, given: Config) -> str | None:
    """Describes the first difference that forbids resuming, or returns None if there is none."""
    before, now = flatten(saved), flatten(given.with_choices_of(saved))
    changed = (key for key in now if key not in _FREE_ON_RESUME and now[key] != before[key])
    return next((f"{key} is {now[key]}, but was {before[key]}" for key in changed), None)
