"""Two ranks of one core each against one, on the yardstick as a store.

Torchrun starts this module again as each rank.
"""

import ctypes
import functools
import gc
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, on_ranks, print_table
from benchmarks.training import DROPOUT, HIDDEN
from salient._ranks import Ranks
from salient._system import usable_cores
from salient.catalogue.synthetic import generate
from salient.graph.graph import Graph
from salient.training.config import Config, LoaderConfig, ModelConfig, TrainConfig
from salient.training.launch import join_job
from salient.training.trainer import Hooks, Trainer

_BATCHES_PER_STEP = 4
_HELD_OUT = 16


def run(settings: Settings) -> None:
    if sys.platform != "linux" or len(usable_cores()) < 2:
        raise SystemExit("This suite needs Linux and two cores.")
    steps = max(2, settings.batches // _BATCHES_PER_STEP)
    settings.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        store = Path(folder) / "store"
        salient.save(graphs.yardstick(settings), store)
        size = sum(path.stat().st_size for path in store.rglob("*"))
        launch = functools.partial(_launch, store=store, epochs=settings.rounds)
        one, two = (launch(ranks, 0, steps=steps) for ranks in (1, 2))
        # What the machine allows: the same work on both cores, with nothing to exchange.
        with ThreadPoolExecutor() as pool:
            jobs = pool.map(lambda core: launch(1, core, steps=steps // 2)["seconds"], (0, 1))
            apart = max(jobs) * steps / (steps // 2 * 2)
    alone = one["seconds"]
    rows = [
        [name, f"{alone:.2f}", f"{seconds:.2f}", f"{alone / seconds:.2f}x faster"]
        for name, seconds in (("Epoch, s", two["seconds"]), ("As two separate jobs, s", apart))
    ]
    for key, name in (("graph", "for the graph"), ("total", "in all")):
        added = f"{(two[key] - one[key]) / size:+.1%} of the store"
        rows.append([f"PSS {name}, MB", *(f"{each[key] / 1e6:,.0f}" for each in (one, two)), added])
    title = f"{steps * graphs.BATCH_SIZE:,} seeds, a store of {size / 1e6:,.0f} MB"
    print_table(title, ("", "1 rank", "2 ranks", "The second rank"), rows)


def _launch(ranks: int, first_core: int, store: Path, steps: int, epochs: int) -> dict[str, float]:
    return on_ranks(ranks, __name__, store, first_core, steps, epochs)


def _as_rank(store: str, first_core: int, steps: int, epochs: int) -> None:
    os.sched_setaffinity(0, [usable_cores()[first_core + int(os.environ["LOCAL_RANK"])]])
    with join_job() as ranks:
        # Whatever torch loads or keeps on its first step is not the graph's.
        train(tiny_graph(), ranks, seeds=64, epochs=1)
        bare = _machines_pss(ranks)
        graph = salient.load(store)
        trainer = train(graph, ranks, steps * graphs.BATCH_SIZE, epochs)
        # As a long run would, each rank reads every page.
        graph.x.sum(), graph._topology.indexes[None].sources.sum()
        total = _machines_pss(ranks)
        seconds = statistics.median(each.seconds for each in trainer.history.epochs)
        # The loaders and the model keep their buffers for the next step until they are dropped.
        del trainer
        for_graph = _machines_pss(ranks) - bare
        if ranks.is_first:
            print(json.dumps({"seconds": seconds, "graph": for_graph, "total": total}))


def tiny_graph() -> Graph:
    return Graph.from_pyg(generate(graphs.yardstick_recipe(0.005)))


def train(graph: Graph, ranks: Ranks, seeds: int, epochs: int) -> Trainer:
    nodes = graphs.shuffled(graph.split["train"])
    valid, test, rest = nodes.tensor_split([_HELD_OUT, 2 * _HELD_OUT])
    graph.split = {"train": rest[:seeds], "valid": valid, "test": test}
    config = Config(
        device="cpu",
        model=ModelConfig(hidden_channels=HIDDEN, dropout=DROPOUT),
        loader=LoaderConfig(graphs.FANOUT, batch_size=graphs.BATCH_SIZE),
        train=TrainConfig(epochs, task="single_label"),
    )
    trainer = Trainer(graph, config, ranks)
    trainer.run(Hooks())
    return trainer


def _machines_pss(ranks: Ranks) -> float:
    """Returns the ranks' summed PSS, once malloc has given its free memory back."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    ranks.wait()
    return ranks.start_sum(psutil.Process().memory_full_info().pss)()[0]


if __name__ == "__main__":
    _as_rank(sys.argv[1], *map(int, sys.argv[2:]))
