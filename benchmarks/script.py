"""`examples/ogbn_products.py` from its start to its end, with its two changed lines, without
them, and without them under `salient run`.

Plain PyG needs about an hour for a whole epoch of the yardstick, so an epoch has only `--batches`
batches, and each of its runs is made once. The time to start counts in full on both sides.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks import graphs
from benchmarks.convert_inputs import in_products_layout
from benchmarks.harness import (
    LOOPBACK,
    Settings,
    in_new_process,
    print_table,
    require_peer,
    torchrun,
)
from salient.catalogue.small import read_tolokers

_EXAMPLE = Path(__file__).parent.parent / "examples" / "ogbn_products.py"
_IMPORT = "from salient import NeighborLoader, accelerate"
_CALL = "model = accelerate(model)"
_TRAINING_NODES_PER_SCORED_NODE = 5  # ogbn-products has so many for each validation node.
_TOLOKERS = "--epochs", 30, "--fanout", 15, 10, "--hidden", 64, "--batch-size", 256, "--workers", 0


def as_plain_pyg(source: str) -> str:
    assert source.count(_IMPORT) == source.count(_CALL) == 1
    plain_import = "from torch_geometric.loader import NeighborLoader"
    return source.replace(_IMPORT, plain_import).replace(_CALL, "")


def run(settings: Settings) -> None:
    require_peer()
    settings.work.mkdir(parents=True, exist_ok=True)
    (plain := settings.work / "plain_pyg.py").write_text(as_plain_pyg(_EXAMPLE.read_text()))
    if settings.data is not None:
        _on_tolokers(settings.data, settings, plain)
    folder = settings.work / f"yardstick-tensors-{settings.scale:g}-{settings.batches}"
    if not (folder / "tensors.pt").exists():
        in_new_process(write_tensors, settings, folder)

    def row(name: str, launcher: list[Any]) -> list[str]:
        options = folder, "--epochs", 1
        ours = [_EXAMPLE], ["-m", "salient", "run", plain]
        # Ours run before and after the peer's, so that a drift of the machine falls on both.
        first = [_time(launcher, *words, *options) for words in ours]
        seconds, score = _time(launcher, plain, *options)
        last = [_time(launcher, *words, *options) for words in ours]
        cells = [name, f"{seconds:,.0f} ({score:.3f})"]
        for before, after in zip(first, last, strict=True):
            mean = (before[0] + after[0]) / 2
            cells += [
                f"{before[0]:.0f} and {after[0]:.0f} ({after[1]:.3f})",
                f"{seconds / mean:.1f}x",
            ]
        return cells

    print_table(
        "Seconds for one epoch, validation and test on the yardstick, with the test score",
        ("Launch", "Plain PyG", "Two lines changed", "Ratio", "salient run", "Ratio"),
        (row(*way) for way in (("Alone", [sys.executable]), ("2 ranks", torchrun(2)))),
    )


def write_tensors(settings: Settings, folder: Path) -> None:
    """Writes the yardstick as the script keeps a dataset after its first run."""
    data = graphs.yardstick(settings)
    tensors = {name: data[name] for name in ("x", "y", "edge_index")}
    tensors["train"] = graphs.some_seeds(data, settings).clone()
    for split, mask in (("valid", data.val_mask), ("test", data.test_mask)):
        count = len(tensors["train"]) // _TRAINING_NODES_PER_SCORED_NODE
        tensors[split] = graphs.shuffled(mask.nonzero().flatten())[:count].clone()
    folder.mkdir(exist_ok=True)
    torch.save(tensors, folder / "tensors.partial")
    (folder / "tensors.partial").rename(folder / "tensors.pt")


def _on_tolokers(data: Path, settings: Settings, plain: Path) -> None:
    folder = settings.work / "tolokers-products"
    if not folder.exists():
        in_products_layout(read_tolokers(data / "tolokers"), folder)

    def row(name: str, script: Path) -> list[str]:
        seeds = range(settings.rounds)
        scores = [
            100 * _time([sys.executable], script, folder, *_TOLOKERS, "--seed", a)[1] for a in seeds
        ]
        return [name, f"{statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}"]

    ways = {"Plain PyG": plain, "Two lines changed": _EXAMPLE}
    print_table("Test ROC AUC on tolokers", ("Script", "Percent"), map(row, ways, ways.values()))


def _time(launcher: list[Any], *words: Any) -> tuple[float, float]:
    """The seconds that the script takes, and its test score."""
    started = time.perf_counter()
    output = subprocess.check_output(list(map(str, (*launcher, *words))), env=LOOPBACK, text=True)
    return time.perf_counter() - started, float(output.split()[-1])
