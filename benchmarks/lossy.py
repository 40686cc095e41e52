"""What each lossy or less random option does to the score, and to the size of the batches."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

import salient
from benchmarks import stores
from benchmarks.accuracy import SEEDS, real_tasks, summary, train_and_score
from benchmarks.harness import Settings, print_table
from salient.catalogue import synthetic
from salient.convert.options import ConvertOptions

_GENERATED_EPOCHS = 3
_HEADER = ("Option", "Score", "Difference", "Bytes of x per batch")


def run(settings: Settings) -> None:
    tasks = {name: (*task, {}) for name, task in real_tasks(settings).items()}
    generated = synthetic.generate(synthetic.DEMO)
    tasks["Generated, accuracy"] = generated, 512, {"epochs": _GENERATED_EPOCHS}
    for name, task in tasks.items():
        print_table(f"{name} in %: mean and spread over five seeds", _HEADER, _rows(*task))


def _rows(data: Data, batch_size: int, training: dict[str, Any]) -> Iterator[list[str]]:
    choices = {
        "None": (ConvertOptions(), {}),
        **{name: (ConvertOptions(dtype=name), {}) for name in ("float16", "bfloat16", "int8")},
        "LABOR": (ConvertOptions(), {"sampling": "labor"}),
        "Reordered, blocks of an eighth of a batch": (
            ConvertOptions(reorder=True),
            {"shuffle_block": batch_size // 8},
        ),
    }
    results = []
    with tempfile.TemporaryDirectory() as folder:
        salient.save(data, plain := Path(folder, "store"))
        for name, (encoding, options) in choices.items():
            graph = salient.load(stores.encoded(plain, encoding))
            results.append(_train(graph, batch_size, options, training))
            (scores, size), (first_scores, first_size) = results[-1], results[0]
            difference = statistics.mean(scores) - statistics.mean(first_scores)
            yield [name, summary(scores), f"{difference:+.2f}", f"{size / first_size:.2f}x"]


def _train(
    graph: salient.Graph, batch_size: int, options: dict[str, Any], training: dict[str, Any]
) -> tuple[list[float], int]:
    """The scores, which use the stored features too, and the bytes of those in an epoch."""
    options |= {"batch_size": batch_size, "shuffle": True}
    loader = salient.NeighborLoader(graph, [10, 10], graph.split["train"], **options)
    data = graph.to_pyg().update({"x": graph.x.float()})
    scores = [100 * train_and_score(loader, data, seed, **training) for seed in SEEDS]
    stored = getattr(graph.x, "rows", graph.x)
    return scores, loader.stats.nodes * stored.dtype.itemsize
