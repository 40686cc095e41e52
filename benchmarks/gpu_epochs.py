"""The trainer's epochs on a GPU, eager and captured. `make gpu-check` runs this."""

import statistics
from collections.abc import Iterator
from typing import Any

import torch

import salient
from benchmarks import graphs
from benchmarks.gpu import time_pass
from benchmarks.harness import Settings
from benchmarks.training import DROPOUT, HIDDEN
from salient._ranks import Ranks
from salient.training.config import Config, LoaderConfig, ModelConfig, TrainConfig
from salient.training.trainer import Trainer


def measure(settings: Settings, device: torch.device) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each epoch's name and figures, as they come. One that fails gives its error."""
    for name, file in (("products", graphs.yardstick_file), ("papers", graphs.like_papers_file)):
        data = graphs.read(file(settings))
        data.x = data.x.half()
        del data.val_mask, data.test_mask  # Nothing is scored.
        graph = salient.Graph.from_pyg(data)
        for way in ("captured", "eager"):
            try:
                figures = _figures(graph, device, settings.rounds, capture=way == "captured")
            except Exception as error:
                figures = {"error": repr(error)}
            yield f"{name}_{way}", figures


def _figures(graph: Any, device: torch.device, rounds: int, *, capture: bool) -> dict[str, Any]:
    config = Config(
        device=str(device),
        model=ModelConfig("GraphSAGE", HIDDEN, DROPOUT),
        loader=LoaderConfig(
            graphs.FANOUT, batch_size=graphs.BATCH_SIZE, feature_cache=1.0, sample_on="device"
        ),
        train=TrainConfig(precision="bfloat16", capture=capture),
    )
    trainer = Trainer(graph, config, Ranks())

    def step(batch: Any) -> None:
        trainer.step(batch, trainer.count_seeds(batch))

    # The first compiles the kernels, and captures them.
    _, *seconds = (time_pass(trainer.training_batches, step, device) for _ in range(rounds + 1))
    return {"epoch_seconds": statistics.median(seconds), "steps": len(trainer.training_loader)}
