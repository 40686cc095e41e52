"""Time, other people's models, and stores that differ from a run's own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.nn

import salient
from tests.training.runs import USER_MODELS, cli, learnable_graph, settings

COUNT = 200
LABELS = np.random.default_rng(1).integers(2, size=COUNT)


def convert(store, *flags, first_id=0, **columns):
    """Each label is a coin flip, which an edge from node 0 or 1 gives away afterwards."""
    ids, a = np.arange(COUNT) + first_id, [-5, 5] + [0] * (COUNT - 2)
    parts = np.resize(["train", "train", "valid", "test"], COUNT)
    nodes = {"id": ids, "a": a, "label": LABELS, "split": parts, "time": range(COUNT)} | columns
    pd.DataFrame(nodes).dropna(axis=1).to_csv("nodes.csv", index=False)
    edges = {"src": LABELS[2:] + first_id, "dst": ids[2:], "time": ids[2:] + 1000}
    pd.DataFrame(edges).to_csv("edges.csv", index=False)
    cli("convert", "--edges", "edges.csv", "--nodes", "nodes.csv", *flags, store)


def train(config, *changes, out="run"):
    said = cli("train", config, "--out", out, *settings("data.path=store", *changes))
    return said, json.loads(Path(out, "result.json").read_text())["test_score"]


def test_the_future_is_hidden_unless_times_are_said_not_to_matter(config):
    convert("store")
    _, score = train(config, "loader.time_attr=''", out="leaky")
    assert score > 0.95
    assert train(config, out="chosen")[1] < 0.7
    assert train(config, "model.name=GraphSAGE")[1] < 0.7
    # With weights that would use it, inference does not see it either.
    Path("run/best.pt").write_bytes(Path("leaky/best.pt").read_bytes())
    cli("infer", "run", "--out", "out.npy")
    assert len(np.unique(np.load("out.npy")[2:].round(5), axis=0)) == 1
    with pytest.raises(ValueError, match="would read the future"):
        cli("infer", "run", "--exact")


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        ([], {"a": np.nan, "price": range(COUNT)}, r"lacks the model's features \['a'\].*'price'"),
        (["--scale", "minmax"], {}, "what --scale did differs"),
        ([], {"first_id": 7}, "knows each node by its number, but this graph's ids differ"),
    ],
)
def test_a_store_that_means_something_else_is_refused(flags, changes, message, config):
    convert("store")
    convert("other", *flags, **changes)
    train(config, f"model.name={USER_MODELS}:Embedded", "train.epochs=1")
    for command in (["infer", "run"], ["train", "--resume", "--out", "run"]):
        with pytest.raises(ValueError, match=message):
            cli(*command, *settings("data.path=other"))


def test_a_store_that_is_like_the_runs_is_taken(config):
    convert("store", "--scale", "standard", "--undirected")
    convert("other", "--like", "store", first_id=7, a=range(COUNT))
    train(config, "train.epochs=1")
    assert "Computed 200 nodes" in cli("infer", "run", *settings("data.path=other"))
    convert("directed", "--scale", "standard")
    with pytest.raises(ValueError, match="Only the training graph was converted with --undirected"):
        cli("infer", "run", "--overwrite", *settings("data.path=directed"))


def test_pygs_own_models_train_and_infer(config):
    cli("train", config, "--out", "run", *settings("model.name=torch_geometric.nn:GCN"))
    assert json.loads(Path("run/result.json").read_text())["test_score"] > 0.9
    assert "Test accuracy" in cli("infer", "run", "--nodes", "test")
    data, model = learnable_graph(), torch_geometric.nn.GraphSAGE(6, 8, 2, 3)
    expected = model(data.x, data.edge_index).detach()
    torch.testing.assert_close(salient.infer(model, data, [-1, -1], batch_size=50), expected)
