"""OGB's link datasets and IGB's folders, generated in their layouts."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from salient.convert import igb
from tests.catalogue.link_datasets import HELD, NEGATIVES, PAIRS, link_folder
from tests.convert.support import ogb_archive, run, sorted_pairs


@pytest.mark.parametrize("name", ["collab", "ppa", "citation2"])
def test_a_link_dataset(name, converted):
    source = link_folder(name, joint=name == "ppa")
    graph = converted(shutil.make_archive("links", "zip", ".", source))
    assert graph._record.made["source"] == f"ogbl-{name}"
    edges = PAIRS if name == "citation2" else np.vstack([PAIRS, PAIRS[:, ::-1]])
    assert sorted_pairs(graph.to_pyg().edge_index) == sorted_pairs(edges.T)
    assert graph.link_split["test"].tolist() == HELD.T.tolist()
    known = graph.link_attributes["valid"]
    negatives = known["negative_targets" if name == "citation2" else "negative_links"]
    assert negatives.tolist() == NEGATIVES.T.tolist()
    if name == "collab":
        assert (known["edge_year"].tolist(), graph.edge_weight.sum()) == ([2018, 2019], 20)


@pytest.mark.parametrize(
    ("edge", "message"), [(Path("a"), "holds more than arrays"), (HELD + 1, "not all among the 5")]
)
def test_a_split_holds_only_arrays_of_nodes(edge, message, converted):
    with pytest.raises(ValueError, match=message):
        converted(str(link_folder("ppa", edge=edge)))


def test_igbs_papers_without_a_fine_label_are_in_no_split(tmp_path):
    (folder := tmp_path / "paper").mkdir()
    for name in ("node_feat", "node_label_2K"):
        with (folder / f"{name}.npy").open("wb") as sparse_file:
            sparse_file.truncate(4 * 269_346_174)
    assert igb._node_files(folder, False, "node_label_2K").split["test"].stop == 153_383_374


@pytest.mark.parametrize("has_headers", [True, False])
@pytest.mark.parametrize("has_authors", [True, False])
def test_igb(has_headers, has_authors, converted):
    x = np.random.default_rng(0).random((10, 1024), np.float32)
    arrays = {"paper/node_feat": x, "paper__cites__paper/edge_index": PAIRS}
    arrays |= {
        "paper/node_label_19": np.ones(10, "f4"),
        "paper/node_label_2K": np.arange(10, dtype="f4"),
    }
    if has_authors:
        arrays |= {"author/node_feat": x[:3], "paper__written_by__author/edge_index": PAIRS}
    for name, array in arrays.items():
        (path := Path(f"igb/processed/{name}.npy")).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array) if has_headers or "edge" in name else array.tofile(path)
    graph = converted("igb --label node_label_2K")
    papers = graph["paper"] if has_authors else graph
    assert np.array_equal(papers.x, x)
    assert papers.y.tolist() == list(range(10))
    test = graph.split["test"]["paper"] if has_authors else graph.split["test"]
    assert test.tolist() == [8, 9]
    assert (graph.num_nodes, graph.num_edges) == ((13, 8) if has_authors else (10, 4))


def test_an_interrupted_folder_does_not_hide_the_archive(tmp_path, converted):
    ogb_archive(tmp_path, "ogbn-arxiv")
    Path("ogbn_arxiv/raw").mkdir(parents=True)
    assert converted("ogbn-arxiv").num_nodes == 300


def test_papers_is_not_downloaded_without_room_to_unpack_it(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=150 * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr("salient.convert.ogb.conversion.download_archive")
    with pytest.raises(OSError, match=r"unpacked archive, needs \d+ GB of disk, but only 150 GB"):
        run("convert", "ogbn-papers100M", "store", "--download")
