"""Node files, binary formats, and what the options do to edge attributes."""

import datetime
import io
import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch

import salient
from salient.catalogue.small import read_cora, read_tolokers
from salient.convert import builder
from tests.convert.support import edge_rows, run, sorted_pairs

pytestmark = pytest.mark.slow

EDGES = "src,dst\nb,a\na,c\n"
NODES = (
    "Name,ID,f1,f2,Label,Split\n"
    "first,c,0.5,true,dog,Train\nsecond,a,1.5,false,,\nthird,b,2,true,cat,val\nlone,d,3,true,dog,test\n"
)
PAIRS = np.array([[5, 1], [1, 3], [3, 3], [5, 1], [0, 5]])
MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n%a b c\n4 4 2\n2 1 0.5\n3 3 2\n"


def parquet(name, **columns):
    pq.write_table(pa.table(columns), name, row_group_size=2)
    return Path(name)


def npy(name, array):
    np.save(name, array)
    return Path(name)


def npy_header(shape):
    file, header = io.BytesIO(), {"descr": "<i8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def csr(**changes):
    arrays = {"shape": [3, 3], "indptr": [0, 1, 2, 2], "indices": [1, 2], "data": [1, 1]}
    return npz("e.npz", format=b"csr", **arrays | changes)


def npz(name, **arrays):
    np.savez_compressed(name, **arrays)
    return Path(name)


@pytest.mark.usefixtures("any_memory")
def test_nodes_keep_the_order_and_the_ids_of_their_file(convert, capsys):
    graph = convert(EDGES, nodes=NODES)
    assert graph.original_ids[:].tolist() == ["c", "a", "b", "d"]
    assert edge_rows(graph) == [("a", "c"), ("b", "a")]
    assert graph.x.tolist() == [[0.5, 1], [1.5, 0], [2, 1], [3, 1]]
    assert graph.y.tolist() == [1, -1, 0, 1]
    assert {k: v.tolist() for k, v in graph.split.items()} == {
        "train": [0],
        "valid": [2],
        "test": [3],
    }
    assert "not used: column 'Name'" in capsys.readouterr().err
    run("info", "store", "--json")
    summary = json.loads(capsys.readouterr().out)
    assert (summary["num_nodes"], summary["num_edges"]) == (4, 2)
    assert summary["nodes"][0]["columns"]["labels"]["class_names"] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("features", "first_row"),
    [("f2, F1", [1, 0.5]), ("f*", [0.5, 1]), ("3-4", [0.5, 1]), ("3", [0.5])],
)
def test_features_are_chosen_by_name_pattern_or_number(features, first_row, convert):
    assert convert(EDGES, "--features", features, nodes=NODES).x[0].tolist() == first_row


@pytest.mark.parametrize(
    ("nodes", "flags", "labels"),
    [
        ("id,y\n1,3.0\n2,NA\n", [], torch.tensor([3, -1])),
        ("id,y\n1,0.5\n2,\n", [], torch.tensor([0.5, math.nan])),
        ("id,y\n1,None\n2,Mild\n", [], torch.tensor([1, 0])),
        ("id,y\n1,+\n2,-\n", [], torch.tensor([0, 1])),
        ("id,a,b\n1,1,0\n2,1,1\n", ["--label", "a,b"], torch.tensor([[1.0, 0], [1, 1]])),
    ],
)
def test_kinds_of_label(nodes, flags, labels, convert):
    torch.testing.assert_close(convert("1,2\n", *flags, nodes=nodes).y, labels, equal_nan=True)


def test_likely_slips_are_asked_about(convert, capsys):
    with pytest.raises(ValueError, match=r"both 'cat' and 'Cat\.' among its labels"):
        convert("src,dst\na,b\n", nodes="id,label\na,cat\nb,Cat.\n")
    with pytest.raises(ValueError, match="line 4: 'Total' could be a node"):
        convert("src,dst\na,b\n", nodes=(nodes := "id,label\na,cat\nb,dog\nTotal,\n"))
    assert convert("src,dst\na,b\n", "--footer", nodes=nodes).num_nodes == 2
    assert convert("src,dst\na,b\n", nodes="id,sales\na,1\nb,2\nTotal,3\n").num_nodes == 2
    convert("src,dst,kind\nElm,elm,x\nelm,Elm,X\n", "--categorical", "kind")
    said = capsys.readouterr().err
    assert "ids 'Elm' and 'elm' are kept apart" in said
    assert "categories 'x' and 'X' are kept apart" in said


def test_na_may_be_a_class_or_no_label(convert):
    nodes = "id,label\n1,EU\n2,NA\n3,\n4,AS\n"
    with pytest.raises(ValueError, match="has 'NA' among its labels"):
        convert("1,2\n", nodes=nodes)
    assert convert("1,2\n", "--no-label", "NA", nodes=nodes).y.tolist() == [1, -1, -1, 0]
    assert convert("1,2\n", "--no-label", "", nodes=nodes).y.tolist() == [1, 2, -1, 0]


def test_time_may_belong_to_the_nodes(convert):
    graph = convert("1,2\n", "--time", "born", nodes="id,born\n2,1970-01-02\n1,1970-01-01\n")
    assert graph.node_time.tolist() == [86400, 0]


def test_nodes_without_ids_are_numbered_from_zero(convert):
    graph = convert("0,1\n", "--id", "", nodes="0.5,1\n2,3\n4,5\n")
    assert (graph.original_ids, graph.x.tolist()) == (None, [[0.5, 1], [2, 3], [4, 5]])


@pytest.mark.parametrize(
    ("edges", "nodes", "flags", "message"),
    [
        (f"{EDGES}a,z\n", NODES, [], r"edges\.csv, line 4: .*'z', but .*nodes\.csv has no node"),
        ("1,2\n1,x\n", "id\n1\n2\n", [], "line 2: .*'x', but .* has no node"),
        (f"1,2\n1,{-(2**63)}\n", "id\n1\n2\n", [], "line 2: .* has no node"),
        (EDGES, f"{NODES}x,a,1,1,,\n", [], r"nodes\.csv, line 6: the id 'a' is on line 3 too"),
        ("1,2\n", "id\n1\n2\n1\n", [], "line 4: the id '1' is on line 2 too"),
        (EDGES, NODES.replace("1.5", ""), [], "line 3: column 'f1' is empty"),
        (EDGES, NODES.replace("1.5", "x"), [], "line 3: column 'f1' holds 'x'"),
        (EDGES, NODES.replace("val", "vla"), [], "line 4: .* must be train, valid, test"),
        ("1,2\n", "id,y\n1,0\n2,1\n3,l\n", [], "line 4: .*'l', which is not a number"),
        ("1,2\n", "0.5\n1.5\n", ["--id", ""], "line 1: .* ids run from 0 to 1"),
        (EDGES, NODES, ["--label", "kind"], "--label names the column 'kind', but .* 'Name'"),
        (EDGES, NODES, ["--label", "f1", "--features", "f*"], "--label and --features both"),
        (EDGES, None, ["--label", "y"], "--label is about --nodes"),
        (EDGES, None, ["--dtype", "float16"], "there are none"),
        (EDGES, None, ["--date-format", "%Y"], "needs a column of times"),
        (MATRIX, None, ["--delimiter", ";"], "is about delimited text"),
        (EDGES, None, ["--download"], "for OGB datasets"),
        (EDGES, None, ["--encoding", "klingon"], "not a known encoding"),
        (EDGES, NODES, ["--edge-type", "a,r,b"], "Say with --node-type"),
        (MATRIX.replace("4 4 2", "4 4 3"), None, [], "line 3: this promises 3 entries, but 2"),
        (MATRIX.replace("2 1", "5 1"), None, [], "line 4: .* ids run from 1 to 4"),
        (MATRIX.replace("4 4", "4 5"), None, [], "is 4 by 5"),
        (MATRIX.replace("real", "complex"), None, [], "line 1: only coordinate matrices"),
    ],
)
def test_fault_is_named(edges, nodes, flags, message, convert):
    with pytest.raises(ValueError, match=message):
        convert(edges, *flags, nodes=nodes)


@pytest.mark.usefixtures("any_memory")
def test_undirected_neither_loses_an_event_nor_doubles_one(convert):
    rows = np.random.default_rng(0).integers(1, [6, 6, 3, 4], (2000, 4)).tolist()
    text = "src,dst,weight,time\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    listed = Counter(map(tuple, rows))
    mirrored = Counter((b, a, weight, time) for a, b, weight, time in rows)
    found = edge_rows(convert(text, "--undirected"), "edge_weight", "edge_time")
    assert Counter(found) == listed | mirrored


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("spell", [int, lambda n: n * 10**12, "n{}".format])
def test_many_edges_keep_their_ids_and_attributes(spell, convert):
    pairs = np.random.default_rng(0).integers(1, 200, (1200, 2)).tolist()
    rows = [(spell(a), spell(b), time) for time, (a, b) in enumerate(pairs)]
    graph = convert("src,dst,time\n" + "".join(f"{a},{b},{time}\n" for a, b, time in rows))
    assert edge_rows(graph, "edge_time") == sorted(rows)


def test_too_many_ids_for_the_cap_is_an_error(convert, monkeypatch):
    monkeypatch.setattr(builder, "working_memory", lambda _: 20_000)
    with pytest.raises(MemoryError, match="--max-memory 1GB leaves"):
        convert("".join(f"{i},{-i}\n" for i in range(500)), "--max-memory", "1GB")


def test_two_node_types_have_ids_of_their_own(convert):
    flags = "--edge-type", "user,rates,film", "--node-type", "film", "--undirected"
    graph = convert("u,f\n7,1\n1,1\n", *flags, nodes="f,length\n2,90\n1,120\n")
    assert {k: v[:].tolist() for k, v in graph.original_ids.items()} == {
        "user": [1, 7],
        "film": [2, 1],
    }
    assert sorted_pairs(graph.to_pyg()["rev_rates"].edge_index) == [(1, 0), (1, 1)]
    assert graph["film"].x.tolist() == [[90], [120]]


@pytest.mark.parametrize("flags", [[], ["--undirected"]])
def test_symmetric_matrix_has_both_directions_and_all_its_nodes(flags, convert):
    graph = convert(MATRIX, *flags, nodes=npy("x.npy", np.eye(4)))
    assert edge_rows(graph, "edge_weight") == [(1, 2, 0.5), (2, 1, 0.5), (3, 3, 2)]
    assert torch.equal(graph.x, torch.eye(4))


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize(
    "write",
    [
        lambda: npy("e.npy", PAIRS),
        lambda: npy("e.npy", PAIRS.T),
        lambda: npy("e.npy", np.ascontiguousarray(PAIRS.T, ">u2")),
        lambda: npy("e.npy", PAIRS.astype(float)),
        lambda: npy("e.npy", PAIRS.astype(str)),
        lambda: npz("e.npz", edge_index=PAIRS.T, num_nodes=6),
        lambda: npz("e.npz", dst=PAIRS[:, 1], src=PAIRS[:, 0]),
        lambda: parquet("e.bin", To=PAIRS[:, 1], From=PAIRS[:, 0].astype(np.uint8)),
    ],
)
def test_binary_edges(write, convert):
    assert edge_rows(convert(write())) == sorted(map(tuple, PAIRS.tolist()))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_matrix(layout, convert):
    matrix = scipy.sparse.coo_matrix(([0.5, 2, 3], ([0, 3, 3], [2, 0, 1])), shape=(5, 5))
    scipy.sparse.save_npz("a.npz", matrix.asformat(layout))
    graph = convert(Path("a.npz"))
    assert graph.num_nodes == 5
    assert edge_rows(graph, "edge_weight") == [(0, 2, 0.5), (3, 0, 2), (3, 1, 3)]


@pytest.mark.usefixtures("any_memory")
def test_arrays_of_nodes(convert):
    x, y = np.random.default_rng(0).random((60, 5), np.float32), np.arange(60) % 3
    both = npz("g.npz", edge_index=PAIRS.T, x=np.asfortranarray(x), y=y, val_mask=y == 1)
    graph = convert(both, nodes=both)
    assert np.array_equal(graph.x, x)
    assert np.array_equal(graph.y, y)
    assert graph.split["valid"].tolist() == list(range(1, 60, 3))
    graph = convert(both, "--label", "6", nodes=npy("n.npy", np.column_stack([x, y])))
    assert np.array_equal(graph.x, x)
    assert np.array_equal(graph.y, y)


@pytest.mark.parametrize(
    "edges",
    [
        {"edge_index": PAIRS.T, "edge_attr": np.ones((5, 4))},
        {"edge_index": np.tile(PAIRS.T, 2), "weight": np.ones(10)},
        {"src": np.tile(PAIRS[:, 0], 2), "dst": np.tile(PAIRS[:, 1], 2)},
        {"src": PAIRS[:, 0], "dst": PAIRS[:, 1]},
    ],
)
def test_one_file_keeps_its_nodes_and_its_edges_apart(edges, convert):
    both = npz("g.npz", x=np.arange(6.0), y=np.arange(6) % 2, **edges)
    graph = convert(both, nodes=both)
    assert set(edge_rows(graph)) == set(map(tuple, PAIRS.tolist()))
    assert graph.x.tolist() == [[0], [1], [2], [3], [4], [5]]
    assert graph.y.tolist() == [0, 1] * 3


@pytest.mark.parametrize("count", [6, 5], ids=["more nodes than edges", "as many"])
def test_only_what_neither_table_takes_from_one_file_is_called_unused(count, convert, capsys):
    def unused(edges, nodes):
        convert(edges, "--features", "x", nodes=nodes)
        lines = [line for line in capsys.readouterr().err.splitlines() if "not used" in line]
        return {name for name in arrays for line in lines if re.search(rf"\b{name}\b", line)}

    arrays = {"x": np.ones((count, 2)), "weight": np.ones(5), "spare": np.ones(3)}
    first, second = (npz(name, edge_index=PAIRS.T % 5, **arrays) for name in ("a.npz", "b.npz"))
    assert unused(first, first.absolute()) == {"spare"}
    assert unused(first, second) == {"x", "weight", "spare"}


@pytest.mark.parametrize(("unit", "seconds"), [("m", 60), ("D", 86400), ("M", 31 * 86400)])
def test_times_in_any_of_numpys_units(unit, seconds, convert):
    edges = npz("e.npz", src=[0], dst=[1], time=np.array([1], f"datetime64[{unit}]"))
    assert convert(edges).edge_time.tolist() == [seconds]


def test_an_array_without_columns_is_left_out(convert):
    assert "x" not in convert("0,1\n", nodes=npz("n.npz", x=np.zeros((2, 0)), y=[0, 1]))


def test_row_numbers_from_pandas_are_no_feature(convert):
    graph = convert("1,2\n", "--id", "name", nodes=",name,f\n7,1,0.5\n3,2,1.5\n")
    assert graph.x.tolist() == [[0.5], [1.5]]
    nodes = parquet("n.parquet", key=[1, 2], f=[0.5, 1.5], __index_level_0__=[7, 3])
    assert convert("1,2\n", nodes=nodes).x.tolist() == [[0.5], [1.5]]


def test_parquet_types(convert):
    days = [datetime.datetime(1970, 1, day) for day in (2, 3, 4)]
    ends = {"src": pa.array(["a", "b", "c"]).dictionary_encode(), "dst": ["b", "c", "a"]}
    vectors = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
    nodes = parquet("n.parquet", id=["c", "b", "a"], v=vectors, n=[7, 8, 9], y=[1, None, 0])
    graph = convert(parquet("e.parquet", **ends, time=days), "--dtype", "bfloat16", nodes=nodes)
    assert edge_rows(graph, "edge_time") == [
        ("a", "b", 86400),
        ("b", "c", 172800),
        ("c", "a", 259200),
    ]
    assert graph.x.tolist() == [[1, 2, 7], [3, 4, 8], [5, 6, 9]]
    assert graph.y.tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: npy("e.npy", np.eye(2, dtype=int)), "could be its rows or its columns"),
        (lambda: npy("e.npy", np.arange(4)), r"must have the shape \[2, edges\]"),
        (lambda: npy("e.npy", np.eye(9)), "adjacency matrix"),
        (lambda: npy("e.npy", PAIRS / 2), "row 1: .* not exactly an integer"),
        (lambda: npy("e.npy", PAIRS.astype(object)), "numbers or strings"),
        (lambda: npy("e.npy", PAIRS).read_bytes()[:-1], "cut short"),
        (lambda: npz("e.npz", edges=PAIRS).read_bytes()[:-9], "cut short"),
        (lambda: parquet("e.pq", src=[1, 2, None], dst=[1, 2, 3]), "row 3: column 'src' is empty"),
        (lambda: parquet("e.pq", src=[[1]], dst=[1]), "must be integers or text"),
        (lambda: parquet("e.pq", src=[1], dst=[1]).read_bytes()[:-9], "cannot be read as Parquet"),
        (
            lambda: parquet("e.pq", src=[1], dst=[1]).read_bytes().replace(b"src", b"s\xffc"),
            "as Parquet",
        ),
        (lambda: npz("e.npz", src=np.array([b"\xff"]), dst=[1]), r"holds \|S1 that is unreadable"),
        (lambda: npy_header((-1, 2)), r"not a NumPy array: it has the shape \(-1, 2\)"),
        (lambda: npy_header((10**12, 10**9)), "cut short: it is too small for int64 values"),
        (lambda: csr(indptr=[0, 2, 1, 2]), "damaged sparse matrix: indptr must rise from 0 to 2"),
        (lambda: csr(indptr=[1, 1, 2, 2]), "indptr must rise from 0 to 2"),
        (lambda: csr(indices=[0, 1, 2]), "its entries are not vectors of one length"),
        (lambda: csr(shape=[-3, 3]), r"its shape is \[-3, 3\]"),
    ],
)
def test_fault_in_a_binary_file_is_named(write, message, convert):
    with pytest.raises(ValueError, match=message):
        convert(write())


@pytest.mark.parametrize(
    "write",
    [
        lambda: parquet("empty.pq"),
        lambda: parquet("empty.pq", src=[], dst=[]),
        lambda: npz("empty.npz"),
        lambda: npy("empty.npy", np.zeros((0, 2), int)),
        lambda: npy("empty.npy", np.zeros((3, 0), int)),
    ],
)
def test_empty_binary_file_is_named(write, convert):
    path = write()
    for edges, nodes, flags in ((path, None, []), (EDGES, path, []), (EDGES, path, ["--id", "1"])):
        with pytest.raises(ValueError, match=f"^{path} (has no|is empty|must have)"):
            convert(edges, *flags, nodes=nodes)


@pytest.mark.parametrize(
    ("file", "nodes", "edges"),
    [
        ("collegemsg/CollegeMsg.txt", 1899, 59_835),
        ("wiki_vote/wiki-Vote.txt", 7115, 103_689),
        ("matrix_market/karate.mtx", 34, 2 * 78),
        ("matrix_market/netscience.mtx", 1589, 2 * 2742),
        ("tolokers/tolokers.npz", 11_758, 519_000),
    ],
)
def test_real_graphs_have_their_known_counts(file, nodes, edges, real_data, convert):
    graph = convert(real_data / file)
    assert (graph.num_nodes, graph.num_edges) == (nodes, edges)
    if "wiki" in file:
        assert graph.original_ids[[0, -1]].tolist() == [3, 8297]
    if "college" in file:
        assert len(set(edge_rows(graph))) == 20_296
        expected = np.loadtxt(real_data / file, int, skiprows=1)
        assert edge_rows(graph, "edge_time") == sorted(map(tuple, expected.tolist()))


def test_real_movielens(real_data, convert):
    folder = real_data / "movielens_small"
    flags = "--edge-type", "user,rates,movie", "--node-type", "movie", "--weight", "rating"
    graph = convert(folder / "ratings.csv", *flags, nodes=folder / "movies.csv")
    assert (graph["user"].num_nodes, graph["movie"].num_nodes, graph.num_edges) == (
        610,
        9742,
        100_836,
    )


def test_real_tolokers_and_cora(real_data, convert):
    path = real_data / "tolokers/tolokers.npz"
    graph, expected = convert(path, "--undirected", nodes=path), read_tolokers(path.parent)
    assert torch.equal(graph.to_pyg().edge_index.flip(0), expected.edge_index)
    assert torch.equal(graph.y, expected.y)
    assert (graph.x.size(1), graph.num_classes) == (10, 2)
    salient.save(read_cora(real_data / "cora"), "cora")
    graph = salient.load("cora")
    assert (*graph.x.shape, graph.num_edges, graph.num_classes) == (2708, 1433, 10_556, 7)
