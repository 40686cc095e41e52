"""Stores whose manifests and arrays are damaged, put to every use."""

import copy
import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
import torch

import salient
from tests.convert.support import run
from tests.fuzz.cases import EXTREMES, Case, damaged
from tests.fuzz.documents import JSON_VALUES, places
from tests.modes import ENCODINGS
from tests.support import random_graph, random_hetero

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

NAMES = ["", "x", "y", "num_nodes", "num_edges", "edge_index", "adj_t", "n_id", "_parent", "keys"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    data = random_graph().update({"train_mask": torch.arange(60) < 30, "scale": torch.ones(7)})
    data.x = torch.rand(60, 300)  # Several chunks.
    graph = salient.Graph.from_pyg(data.update({"title": "made up"}))
    graph.original_ids = [f"nöde {number}" for number in range(60)]
    salient.save(graph, folder / "plain")
    salient.save(random_hetero(), folder / "hetero")
    for name, flags in ENCODINGS.items():
        run("convert", folder / "plain", folder / name, *flags)
    return sorted(path for path in folder.iterdir() if path.is_dir())


def edit_manifest(store, random):
    path = store / "manifest.json"
    document = json.loads(path.read_text())
    everywhere = list(places(document))
    container, key = random.choice(everywhere)
    kin = [other[name] for other, name in everywhere if name == key]
    value = copy.deepcopy(random.choice(random.choice([JSON_VALUES, kin])))
    edit = random.choice(["set", "set", "set", "delete", "rename", "bytes"])
    if edit == "set":
        container[key] = value
    elif edit == "delete":
        del container[key]
    elif edit == "rename":
        named = [(c, k) for c, k in everywhere if type(c[k]) is dict and "file" in c[k]]
        container, key = random.choice(named)
        container[value := random.choice(NAMES)] = container.pop(key)
    content = json.dumps(document).encode()
    path.write_bytes(damaged(content, random) if edit == "bytes" else content)
    return f"{edit} {key!r} {value!r:.80} in {container!r:.200}"


def edit_array(store, random):
    """Mostly at the same size, so that only what reads the values can notice."""
    paths = sorted(path for path in store.glob("*.bin") if path.stat().st_size >= 8)
    is_index = [
        any(word in each.name for word in ("offsets", "ids", "sou", "row")) for each in paths
    ]
    (path,) = random.choices(paths, [1 + 3 * each for each in is_index])
    content = path.read_bytes()
    edit = random.choice(["<i4", "<i8", "<i8", "bytes", "bytes", "size", "delete"])
    if edit == "delete":
        path.unlink()
    elif edit == "size":
        path.write_bytes(damaged(content, random))
    elif edit == "bytes":
        path.write_bytes((damaged(content, random) + content)[: len(content)])
    else:
        numbers = np.memmap(path, edit, "r+", shape=len(content) // np.dtype(edit).itemsize)
        numbers[random.randrange(len(numbers))] = np.array(random.choice(EXTREMES)).astype(edit)
    return f"{edit} in {path.name}"


def batches(kind, seeds_of, **options):
    def use(graph):
        loader = kind(graph, [3, -1], seeds_of(graph), batch_size=30, num_workers=0, **options)
        return list(itertools.islice(loader, 3))

    return use


def nodes_of(graph):
    return "paper" if graph._topology.is_hetero else graph.split.get("train")


def links_of(graph):
    return ("paper", "cites", "paper") if graph._topology.is_hetero else None


USES = {
    "nodes": batches(salient.NeighborLoader, nodes_of),
    "induced": batches(salient.NeighborLoader, nodes_of, subgraph_type="induced"),
    "weights": batches(salient.NeighborLoader, nodes_of, weight_attr="edge_weight"),
    "times": batches(salient.NeighborLoader, nodes_of, time_attr="node_time"),
    "cache": batches(salient.NeighborLoader, nodes_of, device="cpu", feature_cache=0.5),
    "links": batches(
        salient.LinkNeighborLoader,
        links_of,
        neg_sampling="binary",
        filter_negatives=True,
        exclude_seed_edges=True,
    ),
    "to_pyg": lambda graph: repr(graph.to_pyg()),
    "pickle": lambda graph: repr(pickle.loads(pickle.dumps(graph))),
    "ids": lambda graph: graph.original_ids and np.asarray(graph.original_ids),
    "x": lambda graph: [store["x"][-5:] for store in graph._attributes.stores if "x" in store],
    "labor": batches(salient.NeighborLoader, nodes_of, sampling="labor"),
    "blocks": batches(salient.NeighborLoader, nodes_of, shuffle=True, shuffle_block=4),
}
# Damage may leave a valid store that no longer suits the loader's arguments.
ARGUMENTS = ("input_nodes", "edge_label_index", "weight_attr", "time_attr", "feature_cache")


def assert_same_arrays(store, original):
    """What passes `--verify` may have lost a name, but holds no value that the original lacks."""
    document = json.loads((store / "manifest.json").read_text())
    for container, key in places(document):
        if key == "file" and isinstance(name := container[key], str):
            assert (store / name).read_bytes() == (original / name).read_bytes(), name


@pytest.mark.parametrize("edit", [edit_manifest, edit_array])
def test_damage_is_harmless_or_named(edit, fuzz, originals, tmp_path):
    store = tmp_path / "store"

    def make_case(random):
        shutil.rmtree(store, ignore_errors=True)
        original = random.choice(originals)
        shutil.copytree(original, store)
        change, use = (
            edit(store, random),
            random.choice([*USES, "info", *["verify"] * 4, "convert"]),
        )

        host_cache = random.choice([None, None, "0B", "20KB", "1MB"])

        def attempt():
            if use == "convert":
                return run("convert", store, tmp_path / "copy", "--overwrite", "--dtype", "float16")
            if use == "verify":
                run("info", store, "--verify")
                return assert_same_arrays(store, original)
            if use == "info":
                return run("info", store)
            return USES[use](salient.load(store, host_cache=host_cache))

        causes = (str(store), "index is damaged", *ARGUMENTS)
        return Case(f"{use} of {original.name} with {host_cache=} after {change}", attempt, causes)

    fuzz(make_case, 200)
