"""With no settings, a run gives a useful model or says why it cannot."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from tests.commands import (
    SPLIT,
    accuracy,
    capped,
    cli,
    is_refusal,
    megabytes,
    refuses,
    result,
    succeeds,
    table,
    training,
)

pytestmark = pytest.mark.slow


def test_regression_beats_the_mean_on_large_targets(rng):
    """Prices near 300,000 that one feature decides are predicted better than by their mean."""
    f = rng.normal(size=400)
    table("n.csv", id=range(400), f=f, price=(300_000 + 80_000 * f).round(2))
    table("e.csv", src=range(400), dst=range(400))
    succeeds(f"convert --edges e.csv --nodes n.csv --label price {SPLIT} s")
    succeeds(training("s", "train.epochs=40"))
    assert result()["test_score"] < 0.5 * result()["baseline_score"]


def test_a_large_column_does_not_drown_the_others(rng):
    """A column of incomes does not keep the model from learning the feature that decides."""
    f, incomes = rng.normal(size=400), rng.integers(20_000, 90_000, 400)
    table("n.csv", id=range(400), f=f, income=incomes, label=(f > 0) * 1)
    table("e.csv", src=range(400), dst=range(400))
    lines = f"convert --edges e.csv --nodes n.csv {SPLIT} s", training("s", "train.epochs=40")
    assert refuses("--scale", *lines) or result()["test_score"] > 0.85


def labels_on_the_far_end(rng):
    y = rng.integers(2, size=300)
    table("n.csv", id=range(600), label=[*y, *[""] * 300], f=[*[0] * 300, *(2.0 * y - 1)])
    table("e.csv", src=range(300), dst=range(300, 600))
    return y


def test_new_data_without_undirected_is_not_predicted_on(rng):
    """A run on an undirected store does not predict at chance on data converted --like it."""
    y = labels_on_the_far_end(rng)
    succeeds(f"convert --edges e.csv --nodes n.csv --undirected {SPLIT} s")
    succeeds(training("s", "train.epochs=10"))
    lines = "convert --edges e.csv --nodes n.csv --like s new", "infer run --set data.path=new"
    assert refuses("undirected", *lines) or accuracy("run/predictions.csv", y) > 0.9


def test_undirected_in_a_schema_is_compared_too(rng):
    """A run whose schema said undirected does not predict at chance on a directed store."""
    y = labels_on_the_far_end(rng)
    schema = "nodes: {node: {file: n.csv}}\nedges: {file: e.csv, undirected: true}"
    Path("g.yaml").write_text(schema)
    succeeds(f"convert --schema g.yaml {SPLIT} s")
    succeeds(training("s", "train.epochs=10"))
    lines = "convert --edges e.csv --nodes n.csv new", "infer run --set data.path=new"
    assert refuses("undirected", *lines) or accuracy("run/predictions.csv", y) > 0.9


def dense_classes(rng):
    y = rng.integers(2, size=600)
    sources = np.concatenate([rng.choice(np.flatnonzero(y == each), 40) for each in y])
    table("e.csv", src=sources, dst=np.arange(600).repeat(40))
    table("n.csv", id=range(600), label=y, f=1 + 0.5 * y + rng.normal(0, 0.4, 600))
    succeeds(f"convert --edges e.csv --nodes n.csv {SPLIT} s")
    return y, ("loader.fanout=[5,5]", "loader.batch_size=64", "train.epochs=15")


def test_a_model_that_sums_is_applied_as_it_was_scored(rng):
    """By default, infer gives a PyG model with sum aggregation the accuracy that train reported."""
    y, settings = dense_classes(rng)
    model = "model.name=torch_geometric.nn:GraphSAGE", "model.args.aggr=sum"
    succeeds(training("s", *settings, *model))
    succeeds("infer run")
    assert accuracy("run/predictions.csv", y) > result()["test_score"] - 0.15


def test_exact_inference_does_not_ruin_gin(rng):
    """--exact does not write predictions at chance for a GIN that was trained on samples."""
    y, settings = dense_classes(rng)
    succeeds(training("s", *settings, "model.name=GIN"))
    if not refuses("fanout|sum", "infer run --exact"):
        assert accuracy("run/predictions.csv", y) > result()["test_score"] - 0.15


def test_edge_labels_are_learned_from_edge_features(rng):
    """A label that is the sign of the link's own feature is not predicted at chance."""
    amounts, (a, b) = rng.normal(size=600), rng.integers(100, size=(2, 600))
    table("e.csv", src=a, dst=b + 100, amount=amounts, fraud=(amounts > 0) * 1)
    succeeds("convert --edges e.csv --edge-features amount --edge-label fraud --hold-out 0.1,0.2 s")
    line = training("s", "train.task=edge_label", "train.epochs=30", "loader.batch_size=64")
    assert refuses("edge_attr|edge.features", line) or result()["test_score"] > 0.8


def test_node_labels_are_learned_from_edge_features(rng):
    """Features that were asked for with --edge-features are not ignored in silence."""
    y = rng.integers(2, size=400)
    table("n.csv", id=range(401), label=[*y, ""], f=1.0)
    table("e.csv", src=400, dst=range(400), amount=2.0 * y - 1)
    succeeds(f"convert --edges e.csv --nodes n.csv --edge-features amount {SPLIT} s")
    line = training("s", "train.epochs=30")
    assert refuses("edge_attr|edge.features", line) or result()["test_score"] > 0.8


def test_labelled_nodes_that_no_edge_reaches_are_not_trained_alone(rng):
    """Users who only have edges that leave them are not trained as if there were no graph."""
    y = rng.integers(2, size=400)
    table("u.csv", id=range(400), label=y, f=1.0)
    table("i.csv", id=[0, 1], g=[-1.0, 1.0])
    table("e.csv", src=range(400), dst=y)
    nodes = "--nodes u.csv --node-type user --nodes i.csv --node-type item"
    convert = f"convert --edges e.csv --edge-type user,buys,item {nodes} {SPLIT} s"
    lines = convert, training("s", "train.epochs=20")
    assert refuses("--undirected", *lines) or result()["test_score"] > 0.8


def test_hits_is_not_perfect_for_want_of_negatives(rng):
    """hits@50 on 40 random held-out links is not 100%."""
    table("e.csv", src=rng.integers(100, size=400), dst=rng.integers(100, size=400))
    succeeds("convert --edges e.csv --hold-out 0.05,0.1 s")
    line = training("s", "train.epochs=1", "train.metric=hits@50")
    assert refuses("hits|negatives", line) or result()["test_score"] < 1


def test_a_link_is_not_ranked_against_itself():
    """Where a source has no target left to be a negative, its link does not count as 51st."""
    table("e.csv", src=np.arange(50).repeat(8), dst=np.tile(np.arange(8), 50))
    succeeds("convert --edges e.csv --edge-type user,buys,item --undirected --hold-out 0.1,0.1 s")
    if not refuses("negative|every", training("s", "train.epochs=1")):
        assert result()["test_score"] >= 1 / 8


def test_scoring_links_takes_bounded_memory(rng):
    """Scoring 100,000 held-out links takes under 400 MB more than scoring 1,000."""
    peaks = []
    for count in (1000, 100_000):
        links = torch.from_numpy(rng.integers(20_000, size=(2, 21_000 + count)))
        links = links.unique(dim=1)[:, rng.permutation(20_900 + count)]
        links[1] += 20_000
        graph = salient.Graph.from_pyg(Data(edge_index=links[:, :20_000], num_nodes=40_000))
        graph.link_split = {"valid": links[:, 20_000:20_900], "test": links[:, 20_900:]}
        salient.save(graph, f"s{count}")
        small = "train.epochs=1", "model.hidden_channels=8", "loader.fanout=[1]"
        peaks.append(megabytes(capped(training(f"s{count}", *small, out=f"run{count}"), most=300)))
    assert peaks[1] - peaks[0] < 400


def test_too_many_negatives_are_blamed_on_their_key(rng):
    """A train.eval_negatives that cannot fit is refused by that name."""
    table("e.csv", src=rng.integers(100, size=400), dst=rng.integers(100, size=400))
    succeeds("convert --edges e.csv --hold-out 0.1,0.1 s")
    assert refuses("eval_negatives", training("s", "train.eval_negatives=1000000000"))


def test_a_test_split_of_one_class_is_refused_before_training(rng):
    """roc_auc with one class in the test split does not fail only after every epoch has run."""
    ids = np.arange(100)
    parts = ["train"] * 60 + ["valid"] * 20 + ["test"] * 20
    table("n.csv", id=ids, f=rng.normal(size=100), label=ids % 2 * (ids < 80), split=parts)
    table("e.csv", src=ids, dst=ids)
    succeeds("convert --edges e.csv --nodes n.csv s")
    outcome = cli(training("s", "train.metric=roc_auc"))
    assert outcome.status == 0 or (is_refusal(outcome, "class") and "Epoch" not in outcome.text)


def test_a_top_k_that_cannot_fit_is_refused_at_once(rng):
    """--top-k 1000000 for 300,000 nodes, which is over a terabyte, is refused within seconds."""
    links = torch.from_numpy(np.stack([rng.permutation(1000), 1000 + rng.permutation(1000)]))
    graph = salient.Graph.from_pyg(Data(x=torch.ones(300_000, 1), edge_index=links[:, 40:]))
    graph.link_split = {"valid": links[:, :20], "test": links[:, 20:40]}
    salient.save(graph, "s")
    succeeds(training("s", "train.epochs=1", "model.hidden_channels=4", "loader.fanout=[1]"))
    outcome = capped("infer run --top-k 1000000", most=15)
    assert is_refusal(outcome, "top-k"), outcome


def test_a_config_of_nested_aliases_is_refused_at_once():
    """A config of 500 bytes whose aliases stand for ten billion values is refused in seconds."""
    lines = [f"a{i}: &a{i} [{','.join([f'*a{i - 1}' if i else 'x'] * 10)}]" for i in range(10)]
    Path("c.yaml").write_text("\n".join([*lines, "version: *a9"]))
    outcome = capped("train c.yaml", most=15)
    assert is_refusal(outcome, "c.yaml|config"), outcome


def test_a_deeply_nested_config_is_refused_without_a_traceback():
    """A config of lists 1,000 deep gives an error of one line, as a schema does."""
    Path("c.yaml").write_text(f"loader: {{fanout: {'[' * 1000}{']' * 1000}}}")
    try:
        outcome = cli("train c.yaml")
    except RecursionError:
        outcome = SimpleNamespace(status=None, text="RecursionError")
    assert is_refusal(outcome, "c.yaml|fanout"), outcome.text


def test_node_type_picks_among_labelled_types(rng):
    for name, classes in (("user", ["calm", "angry"]), ("film", ["comedy", "drama", "horror"])):
        table(
            f"{name}.csv", id=range(60), f=rng.normal(size=60), label=classes * (60 // len(classes))
        )
    table("e.csv", user=range(60), film=range(60))
    nodes = "--nodes user.csv --node-type user --nodes film.csv --node-type film"
    succeeds(f"convert --edges e.csv --edge-type user,saw,film {nodes} {SPLIT} s")
    assert refuses("train.node_type", training("s", "train.epochs=1"))
    succeeds(training("s", "train.epochs=1", "train.node_type=film"))
    assert list(salient.load_run("run").class_names) == ["comedy", "drama", "horror"]
