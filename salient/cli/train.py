"""`salient train`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from salient.datasets.catalogue import open_dataset
from salient.training.baseline import features_only_accuracy
from salient.training.config_file import load_config
from salient.training.trainer import EpochResult, Trainer


def train(
    config: Annotated[
        Path | None, typer.Argument(help="A YAML config. Without one, this runs the demo.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.epochs=3."),
    ] = None,
) -> None:
    """Train GraphSAGE and report its test score."""
    settings = load_config(config, overrides or ())
    graph = open_dataset(settings.data)
    trainer = Trainer(graph, settings)
    console = Console(highlight=False, markup=False, soft_wrap=True)
    metric = settings.train.metric
    console.print(
        f"Training on {settings.data.name} ({graph.num_nodes:,} nodes, {graph.num_edges:,} edges), "
        f"device {trainer.device}"
    )

    def show_progress(batches: Iterable[Any], epoch: int) -> Iterable[Any]:
        if not console.is_terminal:
            return batches
        return track(batches, f"Epoch {epoch}", console=console, transient=True)

    def show_epoch(epoch: EpochResult) -> None:
        console.print(
            f"Epoch {epoch.number}/{settings.train.epochs}: loss {epoch.loss:.4f}, "
            f"valid {metric} {epoch.valid_score:.2%}, {epoch.seconds:.1f} s"
        )

    result = trainer.run(show_progress, show_epoch)
    if settings.data.name == "generated":
        console.print(f"Test accuracy from the features alone: {features_only_accuracy(graph):.2%}")
    console.print(f"Test {metric}: {result.test_score:.2%} (epoch {result.best.number})")
    console.print(f"Time spent waiting for data: {result.wait_share:.1%}")
