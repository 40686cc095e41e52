"""Categories, gaps, scaling and splits."""

import numpy as np
import pandas as pd
import pytest
import torch

import salient
from salient.convert.columns import statistics
from tests.convert.support import edge_rows, in_ids, typed_rows, write

pytestmark = pytest.mark.slow

NUMBERED = "id,kind,ok,label\n1,1,True,0\n2,2,False,1\n"
PEOPLE = """id,age,joined,tags,label,split
1,10,1970-01-01,red|blue,owl,train
2,,1970-01-03,red,cat,train
3,20,1970-01-05,,owl,train
4,60,1970-01-05,red,cat,train
5,1000,1970-01-09,green; red,cat,test
"""


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize(
    ("flags", "ages"),
    [
        ("--fill zero", [10, 0, 20, 60, 1000]),
        ("--fill mean", [10, 30, 20, 60, 1000]),
        ("--fill median --scale minmax", [0, 0.2, 0.2, 1, 19.8]),
        ("--fill mean --scale standard", np.array([-20, 0, -10, 30, 970]) / np.sqrt(350)),
        ("--fill mean --scale quantile", [0, 2 / 3, 1 / 3, 1, 1]),
    ],
)
def test_statistics_come_from_the_training_nodes(flags, ages, convert):
    x = convert("1,2\n", "--features", "age", *flags.split(), nodes=PEOPLE).x
    np.testing.assert_allclose(x[:, 0], ages, atol=2e-3)
    assert x[:, 1].tolist() == [0, 1, 0, 0, 0]


@pytest.mark.usefixtures("any_memory")
def test_categories_and_dates(convert):
    flags = "--features", "tags,joined", "--categorical", "tags", "--scale", "minmax"
    rows = [[1, 1, 0, 0], [0, 1, 0, 0.5], [0, 0, 0, 1], [0, 1, 0, 1], [0, 1, 1, 2]]
    assert convert("1,2\n", *flags, nodes=PEOPLE).x.tolist() == rows
    pooled = convert("1,2\n", *flags, "--max-categories", "1", nodes=PEOPLE)
    assert pooled.x[:, :2].tolist() == [[1, 1], [1, 0], [0, 0], [1, 0], [1, 1]]


def test_quantiles_of_many_rows_come_from_a_sample(monkeypatch):
    monkeypatch.setattr(statistics, "_SAMPLE_VALUES", 4000)
    rows, medians = 1e9 + np.arange(50_000.0)[:, None], []
    for pieces in (7, 300):
        gathered = statistics.Statistics(1, keeps_sample=True)
        for block in np.array_split(rows, pieces):
            gathered.add(block)
        medians.append(gathered.quantiles([0.5]).item())
        np.testing.assert_allclose(gathered.deviation, rows.std())
    assert medians[0] == medians[1] == pytest.approx(1e9 + 25_000, abs=1500)


def test_like_prepares_new_data_as_the_old(converted):
    write("e.csv", "1,2\n")
    write("old.csv", PEOPLE)
    old = converted("--edges e.csv --nodes old.csv --categorical tags --fill mean --scale standard")
    salient.save(old, "model")
    new = pd.read_csv("old.csv").iloc[[4, 1, 0], ::-1].assign(extra=7).drop(columns="split")
    new.to_csv("new.csv", index=False)
    graph = converted(command := "--edges e.csv --nodes new.csv --like model", "new")
    assert torch.equal(graph.x, old.x[[4, 1, 0]])
    assert graph.y.tolist() == [0, 0, 1]
    new.drop(columns="label").to_csv("new.csv", index=False)
    assert "y" not in converted(command, "new")
    for changed, message in (
        (new.assign(label="elk"), "line 2: .*'elk', which is no class"),
        (new.drop(columns="age"), "--like names the column 'age'"),
    ):
        changed.to_csv("new.csv", index=False)
        with pytest.raises(ValueError, match=message):
            converted(command, "new")
    with pytest.raises(ValueError, match="--like decides what --scale would"):
        converted(f"{command} --scale minmax", "new")


def test_a_made_split_is_even_within_each_class_and_repeats(convert):
    labels = ["a"] * 80 + ["b"] * 20 + [""] * 9
    nodes = "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))

    def split(*flags):
        graph = convert("1,2\n", "--make-split", "0.8,0.1,0.1", *flags, nodes=nodes)
        return {part: members.tolist() for part, members in graph.split.items()}

    parts = split()
    assert sorted(node for members in parts.values() for node in members) == list(range(100))
    sizes = [(len(members), sum(node >= 80 for node in members)) for members in parts.values()]
    assert sizes == [(80, 16), (10, 2), (10, 2)]
    assert parts == split() != split("--seed", "1")


def test_a_made_split_follows_time(convert):
    nodes = "id,time,label\n" + "".join(f"{n},{-n},{n % 2}\n" for n in range(4))
    graph = convert("1,2\n", "--make-split", "0.5,0.25,0.25", nodes=nodes)
    assert [members.tolist() for members in graph.split.values()] == [[2, 3], [1], [0]]


def held(graph, part):
    return sorted(map(tuple, graph.original_ids[graph.link_split[part]].T.tolist()))


@pytest.mark.usefixtures("any_memory")
def test_a_link_is_held_out_with_its_reverse_and_its_repeats(convert):
    pairs = list(map(tuple, np.random.default_rng(0).integers(1, 30, (500, 2)).tolist()))
    graph = convert("src,dst\n" + "".join(f"{a},{b}\n" for a, b in pairs), "--hold-out", "0.1,0.2")
    splits = [edge_rows(graph), held(graph, "valid"), held(graph, "test")]
    assert sorted(splits[0] + splits[1] + splits[2]) == sorted(pairs)
    train, valid, test = (set(map(frozenset, split)) for split in splits)
    links = set(map(frozenset, pairs))
    assert len(train) + len(valid) + len(test) == len(links)
    assert (len(valid), len(test)) == (round(0.1 * len(links)), round(0.2 * len(links)))
    batch = next(iter(salient.NeighborLoader(graph, [-1], batch_size=99)))
    sampled = graph.original_ids[batch.n_id[batch.edge_index]].T.tolist()
    assert set(map(frozenset, sampled)) == train


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("flags", [("--hold-out", "0.1,0.2"), ("--split-at", "20,30")])
def test_timed_links_are_cut_at_two_moments(flags, convert):
    pairs = np.random.default_rng(0).integers(1, 30, (500, 2)).tolist()
    text = "src,dst,time\n" + "".join(f"{a},{b},{n // 5 - 50}\n" for n, (a, b) in enumerate(pairs))
    graph = convert(text, *flags)
    times = [graph.edge_time, *(graph.link_attributes[a]["edge_time"] for a in ("valid", "test"))]
    summary = [(len(own), int(own.min()), int(own.max())) for own in times]
    assert summary == [(350, -50, 19), (50, 20, 29), (100, 30, 49)]


@pytest.mark.usefixtures("any_memory")
def test_each_source_gives_its_own_latest_links(convert):
    rows = [(1, film, film) for film in range(1, 9)] + [(2, f, 7 - f) for f in (1, 2, 3, 4)]
    text = "src,dst,time,stars\n" + "".join(
        f"{u},{f},{t},{f}\n" for u, f, t in [*rows, (3, 1, 999)]
    )
    flags = "--edge-type user,rates,film --undirected --hold-out 0.25,0.25 --per-source"
    graph = convert(text, *flags.split(), "--edge-features", "stars", "--scale", "minmax")
    salient.save(graph, "copy")
    rates, graph = ("user", "rates", "film"), salient.load("copy")
    assert in_ids(graph, rates, graph.link_split["test"][rates]) == [(1, 7), (1, 8), (2, 1)]
    assert in_ids(graph, rates, graph.link_split["valid"][rates]) == [(1, 5), (1, 6), (2, 2)]
    assert graph.link_attributes["test"][rates]["edge_attr"][:, 0].tolist() == pytest.approx(
        [2, 7 / 3, 0]
    )
    forward, backward = typed_rows(graph).values()
    assert (len(forward), sorted(pair[::-1] for pair in backward)) == (7, forward)


def test_a_split_column_is_kept_exactly(convert):
    text = "src,dst,split\n1,2,train\n2,3,test\n3,2,train\n3,4,val\n4,5,\n"
    graph = convert(text)
    assert edge_rows(graph) == [(1, 2), (3, 2), (4, 5)]
    assert (held(graph, "valid"), held(graph, "test")) == ([(3, 4)], [(2, 3)])
    assert convert(text, "--split", "").num_edges == 5
    with pytest.raises(ValueError, match="1 links are in two splits, counting both ways"):
        convert(text, "--undirected")
    with pytest.raises(ValueError, match="1 links are in two splits"):
        convert(text + "3,4,test\n")


def test_a_table_of_reverses_loses_the_same_links(converted, capsys):
    write("e.csv", "src,dst\n" + "".join(f"{n},{n + 1}\n" for n in range(1, 11)))
    entries = "{type: [a, r, b], file: e.csv, hold_out: [0.1, 0.2]}"
    entries += ", {type: [b, rev_r, a], file: e.csv, src: dst, dst: src}"
    graph = converted(f"--schema {write('g.yaml', f'edges: [{entries}]')}")
    forward, backward = typed_rows(graph).values()
    assert (len(forward), sorted(pair[::-1] for pair in backward)) == (7, forward)
    write("g.yaml", f"edges: [{entries.replace('rev_r', 'back')}]")
    assert list(typed_rows(converted("--schema g.yaml")).values()) == [forward, backward]
    assert "b back a mirrors a r b" in capsys.readouterr().err


def test_an_added_reverse_has_no_label(convert):
    text = "src,dst,kind\n1,2,buy\n2,1,view\n2,3,buy\n"
    graph = convert(text, "--edge-label", "kind", "--undirected")
    assert edge_rows(graph, "edge_label") == [(1, 2, 0), (2, 1, 1), (2, 3, 0), (3, 2, -1)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--features age", "line 3: column 'age' is empty.* --fill mean"),
        ("--features tags", "line 2: .* see --categorical"),
        ("--features '' --fill zero", "--fill needs features that are numbers"),
        ("--make-split 0.8,0.1,0.1", "--make-split needs nodes that have labels and no split"),
        ("--make-split 0.8,0.1", "must be fractions such as"),
        ("--make-split 0.8,0.3,0.1", "must add up to 1"),
        (
            "--features '' --time '' --split '' --make-split 0.98,0.01,0.01",
            "leaves valid none of the 5",
        ),
        ("--features '' --time '' --hold-out 0.1,0.1", "leaves valid none of the links in e.csv"),
        ("--features '' --hold-out 0.1,0.1", "too few different times"),
        ("--features '' --split age,tags", "masks must say which split they mark"),
        ("--per-source", "--per-source needs --hold-out"),
        ("--categorical colour", "--categorical names the column 'colour'"),
    ],
)
def test_a_wish_that_cannot_be_met_is_named(flags, message, converted):
    with pytest.raises(ValueError, match=message):
        converted(f"--edges {write('e.csv', '1,2')} --nodes {write('n.csv', PEOPLE)} {flags}")


def test_a_reverse_may_say_which_links_are_held_out(converted):
    write("e.csv", "src,dst\n1,2\n3,4\n")
    write("r.csv", "src,dst,split\n2,1,train\n4,3,test\n")
    write("g.yaml", "edges: [{type: [a, r, b], file: e.csv}, {type: [b, rev_r, a], file: r.csv}]")
    graph = converted("--schema g.yaml")
    assert list(typed_rows(graph).values()) == [[(1, 2)], [(2, 1)]]
    assert [each.size(1) for each in graph.link_split["test"].values()] == [1, 1]


def test_a_relation_takes_its_reverse_along(convert):
    text = "h,rel,t\n" + "".join(f"{n},r,{n + 1}\n{n + 1},rev_r,{n}\n" for n in range(1, 21))
    graph = convert(text, "--relation", "rel", "--hold-out", "0.2,0.3")
    forward, backward = typed_rows(graph).values()
    assert (len(forward), sorted(pair[::-1] for pair in backward)) == (10, forward)
    graph.link_attributes["test"] = {key: {"w": torch.ones(1)} for key in graph.link_split["test"]}
    with pytest.raises(ValueError, match="must have a row per link"):
        salient.save(graph, "copy")


def test_like_knows_numbers_however_they_are_spelt(converted):
    write("e.csv", "1,2\n")
    converted(f"--edges e.csv --nodes {write('a.csv', NUMBERED)} --categorical kind,ok", "old")
    write("b.csv", "id,kind,ok,label\n1,2.0,true,0\n2,,FALSE,1\n")
    graph = converted(command := "--edges e.csv --nodes b.csv --like old")
    assert graph.x.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]
    write("b.csv", NUMBERED.replace("False,1", "False,2"))
    with pytest.raises(ValueError, match="holds '2', which is no class in the store of --like"):
        converted(command)
