import os
import re
from pathlib import Path

import pytest
import torch
from torch_geometric.data import HeteroData

import salient
from salient.catalogue.named import open_dataset
from salient.training.config_file import load_config
from salient.training.run_folder import RunFolder
from tests.training.runs import (
    ROOT,
    USER_MODELS,
    checkpoint,
    cli,
    finish,
    learnable_graph,
    metrics,
    result,
    settings,
    started,
    write_config,
)


def percent(output, label):
    return float(re.search(rf"{label}: ([\d.]+)%", output)[1])


@pytest.mark.slow
def test_the_demo_runs_from_any_folder_with_a_progress_bar():
    with started("-m", "salient", "train", TTY_COMPATIBLE="1", TERM="xterm") as process:
        output = finish(process)
    assert "━" in output
    assert (
        percent(output, "Test accuracy")
        > percent(output, "a perceptron without the graph") + 30
        > 50
    )
    assert 0 < percent(output, "waiting for data") < 100
    assert len(metrics("runs/demo-1")) == 5


@pytest.mark.parametrize("prefix", ["~/", "~no-such-user-"], ids=["home", "name"])
def test_a_configs_paths_may_start_with_a_tilde(config, tmp_path, monkeypatch, prefix):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    store, model = (prefix.replace("~/", "home/") + name for name in ("store", "net.py"))
    Path("small-store").rename(store)
    Path(model).write_text("from salient.nn import GraphSAGE")
    paths = f"data.path={prefix}store", f"model.name={prefix}net.py:GraphSAGE"
    assert "Test accuracy" in cli("train", config, *settings(*paths, "train.epochs=1"))


def test_a_read_only_folder_sends_runs_to_the_temporary_one(config, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != ".")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = re.search("Run folder: (.*)", cli("train", config))[1]
    assert len(metrics(run)) == 3
    assert not Path("runs").exists()


def test_the_run_folder(config, plots):
    output = cli("train", config, "--out", "run", *settings("train.epochs=4"))
    assert {path.name for path in Path("run").glob("[!.]*")} == {
        *("run.json", "config.yaml", "metrics.jsonl", "curves.png"),
        *("best.pt", "last.pt", "result.json"),
    }
    assert load_config(Path("run/config.yaml")) == load_config(config, ["train.epochs=4"])
    assert Path("run/curves.png").read_bytes().startswith(b"\x89PNG")
    lines = metrics("run")
    assert [(line["epoch"], line["seeds"]) for line in lines] == [(n, 100) for n in (1, 2, 3, 4)]
    assert lines[-1]["loss"] < lines[0]["loss"] / 2
    assert all(0 < line["wait_share"] < 1 for line in lines)
    assert result("run")["test_score"] * 100 == pytest.approx(percent(output, "Test accuracy"))


def test_best_holds_the_best_epochs_weights_and_gives_the_test_score(config):
    exact = settings("loader.eval_fanout=[-1,-1]", "train.learning_rate=0.1")
    cli("train", config, "--out", "long", *exact, *settings("train.epochs=6"))
    scores = [line["valid_score"] for line in metrics("long")]
    best = checkpoint("long", "best")
    assert best["epoch"] == scores.index(max(scores)) + 1 < 6
    cli("train", config, "--out", "short", *exact, *settings(f"train.epochs={best['epoch']}"))
    torch.testing.assert_close(best["model"], checkpoint("short")["model"], rtol=0, atol=0)
    model, data = salient.nn.GraphSAGE(6, 16, 2, 3), learnable_graph()
    model.load_state_dict(best["model"])
    hits = salient.infer(model, data, exact=True).argmax(1) == data.y
    assert result("long")["test_score"] == hits[data.test_mask].double().mean()


def test_runs_never_overwrite_each_other(config):
    for _ in range(2):
        cli("train", config)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["small-1", "small-2"]
    with pytest.raises(ValueError, match="holds a run already"):
        cli("train", config, "--out", "runs/small-1")
    for taken in ("runs", config):
        with pytest.raises(ValueError, match="a new or an empty folder"):
            cli("train", config, "--out", taken)
    with RunFolder(Path("busy")).locked(), pytest.raises(ValueError, match="Another job"):
        cli("train", config, "--out", "busy")


@pytest.mark.parametrize("words", [[], ["--resume"]])
def test_a_run_that_kept_only_its_best_checkpoint_is_not_overwritten(config, words):
    cli("train", config, "--out", "run")
    Path("run/last.pt").unlink()
    best = Path("run/best.pt").read_bytes()
    with pytest.raises(ValueError, match=r"not the last\.pt"):
        cli("train", config, "--out", "run", *words, *settings("seed=1"))
    assert Path("run/best.pt").read_bytes() == best


def test_a_run_that_finished_while_the_data_was_opened_is_not_overwritten(config, monkeypatch):
    def open_after_another_job(data):
        monkeypatch.setattr("salient.catalogue.named.open_dataset", open_dataset)
        cli("train", config, "--out", "run", *settings("train.epochs=4"))
        return open_dataset(data)

    monkeypatch.setattr("salient.catalogue.named.open_dataset", open_after_another_job)
    with pytest.raises(ValueError, match="holds a run already"):
        cli("train", config, "--out", "run")
    assert len(metrics("run")) == 4


@pytest.mark.parametrize(
    "changes",
    [
        ["model.name=GAT", "model.args.heads=2"],
        ["model.name=GIN"],
        ["model.name=SAGERI", "loader.batch_size=33"],  # The last batch has one seed.
        [f"model.name={USER_MODELS}:PygLayers", "model.args.aggr=max"],
        ["model.name=tests.training.user_models:PygLayers"],
        ["train.precision=bfloat16"],
        ["train.precision=float16"],
        ["loader.feature_cache=0.5"],
        pytest.param(["train.compile=true", "loader.batch_size=20"], marks=pytest.mark.slow),
    ],
    ids=lambda changes: changes[0].rpartition("/")[2],
)
def test_each_kind_of_model_learns(config, changes):
    cli("train", config, "--out", "run", *settings("train.epochs=5", *changes))
    assert result("run")["test_score"] > 0.85


def test_half_features_in_a_store(tmp_path):
    data = learnable_graph()
    data.x = data.x.half()
    cli("train", write_config(tmp_path, data), "--out", "run")
    assert result("run")["test_score"] > 0.85


def test_a_users_model_on_a_heterogeneous_store(tmp_path):
    source, data = learnable_graph(), HeteroData()
    data["author"].x = source.x
    data["paper"].x = torch.ones(source.num_nodes, 2)
    for name in ("y", "train_mask", "val_mask", "test_mask"):
        data["paper"][name] = source[name]
    data["author", "writes", "paper"].edge_index = source.edge_index
    data["paper", "by", "author"].edge_index = source.edge_index.flip(0)
    config = write_config(tmp_path, data)
    with pytest.raises(ValueError, match="GIN takes a homogeneous graph"):
        cli("train", config, *settings("model.name=GIN"))
    cli("train", config, "--out", "run", *settings(f"model.name={USER_MODELS}:Hetero"))
    assert result("run")["test_score"] > 0.8
    assert percent(cli("infer", "run", "--nodes", "test"), "Test accuracy") > 80
    exact = cli("infer", "run", "--nodes", "test", "--exact", "--overwrite")
    assert percent(exact, "Test accuracy") > 80


def with_gaps(y, filler):
    y = y.clone()
    y.view(-1)[::4] = filler
    return y


CLASSES = learnable_graph().y
AS_IN_OGB = with_gaps(CLASSES.float(), torch.nan)[:, None]
FLAGS = torch.stack([CLASSES == 0, CLASSES != 1, CLASSES == 2], dim=1)


@pytest.mark.parametrize(
    ("y", "changes", "metric", "seeds", "low", "high"),
    [
        (with_gaps(CLASSES, -1), [], "accuracy", 75, 0.85, 1),
        (AS_IN_OGB, ["train.task=single_label"], "accuracy", 75, 0.85, 1),
        (CLASSES == 0, ["train.metric=roc_auc"], "roc_auc", 100, 0.95, 1),
        (FLAGS, [], "micro_f1", 100, 0.85, 1),
        (with_gaps(FLAGS.long(), -1), ["train.metric=roc_auc"], "roc_auc", 100, 0.95, 1),
        (with_gaps(FLAGS.float(), torch.nan), [], "micro_f1", 100, 0.85, 1),
        (with_gaps(CLASSES - 1.0, torch.nan), ["train.metric=rmse"], "rmse", 75, 0, 0.55),
        (with_gaps(FLAGS * 1.5, torch.nan), ["train.metric=mae"], "mae", 100, 0, 0.45),
    ],
)
def test_kinds_of_target(tmp_path, y, changes, metric, seeds, low, high):
    config = write_config(tmp_path, learnable_graph().update({"y": y}))
    cli("train", config, "--out", "run", *settings("train.epochs=5", *changes))
    outcome, scores = result("run"), [line["valid_score"] for line in metrics("run")]
    assert (outcome["metric"], metrics("run")[0]["seeds"]) == (metric, seeds)
    assert low <= outcome["test_score"] <= high
    assert outcome["valid_score"] == (min if metric in ("mae", "rmse") else max)(scores)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.name=graphsage", "Did you mean GraphSAGE"),
        ("model.name=missing_package:Net", "does not import"),
        ("model.name=missing.py:Net", "missing.py, which does not exist"),
        ("model.name=:Net", "must start with a module"),
        (f"model.name={USER_MODELS}:PygLayer", "Did you mean PygLayers"),
        (f"model.name={USER_MODELS}:Transposing", r"for each seed, here \[16, 3\]"),
        ("model.args.heads=2", "unexpected keyword argument 'heads'"),
        ("model={name: GAT, args: {head: 2}}", "Did you mean model.args.heads"),
        ("model={name: GAT, args: {heads: two}}", "heads must be an integer"),
        ("model.args.dropout=0.1", "another key decides"),
        ("train.lr=0.1", "Did you mean train.learning_rate"),
        ("train.metric=mae", "the task single_label has"),
        ("train.metric=roc_auc", "needs two classes, but there are 3"),
        ("train.task=multi_label", "needs 0 or 1 in y"),
        ("train.learning_rate=1e30", "lower train.learning_rate"),
        ("device=gpu", "device must be one of"),
    ],
    ids=lambda value: value.rpartition("/")[2],
)
def test_bad_settings(config, change, message):
    with pytest.raises((ValueError, OSError), match=message):
        cli("train", config, *settings(change))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.ones(180)}, "needs x"),
        ({"val_mask": torch.arange(180) < 140}, "train and valid splits of the graph share 100"),
        ({"y": CLASSES.masked_fill(torch.arange(180) >= 140, -1)}, "None of the 40 nodes"),
        ({"y": CLASSES * 10**9}, "train.task=regression"),
        ({"y": CLASSES % 2 * 2 - 1}, "y holds only 1. A negative label means unknown"),
        ({"y": CLASSES / 0 + 1}, "infinite"),
    ],
)
def test_data_that_cannot_be_trained_on_leaves_no_run(tmp_path, changes, message):
    data = learnable_graph()
    for name, value in changes.items():
        setattr(data, name, value)
    with pytest.raises(ValueError, match=message):
        cli("train", write_config(tmp_path, data))
    assert not Path("runs").exists()


@pytest.mark.parametrize(("name", "least"), [("cora", 0.75), ("tolokers", 0.76)])
def test_real_graphs(real_data, name, least):
    changes = settings(f"data.path={real_data / name}", "train.epochs=4")
    cli("train", ROOT / "configs" / f"{name}.yaml", "--out", "run", *changes)
    assert result("run")["test_score"] > least


def test_nan_outputs_are_not_scored(config):
    data = learnable_graph()
    data.edge_index = data.edge_index[:, :0]
    data.x[data.test_mask] = torch.nan
    salient.save(data, "other")
    with pytest.raises(ValueError, match=r"NaN for all 40 labelled seeds"):
        cli("train", config, *settings("data.path=other"))


def test_resuming_a_misspelt_folder_does_not_train_the_demo():
    with pytest.raises(ValueError, match="typo holds no run"):
        cli("train", "--resume", "--out", "typo")


def test_a_models_file_whose_import_fails(config):
    Path("mine.py").write_text("import its_sibling\n")
    with pytest.raises(ValueError, match="needs its_sibling"):
        cli("train", config, *settings("model.name=mine.py:Net"))
