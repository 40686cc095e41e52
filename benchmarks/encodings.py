"""What each way of moving fewer bytes gains in memory."""

from typing import Any

import salient
from benchmarks import graphs, stores
from benchmarks.harness import Settings, Start, print_table, race, ratio, torch_threads
from salient.convert.options import ConvertOptions

_PLAIN = "float32"
_HEADER = ("Features and options", "ms", "Against plain float32", "Nodes")


def run(settings: Settings) -> None:
    plain = stores.yardstick(settings)
    data = graphs.yardstick(settings)
    common = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "num_workers": 2}
    seeds = graphs.some_seeds(data, settings)

    def ours(dtype: str | None = None, reorder: bool = False, **options: Any) -> Any:
        encoding = ConvertOptions(dtype=dtype, reorder=reorder)
        graph = salient.load(stores.encoded(plain, encoding) if dtype or reorder else plain)
        del graph.train_mask
        if "shuffle_block" not in options:
            return salient.NeighborLoader(graph, graphs.FANOUT, seeds, **common, **options)
        # The start of a whole epoch, since fewer seeds would be further apart.
        loader = salient.NeighborLoader(graph, graphs.FANOUT, data.train_mask, **common, **options)
        return Start(loader, settings.batches)

    loaders = {
        _PLAIN: ours(),
        "float32, reordered": ours(reorder=True),
        "float16": ours("float16"),
        "float16, reordered": ours("float16", reorder=True),
        "int8, restored on the host": ours("int8"),
        "float32, LABOR": ours(sampling="labor"),
        "float32, reordered, shuffle_block=128": ours(reorder=True, shuffle_block=128),
        "float16, reordered, shuffle_block=128, LABOR": ours(
            "float16", reorder=True, shuffle_block=128, sampling="labor"
        ),
    }
    with torch_threads(1):
        timings = race(loaders, settings.rounds, mapped=loaders)
    rows = (
        [
            name,
            f"{each.milliseconds:.1f}",
            ratio(timings[_PLAIN].rounds, each.rounds),
            f"{each.nodes:,.0f}",
        ]
        for name, each in timings.items()
    )
    print_table("Sampling and slicing from mapped stores, 2 threads", _HEADER, rows)
