"""Whether loading, copying and computing overlap, on the tests' simulated accelerator.

Loading is real. Copies and kernels are sleeps, so no figure here describes a GPU.
"""

import statistics
import time
from collections.abc import Iterator
from unittest import mock

import torch
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table, time_epoch
from salient.pipeline import accelerator
from tests.device.simulated import SimulatedAccelerator

# Copy and compute times, as multiples of the loader's own.
_CASES = {"Loading": (0.4, 0.7), "Copying": (1.5, 1.0), "Computing": (1.0, 1.5)}
_BATCH_SIZE = 256


def run(settings: Settings) -> None:
    data = graphs.yardstick(settings)
    # Narrow features, since the simulated copies move real bytes on the loader's cores.
    narrow = Data(x=data.x[:, :8].contiguous(), edge_index=data.edge_index)
    seeds = graphs.shuffled(data.train_mask.nonzero().flatten())[
        : 3 * settings.batches * _BATCH_SIZE
    ]
    header = (
        "Slowest stage",
        "Loop reads the loss",
        "Load",
        "Copy",
        "Compute",
        "Epoch",
        "Epoch / slowest",
    )
    print_table("Simulated, in ms per batch", header, _rows(narrow, seeds, settings))


def _rows(data: Data, seeds: torch.Tensor, settings: Settings) -> Iterator[list[str]]:
    options = {"input_nodes": seeds, "batch_size": _BATCH_SIZE, "num_workers": 1, "seed": 0}
    alone = salient.NeighborLoader(data, graphs.FANOUT, **options)
    pace = time_epoch(alone)
    batch_bytes = pace.nodes * (8 + data.x[0].nbytes) + pace.edges * 24
    for name, factors in _CASES.items():
        copy, compute = (factor * pace.milliseconds for factor in factors)
        device = SimulatedAccelerator(lambda size, copy=copy: copy / 1000 * size / batch_bytes)
        with mock.patch.object(accelerator, "open_device", return_value=device):
            loader = salient.NeighborLoader(data, graphs.FANOUT, device="cuda", **options)
        for synchronises in (False, True):
            runs = [
                (time_epoch(alone).milliseconds, *_epoch(loader, device, compute, synchronises))
                for _ in range(settings.rounds)
            ]
            ratios = [run[-1] / max(run[:-1]) for run in runs]
            ratio = statistics.median_low(ratios)
            times = (f"{each:.1f}" for each in runs[ratios.index(ratio)])
            yield [name, "yes" if synchronises else "no", *times, f"{ratio:.2f}x"]
        device.stop()


def _epoch(
    loader: salient.NeighborLoader, device: SimulatedAccelerator, compute: float, synchronises: bool
) -> list[float]:
    """Per batch: how long each of the two streams worked, and the epoch."""
    stream = device.current_stream()
    for each in device.streams:
        each.busy_seconds = 0
    started = time.perf_counter()
    for _batch in loader:
        stream.occupy(compute / 1000)
        if synchronises:
            stream.synchronize()
    stream.synchronize()
    seconds = device.streams[1].busy_seconds, stream.busy_seconds, time.perf_counter() - started
    return [1000 * each / len(loader) for each in seconds]
