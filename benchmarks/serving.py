"""How soon a trained run answers for one id."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch_geometric as pyg

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table, require_peer, torch_threads
from benchmarks.training import HIDDEN
from salient.cli.main import app
from salient.inference.api import DEFAULT_FANOUT

_CALLS = 1000


def run(settings: Settings) -> None:
    require_peer()
    data = graphs.yardstick(settings)
    graph, nodes = salient.Graph.from_pyg(data), torch.randperm(data.num_nodes)
    ids = [f"product-{number}" for number in nodes.tolist()]
    # The weights do not matter, so the splits are small.
    graph.split = dict(zip(("train", "valid", "test"), nodes[:300].chunk(3), strict=True))
    graph.original_ids = ids
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        salient.save(graph, store := Path(folder, "store"))
        changes = ["device=cpu", "data.name=store", f"data.path={store}", "train.epochs=1"]
        changes += [f"model.hidden_channels={HIDDEN}", f"loader.fanout={graphs.FANOUT}"]
        app(
            ["train", "--out", f"{folder}/run", *(f"--set={e}" for e in changes)],
            standalone_mode=False,
        )
        ours = salient.load_run(Path(folder, "run"))
        ways = {"PyG, with a dict of the ids": _peer(data, ids), "SALIENT": ours.predict}
        asked = np.random.default_rng(0).choice(len(ids), _CALLS)
        rows = (
            [way, str(threads), *_percentiles(predict, [ids[n] for n in asked], threads)]
            for threads in (1, 2)
            for way, predict in ways.items()
        )
        print_table("One id, in ms", ("Way", "Threads", "Median", "99th percentile"), rows)


def _peer(data: pyg.data.Data, ids: list[str]) -> Callable[[list[str]], torch.Tensor]:
    fanout, numbers = [DEFAULT_FANOUT] * len(graphs.FANOUT), {k: n for n, k in enumerate(ids)}
    loader = pyg.loader.NeighborLoader(data, fanout, is_sorted=True)
    model = pyg.nn.GraphSAGE(data.num_features, HIDDEN, len(fanout), int(data.y.max()) + 1).eval()

    @torch.no_grad()
    def predict(asked: list[str]) -> torch.Tensor:
        batch = loader([numbers[each] for each in asked])
        hops = batch.num_sampled_nodes, batch.num_sampled_edges
        out = model(batch.x, batch.edge_index, None, None, None, None, *hops)
        return out[: len(asked)].softmax(1)

    return predict


def _percentiles(predict: Callable[[list[str]], object], ids: list[str], threads: int) -> list[str]:
    """Of the second pass, when the pages are mapped."""
    seconds = []
    with torch_threads(threads):
        for each in ids * 2:
            started = time.perf_counter()
            predict([each])
            seconds.append(time.perf_counter() - started)
    return [f"{1000 * each:.1f}" for each in np.percentile(seconds[len(ids) :], [50, 99])]
