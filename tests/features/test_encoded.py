"""Loaders over int8, reordered and compressed stores, on the host and on a device."""

import shutil

import numpy as np
import pytest
import torch

import salient
from salient import NeighborLoader
from salient.catalogue.synthetic import GraphRecipe, generate
from salient.convert.options import ConvertOptions
from salient.convert.recoding import recode
from salient.features import media
from salient.store.manifest import read_manifest
from tests.support import assert_same_batches

LAYOUTS = {
    "plain": {},
    "reordered": {"reorder": True},
    "compressed": {"compress": "zstd"},
    "both": {"reorder": True, "compress": "zstd"},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    salient.save(generate(GraphRecipe(3001, 30_000, 21, 4, 100, 0.02, 0.1, 600)), folder / "source")

    def make(layout, dtype=None):
        path = folder / f"{layout}-{dtype}"
        if not path.exists():
            recode(folder / "source", path, ConvertOptions(dtype=dtype, **LAYOUTS[layout]))
        return path

    return make


def loader_for(graph, **options):
    options = {"batch_size": 64, "shuffle": True, "seed": 0} | options
    return NeighborLoader(graph, [3, 3], graph.split["train"], **options)


def in_memory(path):
    graph = salient.load(path)
    graph.x = graph.x.clone()
    return graph


@pytest.mark.parametrize("host_cache", [None, "20KB"])
@pytest.mark.parametrize("dtype", [None, "bfloat16", "int8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_leaves_batches_as_they_are(store, layout, dtype, host_cache, monkeypatch):
    monkeypatch.setattr(media, "_SLAB_BYTES", 30_000)
    expected = list(loader_for(in_memory(store("plain", dtype))))
    for options in ({}, {"device": "cpu", "feature_cache": 0.2}):
        graph = salient.load(store(layout, dtype), host_cache=host_cache)
        assert_same_batches(loader_for(graph, **options), expected)


@pytest.mark.parametrize(
    ("options", "crosses_as_int8"),
    [
        ({}, True),
        ({"feature_cache": 0.3}, True),
        ({"filter_per_worker": False}, True),
        ({"filter_per_worker": True, "transform": lambda b: b.update({"x": b.x + 0})}, False),
    ],
    ids=["plain", "cache", "sliced in the loop", "transformed by workers"],
)
def test_int8_is_restored_on_the_device(store, simulated, options, crosses_as_int8):
    simulated.copy_seconds = lambda size: 0.0002
    graph = salient.load(store("both", "int8"), host_cache="10KB")
    loader = loader_for(graph, device="cuda", **options)
    batches = [simulated.read_later(batch) for batch in loader]
    simulated.current_stream().synchronize()
    assert_same_batches(batches, loader_for(in_memory(store("plain", "int8"))))
    assert (simulated.faults, simulated.pageable_copies) == ([], 0)
    as_float16 = sum(v.nbytes for b in batches for v in b.values() if isinstance(v, torch.Tensor))
    assert (loader.stats.bytes_copied < as_float16) == crosses_as_int8


def test_blocks_follow_the_stored_order(store):
    plain, reordered = (
        loader_for(salient.load(store(layout)), shuffle_block=4, batch_size=32)
        for layout in ("plain", "reordered")
    )
    classes = [
        sum(batch.y[: batch.batch_size].bincount().square().sum() for batch in loader)
        for loader in (plain, reordered)
    ]
    assert classes[1] > 1.1 * classes[0]  # Seeds of one community, and so one class, come together.
    seeds = torch.cat([batch.n_id[: batch.batch_size] for batch in reordered])
    assert torch.equal(seeds.sort().values, reordered.data.split["train"])
    next(iter(plain))
    with pytest.raises(ValueError, match="block_order"):
        reordered.load_state_dict(plain.state_dict())


@pytest.mark.parametrize("exact", [True, False])
def test_inference_is_the_same(store, exact):
    model = salient.nn.GraphSAGE(21, 8, 2, 4)
    options = {"exact": True} if exact else {"num_neighbors": [-1, -1]}
    graphs = (
        salient.load(store("both", "int8"), host_cache="9KB"),
        in_memory(store("plain", "int8")),
    )
    assert torch.equal(*(salient.infer(model, graph, **options) for graph in graphs))


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        (lambda x: x.row_of, lambda array: array.fill(3001)),
        (lambda x: x.chunks.offsets, lambda array: array[1:-1].fill(5)),
        (lambda x: x.chunks.offsets, lambda array: np.multiply(array, 2**40, out=array)),
        (lambda x: x.values, lambda array: array[::50].fill(0)),
    ],
    ids=["row_of", "equal offsets", "huge offsets", "frames"],
)
def test_damage_names_its_file(store, tmp_path, part, damage):
    path = shutil.copytree(store("both"), tmp_path / "store")
    entry = part(read_manifest(path).nodes[0].features)
    damage(np.memmap(path / entry.file, entry.dtype, "r+"))
    with pytest.raises(ValueError, match=f"{entry.file} is damaged"):
        list(loader_for(salient.load(path)))
