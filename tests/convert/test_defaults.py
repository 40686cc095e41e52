"""With no options, a conversion neither loses nor changes data."""

from pathlib import Path

import pytest
import torch

import salient
from tests.commands import (
    SPLIT,
    cli,
    refuses,
    table,
)

pytestmark = pytest.mark.slow


def test_undirected_keeps_every_timed_event():
    """--undirected neither drops a later event nor moves its weight to an earlier time."""
    table("e.csv", src=["a", "a"], dst=["b", "b"], time=[1, 500], weight=[10, 9000])
    if not refuses("parallel|time", "convert --edges e.csv --undirected s"):
        graph = salient.load("s")
        events = set(zip(graph.edge_time.tolist(), graph.edge_weight.tolist(), strict=True))
        assert events == {(1, 10), (500, 9000)}


def test_undirected_makes_up_no_weight():
    """A link that is listed both ways with weight 4 does not outweigh one of weight 5."""
    table("e.csv", src=["a", "b", "b"], dst=["b", "a", "c"], weight=[4, 4, 5])
    if not refuses("parallel|weight", "convert --edges e.csv --undirected s"):
        assert set(salient.load("s").edge_weight.tolist()) == {4, 5}


def test_whole_prices_do_not_become_classes(rng):
    """400 prices near 30,000 are quantities, and not some 50,000 classes."""
    table("n.csv", id=range(400), f=1.0, price=rng.normal(30_000, 5000, 400).astype(int))
    table("e.csv", src=range(400), dst=range(400))
    if not refuses("label-kind", "convert --edges e.csv --nodes n.csv --label price s"):
        assert salient.load("s").y.is_floating_point()


def test_a_label_of_minus_one_among_signs_is_kept():
    """A third of the rows do not lose their label because the classes are -1, 0 and 1."""
    table("n.csv", id=range(30), f=1.0, label=[-1, 0, 1] * 10)
    table("e.csv", src=range(30), dst=range(30))
    if not refuses("label-kind", f"convert --edges e.csv --nodes n.csv {SPLIT} s"):
        assert sum(map(len, salient.load("s").split.values())) == 30


def test_a_class_named_na_is_kept():
    """Among the regions EU, APAC and NA, the last is not dropped as a missing label."""
    table("n.csv", id=range(30), f=1.0, label=["EU", "APAC", "NA"] * 10)
    table("e.csv", src=range(30), dst=range(30))
    if not refuses("'NA'", "convert --edges e.csv --nodes n.csv s"):
        assert salient.load("s").y.min() >= 0


def test_labels_that_differ_in_case_are_not_two_classes():
    """One Spam among many spam does not make a third class."""
    table("n.csv", id=range(21), f=1.0, label=["spam", "ham"] * 10 + ["Spam"])
    table("e.csv", src=range(21), dst=range(21))
    if not refuses("Spam", "convert --edges e.csv --nodes n.csv s"):
        assert salient.load("s").num_classes == 2


def test_categories_listed_with_commas_are_not_one_name():
    """The cells "x,y" and "y,x" beside "x" and "y" give the same features."""
    table("n.csv", id=range(4), tags=["x,y", "y,x", "x", "y"])
    table("e.csv", src=range(4), dst=range(4))
    if not refuses("separator", "convert --edges e.csv --nodes n.csv --categorical tags s"):
        assert torch.equal(*salient.load("s").x[:2])


def test_edges_that_say_undirected_go_both_ways():
    """Rows whose Type is Undirected, as Gephi writes them, are not stored one way."""
    table("e.csv", Source=["a", "b"], Target=["b", "c"], Type="Undirected")
    assert refuses("undirected", "convert --edges e.csv s") or salient.load("s").num_edges == 4


def test_a_row_of_totals_is_no_node():
    """A last row named Total that sums the others does not become a node."""
    table("n.csv", id=["a", "b", "c", "Total"], sales=[1, 2, 3, 6])
    table("e.csv", src=["a", "b"], dst=["b", "c"])
    if not refuses("Total", "convert --edges e.csv --nodes n.csv s"):
        assert salient.load("s").num_nodes == 3


def test_a_coordinate_is_no_label():
    """Columns x and y of coordinates are both features."""
    table("n.csv", id=range(3), x=[1.5, 2.0, 3.0], y=[2.5, 1.0, 7.25])
    table("e.csv", src=[0, 1], dst=[1, 2])
    if not refuses("--label", "convert --edges e.csv --nodes n.csv s"):
        assert salient.load("s").x.size(1) == 2


def test_several_labels_in_a_cell_are_not_one_class():
    """Three tags do not become five classes."""
    table("n.csv", id=range(20), f=1.0, label=["db", "ml", "db|ml", "os", "ml|os"] * 4)
    table("e.csv", src=range(20), dst=range(20))
    if not refuses("separator", "convert --edges e.csv --nodes n.csv s"):
        assert salient.load("s").y.shape == (20, 3)


def test_a_relations_name_stays_text_on_the_terminal():
    """Control characters and line breaks in a relation's name are not printed as they are."""
    table("e.csv", src=["a", "b"], dst=["b", "c"], rel=["x\x1b[2J", "y\nAll is well."])
    outcome = cli("convert --edges e.csv --relation rel s")
    text = outcome.text + (cli("info s").text if outcome.status == 0 else "")
    assert "\x1b[2J" not in text
    assert "\nAll is well." not in text


def test_a_schema_may_have_no_break_spaces():
    """A schema that was pasted from a web page converts, as a config does."""
    table("e.csv", src=[0, 1], dst=[1, 2])
    Path("g.yaml").write_text("edges:\n  - file:\xa0e.csv\n    undirected: true\n", "utf-8")
    if not refuses("space", "convert --schema g.yaml s"):
        assert salient.load("s").num_edges == 4
