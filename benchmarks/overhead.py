"""How long a batch holds the GIL, and whether its cost follows the graph's size."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table, race, resident_bytes
from salient import _native

_GIL_FREE_CALLS = ((_native.Sampler, "sample"), (_native.Sampler, "write"), (_native, "gather"))
_PADDING_FACTOR = 40


def run(settings: Settings) -> None:
    data = graphs.yardstick(settings)
    seeds = graphs.some_seeds(data, settings)
    del data.train_mask
    header = ("Batches", "Processor time outside the GIL-free calls, ms per batch")
    work = {"The yardstick's": graphs.FANOUT, "Fanout 1,1,1, which leaves the caches warm": [1] * 3}
    rows = (
        [name, f"{_gil_milliseconds(data, seeds, f, settings):.2f}"] for name, f in work.items()
    )
    print_table("An upper bound on the time that a batch holds the GIL, 2 threads", header, rows)
    header = ("Nodes in the graph", "Sampling, ms per batch", "Memory in mid-epoch, MB")
    print_table("The same batches, among more nodes", header, _padded(data, seeds, settings))


def _gil_milliseconds(
    data: Data, seeds: torch.Tensor, fanout: list[int], settings: Settings
) -> float:
    """All threads' processor time, less that inside the native calls."""
    native: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.thread_time()
            result = function(*arguments)
            native.append(time.thread_time() - started)
            return result

        return call

    options = {"num_workers": 2, "persistent_workers": True}
    loader = salient.NeighborLoader(data, fanout, seeds, batch_size=graphs.BATCH_SIZE, **options)
    runs = []
    with contextlib.ExitStack() as patches:
        for owner, name in _GIL_FREE_CALLS:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        for _ in range(settings.rounds):
            native.clear()
            started = time.process_time()
            for _batch in loader:
                pass
            runs.append(1000 * (time.process_time() - started - sum(native)) / len(loader))
    loader.close()
    return statistics.median(runs)


def _padded(data: Data, seeds: torch.Tensor, settings: Settings) -> Iterator[list[str]]:
    """Isolated nodes change no batch, so any cost that they add is that of the graph's size."""
    options = {"input_nodes": seeds, "batch_size": graphs.BATCH_SIZE, "num_workers": 0, "seed": 0}
    loaders = {
        f"{count:,}": salient.NeighborLoader(
            Data(edge_index=data.edge_index, num_nodes=count), graphs.FANOUT, **options
        )
        for count in (data.num_nodes, data.num_nodes * _PADDING_FACTOR)
    }
    for name, timing in race(loaders, settings.rounds).items():
        before, batches = resident_bytes(), iter(loaders[name])
        for _ in range(3):
            next(batches)
        grown = resident_bytes() - before
        batches.close()
        yield [name, f"{timing.milliseconds:.1f}", f"{grown / 1e6:.0f}"]
