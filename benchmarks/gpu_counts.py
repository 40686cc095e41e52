"""What a step asks of a card, counted on the tests' imitation of one. None of it is a time.

`make bench-counts` runs this with the stand-in installed.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table
from benchmarks.training import DROPOUT, HIDDEN
from salient._ranks import Ranks
from salient.nn import aggregation
from salient.nn.activation import BatchNorm
from salient.nn.backends import Activation, Dropout
from salient.nn.neighbors import Neighbors, bounds_of
from salient.training.config import Config, LoaderConfig, ModelConfig, TrainConfig
from salient.training.trainer import Trainer

_FEEDS = {
    "The host samples and gathers": ({}, False),
    "`gather_on=device`": ({"gather_on": "device"}, False),
    "`sample_on=device`": ({"sample_on": "device"}, False),
    "`sample_on=device`, fanout 20,20,20": ({"sample_on": "device", "fanout": [20] * 3}, False),
    "`sample_on=device`, all cached": ({"sample_on": "device", "feature_cache": 1.0}, False),
    "Captured": ({}, True),
    "Captured, all cached": ({"feature_cache": 1.0}, True),
}
_HUB, _NORM_SHAPE, _PADDING = 30_000, (20_000, 256), 1.18


def run(settings: Settings) -> None:
    if not hasattr(torch.cuda, "standin"):
        raise SystemExit("This suite needs the stand-in. Run `make bench-counts`.")
    header = "Kernel", "Longest loop, with a hub", "Narrowest load at width 100", "At 256"
    print_table("The layers' kernels, in turns and in bytes of bfloat16", header, _kernels())
    header = "Way", "Inputs and outputs, MB", "Read and written by our kernels, MB"
    print_table("Batch norm, forward and backward", header, _batch_norm())
    header = (
        "Feed",
        "Launches",
        "Host waits",
        "MB to the card",
        "MB back",
        "MB moved on it",
        "Peak MB",
    )
    print_table("A training step of GraphSAGE on the yardstick", header, _steps(settings))


@contextlib.contextmanager
def _counting() -> Iterator[Any]:
    counts = torch.cuda.standin.counts  # type: ignore[attr-defined]
    counts.reset()
    yield counts


def _steps(settings: Settings) -> Iterator[list[str]]:
    data = graphs.yardstick(settings)
    del data.val_mask, data.test_mask  # Nothing is scored.
    graph = salient.Graph.from_pyg(data)
    for name, (options, capture) in _FEEDS.items():
        usual = {"fanout": graphs.FANOUT, "batch_size": graphs.BATCH_SIZE, "num_workers": 0}
        config = Config(
            device="cuda",
            model=ModelConfig("GraphSAGE", HIDDEN, DROPOUT),
            loader=LoaderConfig(**usual | options),
            train=TrainConfig(capture=capture),
        )
        yield [name, *_count_a_step(Trainer(graph, config, Ranks()))]


def _count_a_step(trainer: Trainer) -> list[str]:
    with contextlib.closing(trainer.training_loader):
        batches = iter(trainer.training_batches)
        for _ in range(2):  # The first step is checked against the host's.
            with _counting() as counts:
                held, batch = torch.cuda.memory_allocated(), next(batches)
                trainer.step(batch, trainer.count_seeds(batch))
    totals = counts.totals
    moved, peak = totals["operator_bytes"] + totals["kernel_bytes"], held + totals["peak_bytes"]
    sizes = totals["bytes_to_device"], totals["bytes_to_host"], moved, peak
    return [str(totals["launches"]), str(totals["host_waits"]), *map(_megabytes, sizes)]


def _kernels() -> Iterator[list[str]]:
    def apply_layers(width: int, degree: int) -> None:
        """One target has that many sources, and one source that many targets' edges."""
        targets, sources = torch.zeros(2, degree, dtype=torch.int64).cuda()
        edges, dropout = Neighbors(sources + 1, targets, bounds_of(targets, 1)), Dropout(None, 0)
        x = torch.randn(2, width).cuda().bfloat16().requires_grad_()
        scores = torch.randn(2, 4).cuda()
        means = aggregation.mean_beside_own(x, edges, Activation(0.0, dropout), 8, x.dtype)
        sums = aggregation.attend(x, scores, scores[:1], edges, 0.2, dropout, x.dtype)
        (means.square().sum() + sums.square().sum()).backward()

    with _counting() as counts:
        apply_layers(16, _HUB)
        rows = {name: [f"`{name}`", str(turns)] for name, turns in counts.longest_loops.items()}
    for width in (100, 256):
        with _counting() as counts:
            apply_layers(width, 9)
        for name, row in rows.items():
            keys = [(name, argument) for argument in ("x", "added", "gate", "out", "grad_output")]
            row.append(str(min(counts.narrowest_loads.get(key, 16) for key in keys)))
    yield from rows.values()


class _OperandBytes(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.total += sum(a.nbytes for a in tree_leaves((args, result)) if torch.is_tensor(a))
        return result


def _batch_norm() -> Iterator[list[str]]:
    count, width = _NORM_SHAPE
    for name, rows in (("Eager", count), ("Captured, with 18% padding", int(count * _PADDING))):
        x, grad_output = (torch.randn(rows, width).cuda().bfloat16() for _ in range(2))
        norm = BatchNorm(width).cuda()
        real_rows = None if rows == count else torch.tensor(count).cuda()
        with _counting() as counts, _OperandBytes() as operands:
            torch.autograd.grad(norm(x.requires_grad_(), real_rows), x, grad_output)
        yield [name, _megabytes(operands.total), _megabytes(counts.totals["kernel_bytes"])]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"
