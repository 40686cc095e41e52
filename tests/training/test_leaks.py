"""Neither the future nor what is held out reaches training or a score."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import salient
from tests.commands import (
    SPLIT,
    cli,
    is_refusal,
    pairs_of,
    refuses,
    result,
    succeeds,
    table,
    training,
    written,
)

pytestmark = pytest.mark.slow


def test_node_training_does_not_read_later_nodes(rng):
    """After a split by time, labels that only later nodes reveal are predicted at chance."""
    y, n = rng.integers(2, size=600), 600
    times, feature = [*range(n), *range(9000, 9000 + n)], [*[0] * n, *(2.0 * y - 1)]
    table("n.csv", id=range(2 * n), time=times, label=[*y, *[""] * n], f=feature)
    table("e.csv", src=range(n, 2 * n), dst=range(n))
    succeeds(f"convert --edges e.csv --nodes n.csv {SPLIT} s")
    assert refuses("time", training("s", "train.epochs=10")) or result()["test_score"] < 0.7


def test_node_training_does_not_read_later_edges(rng):
    """Where nodes and edges both have times, an edge that comes after a node does not reach it."""
    y, n = rng.integers(2, size=600), 600
    times = [*range(1, n + 1), 0, 0]
    table("n.csv", id=range(n + 2), time=times, label=[*y, "", ""], f=[*[0] * n, -1, 1])
    table("e.csv", src=n + y, dst=range(n), time=9000 + np.arange(n))
    succeeds(f"convert --edges e.csv --nodes n.csv {SPLIT} s")
    assert refuses("time", training("s", "train.epochs=10")) or result()["test_score"] < 0.7


def test_a_node_is_not_both_trained_on_and_tested(rng):
    """Masks that overlap do not let a model score well on labels that are pure noise."""
    ids = np.arange(300)
    masks = {"train_mask": ids >= 0, "val_mask": ids % 5 == 0, "test_mask": ids % 5 == 1}
    table("n.csv", id=ids, label=rng.integers(2, size=300), **masks)
    table("e.csv", src=ids, dst=ids)
    lines = "convert --edges e.csv --nodes n.csv s", training("s", "train.epochs=30")
    assert refuses("train|split|mask", *lines) or result()["test_score"] < 0.75


def train_on_noise_and_split_again(rng):
    table("n.csv", id=range(1000), label=rng.integers(10, size=1000))
    table("e.csv", src=range(1000), dst=range(1000))
    convert = "convert --edges e.csv --nodes n.csv --make-split 0.8,0.1,0.1 --overwrite s"
    succeeds(convert)
    succeeds(training("s", "train.epochs=40", "train.learning_rate=0.05", "loader.batch_size=64"))
    succeeds(f"{convert} --seed 1")


def test_infer_does_not_score_nodes_that_the_run_trained_on(rng):
    """Once its store is split anew, a run does not report its training nodes as a test score."""
    train_on_noise_and_split_again(rng)
    outcome = cli("infer run --nodes test")
    assert outcome.status == 0 or is_refusal(outcome, "train|split|holds out")
    assert max(map(float, re.findall(r"Test accuracy: ([\d.]+)%", outcome.text)), default=0) < 25


def test_a_warm_start_has_not_trained_on_the_test_nodes(rng):
    """A warm start from a run with another split does not carry test labels into the score."""
    train_on_noise_and_split_again(rng)
    line = training("s", "train.epochs=1", "train.warm_start=run", out="warm")
    assert refuses("train|split|holds out", line) or result("warm")["test_score"] < 0.25


def test_events_after_the_held_out_links_do_not_change_their_scores(rng):
    """Repeats of old pairs that come after every test link do not train or enter the baseline."""
    rows = pd.DataFrame({"src": rng.integers(100, size=600), "dst": rng.integers(100, 200, 600)})
    rows["time"] = range(600)
    repeats = rows[:400][rows.dst[:400].isin(rows.dst[-40:])]
    later = pd.concat([rows, *(repeats.assign(time=5000 + day) for day in range(20))])
    for name, each in (("early", rows), ("late", later)):
        each.to_csv(f"{name}.csv", index=False)
        convert = f"convert --edges {name}.csv --hold-out 0.1,0.1 {name}"
        if refuses("time|later", convert, training(name, "train.epochs=1", out=f"{name}-run")):
            return
    graph = salient.load("late")
    if graph.edge_time.max() > graph.link_attributes["test"]["edge_time"].min():
        early, late = (result(f"{name}-run")["baseline_score"] for name in ("early", "late"))
        assert late == pytest.approx(early, abs=0.01)


def test_a_mirrored_table_does_not_keep_held_out_links(rng):
    """A table that lists the same links the other way loses the held-out ones too."""
    users, items = rng.integers(100, size=(2, 600))
    table("a.csv", src=users, dst=items)
    table("b.csv", src=items, dst=users)
    tables = "--edges a.csv --edge-type user,buys,item --edges b.csv --edge-type item,sold_to,user"
    if not refuses("held|revers|other way", f"convert {tables} --hold-out 0.1,0.1 s"):
        graph = salient.load("s")
        mirrored = pairs_of(graph.to_pyg()["item", "sold_to", "user"].edge_index.flip(0))
        assert len(pairs_of(graph.link_split["test"]["user", "buys", "item"]) & mirrored) == 0


def test_an_inverse_relation_does_not_keep_held_out_links(rng):
    """A relation that exactly mirrors another in one table loses that one's held-out links too."""
    a, b = rng.integers(100, size=600), rng.integers(100, 200, 600)
    table("t.csv", head=[*a, *b], rel=["parent_of"] * 600 + ["child_of"] * 600, tail=[*b, *a])
    convert = "convert --edges t.csv --relation rel --hold-out 0.1,0.1 s"
    if not refuses("held|revers|other way", convert):
        graph = salient.load("s")
        mirrored = pairs_of(graph.to_pyg()["node", "child_of", "node"].edge_index.flip(0))
        assert len(pairs_of(graph.link_split["test"]["node", "parent_of", "node"]) & mirrored) == 0


def test_saved_test_links_are_not_training_edges(rng):
    """A link_split whose links are still among the edges is not trained on as it is."""
    edges = torch.from_numpy(np.stack([rng.integers(100, size=600), rng.integers(100, 200, 600)]))
    graph = salient.Graph.from_pyg(Data(edge_index=edges, num_nodes=200))
    graph.link_split = {"valid": edges[:, :50], "test": edges[:, 50:100]}
    with contextlib.suppress(ValueError):
        salient.save(graph, "s")
        if not refuses("held|link_split|among", training("s", "train.epochs=1")):
            graph = salient.load("s")
            trained = pairs_of(graph.to_pyg().edge_index)
            assert len(pairs_of(graph.link_split["test"]) & trained) == 0


def test_times_in_two_units_are_not_compared():
    """Edges dated 2031 do not come before nodes that are stamped 2023 in milliseconds."""
    table("e.csv", src=["a", "b"], dst=["b", "c"], time=["2031-01-01", "2032-01-01"])
    table("n.csv", id=["a", "b", "c"], time=1_700_000_000_000 + 1000 * np.arange(3))
    if not refuses("unit|time", "convert --edges e.csv --nodes n.csv s"):
        graph = salient.load("s")
        assert graph.edge_time.min() > graph.node_time.max()


N = 600


ROWS = np.arange(N)


def day(numbers):
    return (pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers, "D")).strftime("%Y-%m-%d")


def schema(nodes, edge, name="g.yaml"):
    Path(name).write_text(f"nodes: {{{nodes}}}\nedges: [{{{edge}}}]\n")


@pytest.mark.parametrize(("column", "delay"), [("created_at", 30), ("date", 0)])
def test_a_refund_is_not_seen_by_its_order(rng, column, delay):
    """Neither a column of dates with another name, nor a row of the same day, reveals a label."""
    y = rng.integers(2, size=N)
    table("orders.csv", id=ROWS, date=day(ROWS), amount=rng.normal(size=N), label=y)
    table("refunds.csv", id=ROWS, order_id=ROWS, **{column: day(ROWS + delay)}, refunded=y)
    nodes = "order: {file: orders.csv}, refund: {file: refunds.csv, features: [refunded]}"
    schema(nodes, "type: [refund, of, order], file: refunds.csv, src: id, dst: order_id")
    train = training("s", "train.epochs=30", "loader.time_attr=node_time")
    assert (
        refuses("time", f"convert --schema g.yaml --undirected {SPLIT} s", train)
        or result()["test_score"] < 0.7
    )


def payments(rng, features, **more):
    table("customers.csv", id=range(50), flag=np.arange(50) % 2)
    table(
        "pay.csv", id=ROWS, customer_id=ROWS % 50, amount=rng.normal(size=N), label=ROWS % 2, **more
    )
    nodes = f"customer: {{file: customers.csv}}, payment: {{file: pay.csv{features}}}"
    schema(nodes, "type: [payment, by, customer], file: pay.csv, src: id, dst: customer_id")


def test_a_split_of_nodes_does_not_cut_their_keys(rng):
    """Test payments keep the edge to their customer, though one file holds both nodes and edges."""
    payments(rng, ", features: [amount]", split=["train"] * 400 + ["valid"] * 100 + ["test"] * 100)
    succeeds("convert --schema g.yaml --undirected s")
    succeeds(training("s", "train.epochs=30"))
    assert result()["test_score"] > 0.9


def test_a_key_is_no_feature(rng):
    """A column that is an end of the edges does not also enter x as a number."""
    payments(rng, "")
    succeeds(f"convert --schema g.yaml --undirected {SPLIT} s")
    assert salient.load("s")["payment"].x.size(1) == 1


def test_one_schema_serves_both_days(rng):
    """--like takes the schema that made the first store."""
    payments(rng, ", features: [amount]")
    succeeds(f"convert --schema g.yaml --undirected {SPLIT} s")
    succeeds("convert --schema g.yaml --undirected --like s next")


def test_predictions_have_their_own_types_class_names(rng):
    """With labels on films too, users are not predicted to be comedies."""
    table("films.csv", id=range(20), f=1.0, label=["comedy", "drama"] * 10)
    table(
        "users.csv",
        id=range(60),
        f=1.0,
        label=["left", "stayed"] * 30,
        split=["train", "valid", "test"] * 20,
    )
    table("e.csv", src=rng.integers(20, size=200), dst=rng.integers(60, size=200))
    schema(
        "film: {file: films.csv}, user: {file: users.csv}",
        "type: [film, seen_by, user], file: e.csv",
    )
    succeeds("convert --schema g.yaml s")
    succeeds(training("s", "train.epochs=1"))
    succeeds("infer run")
    assert set(written("run/predictions.csv").prediction) <= {"left", "stayed"}


def test_a_store_with_edge_labels_trains_on_them(rng):
    table("e.csv", src=rng.integers(60, size=N), dst=rng.integers(60, size=N), fraud=ROWS % 2)
    succeeds("convert --edges e.csv --edge-label fraud --hold-out 0.1,0.1 s")
    assert refuses("train.task", training("s", "train.epochs=1")) or result()["metric"] != "mrr"


def test_a_rare_class_is_not_judged_by_accuracy(rng):
    """With 3% positives, always saying no is 97% right, so accuracy cannot choose an epoch."""
    y = (rng.random(3000) < 0.03) * 1
    table("n.csv", id=range(3000), f=y + rng.normal(size=3000), label=y)
    table("e.csv", src=range(3000), dst=range(3000))
    succeeds(f"convert --edges e.csv --nodes n.csv {SPLIT} s")
    succeeds(training("s", "train.epochs=1"))
    assert result()["metric"] != "accuracy"


def test_labelled_events_are_split_at_a_moment(rng):
    """Payments between pairs that repeat: all training events come before all test events."""
    table(
        "e.csv",
        card=rng.integers(30, size=2000),
        shop=rng.integers(20, size=2000),
        time=range(2000),
        bad=rng.integers(2, size=2000),
    )
    succeeds(
        "convert --edges e.csv --edge-type card,pays,shop --edge-label bad --hold-out 0.1,0.1 s"
    )
    graph = salient.load("s")
    test = graph.link_attributes["test"]
    test = test.get(("card", "pays", "shop"), test)
    assert graph["card", "pays", "shop"].edge_time.max() <= test["edge_time"].min()


def test_one_new_user_does_not_stop_all_recommendations(rng):
    users, items = rng.integers(40, size=N), rng.integers(60, size=N)
    table("day1.csv", user=users, item=items)
    table("day2.csv", user=[*users, 99], item=[*items, 1])
    succeeds(
        "convert --edges day1.csv --edge-type user,buys,item --undirected --hold-out 0.1,0.1 s"
    )
    succeeds(training("s", "train.epochs=1"))
    succeeds("convert --edges day2.csv --edge-type user,buys,item --undirected --like s next")
    succeeds("infer run --set data.path=next --top-k 3 --out top.csv")
    assert 99 in set(written("top.csv").id)


BAG = """import torch
class Bag(torch.nn.Module):
    def __init__(self, in_channels, hidden_channels, num_layers, out_channels, dropout):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(1000, out_channels))
    def forward(self, batch):
        return self.table[batch.n_id[: batch.batch_size]]
"""


def test_a_users_table_by_node_number_is_not_applied_to_other_numbers():
    """The same nodes in another order get the same predictions, or the store is refused."""
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(90)], "f": 1.0, "label": np.arange(90) % 3})
    table("e.csv", src=nodes.id, dst=nodes.id)
    for name, rows in (("s", nodes), ("back", nodes[::-1])):
        rows.to_csv("n.csv", index=False)
        succeeds(f"convert --edges e.csv --nodes n.csv {SPLIT} {name}")
    Path("bag.py").write_text(BAG)
    succeeds(training("s", "train.epochs=1", "model.name=bag.py:Bag"))
    succeeds("infer run --out a.csv")
    if not refuses("ids|order", "infer run --out b.csv --set data.path=back"):
        a, b = (written(name).sort_values("id").prediction.tolist() for name in ("a.csv", "b.csv"))
        assert a == b
