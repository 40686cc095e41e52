import copy
import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient.store.manifest import ArrayFile, Edges, Manifest, Nodes
from tests.convert.support import contents, run, write
from tests.support import CITES, random_graph, random_hetero, run_script

STORE = Path("store")
VERSION_1, VERSION_2 = (Path(__file__).parent / f"version_{number}" for number in (1, 2))


def saved(data):
    salient.save(data, STORE, overwrite=True)
    return salient.load(STORE)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_same(actual[key], value)
        elif isinstance(value, torch.Tensor):
            torch.testing.assert_close(actual[key], value, rtol=0, atol=0)
        else:
            assert actual[key] == value


def edit_manifest(change):
    document = json.loads((STORE / "manifest.json").read_text())
    change(document)
    (STORE / "manifest.json").write_text(json.dumps(document))


def overwrite_value(name, dtype, position, value):
    array = np.memmap(STORE / name, dtype)
    array[position] = value
    array.flush()


def test_every_attribute_and_the_order_of_edges_survive():
    data = random_graph()
    data.update({"half": data.x.bfloat16(), "strided": data.x.T.contiguous().T, "a/b c": data.y})
    data.update({"Y": data.y + 1, "scalar": torch.tensor(2.5), "none": torch.empty(60, 0)})
    data.update({"name": "toy", "sizes": [1, 2], "pair_index": data.edge_index.flip(0)})
    data.train_mask = data.y < 7
    graph = saved(data)
    assert_same(graph.to_pyg().to_dict(), data.to_dict())
    assert graph.split["train"].tolist() == list(range(7))
    assert graph.original_ids is None


def test_heterogeneous_graph_survives():
    data = random_hetero()
    data.version = 3
    graph = salient.Graph.from_pyg(data)
    graph.split = {"test": {"paper": [5, 2], "author": torch.arange(25) < 2}}
    graph.original_ids = {"venue": list("abcdeé"), "archive": np.array([9, -1, 2**40, 4])}
    graph = saved(graph)
    assert_same(graph.to_pyg().to_dict(), data.to_dict())
    assert {k: v.tolist() for k, v in graph.split["test"].items()} == {
        "paper": [5, 2],
        "author": [0, 1],
    }
    assert graph.original_ids["venue"][torch.tensor([5])].tolist() == ["é"]
    assert graph.original_ids["venue"][-2] == "e"
    assert np.asarray(graph.original_ids["archive"]).tolist() == [9, -1, 2**40, 4]


def test_graph_without_nodes_survives():
    graph = saved(Data(num_nodes=0))
    assert (graph.num_nodes, graph.num_edges) == (0, 0)


@pytest.mark.parametrize(
    "options", [{}, {"weight_attr": "edge_weight"}, {"time_attr": "node_time"}, {"disjoint": True}]
)
def test_batches_are_those_of_the_graph_in_memory(options):
    data = random_graph()
    loaders = [
        salient.NeighborLoader(each, [3, 2], batch_size=16, shuffle=True, seed=1, **options)
        for each in (saved(data), data)
    ]
    for actual, expected in zip(*loaders, strict=True):
        assert_same(actual.to_dict(), expected.to_dict())


def test_link_loader_takes_a_heterogeneous_store():
    data = random_hetero()
    options = {"edge_label_index": CITES, "neg_sampling": "binary", "batch_size": 64, "seed": 1}
    loaders = [salient.LinkNeighborLoader(each, [2], **options) for each in (saved(data), data)]
    for actual, expected in zip(*loaders, strict=True):
        assert_same(actual.to_dict(), expected.to_dict())


def test_writing_to_a_tensor_changes_only_this_graph():
    data = random_graph()
    graph = saved(data)
    before = contents(STORE)
    graph.x.mul_(2)
    assert torch.equal(graph.x, 2 * data.x)
    assert torch.equal(salient.load(STORE).x, data.x)
    assert contents(STORE) == before


def test_store_can_be_moved_and_saved_over_itself():
    data = random_graph()
    graph = saved(data)
    graph.z = graph.x + 1
    salient.save(graph, STORE, overwrite=True)
    STORE.rename("moved")
    assert torch.equal(salient.load("moved").z, data.x + 1)
    assert torch.equal(graph.x, data.x)


def test_pickles_refer_to_the_files_and_hold_only_what_changed():
    data = random_graph(num_nodes=20_000, num_edges=100_000)
    graph = saved(data)
    loader = salient.NeighborLoader(graph, [2], torch.arange(8), batch_size=8, seed=0)
    pickled = pickle.dumps(loader)
    assert len(pickled) < 20_000
    assert_same(next(iter(pickle.loads(pickled))).to_dict(), next(iter(loader)).to_dict())
    assert len(pickle.dumps(copy.deepcopy(copy.copy(graph)))) < 20_000

    graph.y[0] = 7
    graph.node_time = graph.node_time + 1
    assert_same(pickle.loads(pickle.dumps(graph)).to_pyg().to_dict(), graph.to_pyg().to_dict())


def test_pickle_refuses_a_store_that_was_replaced():
    pickled = pickle.dumps(saved(random_graph()))
    saved(random_graph(seed=1))
    with pytest.raises(ValueError, match="has been replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    "value",
    [
        torch.eye(60).to_sparse(),
        np.array(["a"] * 60),
        object(),
        {1: 2},
        torch.empty(60, device="meta"),
    ],
)
def test_what_cannot_be_stored_is_named(value, tmp_path):
    data = random_graph()
    data.odd = value
    with pytest.raises(TypeError, match=r"data\.odd cannot be stored"):
        salient.save(data, STORE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=99), "has version 99.*Upgrade"),
        (lambda m: m.update(format="other"), "is not a store"),
        (lambda m: m.pop("edges"), "edges is missing"),
        (lambda m: m["nodes"][0].update(count=-1), r"nodes\[0\].count cannot be -1"),
        (lambda m: m["nodes"][0].update(count=61), "nodes0.x.bin must have 61 rows"),
        (lambda m: m["edges"][0]["sources"].update(dtype="float32"), "must hold int32 or int64"),
        (lambda m: m["edges"][0]["sources"].update(file="../x"), "not a plain file name"),
        (lambda m: m["edges"][0].update(type=["a", "b", "c"]), "only some of its types"),
        (lambda m: m["nodes"][0]["attributes"]["x"].update(dtype="object"), "unknown dtype"),
        (lambda m: m["nodes"][0].update(count=2**63), "count cannot be 9223372036854775808"),
        (lambda m: m["edges"][0]["sources"].update(shape=[0, 2**62]), "cannot have the shape"),
        (lambda m: (a := m["nodes"][0]["attributes"]).update(num_nodes=a["y"]), "num_nodes cannot"),
    ],
)
def test_load_checks_the_manifest(change, message):
    saved(random_graph())
    edit_manifest(change)
    with pytest.raises(ValueError, match=message) as error:
        salient.load(STORE)
    assert "manifest.json" in str(error.value)


def test_load_names_any_file_that_is_missing_or_has_another_size():
    salient.save(random_graph(), STORE)
    for name, content in contents(STORE).items():
        for damaged in (content[:-4], content + b"0", None):
            (STORE / name).unlink()
            if damaged is not None:
                (STORE / name).write_bytes(damaged)
            with pytest.raises((ValueError, FileNotFoundError), match=name):
                salient.load(STORE)
        (STORE / name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [
        *(("edges0.offsets.bin", np.int64, value) for value in (-1, 2**40)),
        *(("edges0.sources.bin", np.int32, value) for value in (-1, 60)),
        ("edges0.edge_ids.bin", np.int32, 300),
    ],
)
def test_whatever_reads_the_index_checks_it(name, dtype, value):
    salient.save(random_graph(), STORE)
    overwrite_value(name, dtype, 5, value)
    with pytest.raises(ValueError, match="index is damaged"):
        list(salient.NeighborLoader(salient.load(STORE), [-1], batch_size=60))
    with pytest.raises(ValueError, match="index is damaged"):
        list(salient.NeighborLoader(salient.load(STORE), [-1], weight_attr="edge_weight"))
    with pytest.raises(ValueError, match="index is damaged"):
        salient.load(STORE).to_pyg()


def test_an_edge_id_that_repeats_leaves_no_edge_unset():
    salient.save(random_graph(), STORE)
    for position in (5, 6):
        overwrite_value("edges0.edge_ids.bin", np.int32, position, 0)
    with pytest.raises(ValueError, match="index is damaged"):
        salient.load(STORE).to_pyg()


@pytest.mark.parametrize(("name", "dtype"), [("", np.int8), (".offsets", np.int64)])
def test_damaged_text_ids_are_named(name, dtype):
    graph = salient.Graph.from_pyg(random_graph())
    graph.original_ids = [f"n{number}" for number in range(60)]
    salient.save(graph, STORE)
    overwrite_value(f"nodes0.original_ids{name}.bin", dtype, 5, -1)
    with pytest.raises(ValueError, match=r"original_ids\.bin or its offsets are damaged"):
        salient.load(STORE).original_ids[:]


def test_verify_names_what_was_altered(capsys):
    salient.save(random_graph(), STORE)
    run("info", STORE, "--verify")
    assert "Every checksum matches" in capsys.readouterr().out
    overwrite_value("nodes0.x.bin", np.float32, 17, 0.25)
    edit_manifest(lambda m: m["nodes"][0]["attributes"]["y"].update(dtype="float64"))
    run("info", STORE)
    with pytest.raises(ValueError, match=r"checksum of manifest\.json, nodes0\.x\.bin does not"):
        run("info", STORE, "--verify")


def test_version_1_still_opens(capsys):
    """Never write this store again: it stands for those that users have."""
    shutil.copytree(VERSION_1, STORE)
    run("info", STORE, "--verify", "--json")
    summary = json.loads(capsys.readouterr().out)
    assert (summary["version"], summary["num_nodes"], summary["num_edges"]) == (1, 5, 3)
    graph = salient.load(STORE)
    assert graph["item"].x.tolist() == [[0.5, 1], [2, 3], [4, -5]]
    assert graph["item"].x.dtype == torch.bfloat16
    assert graph["item"].y.tolist() == [1, -1, 0]
    assert graph.to_pyg()["buys"].edge_index.tolist() == [[1, 0, 1], [2, 0, 0]]
    assert graph["buys"].edge_weight.tolist() == [0.25, 0.5, 1]
    assert graph.split["train"]["item"].tolist() == [2, 0]
    assert graph.original_ids["user"][:].tolist() == ["Zoë", "u2"]
    assert graph.original_ids["item"][:].tolist() == [10, 30, 20]
    assert (graph.name, graph.scale.item()) == ("shop", 2)


def test_version_3_still_opens(converted):
    """Nor this one."""
    run("info", store := VERSION_1.with_name("version_3"), "--verify")
    graph = salient.load(store)
    assert graph.x.tolist() == [[0, 1, 0, 0], [0.5, 0, 1, 1], [1, 1, 1, 0]]
    assert graph.link_split["test"].tolist() == [[2], [0]]
    assert graph.link_attributes["test"]["edge_time"].tolist() == [30]
    write("e.csv", "src,dst\nd,d\n")
    write("n.csv", "id,age,tags,label\nd,50,b,owl\n")
    new = converted(f"--edges e.csv --nodes n.csv --like {store}")
    assert (new.x.tolist(), new.y.tolist()) == ([[2, 0, 1, 0]], [1])


def test_released_pickles_of_loaded_graphs_still_open(monkeypatch):
    monkeypatch.chdir(VERSION_1.parent)
    first, second = pickle.loads(gzip.decompress(Path("loaded.pickle.gz").read_bytes()))
    assert first.original_ids["user"][:].tolist() == ["Zoë", "u2"]
    assert torch.equal(second["item"].x[:], salient.load(VERSION_2)["item"].x[:])
    assert first.link_split == {}


@pytest.mark.parametrize("host_cache", [None, "0B"])
def test_version_2_still_opens(host_cache, capsys):
    """Nor this one."""
    run("info", VERSION_2, "--verify", "--json")
    assert json.loads(capsys.readouterr().out)["version"] == 2
    graph = salient.load(VERSION_2, host_cache=host_cache)
    steps = [[0, -127], [77, 32], [255, 0], [191, 127], [0, -76]]
    item = torch.cat([torch.tensor(steps) / torch.tensor([255, 127]), torch.full((5, 1), 7)], dim=1)
    expected = {
        "item": item.half(),  # Quantised, reordered and compressed.
        "user": torch.tensor([[0.5, 1], [2, 3], [4, -5]]).bfloat16(),  # Reordered.
        "shop": torch.tensor([[0.1], [-2]]),  # Compressed.
    }
    assert_same({name: graph[name].x[:] for name in expected}, expected)
    assert graph.to_pyg()["buys"].edge_index.tolist() == [[2, 1, 2, 0], [3, 3, 1, 2]]


def test_offsets_beyond_32_bits():
    """The files are sparse, and the features larger than any machine's memory."""
    num_nodes, num_edges, width = 2**18, 2**32 + 3, 2**20
    last = num_nodes - 1
    STORE.mkdir()

    def sparse(name, dtype, shape, tail):
        entry = ArrayFile(name, dtype, shape, "")
        with (STORE / name).open("wb") as file:
            file.seek(entry.size - len(tail) * np.dtype(dtype).itemsize)
            file.write(np.array(tail, dtype).tobytes())
        return entry

    x = sparse("x", "float32", [num_nodes, width], [1.5, 2.5])
    offsets = sparse("offsets", "int64", [num_nodes + 1], [2**32 + 1, num_edges])
    sources = sparse("sources", "int32", [num_edges], [last - 1, 9])
    nodes = Nodes(None, num_nodes, {"x": x}, {}, None)
    manifest = Manifest({}, [nodes], [Edges(None, num_edges, offsets, sources, None, {})])
    (STORE / "manifest.json").write_text(manifest.to_text())

    (batch,) = salient.NeighborLoader(salient.load(STORE), [2, 3], torch.tensor([last]))
    assert sorted(batch.n_id.tolist()) == [0, 9, last - 1, last]
    assert sorted(batch.e_id[:2].tolist()) == [2**32 + 1, 2**32 + 2]
    assert len(set(batch.e_id[2:].tolist())) == 3
    assert batch.x[0, -3:].tolist() == [0, 1.5, 2.5]
    shutil.rmtree(STORE)


@pytest.mark.slow
def test_importing_and_sampling_need_no_private_name_of_torch():
    result = run_script("""
        import sys, torch, torch_geometric
        del torch._C._disabled_torch_function_impl, torch.autograd.profiler._is_profiler_enabled
        sys.modules["torch.utils._pytree"] = None
        import salient
        data = torch_geometric.data.Data(torch.ones(2, 1), torch.tensor([[0], [1]]))
        print(len(list(salient.NeighborLoader(data, [2]))))
    """)
    assert result.stdout == "2\n", result.stderr


@pytest.mark.slow
def test_importing_and_loading_need_no_converter():
    result = run_script(f"""
        import sys, torch_geometric
        before = set(sys.modules)
        import salient
        salient.load({str(VERSION_1)!r})
        added = sys.modules.keys() - before
        late = "chardet isal matplotlib pandas pyarrow pydantic rich triton typer yaml"
        print(*added & {{*late.split()}})
    """)
    assert (result.returncode, result.stdout.strip()) == (0, "")
