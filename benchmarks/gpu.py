"""An epoch of GraphSAGE on a GPU, fed in four ways. `make gpu-check` runs this."""

import itertools
import time
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings

_RESIDENT_BATCHES = 8
_CACHED_SHARE = 0.2


class _Blocking:
    """The usual loop: `batch.to(device)` from pageable memory."""

    def __init__(self, loader: salient.NeighborLoader, device: torch.device) -> None:
        self._loader = loader
        self._device = device

    def __iter__(self) -> Any:
        return (batch.to(self._device) for batch in self._loader)


def measure(settings: Settings, device: torch.device) -> dict[str, dict[str, float]]:
    """`wait_share` is the part of an epoch that goes if its batches are already on the device."""
    full = graphs.yardstick(settings)
    data = Data(x=full.x, y=full.y, edge_index=full.edge_index)

    def loader(**options: Any) -> salient.NeighborLoader:
        options |= {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "seed": 0}
        return salient.NeighborLoader(data, graphs.FANOUT, full.train_mask, **options)

    pipeline = loader(device=device)
    cached = loader(device=device, feature_cache=_CACHED_SHARE)
    resident = itertools.cycle(list(itertools.islice(pipeline, _RESIDENT_BATCHES)))
    feeds: dict[str, Any] = {
        "resident": list(itertools.islice(resident, len(pipeline))),
        "blocking": _Blocking(loader(), device),
        "pipeline": pipeline,
        "pipeline_with_cache": cached,
    }
    model = salient.nn.GraphSAGE(data.x.size(1), 256, 3, int(data.y.max()) + 1, 0.5).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def step(batch: Data) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()

    results: dict[str, dict[str, float]] = {}
    for name, feed in feeds.items():
        _seconds(feed, step, device)  # Warms the allocators up.
        epoch = sorted(_seconds(feed, step, device) for _ in range(settings.rounds))[
            settings.rounds // 2
        ]
        results[name] = {"epoch_seconds": epoch}
        if name == "resident":
            continue
        results[name]["wait_share"] = max(0.0, 1 - results["resident"]["epoch_seconds"] / epoch)
        results[name]["seconds_without_model"] = _seconds(feed, lambda _: None, device)
    for name, source in (
        ("blocking", pipeline),
        ("pipeline", pipeline),
        ("pipeline_with_cache", cached),
    ):
        copied = source.stats.bytes_copied
        results[name]["copied_gb_per_second"] = (
            copied / 1e9 / results[name]["seconds_without_model"]
        )
        results[name]["cache_hit_rate"] = source.stats.cache_hit_rate
    return results


def _seconds(batches: Iterable[Data], step: Any, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    started = time.perf_counter()
    for batch in batches:
        step(batch)
    synchronize(device)
    return time.perf_counter() - started
