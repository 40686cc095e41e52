"""An epoch of GraphSAGE on a GPU, with each way of feeding it. `make gpu-check` runs this."""

import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import salient
from benchmarks import graphs
from benchmarks.harness import Settings

_RESIDENT_BATCHES = 8
_CACHED_SHARE = 0.2
_REPLAYS = 20


class _MovedInTheLoop:
    def __init__(self, loader: Any, device: torch.device) -> None:
        self._loader, self._device = loader, device

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Data]:
        return (batch.to(self._device, non_blocking=True) for batch in self._loader)


def measure(settings: Settings, device: torch.device) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each feed's name and figures, as they come. One that fails gives its error."""
    full = graphs.yardstick(settings)
    data = Data(x=full.x, y=full.y, edge_index=full.edge_index)
    graph = salient.Graph.from_pyg(data)
    usual = {"input_nodes": full.train_mask, "batch_size": graphs.BATCH_SIZE, "shuffle": True}
    ours = functools.partial(salient.NeighborLoader, num_neighbors=graphs.FANOUT, seed=0, **usual)
    ahead = functools.partial(ours, device=device)

    def resident() -> list[Data]:
        loader = ahead(graph)
        first = list(itertools.islice(loader, _RESIDENT_BATCHES))
        return list(itertools.islice(itertools.cycle(first), len(loader)))

    def pyg() -> _MovedInTheLoop:
        workers = {"num_workers": len(os.sched_getaffinity(0)), "persistent_workers": True}
        loader = torch_geometric.loader.NeighborLoader(
            data, graphs.FANOUT, pin_memory=device.type == "cuda", **usual, **workers
        )
        return _MovedInTheLoop(loader, device)

    def in_float16() -> salient.NeighborLoader:
        halved = Data(x=full.x.half(), y=full.y, edge_index=full.edge_index)
        return ahead(halved, sample_on="device", feature_cache=1.0)

    cached = functools.partial(ahead, graph, feature_cache=_CACHED_SHARE)
    feeds: dict[str, Callable[[], Any]] = {
        "resident": resident,
        "host": lambda: ahead(graph),
        "device_gather": lambda: ahead(graph, gather_on="device"),
        "device_sampling": lambda: ahead(graph, sample_on="device"),
        "host_aggregated": lambda: ahead(graph, aggregate="mean"),
        "device_sampling_aggregated": lambda: ahead(graph, sample_on="device", aggregate="mean"),
        "device_sampling_resident_float16": in_float16,
        "host_with_cache": cached,
        "device_sampling_with_cache": lambda: cached(sample_on="device"),
        "blocking": lambda: _MovedInTheLoop(ours(graph), device),
    }
    if WITH_PYG_LIB or WITH_TORCH_SPARSE:
        feeds["pyg"] = pyg

    step = _training_step(data, device)
    floor = 0.0
    for name, make in feeds.items():
        try:
            figures = _figures(make(), step, device, settings.rounds)
        except Exception as error:
            yield name, {"error": repr(error)}
            continue
        floor = figures["epoch_seconds"] if name == "resident" else floor
        yield name, figures | {"wait_share": max(0.0, 1 - floor / figures["epoch_seconds"])}


def _training_step(data: Data, device: torch.device) -> Callable[[Data], None]:
    model = salient.nn.GraphSAGE(data.x.size(1), 256, 3, int(data.y.max()) + 1, 0.5).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def step(batch: Data) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()

    return step


def _figures(feed: Any, step: Any, device: torch.device, rounds: int) -> dict[str, float]:
    time_pass(feed, step, device)  # Compiles the kernels, and warms the allocators up.
    epoch = statistics.median(time_pass(feed, step, device) for _ in range(rounds))
    alone = time_pass(feed, lambda _: None, device)
    figures = {"epoch_seconds": epoch, "batch_milliseconds": 1000 * alone / len(feed)}
    if isinstance(feed, salient.NeighborLoader):
        figures["copied_gb_per_second"] = feed.stats.bytes_copied / 1e9 / alone
        figures["cache_hit_rate"] = feed.stats.cache_hit_rate
        if feed.stats.sampled_on == "device":
            figures["sampling_milliseconds"] = 1000 * _replay_seconds(feed, device)
        feed.close()
    return figures


def _replay_seconds(loader: salient.NeighborLoader, device: torch.device) -> float:
    """Of the device's sampler alone, which samples a full batch again and again."""
    next(iter(loader))
    replay = loader._source.resources.offload._sampler._replay
    count = _REPLAYS if device.type == "cuda" else 1
    return time_pass(range(count), lambda _: replay(), device) / count


def time_pass(batches: Iterable[Any], step: Any, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    started = time.perf_counter()
    for batch in batches:
        step(batch)
    synchronize(device)
    return time.perf_counter() - started
