import json
import re
import shlex
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.utils import add_remaining_self_loops, coalesce, to_undirected

import salient
from salient.catalogue.named import DataConfig, open_dataset
from salient.convert.ogb import registry
from salient.training.tasks.metrics import accuracy
from tests.convert.support import (
    ARCHIVES,
    MAG_EDGES,
    MAG_NODES,
    NUM_NODES,
    contents,
    ogb_archive,
    ogb_folder,
    run,
    sorted_pairs,
    write_csv,
)
from tests.support import import_ogb, run_script

pytestmark = pytest.mark.slow

STORE = Path("store")
CONFIGS = Path(__file__).parents[2] / "configs"
readers = import_ogb("ogb.io.read_graph_raw")


def converted(source, *flags):
    run("convert", source, STORE, "--overwrite", *flags)
    return salient.load(STORE)


def column(path):
    return pd.read_csv(f"{path}.csv.gz", header=None).to_numpy()[:, 0].tolist()


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("ogbn-arxiv", "C"),
        ("ogbn-products", "C"),
        ("ogbn-papers100M", "C"),
        ("ogbn-papers100M", "F"),
    ],
)
def test_graph_is_what_ogb_reads(name, order, tmp_path):
    root = ogb_folder(tmp_path, name, order)
    raw, is_products = root / "raw", name == "ogbn-products"
    if name == "ogbn-papers100M":
        (expected,) = readers.read_binary_graph_raw(raw)
        labels = np.nan_to_num(np.load(raw / "node-label.npz")["node_label"][:, 0], nan=-1).tolist()
        assert -1 in labels
    else:
        (expected,) = readers.read_csv_graph_raw(
            raw, is_products, ["node_year"] * (not is_products)
        )
        labels = column(raw / "node-label")

    graph = converted(root)
    assert graph.num_nodes == expected["num_nodes"]
    assert sorted_pairs(graph.to_pyg().edge_index) == sorted_pairs(expected["edge_index"])
    assert np.array_equal(graph.x, expected["node_feat"])
    assert (graph.y.dtype, graph.y.tolist()) == (torch.int64, labels)
    assert is_products or np.array_equal(graph.node_year, expected["node_year"][:, 0])
    split = root / "split" / ("sales_ranking" if is_products else "time")
    for part in ("train", "valid", "test"):
        assert graph.split[part].tolist() == column(split / part)


@pytest.mark.usefixtures("any_memory")
def test_mag_is_what_ogb_reads(tmp_path):
    root = ogb_folder(tmp_path, "ogbn-mag")
    (expected,) = readers.read_csv_heterograph_raw(
        root / "raw", False, ["node_year"], ["edge_reltype"]
    )
    graph = converted(root)
    data = graph.to_pyg()
    assert data.num_nodes_dict | {"paper": data["paper"].num_nodes} == expected["num_nodes_dict"]
    assert data.edge_types == list(expected["edge_index_dict"])
    for key, edge_index in expected["edge_index_dict"].items():
        assert sorted_pairs(data[key].edge_index) == sorted_pairs(edge_index)
        assert np.array_equal(data[key].edge_reltype, expected["edge_reltype"][key][:, 0])
    assert np.array_equal(data["paper"].x, expected["node_feat_dict"]["paper"])
    assert np.array_equal(data["paper"].node_year, expected["node_year"]["paper"][:, 0])
    labels = readers.read_node_label_hetero(root / "raw")["paper"]
    assert np.array_equal(data["paper"].y, labels[:, 0])
    splits = readers.read_nodesplitidx_split_hetero(root / "split/time")
    for part, nodes in zip(("train", "valid", "test"), splits, strict=True):
        assert graph.split[part].keys() == {"paper"}
        assert np.array_equal(graph.split[part]["paper"], nodes["paper"])


@pytest.mark.parametrize("name", ARCHIVES)
def test_name_archive_and_folder_give_one_store(name, tmp_path):
    run("convert", ogb_folder(tmp_path / "elsewhere", name), "expected")
    archive = ogb_archive(tmp_path, name)
    for source in (archive, name.lower()):
        converted(source)
        assert contents(STORE) == contents(Path("expected"))
    archive.unlink()
    Path("elsewhere").rename("dataset")
    converted(name)
    assert contents(STORE) == contents(Path("expected"))


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products"])
def test_undirected_and_self_loops_are_pygs(name, tmp_path):
    root = ogb_folder(tmp_path, name)
    plain = converted(root).to_pyg().edge_index
    edges = converted(root, "--undirected").to_pyg().edge_index
    assert sorted_pairs(edges) == sorted_pairs(to_undirected(plain))
    looped = converted(root, "--undirected", "--self-loops").to_pyg().edge_index
    assert sorted_pairs(looped) == sorted_pairs(
        add_remaining_self_loops(edges, num_nodes=NUM_NODES)[0]
    )


def test_undirected_mag_gains_reverse_types(tmp_path):
    root = ogb_folder(tmp_path, "ogbn-mag")
    plain, graph = converted(root).to_pyg(), converted(root, "--undirected", "--self-loops")
    data = graph.to_pyg()
    for number, key in enumerate(MAG_EDGES):
        expected = coalesce(plain[key].edge_index)
        if key[0] == key[2]:
            count = MAG_NODES[key[0]]
            expected, _ = add_remaining_self_loops(to_undirected(expected), num_nodes=count)
        else:
            reverse = data[key[2], f"rev_{key[1]}", key[0]]
            assert sorted_pairs(reverse.edge_index) == sorted_pairs(expected.flip(0))
        assert sorted_pairs(data[key].edge_index) == sorted_pairs(expected)
        assert data[key].edge_reltype.tolist() == [number] * expected.size(1)
    seeds = "paper", graph.split["train"]["paper"]
    assert next(iter(salient.NeighborLoader(graph, [3], seeds, batch_size=8)))["author"].num_nodes


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_dtype_rounds_as_torch_does(dtype, tmp_path):
    root = ogb_folder(tmp_path, "ogbn-papers100M")
    expected = converted(root).x.to(getattr(torch, dtype))
    torch.testing.assert_close(converted(root, "--dtype", dtype).x, expected, rtol=0, atol=0)


def test_disk_is_announced_first_and_suffices(tmp_path, capsys):
    converted(ogb_folder(tmp_path, "ogbn-products"))
    said = capsys.readouterr().err
    assert said.index("of disk") < said.index("Reading")
    run("info", STORE, "--json")
    size = json.loads(capsys.readouterr().out)["bytes"]
    assert size <= 1000 * float(re.search(r"up to ([\d.]+) KB", said)[1]) < 1.2 * size


@pytest.mark.parametrize(
    ("stem", "rows", "message"),
    [
        ("raw/edge", [[0, 1], [2, 300]], r"edge\.csv\.gz, row 2: there is no node 300"),
        ("raw/edge", [[0, 1], [-1, 2]], "row 2: there is no node -1"),
        ("raw/edge", [[0, 1], [2, "x"]], "line 2: expected 2 integers, but found '2,x'"),
        ("raw/edge", [[0, 1], [2, ""]], "line 2: expected 2 integers"),
        ("raw/edge", [[0, 1]], "must have 2500 rows, but has 1"),
        ("raw/edge", [[0, 1, 2]], "must have 2 columns"),
        ("raw/node-feat", [[0.5]] * 301, r"node-feat\.csv\.gz must have 300 rows, but has more"),
        ("raw/node-feat", [[1e5]] * 300, "100000, but float16 ends at 65504"),
        ("raw/node-label", [0.5] * 300, "row 1: 0.5 is not a class"),
        ("raw/num-node-list", [300, 5], "must hold one count"),
        ("split/time/test", [300], r"test\.csv\.gz, row 1: there is no node 300"),
    ],
)
def test_wrong_content_is_named(stem, rows, message, tmp_path):
    root = ogb_folder(tmp_path, "ogbn-arxiv")
    write_csv(root / stem, rows)
    with pytest.raises(ValueError, match=message):
        converted(root, "--dtype", "float16")
    assert list(tmp_path.iterdir()) == [root]


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-papers100M"])
def test_any_missing_short_or_altered_file_is_named(name, tmp_path):
    root = ogb_folder(tmp_path, name)
    for path in list(root.rglob("*.*z")):
        content = path.read_bytes()
        altered = bytearray(content)
        altered[len(content) // 3 if path.suffix == ".npz" else -10] ^= 0xFF
        for damaged in (content[:-9], altered, None):
            path.unlink()
            if damaged is not None:
                path.write_bytes(damaged)
            with pytest.raises((ValueError, FileNotFoundError), match=path.name):
                converted(root)
        path.write_bytes(content)


def test_old_release_is_refused(tmp_path):
    root = ogb_folder(tmp_path, "ogbn-mag")
    (root / "RELEASE_v2.txt").rename(root / "RELEASE_v1.txt")
    with pytest.raises(ValueError, match=r"current ogbn-mag has RELEASE_v2\.txt"):
        converted(root)


def test_archive_members_land_nowhere(tmp_path):
    archive = ogb_archive(tmp_path / "a/b/c", "ogbn-papers100M")
    with zipfile.ZipFile(archive, "a") as file:
        for name in ("../stray", "papers100M-bin/raw/../../../stray", f"{tmp_path}/stray"):
            file.writestr(zipfile.ZipInfo(name), "text")
    run("convert", archive, "a/b/c/store")
    assert salient.load("a/b/c/store").num_nodes == NUM_NODES
    assert not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ogbn-proteins"], "neither a path nor one of"),
        (["."], "has no raw/"),
        ([__file__], "salient convert --edges"),
        ([], "takes SOURCE DEST"),
        (["ogbn-arxiv", "--weight", "w"], "--weight is for your own files"),
        (["ogbn-arxiv", "--url", "mirror"], "needs --download"),
        ([".", "--download"], "is a path"),
        ([".", "--dtype", "int4"], "--dtype must be one of"),
        ([".", "--max-memory", "lots"], "--max-memory must be a size"),
        ([".", "--max-memory", "10MB"], "Allow at least"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        run("convert", *arguments, STORE)


def test_ranks_convert_once_and_all_map(tmp_path, capsys):
    source = ogb_archive(tmp_path / "downloads", "ogbn-arxiv")
    config = DataConfig("ogbn-arxiv", "store", source=str(source), undirected=True)
    with ThreadPoolExecutor(3) as pool:
        graphs = list(pool.map(open_dataset, [config] * 3))
    assert [graph.num_nodes for graph in graphs] == [NUM_NODES] * 3
    assert capsys.readouterr().err.count("Converting") == 1
    source.unlink()
    assert open_dataset(config).num_edges == open_dataset(DataConfig("store", "store")).num_edges


def test_store_of_other_settings_is_refused_with_the_command_that_mends_it(tmp_path):
    ogb_archive(tmp_path, "ogbn-arxiv")
    converted("ogbn-arxiv")
    config = DataConfig("ogbn-arxiv", "store", dtype="float16")
    with pytest.raises(ValueError, match="the config asks for") as error:
        open_dataset(config)
    run(*shlex.split(str(error.value).splitlines()[-1])[1:])
    assert open_dataset(config).x.dtype == torch.float16


def test_config_mistakes_are_named(tmp_path):
    root = str(ogb_folder(tmp_path, "ogbn-arxiv"))
    with pytest.raises(ValueError, match=r"data\.undirected says how to convert"):
        DataConfig("store", "store", undirected=True)
    with pytest.raises(ValueError, match="holds ogbn-arxiv, not ogbn-products"):
        open_dataset(DataConfig("ogbn-products", "store", source=root))
    with pytest.raises(ValueError, match="is an ogb folder"):
        open_dataset(DataConfig("ogbn-arxiv", root))


def test_accuracy_is_ogbs():
    logits, labels = torch.randn(200, 5), torch.randint(5, (200, 1))
    pair = {"y_true": labels, "y_pred": logits.argmax(1, keepdim=True)}
    theirs = import_ogb("ogb.nodeproppred").Evaluator("ogbn-arxiv").eval(pair)
    assert accuracy(logits, labels[:, 0]) == theirs["acc"]


@pytest.mark.parametrize("name", registry.NAMES)
def test_the_facts_are_ogbs(name):
    ours = registry.describe(name)
    module = import_ogb("ogb.linkproppred" if ours.is_for_links else "ogb.nodeproppred")
    table = Path(module.__file__).with_name("master.csv")
    theirs = pd.read_csv(table, index_col=0, keep_default_na=False)[name]
    facts = {
        "url": ours.url,
        "download_name": ours.archive.removesuffix(".zip"),
        "version": re.search(r"\d+", ours.release)[0],
        "split": ours.split,
        "eval metric": ours.metric,
        "add_inverse_edge": str(ours.adds_reverses),
        "binary": str(ours.is_binary),
        "is hetero": str(ours.is_hetero),
        "additional node files": ",".join(ours.node_files) or "None",
        "additional edge files": ",".join(ours.edge_files) or "None",
    }
    assert facts == theirs[list(facts)].to_dict()


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products", "ogbn-papers100M"])
def test_shipped_config_says_how_to_get_the_data_and_then_trains(name, tmp_path, capsys):
    command = "train", CONFIGS / f"{name}.yaml", "--set", "train.epochs=10", "--set", "device=cpu"
    with pytest.raises(FileNotFoundError) as error:
        run(*command)
    assert f"salient convert {name} data/{name} --download --undirected --dtype float16" in str(
        error.value
    )
    ogb_archive(tmp_path / "data", name)
    run(*command)
    assert float(re.search(r"Test \w+: ([\d.]+)%", capsys.readouterr().out)[1]) > 60


def test_real_arxiv_folder_converts_and_trains(real_data, tmp_path, capsys):
    root = shutil.copytree(real_data / "ogbn_arxiv_partial", tmp_path / "arxiv")
    (root / "raw").chmod(0o755)
    random, labels = np.random.default_rng(0), np.array(column(root / "raw/node-label"))
    write_csv(root / "raw/edge", random.integers(169_343, size=(1_166_243, 2)), "%d")
    write_csv(root / "raw/node-feat", np.eye(128, dtype=int)[labels], "%d")
    graph = converted(root)
    assert (graph.num_nodes, graph.num_edges) == (169_343, 1_166_243)
    assert (graph.x.size(1), graph.num_classes) == (128, 40)
    assert [len(graph.split[part]) for part in ("train", "valid", "test")] == [90941, 29799, 48603]
    assert graph.node_year[graph.split["valid"]].unique().tolist() == [2018]

    settings = ["data.name=ogbn-arxiv", "data.path=store", "train.epochs=1", "loader.fanout=[2]"]
    run("train", *(word for each in settings for word in ("--set", each)))
    assert float(re.search(r"Test \w+: ([\d.]+)%", capsys.readouterr().out)[1]) > 50


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_under_the_cap(tmp_path):
    """Sorting these edges at once would take 320 MB."""
    root, count = ogb_folder(tmp_path, "ogbn-papers100M"), 20_000_000
    with np.load(root / "raw/data.npz") as file:
        arrays = dict(file, num_edges_list=[count])
    arrays["edge_index"] = np.random.default_rng(0).integers(NUM_NODES, size=(2, count), dtype="i2")
    np.savez(root / "raw/data.npz", **arrays)
    result = run_script(f"""
        import re, salient.convert.tables.conversion
        from salient.cli.main import app
        def status(key):
            return 1024 * int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
        cap = status("RssAnon") + 200_000_000
        flags = ["--undirected", "--max-memory", f"{{cap}}B"]
        app(["convert", {str(root)!r}, "store", *flags], standalone_mode=False)
        print(status("VmHWM") - status("RssFile") < cap)
    """)
    assert result.stdout.split()[-1:] == ["True"], result.stderr
    assert salient.load(STORE).num_edges == NUM_NODES**2
