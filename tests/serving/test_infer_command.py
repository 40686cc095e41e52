import csv
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch
from torch.testing import assert_close

import salient
from tests.nn.graphs import reference_forward
from tests.training.runs import checkpoint, cli, learnable_graph, result, settings, write_config

FORMULAS = ["=1+1", "+cmd|'/c calc'!A0", "-2+3", "@SUM(A1)", "\t=1", " =1", "'quoted"]
HARMLESS = ["-5", "007", 'a,"b"', "two\nlines", "Zoë"]
IDS = [*FORMULAS, *HARMLESS, *(f"node {number}" for number in range(168))]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("salient.inference.files._PIECE_BYTES", 600)
    graph = salient.Graph.from_pyg(learnable_graph())
    graph.original_ids = IDS
    changes = settings("loader.eval_fanout=[-1,-1]", "train.epochs=1")
    cli("train", write_config(tmp_path, graph), "--out", "run", *changes)
    return Path("run")


def probabilities(run):
    model, data = salient.nn.GraphSAGE(6, 16, 2, 3).eval(), learnable_graph()
    model.load_state_dict(checkpoint(run, "best")["model"])
    return reference_forward(model, data.x, data.edge_index).softmax(1).detach()


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_by_default_under_ids_that_no_spreadsheet_runs(run):
    cli("infer", run)  # No node has more than 20 neighbours.
    header, *rows = read_csv(run / "predictions.csv")
    assert header == ["id", "prediction", "probability_0", "probability_1", "probability_2"]
    assert [row[0] for row in rows] == [f"'{each}" for each in FORMULAS] + IDS[len(FORMULAS) :]
    assert [int(row[1]) for row in rows] == probabilities(run).argmax(1).tolist()
    assert_close(torch.tensor([list(map(float, row[2:])) for row in rows]), probabilities(run))


def test_parquet_keeps_ids_as_they_are(run):
    cli("infer", run, "--exact", "--spill", "scratch", "--out", "new/out.parquet")
    table = pyarrow.parquet.read_table("new/out.parquet").to_pydict()
    assert table["id"] == IDS
    assert_close(torch.tensor(table["probability_2"]), probabilities(run)[:, 2])


def test_npy_for_one_split(run):
    output = cli("infer", run, "--exact", "--nodes", "test", "--out", "out.npy")
    assert f"Test accuracy: {result(run)['test_score']:.2%}" in output
    assert np.load("out.ids.npy").tolist() == IDS[140:]
    assert_close(torch.from_numpy(np.load("out.npy")), probabilities(run)[140:])


def test_embeddings(run):
    cli("infer", run, "--embeddings")
    header, *rows = read_csv(run / "embeddings.csv")
    assert (header[1:], len(rows)) == ([f"embedding_{number}" for number in range(16)], 180)


def test_regression_on_another_graph_without_labels_from_another_folder(tmp_path, monkeypatch):
    data = learnable_graph()
    write_config(tmp_path, data.update({"y": data.y * 10.0}))
    cli("train", "small.yaml", "--out", "run", *settings("data.path=small-store", "train.epochs=9"))
    salient.save(type(data)(x=data.x, edge_index=data.edge_index), tmp_path / "new-store")
    monkeypatch.chdir("run")
    cli("infer", ".", "--out", "own.csv")
    cli("infer", ".", *settings("data.path=../new-store"))
    header, *rows = read_csv("predictions.csv")
    assert read_csv("own.csv") == [header, *rows]
    assert (header, [int(row[0]) for row in rows]) == (["id", "prediction"], list(range(180)))
    assert (torch.tensor([float(row[1]) for row in rows]) - data.y).abs().mean() < 4


def convert_tables(store, names):
    data = learnable_graph()
    parts = ["train"] * 100 + ["valid"] * 40 + ["test"] * 40
    nodes = zip(data.x.tolist(), data.y.tolist(), parts, strict=True)
    lines = [f"n{i},{x[0]},{x[1]},{x[2]},{names[y]},{part}" for i, (x, y, part) in enumerate(nodes)]
    Path("nodes.csv").write_text("\n".join(["id,a,b,c,label,split", *lines]))
    links = [f"n{source},n{target}" for source, target in data.edge_index.T.tolist()]
    Path("edges.csv").write_text("\n".join(["source,target", *links]))
    columns = "--label", "label", "--split", "split", "--features", "a,b,c"
    cli("convert", "--edges", "edges.csv", "--nodes", "nodes.csv", *columns, store)


def test_from_a_users_tables_back_to_their_ids_and_class_names():
    convert_tables("store", ["cat", "=dog", "owl"])
    changes = settings("data={name: store, path: store}", "train.learning_rate=0.02")
    cli("train", "--out", "run", *changes)
    cli("infer", "run")
    header, *rows = read_csv("run/predictions.csv")
    assert header[2:] == ["probability_=dog", "probability_cat", "probability_owl"]
    right = [row[1] == ["cat", "'=dog", "owl"][int(row[0][1:]) % 3] for row in rows]
    assert sum(right) > 0.9 * 180


@pytest.mark.parametrize("names", [["", "dog", "owl"], ["yak", "dog", "owl"]])
def test_another_graph_is_scored_by_its_class_names(config, names):
    convert_tables("store", ["cat", "dog", "owl"])
    convert_tables("other", names)
    cli("train", config, "--out", "run", *settings("data.path=store"))
    output = cli("infer", "run", "--nodes", "test", *settings("data.path=other"))
    pairs = [(row[1], names[int(row[0][1:]) % 3]) for row in read_csv("run/predictions.csv")[1:]]
    hits = [predicted == actual for predicted, actual in pairs if actual]
    assert np.mean(hits) > 0.5
    assert f"Test accuracy: {np.mean(hits):.2%}" in output


def test_features_in_another_order_are_refused(config):
    rows = (f"{i},{i % 2},{i % 3},{i % 2},{('train', 'valid', 'test')[i % 3]}\n" for i in range(12))
    Path("nodes.csv").write_text("id,a,b,label,split\n" + "".join(rows))
    Path("edges.csv").write_text("src,dst\n0,1\n")
    for order in ("a,b", "b,a"):
        cli(
            "convert", "--edges", "edges.csv", "--nodes", "nodes.csv", "--features", order, order[0]
        )
    cli("train", config, "--out", "run", *settings("data.path=a"))
    with pytest.raises(ValueError, match=r"features \['a', 'b'\], but .* \['b', 'a'\]"):
        cli("infer", "run", *settings("data.path=b"))


def test_no_class_is_predicted_from_nan(run):
    data = learnable_graph()
    data.x[170] = torch.nan
    salient.save(data, "other")
    cli("infer", run, *settings("data.path=other"))
    rows = read_csv(run / "predictions.csv")[1:]
    assert rows[170][1:] == ["", "nan", "nan", "nan"]
    assert all((row[1] == "") == (row[2] == "nan") for row in rows)


def test_a_score_leaves_out_nan_and_says_so(run):
    data = learnable_graph()
    data.x[170] = torch.nan
    salient.save(data, "other")
    output = cli("infer", run, "--nodes", "test", *settings("data.path=other"))
    rows = read_csv(run / "predictions.csv")[1:]
    hits = [int(row[1]) == y for row, y in zip(rows, data.y[140:].tolist(), strict=True) if row[1]]
    assert 0 < len(hits) < 40
    assert f"Test accuracy: {np.mean(hits):.2%} (without " in output
    assert f"gave NaN: {40 - len(hits)})" in output


def test_gin_is_applied_with_its_training_fanout_and_exact_names_the_unused_cache(config):
    changes = settings("model.name=GIN", "train.epochs=1", "loader.feature_cache=0.5")
    cli("train", config, "--out", "run", *changes)
    assert "(fanout 3,3)" in cli("infer", "run")
    with pytest.raises(ValueError, match="sums that it never saw"):
        cli("infer", "run", "--exact", "--overwrite")
    cli("train", config, "--out", "means", *settings("train.epochs=1", "loader.feature_cache=0.5"))
    assert "does not use the run's loader.feature_cache" in cli("infer", "means", "--exact")
    with pytest.raises(ValueError, match="pass the one that trained it"):
        salient.infer(salient.nn.GIN(6, 4, 2), learnable_graph())


def test_the_device_gives_the_same_predictions(interpreter, run):
    cli("infer", run, "--fanout", "3,2", "--out", "host.csv")
    cli(
        "infer", run, "--fanout", "3,2", "--out", "device.csv", *settings("loader.sample_on=device")
    )
    assert Path("device.csv").read_text() == Path("host.csv").read_text()


def test_sweep(run):
    rows = re.findall(r"(\S+) +([\d.]+)% +[\d.]+\n", cli("infer", run, "--sweep", "0,6"))
    exact = f"{result(run)['test_score'] * 100:.2f}"
    assert rows[1:] == [("6,6", exact), ("exact", exact)]
    assert rows[0][0] == "0,0"
    assert float(rows[0][1]) < float(exact)
    assert not (run / "predictions.csv").exists()


def test_an_output_is_replaced_only_on_request(run):
    Path("out.ids.npy").write_text("mine")
    with pytest.raises(ValueError, match=r"out\.ids\.npy exists"):
        cli("infer", run, "--out", "out.npy")
    assert Path("out.ids.npy").read_text() == "mine"
    cli("infer", run, "--out", "out.npy", "--overwrite")
    assert len(np.load("out.ids.npy")) == 180


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "out.xlsx"], "must end in one of"),
        (["--fanout", "5"], "a number for each of 2 layers"),
        (["--fanout", "5;5"], "takes integers"),
        (["--fanout", "5,5", "--exact"], "--exact cannot be combined with --fanout"),
        (["--exact", *settings("loader.feature_cache=0.5")], "leave --set loader.feature_cache"),
        (["--exact", *settings("loader.sample_on=device")], "leave --set loader.sample_on"),
        (["--sweep", "5", "--out", "out.csv"], "--sweep cannot be combined with --out"),
        (settings("loader.fanout=[5,5]"), "cannot change loader.fanout"),
        (settings("model.name=GIN"), "does not fit this model"),
    ],
)
def test_bad_options(run, words, message):
    with pytest.raises(ValueError, match=message):
        cli("infer", run, *words)


def test_a_folder_that_is_not_a_run():
    with pytest.raises(FileNotFoundError, match="not a run folder"):
        cli("infer", ".")


def test_where_a_run_sampled_holds_only_as_far_as_it_can(interpreter, config):
    short = settings("train.epochs=1", "loader.batch_size=100")
    output = cli("train", config, "--out", "auto", *short, *settings("loader.sample_on=auto"))
    assert "Sampling on the device" in output
    cli("train", config, "--out", "run", *short, *settings("train.capture=true"))
    cli("infer", "run", "--fanout", "-1,-1", "--out", "all.npy")
    assert_close(torch.from_numpy(np.load("all.npy")), probabilities("run"), atol=1e-5, rtol=1e-5)
    with pytest.raises(ValueError, match="does not cover num_neighbors"):
        cli("infer", "run", "--fanout", "-1,-1", *settings("loader.sample_on=device"))
