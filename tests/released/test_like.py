"""Stores that 03e8f24 and 1fed462 wrote, as `--like`."""

from pathlib import Path

import pytest

import salient
from tests.convert.support import run, write

STORES = Path(__file__).parents[1] / "store"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("e.csv", "src,dst\np,q\n")


def like(store, *flags):
    run("convert", "--edges", "e.csv", *flags, "--like", STORES / store, "new")
    return salient.load("new")


def test_version_1_gives_its_columns_classes_and_options():
    write("n.csv", "id,height,extra,age,label\np,1.5,7,40,owl\nq,2,7,50,owl\n")
    graph = like("version_1_from_tables", "--nodes", "n.csv")
    assert graph.x.tolist() == [[40, 1.5], [50, 2]]
    assert graph.y.tolist() == [1, 1]
    assert graph.num_edges == 2  # That store is undirected.


def test_version_3_gives_its_categories_and_statistics():
    write("e.csv", "src,dst,time\np,q,1\n")
    write("n.csv", "id,age,tags,label\np,15,b,owl\nq,,b,owl\n")
    graph = like("version_3", "--nodes", "n.csv")
    assert graph.x.tolist() == [[0.25, 0, 1, 0], [0.5, 0, 1, 1]]  # Its ages run from 10 to 30.
    assert graph.y.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("store", "flags"),
    [
        ("version_1", ["--edge-type", "user,buys,item", "--node-type", "item"]),
        ("version_2", ["--edge-type", "user,buys,item", "--node-type", "item"]),
        ("version_4", []),
    ],
)
def test_a_store_that_was_saved_from_tensors_says_that_it_has_no_recipe(store, flags):
    write("n.csv", "id,age\np,1\nq,2\n")
    with pytest.raises(ValueError, match="does not record how its x was made"):
        like(store, "--nodes", "n.csv", *flags)


def test_tables_without_types_are_not_like_a_store_with_types():
    with pytest.raises(ValueError, match="has types, but these tables have none"):
        like("version_1")
