"""Training on links."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import salient
from tests.catalogue.link_datasets import link_folder
from tests.training.link_graphs import (
    FILMS,
    config_for,
    film_config,
    pair_config,
    ratings,
    read_table,
)
from tests.training.ranks import run_ranks
from tests.training.runs import (
    ROOT,
    USER_MODELS,
    assert_same_run,
    checkpoint,
    cli,
    learnable_graph,
    result,
    settings,
    write_config,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["train.negatives=degree", "train.num_negatives=3", "model.decoder=distmult"],
        ["train.negatives=in_batch", "model.decoder=mlp", "train.epochs=12"],
        ["model.name=GAT", "model.args.heads=2", "loader.fanout=[3,3]", "train.clip_norm=1"],
        ["train.precision=bfloat16"],
    ],
    ids=str,
)
def test_tastes_are_learnt(changes):
    output = cli("train", film_config(), "--out", "run", *settings(*changes))
    outcome = result("run")
    assert (outcome["metric"], outcome["baseline"]) == ("mrr", "popularity")
    assert outcome["test_score"] > 0.15 > outcome["baseline_score"]
    assert "random targets, 100 for each link" in output


@pytest.mark.parametrize("has_times", [False, True])
def test_a_random_graph_scores_chance(has_times):
    pairs = np.random.default_rng(0).integers(400, size=(4000, 2)).tolist()
    rows = [[*pair, at][: 2 + has_times] for at, pair in enumerate(pairs)]
    changes = settings("train.metric=roc_auc", "loader.fanout=[-1]", "loader.batch_size=512")
    if not has_times:
        changes += settings(f"model.name={USER_MODELS}:Hiding")
    cli("train", pair_config(rows, "--undirected"), "--out", "run", *changes)
    # Four deviations, for 800 links and as many negatives.
    assert result("run")["test_score"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("metric", ["mrr", "roc_auc", "ndcg@5"])
def test_no_batch_has_a_future_edge(metric):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(60, size=(900, 2)), random.integers(50, size=900)])
    config = pair_config(rows.tolist(), "--undirected", "--keep-parallel", "--per-source")
    changes = f"model.name={USER_MODELS}:Auditing", "train.epochs=1", f"train.metric={metric}"
    cli("train", config, "--out", "run", *settings(*changes, "loader.fanout=[3,3]"))
    assert sys.modules["salient_model_user_models"].Auditing.edges > 1000
    assert "edge_time is before the link's" in result("run")["protocol"]


def test_in_batch_negatives_with_times():
    changes = settings("train.negatives=in_batch")
    cli("train", film_config("films", None, "--time", "at"), "--out", "run", *changes)
    assert result("run")["test_score"] > 0.15


def test_a_batch_may_reach_no_embedded_node(tmp_path):
    source, data = learnable_graph(), HeteroData()
    data["paper"].update({k: v for k, v in source.items() if k != "edge_index"})
    data["tag"].num_nodes = 2
    data["tag", "on", "paper"].edge_index = torch.tensor([[0], [0]])
    changes = settings("train.precision=float16", "train.clip_norm=1")
    cli("train", write_config(tmp_path, data), "--out", "run", *changes)
    assert result("run")["test_score"] > 0.6
    assert "Test accuracy" in cli("infer", "run", "--exact", "--nodes", "test")


def test_other_labels_and_another_split_are_refused():
    config = film_config()
    cli("train", config, "--out", "run", *settings("train.task=edge_label", "train.epochs=1"))
    film_config("words", [(a, b, "good", at) for a, b, _, at in ratings()])
    with pytest.raises(ValueError, match="were quantities, but this graph's are named classes"):
        salient.load_run("run", data="words")
    film_config("other", None, "--seed", 5)
    with pytest.raises(ValueError, match="holds out other links"):
        cli("train", "--resume", "--out", "run", *settings("data.path=other"))
    with pytest.raises(ValueError, match="has the task edge_label, but this one is link"):
        cli("train", config, *settings("train.warm_start=run", "train.task=link"))


def test_coras_links_from_its_own_files(real_data):
    cli("convert", real_data / "cora", "data/cora-links", "--undirected", "--hold-out", "0.05,0.1")
    cli("train", ROOT / "configs" / "cora-links.yaml", "--out", "run", *settings("train.epochs=3"))
    assert result("run")["test_score"] > 0.9


def test_ratings_are_learnt():
    cli("train", film_config(), "--out", "run", *settings("train.task=edge_label"))
    outcome = result("run")
    assert (outcome["metric"], outcome["baseline"]) == ("mae", "the median")
    assert outcome["test_score"] < 0.5
    assert outcome["baseline_score"] == pytest.approx(1.5, abs=0.15)


def test_classes_on_edges_keep_their_words():
    rows = [(a, b, "=good" if stars > 3 else "bad", at) for a, b, stars, at in ratings()]
    changes = settings("train.task=edge_label", "train.class_weights=balanced")
    cli("train", film_config("words", rows, "--time", "at"), "--out", "run", *changes)
    assert "Test accuracy: 100.00%" in cli("infer", "run", "--nodes", "test")
    for row in read_table("run/predictions.csv"):
        assert row["prediction"] == ("bad" if int(row["dst"][1:]) % 2 else "'=good")
    with pytest.raises(ValueError, match="Ranking needs one number"):
        cli("infer", "run", "--top-k", 3)


def test_pygs_own_model_and_features_beside_embeddings():
    nodes = np.arange(200)
    pairs = [(a, b) for a in nodes for b in nodes if a < b and a % 20 == b % 20]
    np.save("x.npy", np.eye(20, dtype="f4")[nodes % 20])
    config = pair_config(pairs, "--undirected", "--nodes", "x.npy")
    changes = "model.name=torch_geometric.nn:GCN", "model.embed=true", "model.embedding_channels=2"
    cli("train", config, "--out", "run", *settings(*changes, "train.metric=hits@10"))
    assert result("run")["test_score"] > 0.9
    assert checkpoint("run")["model"]["embeddings.0.weight"].shape == (200, 2)
    assert salient.load_run("run").predict([(0, 20), (0, 21)]).argmax() == 0


def test_embeddings_resume_exactly_on_two_ranks():
    config = film_config("films", None, "--time", "at")
    train = "-m", "salient", "train", config, *settings("train.metric=recall@5", "train.epochs=2")
    run_ranks(2, *train, "--out", "whole")
    run_ranks(2, *train, "--out", "parts", *settings("train.epochs=1"))
    run_ranks(2, *train, "--out", "parts", "--resume")
    assert_same_run("parts", "whole")
    lists = "infer", "whole", "--exact", "--set", "loader.time_attr=''"
    with pytest.raises(ValueError, match=r"cannot change loader\.time_attr"):
        cli(*lists)


def test_two_ranks_take_the_step_and_make_the_lists_of_one():
    config = film_config()
    same = "train.task=edge_label", "train.epochs=1", "model.dropout=0", "loader.fanout=[0]"
    same = settings(*same, "loader.batch_size=999")
    run_ranks(2, "-m", "salient", "train", config, "--out", "two", *same)
    cli("train", config, "--out", "one", *same)
    ours, alone = (checkpoint(each)["sparse_optimizer"]["state"] for each in ("two", "one"))
    for number, state in alone.items():
        assert state["exp_avg"].abs().max() > 1e-5
        torch.testing.assert_close(ours[number]["exp_avg"], state["exp_avg"], atol=1e-8, rtol=1e-3)
    lists = "infer", "one", "--top-k", FILMS, "--exact", "--out"
    run_ranks(2, "-m", "salient", *lists, "two.csv")
    cli(*lists, "one.csv")
    ours, alone = ([float(row["score"]) for row in read_table(f"{n}.csv")] for n in ("two", "one"))
    assert ours == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize(("name", "metric"), [("collab", "hits@50"), ("citation2", "mrr")])
def test_ogbs_metric_and_negatives_are_used(name, metric):
    archive = shutil.make_archive("links", "zip", ".", link_folder(name))
    cli("convert", archive, "ogb")
    changes = settings("train.epochs=1")
    if metric == "hits@50":  # The sample has three negatives.
        with pytest.raises(ValueError, match="hits@50 means nothing among 3 negatives"):
            cli("train", config_for("ogb"), *changes)
        changes += settings(f"train.metric={(metric := 'hits@2')}")
    cli("train", config_for("ogb"), "--out", "run", *changes)
    assert result("run")["metric"] == metric
    assert "the dataset's own negatives" in result("run")["protocol"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.metric=accuracy"], "the task link has mrr"),
        (["train.metric=recall@0"], "the task link has mrr"),
        (["train.metric=ndcg@3", "train.eval_negatives=5"], "ranks every candidate"),
        (["train.class_weights=balanced"], "does not apply to the task link"),
        (["train.task=edge_label", "train.negatives=degree"], "does not apply"),
        (["train.capture=true"], "train.capture does not cover"),
        (["train.negatives=in_batch", "loader.batch_size=1"], "above 1"),
        (["model.name=torch_geometric.nn:GCN"], "takes a homogeneous graph"),
        (["loader.sample_on=device"], "does not cover exclude_seed_edges"),
        (["train.edge_type=likes"], "names the edge type 'likes'"),
        (["train.edge_type=rev_rates"], "rev_rates.* are held out as 'valid'"),
        (["model.embed=[movie]"], "model.embed names 'movie'"),
        (["model.embed=false"], "needs x, with a row per user"),
        (["model.embedding_channels=1000000000000"], "Lower model.embedding_channels"),
        (["loader.time_window=3"], "time_window needs time_attr"),
        (["loader.time_attr=edge_time"], "no attribute of that name"),
    ],
)
def test_a_setting_that_cannot_work_is_named(changes, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        cli("train", film_config(), *settings(*changes))
    assert not Path("runs").exists()
