"""What each way of moving fewer bytes gains, in memory, against PyG + pyg-lib."""

from typing import Any

import torch
import torch_geometric.loader as pyg
from torch_geometric.data import Data

import salient
from benchmarks import graphs, stores
from benchmarks.harness import Settings, Start, print_table, race, require_peer, torch_threads
from salient.convert.options import ConvertOptions

_PEER, _PLAIN = "PyG, float32", "float32"
_HEADER = ("Features and options", "ms", "Against PyG, float32", "Against ours, float32", "Nodes")


def run(settings: Settings) -> None:
    require_peer()
    plain = stores.yardstick(settings)
    data = graphs.yardstick(settings)
    common = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "num_workers": 2}
    seeds = graphs.some_seeds(data, settings)

    def peer(dtype: str) -> Any:
        x = data.x.numpy().astype(dtype, copy=False)  # On huge pages, as NumPy allocates them.
        features = Data(x=torch.from_numpy(x), y=data.y, edge_index=data.edge_index)
        options = {"is_sorted": True, "persistent_workers": True}
        return pyg.NeighborLoader(features, graphs.FANOUT, seeds, **common, **options)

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
        _PEER: peer("float32"),
        "PyG, float16": peer("float16"),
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
        timings = race(loaders, settings.rounds, mapped={k for k in loaders if "PyG" not in k})
    rows = (
        [
            name,
            f"{each.milliseconds:.1f}",
            *(f"{timings[base].milliseconds / each.milliseconds:.2f}x" for base in (_PEER, _PLAIN)),
            f"{each.nodes:,.0f}",
        ]
        for name, each in timings.items()
    )
    print_table("Sampling and slicing from mapped stores, 2 threads or workers", _HEADER, rows)
