"""This module logs a run's epochs for TensorBoard."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from salient.training.history import EpochResult


class TensorBoard:
    """This logs all epochs so far, and has TensorBoard forget what an earlier job logged."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._logged = folder, 0
        self._writer: Any = None

    @staticmethod
    def require() -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise ValueError(
                "train.tensorboard needs the package tensorboard: pip install tensorboard"
            )

    def log(self, epochs: Sequence[EpochResult]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = self._writer or SummaryWriter(str(self._folder), purge_step=0)
        for epoch in epochs[self._logged :]:
            scalars = {"loss": epoch.loss, f"valid/{epoch.metric}": epoch.valid_score}
            for name, value in (scalars | {"wait_share": epoch.wait_share}).items():
                if value is not None:
                    self._writer.add_scalar(name, value, epoch.epoch)
        self._logged = len(epochs)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
