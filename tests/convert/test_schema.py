"""Graphs from several tables."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.convert.support import edge_rows, in_ids, typed_rows, write

pytestmark = pytest.mark.slow

RATES, FOLLOWS = ("user", "rates", "film"), ("user", "follows", "user")
SCHEMA = """
nodes:
  user: {file: users.parquet, id: user_id, features: [age, country], categorical: [country], label: no}
  film: {file: films.csv, id: id}
edges:
  - {type: [user, rates, film], file: ratings/, src: user_id, dst: film_id, time: at, features: [stars]}
  - {type: [user, follows, user], file: [follows.csv, 'more*.csv']}
"""  # noqa: E501


@pytest.fixture
def schema():
    write("in/films.csv", "id,year\n1,1990\n2,2010\n")
    write("in/ratings/a.csv", "user_id,film_id,at,stars\nann,1,5,4\n")
    write("in/ratings/b.csv", "stars,at,film_id,user_id\n2,7,2,bo\n3,6,1,bo\n")
    write("in/ratings/empty.csv", "")
    write("in/ratings/_SUCCESS", "done")
    write("in/follows.csv", "src,dst\nann,bo\n")
    write("in/more1.csv", "src,dst\nbo,cy\n")
    users = {"age": [30, 40, 50], "user_id": ["cy", "ann", "bo"], "country": ["NA", "FR", "NA"]}
    pd.DataFrame(users | {"no": [0, 1, 0]}).to_parquet("in/users.parquet")
    return write("in/graph.yaml", SCHEMA)


@pytest.mark.usefixtures("any_memory")
def test_a_schema_gives_each_type_its_table(schema, converted):
    graph = converted(f"--schema {schema} --undirected")
    assert typed_rows(graph) == {
        RATES: [("ann", 1), ("bo", 1), ("bo", 2)],
        ("film", "rev_rates", "user"): [(1, "ann"), (1, "bo"), (2, "bo")],
        FOLLOWS: [("ann", "bo"), ("bo", "ann"), ("bo", "cy"), ("cy", "bo")],
    }
    assert graph["user"].x.tolist() == [[30, 0, 1], [40, 1, 0], [50, 0, 1]]
    assert graph["user"].y.tolist() == [0, 1, 0]
    assert graph[RATES].edge_attr.tolist() == [[4], [3], [2]]
    assert (graph[RATES].edge_time.tolist(), graph[RATES].num_edges) == ([5, 6, 7], 3)


def test_flags_beside_a_schema_apply_where_they_fit(schema, converted):
    graph = converted(f"--schema {schema} --scale minmax --categorical year")
    assert graph["user"].x[:, 0].tolist() == [0, 0.5, 1]
    assert graph["film"].x.tolist() == [[1, 0], [0, 1]]
    assert graph[RATES].edge_attr.tolist() == [[1], [0.5], [0]]


@pytest.mark.usefixtures("any_memory")
def test_an_unknown_end_is_named_or_dropped(schema, converted, capsys):
    write("in/ratings/c.csv", "user_id,film_id,at,stars\nann,9,,\n,1,1,1\ncy,2,8,5\n")
    with pytest.raises(ValueError, match=r"c\.csv, line \d: column '\w+_id' (holds '9'|is empty)"):
        converted(f"--schema {schema}")
    graph = converted(f"--schema {schema} --unknown-ends drop")
    assert typed_rows(graph)[RATES] == [("ann", 1), ("bo", 1), ("bo", 2), ("cy", 2)]
    assert graph[RATES].edge_attr.tolist() == [[4], [3], [5], [2]]
    assert "dropped: 2 edges" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label:", "lable:", "line 3: 'lable' is no key here. Did you mean label"),
        ("  film:", "  user:", "line 4.*: the key 'user' is repeated"),
        ("  film:", "  films:", "No edge joins the nodes 'films'"),
        ("id: id}", "id: id, fill: most}", "line 4: --fill must be one of"),
        ("id: id}", "id: id, make_split: [0.5, 0.25, 0.25]}", "films.csv: --make-split needs"),
        ("file: ratings/, ", "", "line 6: this entry needs a file"),
        ("[user, follows, user]", "[user, follows]", "line 7: .* like user,rates,movie"),
        ("type: [user, follows, user], ", "", r"follows\.csv needs a type"),
        ("'more*.csv'", "films.csv", "must have the same columns"),
        ("'more*.csv'", "'less*.csv'", "no file matches it"),
        ("nodes:", "nodes: [", "is not valid YAML"),
    ],
)
def test_a_fault_in_a_schema_is_named(old, new, message, schema, converted):
    write(schema, SCHEMA.replace(old, new))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        converted(f"--schema {schema}")


def test_repeated_flags_go_by_order(converted):
    write("r.csv", "u,f\n1,1\n2,1\n")
    write("f.csv", "b,a\n2,1\n")
    write("users.csv", "id,age\n1,30\n2,40\n")
    graph = converted(
        "--edges r.csv --edge-type user,rates,film --src u --dst f --nodes users.csv "
        "--edges f.csv --edge-type user,follows,user --src a --dst b --node-type user"
    )
    assert typed_rows(graph) == {RATES: [(1, 1), (2, 1)], FOLLOWS: [(1, 2)]}


@pytest.mark.usefixtures("any_memory")
def test_repeated_files_add_rows_or_columns(converted):
    write("a.csv", "src,dst\n1,2\n")
    write("b.csv", "to;from\n3;2\n")
    write("first.csv", "id,f\n2,0.5\n1,1.5\n")
    write("second.csv", "f,id\n2.5,3\n")
    write("more.csv", "id,g,label\n3,9,elm\n1,7,ash\n")
    flags = "--edges a.csv --edges b.csv --nodes first.csv --nodes second.csv --nodes more.csv"
    with pytest.raises(ValueError, match=r"more\.csv has no row for 1 nodes.* --fill"):
        converted(flags)
    graph = converted(f"{flags} --fill zero")
    assert edge_rows(graph) == [(1, 2), (2, 3)]
    assert graph.x.tolist() == [[0.5, 0, 1], [1.5, 7, 0], [2.5, 9, 0]]
    assert graph.y.tolist() == [-1, 0, 1]
    write("b.csv", "src,dst,weight\n2,3,1\n")
    with pytest.raises(ValueError, match="differ in their attributes"):
        converted(flags)


def test_arrays_are_joined_by_row(converted):
    np.save("e.npy", [[0, 1], [1, 2], [2, 0]])
    np.save("feat.npy", np.eye(3))
    np.save("node_label_4.npy", [3.0, 0, 1])
    graph = converted("--edges e.npy --nodes node_label_4.npy --nodes feat.npy")
    assert (graph.x.tolist(), graph.y.tolist()) == (np.eye(3).tolist(), [3, 0, 1])


def test_unknown_ends_may_become_nodes(convert):
    graph = convert("9,5\n5,2\n", "--unknown-ends", "add", nodes="id,label\n5,elm\n7,ash\n")
    assert (graph.original_ids[:].tolist(), graph.y.tolist()) == ([5, 7, 2, 9], [1, 0, -1, -1])
    assert edge_rows(graph) == [(5, 2), (9, 5)]


def test_a_partition_is_a_column(converted):
    frame = pd.DataFrame({"src": [1, 2, 3], "dst": [2, 3, 1], "kind": ["a b", "c", "c"]})
    frame.to_parquet("parts", partition_cols=["kind"], index=False)
    rows = typed_rows(converted("--edges parts --relation kind"))
    assert {kind[1]: each for kind, each in rows.items()} == {
        "a b": [(1, 2)],
        "c": [(2, 3), (3, 1)],
    }


def test_real_movielens_with_its_schema(real_data, converted):
    shutil.copytree(real_data / "movielens_small", "in", copy_function=shutil.copyfile)
    Path("in").chmod(0o755)
    shutil.copy(Path(__file__).parents[2] / "examples/movielens.yaml", "in")
    graph = converted("--schema in/movielens.yaml --undirected")
    rates, ratings = ("user", "rates", "movie"), pd.read_csv("in/ratings.csv")
    assert graph["movie"].x.shape == (9742, 20)
    assert graph["movie"].x[0].sum() == 5
    parts = [typed_rows(graph)[rates]]
    parts += [in_ids(graph, rates, graph.link_split[part][rates]) for part in ("valid", "test")]
    ratings = ratings.set_index(["userId", "movieId"]).timestamp
    train, valid, test = (ratings[part].groupby("userId") for part in parts)
    assert sum(map(len, parts)) == len(ratings)
    assert ((train.max() <= valid.min()) & (valid.max() <= test.min())).sum() == 610


def test_tables_of_one_type_are_not_confused(converted):
    write("a.csv", "u,v,time\n1,2,2024-01-01\n")
    write("b.csv", "v,u,time\n3,2,1700000000000\n")
    flags = "--edges a.csv --edges b.csv"
    assert edge_rows(converted(flags), "edge_time") == [
        (1, 2, 1704067200000),
        (2, 3, 1700000000000),
    ]
    write("train.csv", "id,f,label\n1,1,0\n2,2,1\n")
    write("test.csv", "id,f\n3,3\n")
    with pytest.raises(ValueError, match=r"both have the column 'f'.* give them the same columns"):
        converted(f"{flags} --nodes train.csv --nodes test.csv --fill mean")


def test_parts_come_in_counting_order(convert):
    Path("parts").mkdir()
    for number in range(12):
        np.save(f"parts/x_{number}.npy", [[number, 0.5]])
    assert convert("0,1\n", nodes=Path("parts")).x[:, 0].tolist() == list(range(12))


@pytest.mark.usefixtures("any_memory")
def test_a_long_stretch_of_edges_may_be_dropped(convert):
    assert edge_rows(convert("1,2\n" + "1,NULL\n" * 40, "--unknown-ends", "drop")) == [(1, 2)]


@pytest.mark.parametrize(("name", "message"), [("pipe", "no ordinary file"), ("''", "is empty")])
def test_what_is_no_file_is_named(name, message, converted):
    os.mkfifo("pipe")
    with pytest.raises(ValueError, match=message):
        converted(f"--edges {name}")
