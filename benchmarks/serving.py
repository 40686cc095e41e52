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

_CALLS = 1000
_FANOUT = [20, 20, 20]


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
        # A run predicts with the fanout of its validation, which must therefore be the peer's.
        changes += [f"loader.eval_fanout={_FANOUT}"]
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
    numbers = {key: number for number, key in enumerate(ids)}
    loader = pyg.loader.NeighborLoader(data, _FANOUT, is_sorted=True)
    model = pyg.nn.GraphSAGE(data.num_features, HIDDEN, len(_FANOUT), int(data.y.max()) + 1).eval()

    @torch.no_grad()
    def predict(asked: list[str]) -> torch.Tensor:
        batch = loader([numbers[each] for each in asked])
        hops = batch.num_sampled_nodes, batch.num_sampled_edges
        out = model(batch.x, batch.edge_index, None, None, None, None, *hops)
        return out[: len(asked)].softmax(1)

    return predict


def _percentiles(predict: Callable[[list[str]], object], ids: list[str], threads: int) -> list[str]:
    """Times the second pass over the ids, since the first one maps the store's pages."""
    seconds = []
    with torch_threads(threads):
        for each in ids * 2:
            started = time.perf_counter()
            predict([each])
            seconds.append(time.perf_counter() - started)
    return [f"{1000 * each:.1f}" for each in np.percentile(seconds[len(ids) :], [50, 99])]
