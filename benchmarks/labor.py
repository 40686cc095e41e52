"""sampling="labor" against GraphBolt's LABOR, and against the default sampling."""

import json
import os
import statistics
import subprocess
from collections import defaultdict

import numpy as np
from torch_geometric.data import Data

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, Timing, print_table, time_epoch

_PEER_WORKERS = (0, 2)


def run(settings: Settings) -> None:
    if not (python := os.environ.get("GRAPHBOLT_PYTHON")):
        raise SystemExit("This suite needs GraphBolt. `make bench-labor` sets it up.")
    data = graphs.yardstick(settings)
    seeds = graphs.some_seeds(data, settings)
    np.save(seeds_file := settings.work / "seeds.npy", seeds.numpy())
    graph = salient.Graph.from_pyg(Data(x=data.x, y=data.y, edge_index=data.edge_index))
    del data
    options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True, "num_workers": 2}
    ours = {
        name: salient.NeighborLoader(graph, graphs.FANOUT, seeds, sampling=name, **options)
        for name in ("neighbor", "labor")
    }

    work = [str(graphs.yardstick_file(settings)), str(seeds_file), graphs.BATCH_SIZE, graphs.FANOUT]
    command = [python, "-m", "benchmarks.graphbolt_peer", json.dumps(work)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    passes = defaultdict(list)
    with subprocess.Popen(command, env=os.environ | {"DGLBACKEND": "pytorch"}, **pipes) as peer:
        for _ in range(settings.rounds):
            for workers in _PEER_WORKERS:
                print(workers, file=peer.stdin)
                timing = Timing(*json.loads(peer.stdout.readline()))
                passes[f"GraphBolt's LABOR, {workers} workers"].append(timing)
            for name, loader in ours.items():
                passes[name].append(time_epoch(loader))

    timings = {name: statistics.median_low(each) for name, each in passes.items()}
    best = min(each.milliseconds for name, each in timings.items() if name not in ours)
    rows = (
        [
            f'`sampling="{name}"`' if name in ours else name,
            f"{each.milliseconds:.1f}",
            f"{best / each.milliseconds:.2f}x",
            f"{each.nodes:,.0f} ({each.nodes / timings['neighbor'].nodes:.2f}x)",
            f"{each.edges:,.0f}",
        ]
        for name, each in timings.items()
    )
    header = ("Loader", "ms", "Against GraphBolt's best", "Nodes", "Edges")
    print_table("Sampling and slicing float32, 2 cores", header, rows)
