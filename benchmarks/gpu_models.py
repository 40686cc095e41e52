"""Users' own models on a GPU, with `salient.accelerate` and without. `make gpu-check` runs this."""

import itertools
import statistics
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import salient
from benchmarks import graphs, user_models
from benchmarks.gpu import time_pass
from benchmarks.harness import Settings
from benchmarks.training import trimmed

_BATCHES = 16


def measure(settings: Settings, device: torch.device) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each model's name and figures, as they come. All take the same batches, from the device."""
    data = graphs.yardstick(settings)
    options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "seed": 0, "device": device}
    loader = salient.NeighborLoader(data, graphs.FANOUT, data.train_mask, **options)
    batches = list(itertools.islice(loader, _BATCHES))
    loader.close()
    for name, make in user_models.homogeneous(data.num_features, int(data.y.max()) + 1).items():
        ways = {
            "unchanged": (make(), user_models.on_tensors),
            "accelerated": (salient.accelerate(make()), user_models.on_tensors),
        }
        if "GCN" not in name:  # Trimming changes its degrees, and so its result.
            ways["trim_to_layer"] = make(), trimmed
        try:
            yield (
                name,
                {
                    f"{way}_step_milliseconds": _step_milliseconds(
                        model.to(device), call, batches, settings.rounds
                    )
                    for way, (model, call) in ways.items()
                },
            )
        except Exception as error:
            yield name, {"error": repr(error)}


def _step_milliseconds(model: Any, call: Any, batches: list[Data], rounds: int) -> float:
    optimizer, device = torch.optim.Adam(model.parameters(), lr=0.003), batches[0].x.device

    def step(batch: Data) -> None:
        optimizer.zero_grad()
        count = batch.batch_size
        F.cross_entropy(call(model, batch)[:count], batch.y[:count]).backward()
        optimizer.step()

    # The first pass compiles the kernels.
    _, *seconds = (time_pass(batches, step, device) for _ in range(rounds + 1))
    return 1000 * statistics.median(seconds) / len(batches)
