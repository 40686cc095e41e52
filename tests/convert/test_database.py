"""Tables that refer to each other, published splits, printed plans, and new data."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import salient
from tests.commands import succeeds
from tests.convert.support import edge_rows, in_ids, run, typed_rows, write
from tests.shop import DAYS, SPLIT_AT, seconds, write_shop


def arrays(store):
    return {path.name: path.read_bytes() for path in Path(store).glob("*.bin")}


def test_keys_make_edges_both_ways_and_rows_take_their_keys_times(converted, any_memory):
    orders = write_shop()["orders"]
    graph = converted("--schema shop.yaml")
    pairs, rows = sorted(zip(orders.orderId, orders.customerId, strict=True)), typed_rows(graph)
    assert rows["order", "customerId", "customer"] == pairs
    assert rows["customer", "rev_customerId", "order"] == sorted(pair[::-1] for pair in pairs)
    assert graph["order"].node_time.tolist() == seconds(DAYS[orders.dayId]).tolist()
    assert graph["order"].x.flatten().tolist() == orders.complaint.tolist()


def test_an_empty_key_makes_no_edge_and_an_unknown_one_is_named(converted):
    write("users.csv", "id\na\nb\n")
    write("posts.csv", "id,author\n1,a\n2,\n3,b\n")
    write(
        "s.yaml", "nodes: {user: {file: users.csv}, post: {file: posts.csv, keys: {author: user}}}"
    )
    assert typed_rows(converted("--schema s.yaml"))["post", "author", "user"] == [
        (1, "a"),
        (3, "b"),
    ]
    write("posts.csv", "id,author\n1,a\n2,z\n")
    with pytest.raises(ValueError, match=r"posts\.csv, line 3.*'z'"):
        converted("--schema s.yaml")


def test_examples_are_cut_at_the_given_moments(converted, any_memory):
    labels = write_shop()["labels"]
    graph = converted(f"--schema shop.yaml {SPLIT_AT}")
    which = np.searchsorted(seconds(["2020-09-01", "2020-11-01"]), seconds(labels.date), "right")
    for number, split in enumerate(("train", "valid", "test")):
        given, stored = labels[which == number], graph.split_attributes[split]["customer"]
        ids = graph.original_ids["customer"][graph.split[split]["customer"]]
        actual = zip(ids.tolist(), stored["time"].tolist(), stored["y"].tolist(), strict=True)
        expected = zip(given.customerId, seconds(given.date), given.label, strict=True)
        assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize(
    "flags",
    [
        f"--schema shop.yaml {SPLIT_AT} --scale standard",
        "--edges orders.csv --src customerId --dst dayId --edge-type customer,on,day "
        "--edge-label complaint --hold-out 0.1,0.1 --seed 3 --undirected --edge-id orderId",
        "--edges odd.csv --nodes people.csv --categorical town --fill mean --make-split .4,.3,.3",
        "--edges rated.csv --test-edges asked.csv --edge-label liked",
    ],
)
def test_a_printed_plan_converts_to_the_same_store(flags):
    write_shop()
    write("odd.csv", "Our export\nfrom;to;weight;date\n0;1;0,5;13.01.2020\n1;2;1,5;02.02.2020\n")
    rows = [f"{n},{n or ''},{'ab'[n % 2]},{'xy'[n // 6]}" for n in range(12)]
    write("people.csv", "\n".join(["id,age,town,label", *rows]))
    write("rated.csv", "src,dst,liked\na,b,1\nb,c,0\n"), write("asked.csv", "src,dst\na,c\n")
    run("convert", *flags.split(), "first")
    printed = succeeds(f"convert {flags} --plan")
    write("elsewhere/plan.yaml", printed[printed.index("version: 1") :])
    run("convert", "--schema", "elsewhere/plan.yaml", "second")
    assert arrays("first") == arrays("second") != {}


def test_published_splits_are_kept_exactly(converted):
    write("train.csv", "src,dst\na,b\nb,c\nc,d\n")
    write("valid.csv", "src,dst\nb,a\n"), write("test.csv", "src,dst\nd,c\na,d\n")
    graph = converted("--edges train.csv --valid-edges valid.csv --test-edges test.csv")
    held = {name: graph.original_ids[links].T.tolist() for name, links in graph.link_split.items()}
    assert edge_rows(graph) == [("a", "b"), ("b", "c"), ("c", "d")]
    assert held == {"valid": [["b", "a"]], "test": [["d", "c"], ["a", "d"]]}


def test_test_edges_may_lack_the_labels(converted):
    write("train.csv", "src,dst,liked\na,b,1\nb,c,0\n"), write("test.csv", "src,dst\na,c\n")
    graph = converted("--edges train.csv --test-edges test.csv --edge-label liked")
    assert edge_rows(graph, "edge_label") == [("a", "b", 1), ("b", "c", 0)]
    assert graph.link_attributes["test"]["edge_label"].tolist() == [-1]


def test_edge_ids_stay_with_their_edges(convert):
    graph = convert(f"edge_id,src,dst\n{2**60 + 1},b,c\n7,a,b\n")
    assert edge_rows(graph, "edge_id") == [("a", "b", 7), ("b", "c", 2**60 + 1)]


NEO4J = [
    {"type": "node", "id": "a", "labels": ["P"], "properties": {}},
    {"type": "node", "id": "b", "labels": ["P"], "properties": {}},
    {"type": "node", "id": "c", "labels": ["P"], "properties": {}},
    {"type": "relationship", "id": "0", "label": "K", "start": {"id": "a"}, "end": {"id": "b"}},
    {"type": "relationship", "id": "1", "label": "K", "start": {"id": "a"}, "end": {"id": "c"}},
]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("a b c\nb\nc\n", ["--adjacency"]),
        ("a b {}\na c {}\n", []),
        ("src:token,dst:token\na,b\na,c\n", []),
        ("\n".join(map(json.dumps, NEO4J)), []),
        ("_id,_labels,_start,_end,_type\na,:P,,,\nb,:P,,,\nc,:P,,,\n,,a,b,K\n,,a,c,K\n", []),
    ],
)
def test_other_programs_exports_convert(convert, text, flags):
    assert edge_rows(convert(text, *flags)) == [("a", "b"), ("a", "c")]


def test_a_networkx_dict_gives_the_weight(convert):
    graph = convert("1 2 {'weight': 0.5}\n2 3 {'weight': 2}\n")
    assert edge_rows(graph, "edge_weight") == [(1, 2, 0.5), (2, 3, 2)]


def test_xml_is_refused_as_what_it_is(convert):
    with pytest.raises(ValueError, match="XML"):
        convert('<?xml version="1.0"?>\n<graphml>\n<edge source="a" target="b"/>\n</graphml>\n')


@pytest.mark.parametrize("header", ["src,dst", "user,item"])
def test_a_short_header_names_the_first_columns(convert, header):
    rows = [(number, number + 20) for number in range(1 if header == "src,dst" else 3, 15)]
    graph = convert("\n".join([header, *(f"{a},{b},0.5" for a, b in rows)]))
    assert edge_rows(graph) == rows


def test_few_whole_stars_are_quantities(convert):
    graph = convert("src,dst,stars\na,b,1\nb,c,5\nc,a,3\n", "--edge-label", "stars")
    assert graph.edge_label.dtype == torch.float32


def test_like_takes_the_edge_type(converted):
    write("old.csv", "user,film\na,x\nb,y\n"), write("new.csv", "user,film\na,y\n")
    converted("--edges old.csv --edge-type user,likes,film --undirected", "old")
    graph = converted("--edges new.csv --like old")
    kind = "film", "rev_likes", "user"
    assert in_ids(graph, kind, graph.to_pyg()[kind].edge_index) == [("y", "a")]


def test_like_takes_the_schema_and_the_statistics(converted):
    customers = write_shop()["customers"]
    first = converted(f"--schema shop.yaml {SPLIT_AT} --scale standard", "first")
    customers.loc[len(customers)] = "new", 1000
    customers.to_csv("customers.csv", index=False)
    second = converted("--schema shop.yaml --like first")
    assert torch.equal(second["customer"].x[:-1], first["customer"].x)
    assert salient.load("store")["customer"].x[-1] > 10


def test_labels_without_ids_are_refused(converted):
    write("e.csv", "src,dst\na,b\n"), write("labels.csv", "date,label\n2024-01-13,1\n")
    with pytest.raises(ValueError, match="need a column of node ids"):
        converted("--edges e.csv --labels labels.csv")
