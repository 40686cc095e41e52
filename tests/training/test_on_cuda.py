"""The commands and `load_run` with `device=cuda`, against the same with `device=cpu`.

Those without the mark `slow` take every command once.
"""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import salient
from salient.pipeline.accelerator import Accelerator
from tests.training.link_graphs import film_config, pair_config
from tests.training.runs import (
    ROOT,
    USER_MODELS,
    cli,
    finish,
    learnable_graph,
    metrics,
    settings,
    started,
    torchrun,
    write_config,
)

pytestmark = pytest.mark.gpu
slow = pytest.mark.slow
ON_THE_DEVICE = "loader.sample_on", "loader.gather_on", "train.capture", "device="


def cases(first, *others):
    return pytest.mark.parametrize(
        "changes", [first, *(pytest.param(a, marks=slow) for a in others)]
    )


def train_on_both(config, changes="", tolerance=2e-3):
    changes = ["train.epochs=2", "model.dropout=0", *changes.split()]
    cli("train", config, "--out", "cuda", *settings("device=cuda", *changes))
    on_host = [change for change in changes if not change.startswith(ON_THE_DEVICE)]
    cli("train", config, "--out", "cpu", *settings(*on_host))
    losses = ([epoch["loss"] for epoch in metrics(run)] for run in ("cuda", "cpu"))
    assert next(losses) == pytest.approx(next(losses), rel=tolerance)


def assert_same_inference(*flags, changes=(), tolerance=1e-4):
    tables = []
    for device, more in (("cuda", changes), ("cpu", ["loader.sample_on=host"])):
        given = *flags, *settings(f"device={device}", *more)
        cli("infer", "cuda", "--out", "out.csv", "--overwrite", *given)
        tables.append(pd.read_csv("out.csv").select_dtypes("float"))
    assert tables[0].size > 0
    np.testing.assert_allclose(*tables, atol=tolerance, rtol=tolerance)


def assert_same_answers(ask, tolerance=1e-4):
    runs = (salient.load_run("cuda", device=device) for device in ("cuda", "cpu"))
    assert_close(*map(ask, runs), atol=tolerance, rtol=tolerance)


def tolerance_of(changes):
    return 0.1 if "precision" in changes else 1e-3


@cases("model.name=GraphSAGE", "model.name=GAT", "model.name=GIN", "model.name=SAGERI")
def test_each_model_and_way_to_infer(config, changes):
    train_on_both(config, changes, 2e-2)
    for flags in ("", "--exact", "--embeddings", "--exact --embeddings", "--exact --spill spill"):
        if "GIN" not in changes or "--exact" not in flags:  # It sums, so it keeps its fanout.
            assert_same_inference(*flags.split())
    assert_same_inference(changes=["train.capture=true"])
    assert_same_answers(lambda run: (run.predict([1, 2]), run.embed(list(range(40)))))


@cases(
    "train.capture=true model.name=SAGERI loader.feature_cache=1.0 train.schedule=plateau",
    "loader.sample_on=device",
    "loader.gather_on=device",
    "loader.feature_cache=0.3",
    "loader.sample_on=device loader.gather_on=host",
    "loader.sample_on=auto loader.feature_cache=0.3",
    "loader.sample_on=auto loader.eval_fanout=[-1,-1]",
    "loader.sampling=labor",
    "train.capture=true train.clip_norm=0.5 train.class_weights=balanced",
    "train.capture=true loader.feature_cache=0.5 train.schedule=cosine train.warmup_steps=3",
    "train.schedule=plateau train.clip_norm=0.5 train.class_weights=balanced",
    "train.precision=bfloat16",
    "train.precision=float16 train.capture=true train.clip_norm=1",
    "train.precision=bfloat16 train.capture=true model.name=GAT",
    "train.precision=float16 model.name=SAGERI",
    "train.precision=bfloat16 train.capture=true model.name=GIN",
    "model.embed=true train.precision=float16 train.clip_norm=1 train.schedule=cosine",
    "model.embed=true loader.sample_on=device",
    "train.task=regression train.capture=true",
    "model.name=torch_geometric.nn:GraphSAGE",
    f"model.name={USER_MODELS}:PygLayers",
    "data.host_cache=1KB loader.sample_on=device",
)
def test_options(config, changes):
    train_on_both(config, changes, 0.1 if "precision" in changes else 5e-3)
    assert_same_inference("--nodes", "test", tolerance=tolerance_of(changes))
    if "GIN" not in changes:
        assert_same_inference("--exact", tolerance=tolerance_of(changes))


@slow
def test_the_second_card(config):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    with torch.cuda.device(0):
        train_on_both(config, "device=cuda:1 train.capture=true")


@cases(
    "device=cuda > device=cpu",
    "device=cpu > device=cuda train.capture=true",
    "device=cuda train.capture=true > train.capture=false",
)
def test_resuming_elsewhere(config, changes):
    first, second = (part.split() for part in changes.split(">"))
    usual = "train.schedule=plateau", "model.dropout=0"
    cli("train", config, "--out", "moved", *settings("train.epochs=1", *usual, *first))
    cli("train", "--out", "moved", "--resume", *settings("train.epochs=2", *second))
    cli("train", config, "--out", "cpu", *settings("train.epochs=2", *usual))
    assert metrics("moved")[1]["loss"] == pytest.approx(metrics("cpu")[1]["loss"], rel=5e-3)


@cases(
    "train.negatives=degree model.decoder=mlp train.eval_negatives=all",
    "train.negatives=uniform",
    "train.negatives=in_batch train.metric=recall@5 model.decoder=distmult",
    "train.metric=roc_auc train.precision=bfloat16",
    "train.metric=hits@5 loader.sample_on=auto model.name=GraphSAGE",
    "train.metric=recall@5 model.name=TemporalSAGE",
)
def test_links(changes):
    train_on_both(film_config(), f"train.task=link {changes}", 0.05)
    for flags in ("--top-k 3", "--embeddings", "--top-k 3 --exact"):
        assert_same_inference(*flags.split(), tolerance=tolerance_of(changes))
    assert_same_answers(lambda run: run.predict([("u1", "f1")]), tolerance_of(changes))


@slow
def test_timed_links():
    pairs = np.random.default_rng(0).integers(50, size=(400, 2)).tolist()
    config = pair_config([(*pair, time) for time, pair in enumerate(pairs)], "--undirected")
    train_on_both(config, "train.task=link", 0.05)
    assert_same_inference("--top-k", "3", tolerance=1e-3)


@slow
@cases("model.name=GraphSAGE", "model.name=GAT loader.fanout=[3,3]", "train.precision=float16")
def test_labels_on_edges(changes):
    train_on_both(film_config(), f"train.task=edge_label {changes}", 0.05)
    for flags in ("", "--top-k 2", "--exact"):
        assert_same_inference(*flags.split(), tolerance=tolerance_of(changes))


@slow
@cases(
    "model.name=GraphSAGE",
    "model.name=GAT loader.sample_on=device",
    "loader.sample_on=device loader.feature_cache=0.5 train.precision=bfloat16",
)
def test_several_types(tmp_path, changes):
    papers, data = learnable_graph(), HeteroData()
    for name in ("x", "y", "train_mask", "val_mask", "test_mask"):
        data["paper"][name] = papers[name]
    data["author"].num_nodes = 30
    writes = torch.stack([torch.randint(30, (300,)), torch.randint(180, (300,))])
    data["paper", "cites", "paper"].edge_index = papers.edge_index
    data["author", "writes", "paper"].edge_index = writes
    data["paper", "by", "author"].edge_index = writes.flip(0)
    train_on_both(write_config(tmp_path, data), changes, 0.05)
    for flags in ("", "--exact", "--embeddings"):
        assert_same_inference(*flags.split(), tolerance=tolerance_of(changes))


@slow
@cases("--dtype int8 --reorder", "--dtype bfloat16", "--dtype float16 --compress zstd")
def test_encoded_stores(config, changes):
    cli("convert", "small-store", "encoded", *changes.split())
    for feed in (
        "loader.sample_on=auto",
        "loader.feature_cache=1.0 train.capture=true",
        "loader.feature_cache=0.4 loader.sample_on=device",
    ):
        for run in ("cuda", "cpu"):
            shutil.rmtree(run, ignore_errors=True)
        train_on_both(config, f"data.path=encoded {feed}")
    assert_same_inference("--exact")


def test_a_run_sets_the_device_up_once_for_any_ids_and_threads(config, monkeypatch):
    cli("train", config, "--out", "run", *settings("train.epochs=1", "loader.sample_on=auto"))
    captures, capture = [], Accelerator.capture
    monkeypatch.setattr(Accelerator, "capture", lambda *a: captures.append(a) or capture(*a))
    run, on_host = (salient.load_run("run", device=device) for device in ("cuda", "cpu"))
    requests = [list(range(start, 2 * start + 20)) for start in range(4)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(run.predict, requests))
    assert len(captures) == 1
    assert_close(answers, list(map(on_host.predict, requests)), atol=1e-4, rtol=1e-4)


def test_ranking_waits_once_however_many_blocks_it_has(standin, monkeypatch):
    cli("train", film_config(), "--out", "run", *settings("train.epochs=1", "train.task=link"))
    run, users = salient.load_run("run", device="cuda"), [f"u{number}" for number in range(9)]
    monkeypatch.setattr("salient.training.tasks.ranking._BLOCK_VALUES", 16)
    run.top_k(users)
    counts = []
    for ask in (run.embed, run.top_k):
        standin.reset()
        ask(users)
        counts.append(standin.totals["host_waits"])
    assert counts[1] == counts[0] + 1


@cases(
    "loader.sample_on=host",
    "loader.sample_on=device loader.feature_cache=0.5",
    "train.capture=true",
)
def test_profile(config, changes):
    given = settings("device=cuda", *changes.split())
    assert "ottleneck" in cli("profile", config, "--seconds", "0.3", "--out", "out", *given)


@slow
def test_tune(config):
    cli("profile", config, "--tune", "--seconds", "8", "--out", "out", *settings("device=cuda"))
    (tuned,) = Path("out").glob("*.yaml")
    train_on_both(tuned, "device=cuda")


def test_salient_run():
    Path("script.py").write_text(
        "import torch, torch_geometric as pyg\n"
        "data = pyg.datasets.KarateClub()[0]\n"
        "model = pyg.nn.GraphSAGE(34, 8, 2).cuda()\n"
        "batch = next(iter(pyg.loader.NeighborLoader(data, [-1, -1], batch_size=3))).cuda()\n"
        "out = model(batch.x, batch.edge_index)[:3].cpu()\n"
        "torch.testing.assert_close(out, model.cpu()(data.x, data.edge_index)[:3])\n"
    )
    with started("-m", "salient", "run", "script.py") as process:
        assert "replaced" in finish(process)


@slow
@cases("train.capture=false", "train.capture=true")
def test_two_ranks(config, changes):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    usual = "-m", "salient", "train", config, *settings("train.epochs=1", "model.dropout=0")
    torchrun(2, *usual, "--out", "cuda", *settings("device=cuda", changes))
    torchrun(2, *usual, "--out", "cpu")
    assert metrics("cuda")[0]["loss"] == pytest.approx(metrics("cpu")[0]["loss"], rel=2e-3)


def test_gpu_check_passes(standin, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_a_consumer_on_its_own_stream")
    options = "--installed", "--scale", "0.00005", "--rounds", "1", "--work", tmp_path
    command = sys.executable, "-m", "benchmarks.gpu_check", *options, "--output", "report.json"
    subprocess.run([*map(str, command[:-1]), tmp_path / command[-1]], cwd=ROOT, check=True)
    report = json.loads(Path("report.json").read_text())
    assert list(report)[:3] == ["machine", "tests", "products_captured"]
    assert {"PyG's GAT", "device_sampling_aggregated"} < set(report)
