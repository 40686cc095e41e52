"""`salient train` accelerates a user's class, and calls it as its signature asks."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCN

import salient
from tests.training.runs import (
    USER_MODELS,
    checkpoint,
    cli,
    learnable_graph,
    settings,
    write_config,
)

WEIGHTED = settings(f"model.name={USER_MODELS}:Weighted", "loader.fanout=[-1,-1]")


@pytest.fixture
def data():
    data = learnable_graph()
    data.edge_weight = torch.rand(data.num_edges) + 0.1
    return data


def last_call():
    return sys.modules["salient_model_user_models"].Weighted.seen


def whole_graph(run, data, edge_weight):
    model = GCN(6, 16, 2, 3)
    weights = checkpoint(run, "best")["model"]
    model.load_state_dict({name.removeprefix("gnn."): value for name, value in weights.items()})
    return model(data.x, data.edge_index, edge_weight).softmax(1).detach()


def test_training_and_inference_give_it_weights_and_whole_degrees(data, tmp_path):
    cli("train", write_config(tmp_path, data), "--out", "run", *WEIGHTED)
    calling = checkpoint("run", "best")["meaning"]["calling"]
    assert calling == {"optional_inputs": ("edge_weight",), "samples_degrees": True}

    expected = whole_graph("run", data, data.edge_weight)
    for flags in ([], ["--exact"]):
        cli(
            "infer",
            "run",
            "--out",
            "out.npy",
            "--overwrite",
            *flags,
            *settings("loader.batch_size=2"),
        )
        assert_close(torch.from_numpy(np.load("out.npy")), expected, atol=1e-5, rtol=1e-4)
    run = salient.load_run("run")
    assert_close(run.predict([3, 170]), expected[[3, 170]], atol=1e-5, rtol=1e-4)
    assert run.embed([3]).shape == (1, 16)


def test_training_computes_only_the_seeds_rows(data, tmp_path):
    cli(
        "train",
        write_config(tmp_path, data),
        "--out",
        "run",
        *WEIGHTED,
        *settings("train.epochs=1"),
    )
    has_weights, model = last_call()
    assert has_weights
    assert salient.explain(model).layers[-1].computed_rows == 100 % 16


def test_a_run_that_recorded_no_inputs_goes_on_without_them(data, tmp_path):
    """Its checkpoints hold weights that were trained on x and edge_index alone."""
    cli("train", write_config(tmp_path, data), "--out", "run", *WEIGHTED)
    for name in ("last", "best"):
        saved = checkpoint("run", name)
        del saved["meaning"]["calling"]
        torch.save(saved, Path("run", f"{name}.pt"))
    recorded = Path("run/config.yaml")
    recorded.write_text(recorded.read_text().replace("  edge_features: true\n", ""))
    cli("infer", "run", "--exact", "--out", "out.npy")
    assert_close(torch.from_numpy(np.load("out.npy")), whole_graph("run", data, None))
    cli("train", "--resume", "--out", "run", *settings("train.epochs=4"))
    assert not last_call()[0]


def test_a_graph_without_an_input_that_the_model_had_is_refused(data, tmp_path):
    cli("train", write_config(tmp_path, data), "--out", "run", *WEIGHTED)
    salient.save(learnable_graph(), "unweighted")
    with pytest.raises(ValueError, match="takes edge_weight, but the graph has no attribute"):
        cli("infer", "run", *settings("data.path=unweighted"))
