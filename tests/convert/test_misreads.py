"""Files that are easily taken for another graph than they hold."""

import bz2
import io
import resource
import shlex
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import salient
from tests.convert.support import edge_rows, run, typed_rows

pytestmark = pytest.mark.slow

PATH = "src,dst\n1,2\n2,3\n3,4\n"
RING = [(11, 25), (25, 37), (37, 11), (37, 25), (42, 11)]
MANY = list(map(tuple, np.random.default_rng(0).integers(9000, size=(60, 2)).tolist()))
SMALL = [(1, 2), (2, 3), (3, 4), (1, 3)]
WORDS = [("elm", "fir"), ("fir", "oak"), ("oak", "elm"), ("yew", "oak")]
TRIPLES = (
    "elm\tshades\tfern\nfir\tshades\tmoss\nfir\tfeeds\tjay\njay\tfeeds\tfern\nelm\tfeeds\tjay\n"
)


def lines(form, pairs, start=0):
    return "".join(form.format(a=a, b=b, n=n) + "\n" for n, (a, b) in enumerate(pairs, start))


def saved(frame, **options):
    frame.to_parquet("nodes.parquet", **options)
    return Path("nodes.parquet")


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("index;p;q\n" + lines("{n};{a};{b}", RING), RING),
        (",Unnamed: 0,level_0,p,q\n" + lines("{n},{n},{n},{a},{b}", RING), RING),
        ("0,1,2\n" + lines("{a},{b},0.25", RING), RING),
        ("recipient,sent,sender\n" + lines("{b},2023-05-06,{a}", WORDS), WORDS),
        ("subject\tpredicate\tobject\n" + lines("{a}\tnear\t{b}", WORDS), WORDS),
        (":END_ID(Tree),:TYPE,:START_ID(Tree)\n" + lines("{b},NEAR,{a}", WORDS), WORDS),
        ("| from | to |\n|:--|--:|\n" + lines("| {a} | {b} |", WORDS), WORDS),
        ("src;dst\n-----;---\n" + lines("{a};{b}", RING), RING),
        (lines("{a}::{b}::4::97830076{n}", RING), RING),
        (lines('{{"dst": "{b}", "src": "{a}"}}', WORDS), WORDS),
        ("child,parent,depth\n2,1,1\n3,1,1\n4,2,2\n", [(2, 1), (3, 1), (4, 2)]),
        (
            'src,dst\nParis,"Paris, France"\nFrance,Paris\n',
            [("Paris", "Paris, France"), ("France", "Paris")],
        ),
        ("user,item,rating\n1,1,3\n2,3,2\n3,2,1\n", [(1, 1), (2, 3), (3, 2)]),
        ("0,1\n1,2\n2,3\n3,0\n", [(0, 1), (1, 2), (2, 3), (3, 0)]),
    ],
)
def test_the_ends_are_found(text, pairs, convert):
    assert edge_rows(convert(text)) == sorted(pairs)


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("orderId,buyerId,sellerId\n" + lines("{n}7,{a},{b}", RING, 50), RING),
        (lines("{n} {a} {b}", RING, 1), RING),
        (lines("2023-05-0{n},{a},{b}", RING, 1), RING),
        (lines("{a} => {b}", WORDS), WORDS),
        ("p,q,source,target\n" + lines("{a},{b},survey,{n}", WORDS), WORDS),
        ("stars,p,q\n" + lines("4,{a},{b}", RING), RING),
        ("day,p,q\n" + lines("20230506,{a},{b}", MANY), MANY),
        (lines("{n}5 {a} {b}", MANY), MANY),
        ("".join(f"{a} {a % 9} {b}\n" for a, b in MANY), MANY),
        ("4 4 4\n" + lines("{a} {b} 7", SMALL), SMALL),
        (TRIPLES, [(row.split()[0], row.split()[2]) for row in TRIPLES.splitlines()]),
        ("0,1\n" + lines("{a},{b}", RING), RING),
        ("4 5\n0 1\n1 2\n2 3\n3 0\n0 2\n", [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]),
        ("src,dst\n" + lines("{a},{b}", WORDS) + "ash,\\N\nNULL,elm\n", WORDS),
    ],
)
def test_following_the_advice_gives_the_right_graph(text, pairs, convert):
    with pytest.raises(ValueError, match=r"(?i)pass --") as refusal:
        convert(text)
    advice = str(refusal.value).replace("Pass --", "pass --").split("pass ")[1]
    flags = shlex.split(advice.split(" to ")[0].split(" (")[0].split(". ")[0])
    graph = convert(text, *flags)
    assert edge_rows(graph) == sorted(pairs)
    assert graph.num_nodes == len({node for pair in pairs for node in pair})


def test_a_period_is_not_taken_for_the_ends(convert):
    text = "who,whom,from,to\n" + lines("{a},{b},2023-05-06,2023-06-07", WORDS)
    with pytest.raises(ValueError, match="pass --src who --dst whom"):
        convert(text)
    with pytest.raises(ValueError, match="Pass --time from"):
        convert(text, "--src", "who", "--dst", "whom")
    assert edge_rows(convert(text, "--src", "who", "--dst", "whom", "--time", "from")) == WORDS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix"),
        (";p;q;r\np;0;2.5;1\nq;2.5;0;3\nr;1;3;0\n", "adjacency matrix"),
        ("5\t6\t7\t8\t9\n6\t7\t8\t9\t5\n", "like an edge_index"),
        ("1 2 3\n2 3 4\n3 4 1\n4 1 2\n", "list a node's neighbours"),
        ("1 2 3\n2 3\n3 1 2\n4 1 2\n", "Each line must be one edge"),
        ("src,dst\n1,2;3\n2,3\n3,1\n", "line 2: .* lists several nodes"),
        (lines("({a}, {b})", RING), "brackets around its values"),
        ("p max 4 5\n" + lines("a {a} {b} 9", RING), "as DIMACS does"),
        (str([list(pair) for pair in RING]), "JSON arrays"),
        ('[\n {"src": 1, "dst": 2}\n]', "JSON arrays"),
    ],
)
def test_what_is_no_table_of_edges_is_refused(text, cause, convert):
    with pytest.raises(ValueError, match=cause):
        convert(text)


@pytest.mark.usefixtures("any_memory")
def test_triples_become_edge_types(convert):
    assert typed_rows(convert(TRIPLES, "--relation", "2")) == {
        ("node", "feeds", "node"): [("elm", "jay"), ("fir", "jay"), ("jay", "fern")],
        ("node", "shades", "node"): [("elm", "fern"), ("fir", "moss")],
    }


def test_more_edge_types_than_open_files(convert):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        text = "head,rel,tail\n" + "".join(f"{n % 7},r{n},{n % 5}\n" for n in range(400))
        graph = convert(text, "--relation", "rel")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (graph.num_edges, graph["r399"].num_edges) == (400, 1)


SIZES = pd.DataFrame({"rank": [4, 3, 2, 1], "size": [0.5, 1.5, 2.5, 3.5]})
BOTH = SIZES.to_numpy().tolist()
VECTORS = [[0.5, 1], [2, 0], [0, 0], [0, 7]]
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": [0.5, 1.0]},
    {"type": 0, "size": 2, "indices": [0], "values": [2.0]},
    {"type": 0, "size": 2, "indices": [], "values": []},
    {"type": 0, "size": 2, "indices": [1], "values": [7.0]},
]


@pytest.mark.parametrize(
    "write",
    [
        lambda: saved(SIZES.set_axis(pd.RangeIndex(1, 5, name="key"))),
        lambda: saved(SIZES.set_axis(pd.Index([1, 2, 3, 4], name="key")), index=True),
        lambda: saved(SIZES.set_axis(list("1234"))),
        lambda: SIZES.assign(id=range(1, 5)).reset_index().to_csv(index=False),
        lambda: SIZES.assign(**{"key:ID(Tree)": range(1, 5)}).to_csv(index=False),
        lambda: SIZES.assign(id=range(1, 5), title=["Ash", "1984", "Elm", "Fir"]).to_csv(),
        lambda: SIZES.assign(id=range(1, 5), target=[0, 1, 0, 1]).to_csv(index=False),
    ],
)
def test_ids_and_features_are_not_mixed_up(write, convert):
    graph = convert(PATH, nodes=write())
    assert list(map(int, graph.original_ids[:])) == [1, 2, 3, 4]
    assert graph.x.tolist() == BOTH


def test_a_first_column_of_numbers_is_not_the_ids_beside_a_better_one(convert):
    with pytest.raises(ValueError, match="pass --id 'tree_id'"):
        convert(PATH, nodes=SIZES.assign(tree_id=range(1, 5)).to_csv(index=False))


@pytest.mark.parametrize(
    "cells",
    [
        [str(each) for each in VECTORS],
        [f"{a} {b}" for a, b in VECTORS],
        [f"{a};{b}" for a, b in VECTORS],
        [{"u": float(a), "v": b} for a, b in VECTORS],
        SPARK,
    ],
)
def test_a_cell_may_hold_a_vector(cells, convert):
    columns = {"id": [1, 2, 3, 4], "v": cells}
    pq.write_table(pa.table(columns), nodes := Path("nodes.parquet"))
    nodes = pd.DataFrame(columns).to_csv(index=False) if isinstance(cells[0], str) else nodes
    assert convert(PATH, "--features", "v", nodes=nodes).x.tolist() == VECTORS


@pytest.mark.parametrize(
    ("kind", "y", "names"),
    [("number", [900.0, 45000, 900, 70], None), ("class", [1, 2, 1, 0], ["70", "900", "45000"])],
)
def test_numbers_that_may_be_codes_or_quantities_are_asked_about(kind, y, names, convert):
    nodes = "id,label\n1,900\n2,45000\n3,900\n4,70\n"
    with pytest.raises(ValueError, match="--label-kind number, and if they are codes"):
        convert(PATH, nodes=nodes)
    graph = convert(PATH, "--label-kind", kind, nodes=nodes)
    assert (graph.y.tolist(), graph.y.is_floating_point()) == (y, kind == "number")
    assert graph._columns("nodes", None)["labels"]["class_names"] == names


def test_signs_are_two_classes(convert):
    assert convert(PATH, nodes="id,label\n1,1\n2,-1\n3,\n4,1.0\n").y.tolist() == [1, 0, -1, 1]


def test_captions_and_coordinates_are_doubted(convert):
    captions = "Id,Label\n" + "".join(f"{n},Tree {n}\n" for n in range(1, 12))
    assert "y" not in convert(PATH, nodes=captions)
    assert convert(PATH, "--label", "Label", nodes=captions).num_classes == 11
    with pytest.raises(ValueError, match="could be a coordinate"):
        convert("1,2\n", nodes="id,x,y\n1,0.5,1.5\n2,1,2\n")
    assert edge_rows(convert("Source,Target,Type\n1,2,Undirected\n")) == [(1, 2), (2, 1)]


def test_undirected_keeps_every_timed_event(convert):
    graph = convert("src,dst,time\n1,2,5\n2,1,9\n", "--undirected")
    assert edge_rows(graph, "edge_time") == [(1, 2, 5), (1, 2, 9), (2, 1, 5), (2, 1, 9)]


def test_masks_as_databases_write_them(convert):
    graph = convert("1,2\n", nodes="id,train_mask,test_mask\n1,t,No\n2,f,Yes\n")
    assert {k: v.tolist() for k, v in graph.split.items()} == {"train": [0], "test": [1]}


def test_ids_as_bytes(convert):
    ids = [uuid.UUID(int=n) for n in (1, 2)]
    ends = {"src": pa.array([ids[0].bytes], pa.binary(16)), "dst": [str(ids[1]).encode()]}
    pq.write_table(pa.table(ends), "e.parquet")
    assert edge_rows(convert(Path("e.parquet"))) == [tuple(map(str, ids))]


def test_feather_and_compressed_text(convert):
    pa.feather.write_feather(pd.read_csv(io.StringIO(PATH)), "e.feather")
    Path("e.csv.bz2").write_bytes(bz2.compress(PATH.encode()))
    for name in ("e.feather", "e.csv.bz2"):
        assert edge_rows(convert(Path(name))) == [(1, 2), (2, 3), (3, 4)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("place", [(1 << 17) - 1, 300_000])
def test_the_only_accent_may_come_late(encoding, place, convert):
    start = ("src,dst\n" + "a,b\n" * (place // 4 - 3)).ljust(place - 2) + "a,"
    assert ("a", "é") in edge_rows(convert(f"{start}é\n".encode(encoding)))


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_wide_table(suffix, convert):
    x = np.random.default_rng(0).integers(9, size=(12, 300))
    frame = pd.DataFrame(x).add_prefix("f").assign(id=range(12))
    nodes = saved(frame, row_group_size=5) if suffix == "parquet" else frame.to_csv(index=False)
    assert convert(PATH, nodes=nodes).x.tolist() == x.tolist()


def test_load_and_save_keep_the_names(convert, capsys):
    graph = convert("src,dst\na,b\n", nodes="id,height,label\na,3,elm\nb,4,ash\n")
    salient.save(graph, "copy")
    graph.x = graph.x + 1
    salient.save(graph, "changed")
    for store, has_features in (("copy", True), ("changed", False)):
        capsys.readouterr()
        run("info", store)
        said = capsys.readouterr().out
        assert "classes: ['ash', 'elm']" in said
        assert ("height" in said) == has_features
        assert salient.load(store).original_ids[:].tolist() == ["a", "b"]


def test_a_named_index_comes_first(convert):
    frame = pd.DataFrame(RING, columns=["p", "q"]).assign(calls=3, seconds=9)
    frame.set_index(["p", "q"]).to_parquet("e.parquet")
    assert edge_rows(convert(Path("e.parquet"))) == sorted(RING)


def test_columns_that_are_named_after_the_types(convert):
    graph = convert("film_id,user\n1,2\n", "--edge-type", "user,rates,films")
    assert list(typed_rows(graph).values()) == [[(2, 1)]]
    with pytest.raises(ValueError, match="pass --src who --dst film"):
        convert("film,who\n1,2\n", "--edge-type", "user,rates,film")


def test_ascii_is_not_remarked_on(convert, capsys):
    convert("src,dst\n1,2\n2,3\n")
    assert "UTF-8" not in capsys.readouterr().err


def test_json_keys_and_fractions_may_come_late(convert, monkeypatch):
    monkeypatch.setattr("salient.convert.formats.json_lines._BLOCK_BYTES", 1)
    graph = convert("1,2\n", nodes='{"id": 1, "f": 1}\n{"id": 2, "f": 1.5, "label": "elm"}\n')
    assert (graph.x.tolist(), graph.y.tolist()) == ([[1], [1.5]], [-1, 0])


def test_a_wide_table_with_a_dictionary(convert):
    x = np.random.default_rng(0).integers(9, size=(12, 300))
    frame = pd.DataFrame(x).add_prefix("f").assign(id=range(12), c=pd.Categorical(["k"] * 12))
    graph = convert(PATH, "--categorical", "c", nodes=saved(frame, row_group_size=5))
    assert graph.x.tolist() == np.pad(x, ((0, 0), (0, 1)), constant_values=1).tolist()


def test_raw_floats_named_npy_lack_a_header():
    np.save("edges.npy", np.array([[0, 1], [1, 2], [2, 0]]))
    np.random.default_rng(0).standard_normal((50, 16), np.float32).tofile("x.npy")
    with pytest.raises(ValueError, match=r"x\.npy lacks the header"):
        run("convert", "--edges", "edges.npy", "--nodes", "x.npy", "store")


def test_empty_parts_and_markers_do_not_end_a_folder():
    Path("edges").mkdir()
    Path("edges/_SUCCESS").touch()
    schema = pa.schema({"src": pa.int64(), "dst": pa.int64()})
    for number, columns in enumerate([[[0], [1]], [[], []], [[1], [2]]]):
        pq.write_table(pa.table(columns, schema=schema), f"edges/part-{number}.parquet")
    run("convert", "--edges", "edges", "store")
    assert salient.load("store").to_pyg().edge_index.tolist() == [[0, 1], [1, 2]]
