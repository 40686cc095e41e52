"""This module reads and writes the folder that has a run's config, metrics and checkpoints."""

import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import torch

from salient._atomic import exclusive, replacing
from salient.training.config import Config
from salient.training.config_file import dump_config, load_config
from salient.training.history import EpochResult
from salient.training.plot import plot_curves

VERSION = 1
CheckpointName = Literal["best", "last"]

_MANIFEST = "run.json"


class RunFolder:
    """This is a run's folder. Only the first rank uses it, so machines need no common disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def holds_run(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    @property
    def is_vacant(self) -> bool:
        """Tells whether the folder is missing or empty, apart from what a killed start leaves."""
        leftovers = ".lock", ".training.lock", f".{_MANIFEST}."
        return not self.path.exists() or (
            self.path.is_dir()
            and all(entry.name.startswith(leftovers) for entry in self.path.iterdir())
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder for this job, and fails if another job has locked it."""

        def refuse() -> None:
            raise ValueError(f"Another job is training in {self.path}.")

        self.path.mkdir(parents=True, exist_ok=True)
        with exclusive(self.path / "training", on_wait=refuse):
            yield

    def start(self, config: Config, launchers: Iterable[str]) -> None:
        """Writes the manifest and the config, and removes the result of an earlier job."""
        self._write_json(_MANIFEST, [{"version": VERSION, "launchers": sorted(launchers)}])
        with replacing(self.path / "config.yaml") as file:
            file.write(dump_config(config).encode())
        (self.path / "result.json").unlink(missing_ok=True)

    def launchers(self) -> set[str]:
        """Returns the ids of the torchrun processes that last trained here."""
        return set(self._manifest().get("launchers", ()))

    def config(
        self, overrides: Iterable[str] = (), changes: dict[str, Any] | None = None
    ) -> Config:
        """Returns the run's recorded config with any changes, leaving no setting to choose."""
        self._manifest()
        return load_config(self.path / "config.yaml", overrides, changes).settled()

    @property
    def refitted(self) -> "RunFolder":
        """Returns the folder of the run on all the data that `train.refit` asks for."""
        return RunFolder(self.path / "refit")

    @property
    def is_finished(self) -> bool:
        return (self.path / "result.json").is_file()

    def has_checkpoint(self, name: CheckpointName) -> bool:
        return (self.path / f"{name}.pt").exists()

    def save_checkpoint(self, name: CheckpointName, contents: dict[str, Any]) -> None:
        # Saving goes through memory, since torch would hide the cause if the disk were full.
        buffer = io.BytesIO()
        torch.save({"version": VERSION, **contents}, buffer)
        with replacing(self.path / f"{name}.pt") as file:
            file.write(buffer.getbuffer())

    def load_checkpoint(self, name: CheckpointName) -> dict[str, Any]:
        path = self.path / f"{name}.pt"
        if not path.exists():
            cause = "the run has not come that far" if self.holds_run else "that is no run folder"
            raise FileNotFoundError(f"{path} does not exist: {cause}.")
        try:
            contents: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        except PermissionError:
            raise
        except Exception as error:  # Unpickling a damaged file can raise anything.
            raise ValueError(f"{path} is damaged, or is not a checkpoint.") from error
        return _of_known_version(path, contents)

    def write_metrics(self, epochs: Sequence[EpochResult]) -> None:
        self._write_json("metrics.jsonl", map(asdict, epochs))

    def write_plot(self, epochs: Sequence[EpochResult]) -> None:
        if epochs:
            with replacing(self.path / "curves.png") as file:
                plot_curves(epochs, file)

    def write_result(self, result: dict[str, Any]) -> None:
        self._write_json("result.json", [result])

    def _write_json(self, name: str, lines: Iterable[dict[str, Any]]) -> None:
        with replacing(self.path / name) as file:
            file.writelines(f"{json.dumps(line)}\n".encode() for line in lines)

    def _manifest(self) -> dict[str, Any]:
        path = self.path / _MANIFEST
        if not self.holds_run:
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {_MANIFEST}.")
        try:
            return _of_known_version(path, json.loads(path.read_bytes()))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is damaged: {error}.") from None


def _of_known_version(path: Path, contents: Any) -> dict[str, Any]:
    version = contents.get("version") if isinstance(contents, dict) else None
    if version != VERSION:
        raise ValueError(f"{path} has version {version}, but this release reads version {VERSION}.")
    return dict(contents)
