"""This module keeps the run folder up to date during training."""

import time
from typing import Any

from salient.training.history import History
from salient.training.run_folder import RunFolder
from salient.training.tensorboard import TensorBoard

_SECONDS_BETWEEN_PLOTS = 30


class Recorder:
    """This writes `last.pt`, and then the other files of the run, which are derived from it.

    So whenever a job is killed, resuming from `last.pt` repairs all the others.
    """

    def __init__(self, folder: RunFolder, *, has_tensorboard: bool = False) -> None:
        self._board = TensorBoard(folder.path / "tensorboard") if has_tensorboard else None
        self._folder = folder
        self._best_epoch = 0
        self._plotted_at = time.monotonic()

    def save(self, checkpoint: dict[str, Any]) -> None:
        self._folder.save_checkpoint("last", checkpoint)
        self.derive(checkpoint)

    def derive(self, checkpoint: dict[str, Any]) -> None:
        """Updates `best.pt`, the metrics and the plot from the contents of `last.pt`."""
        history = History.from_state_dict(checkpoint["history"])
        if history.best_epoch != self._best_epoch:
            best = {
                "model": checkpoint["best_model"],
                "task": checkpoint["task"],
                "feature_names": checkpoint["feature_names"],
                "meaning": checkpoint.get("meaning", {}),
                "epoch": history.best_epoch,
                "valid_score": history.best.valid_score,
            }
            self._folder.save_checkpoint("best", best)
            self._best_epoch = history.best_epoch
        self._folder.write_metrics(history.epochs)
        if self._board is not None:
            self._board.log(history.epochs)
        # Drawing takes longer than an epoch on a small graph.
        if time.monotonic() - self._plotted_at > _SECONDS_BETWEEN_PLOTS:
            self._folder.write_plot(history.epochs)
            self._plotted_at = time.monotonic()

    def finish(self, history: History, outcome: dict[str, Any] | None) -> None:
        """Writes the final plot and the result. `outcome` is None if the run was stopped."""
        self._folder.write_plot(history.epochs)
        if self._board is not None:
            self._board.close()
        if outcome is not None:
            best = history.best
            self._folder.write_result(
                {
                    "metric": best.metric,
                    "best_epoch": best.epoch,
                    "valid_score": best.valid_score,
                    **outcome,
                    "wait_share": history.wait_share,
                }
            )
