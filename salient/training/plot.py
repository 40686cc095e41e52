"""This module plots a run's learning curves."""

from collections.abc import Sequence
from typing import IO

from salient.training.history import EpochResult


def plot_curves(epochs: Sequence[EpochResult], file: IO[bytes]) -> None:
    """Writes a PNG of each epoch's loss, validation score and time spent waiting for data."""
    # Importing matplotlib takes a second, and only the first rank draws.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    curves = {
        "Training loss": [epoch.loss for epoch in epochs],
        f"Validation {epochs[0].metric}": [epoch.valid_score for epoch in epochs],
        "Fraction of time waiting for data": [epoch.wait_share for epoch in epochs],
    }
    figure = Figure(figsize=(12, 3.5))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.15, wspace=0.25)
    panels = figure.subplots(1, len(curves))
    for panel, (title, values) in zip(panels, curves.items(), strict=True):
        panel.plot([epoch.epoch for epoch in epochs], values, marker=".")
        panel.set(title=title, xlabel="Epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.grid(alpha=0.3)
    panels[-1].set_ylim(bottom=0)
    panels[-1].yaxis.set_major_formatter(PercentFormatter(1))
    figure.savefig(file, format="png")
