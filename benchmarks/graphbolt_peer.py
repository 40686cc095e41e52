"""GraphBolt's LABOR loader, for `benchmarks.labor`. It runs in an environment of its own.

For each line of input, a number of workers, it makes one pass and prints a `Timing` as JSON.
"""

import functools
import json
import sys
import time
from typing import Any

import dgl.graphbolt as gb
import numpy as np
import torch


def main(graph_file: str, seeds_file: str, batch_size: int, fanout: list[int]) -> None:
    with np.load(graph_file) as file:
        x, y, (sources, targets) = (file[name] for name in ("x", "y", "edge_index"))
    offsets = np.searchsorted(targets, np.arange(len(x) + 1)).astype(np.int32)
    graph = gb.fused_csc_sampling_graph(*map(torch.from_numpy, (offsets, sources.astype(np.int32))))
    del sources, targets
    feature = gb.TorchBasedFeature(torch.from_numpy(x))
    features = gb.BasicFeatureStore({("node", None, "x"): feature})
    seeds = np.load(seeds_file)
    items = torch.from_numpy(seeds.astype(np.int32)), torch.from_numpy(y[seeds])

    @functools.cache
    def loader(workers: int) -> Any:
        pipe = gb.ItemSampler(gb.ItemSet(items, ("seeds", "labels")), batch_size, shuffle=True)
        pipe = pipe.sample_layer_neighbor(graph, fanout[::-1])  # It lists the seeds' hop last.
        return gb.DataLoader(pipe.fetch_feature(features, ["x"]), num_workers=workers)

    for line in sys.stdin:
        sizes, started = [], time.perf_counter()
        for batch in loader(int(line)):
            edges = sum(len(each.sampled_csc.indices) for each in batch.sampled_subgraphs)
            sizes.append((len(batch.node_features["x"]), edges))
        milliseconds = 1000 * (time.perf_counter() - started) / len(sizes)
        print(json.dumps([milliseconds, *np.mean(sizes, 0)]), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
