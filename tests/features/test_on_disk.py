"""Features that stay on disk, behind a host cache."""

import copy
import os
import pickle

import psutil
import pytest
import torch
from torch_geometric.loader import NodeLoader

import salient
from salient import NeighborLoader, NeighborSampler
from salient.catalogue.synthetic import GraphRecipe, generate
from tests.support import assert_same_batches, random_graph, random_hetero


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A store with 1.28 MB of features."""
    path = tmp_path_factory.mktemp("disk") / "store"
    salient.save(generate(GraphRecipe(10_000, 100_000, 32, 4, 200, 0.1, 0.1, 400)), path)
    return path


def loader_for(graph, **options):
    options = {"batch_size": 16, "shuffle": True, "seed": 0} | options
    return NeighborLoader(graph, [5, 5], graph.split["train"], **options)


def stats_of(loader):
    list(loader)
    return loader.stats


@pytest.mark.parametrize("size", ["0B", "320KB", "1GB"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 0, "disjoint": True}, {"device": "cpu", "feature_cache": 0.1}],
    ids=["plain", "repeated rows", "device cache"],
)
def test_batches_are_identical(skewed, size, options):
    on_disk = loader_for(salient.load(skewed, host_cache=size), **options)
    assert_same_batches(on_disk, loader_for(salient.load(skewed), **options))


@pytest.mark.parametrize(
    "x",
    [torch.arange(60), torch.rand(60, 2, 3).bfloat16(), torch.rand(60, 0), torch.rand(60, 70_000)],
    ids=["vector", "bfloat16", "empty", "wide"],
)
def test_any_dtype_and_shape(tmp_path, x):
    salient.save(data := random_graph().update({"x": x}), tmp_path)
    graph = salient.load(tmp_path, host_cache=f"{x.nbytes // 2}B")
    batches = [[0, 1, 2], [], list(range(60))]
    assert_same_batches(
        *(NeighborLoader(g, [2], batch_sampler=batches, seed=0) for g in (graph, data))
    )


def test_node_types_share_the_size(tmp_path):
    salient.save(data := random_hetero(), tmp_path)
    graph = salient.load(tmp_path, host_cache="240B")
    assert_same_batches(*(NeighborLoader(g, [2, 2], "paper", seed=0) for g in (graph, data)))
    caches = [graph[name].x.rows._cache for name in ("paper", "author", "archive")]
    assert sum((cache.slot_of >= 0).sum() for cache in caches if cache) == 240 // 12


def test_only_misses_are_read(skewed):
    none, some, whole = (
        stats_of(loader_for(salient.load(skewed, host_cache=size)))
        for size in ("0B", "320KB", "1.28MB")
    )
    assert none.host_cache_lookups == some.host_cache_lookups == some.nodes
    assert (none.host_cache_hit_rate, whole.host_cache_hit_rate) == (0, 1)
    assert some.host_cache_hit_rate > 0.55
    assert 0 < some.reads < some.nodes - some.host_cache_hits
    assert none.bytes_read > some.bytes_read > 0 == whole.bytes_read == whole.reads
    assert 0 < some.read_seconds < some.slice_seconds


def test_the_host_caches_what_the_device_lacks(skewed):
    graph = salient.load(skewed, host_cache="640KB")
    stats = stats_of(loader_for(graph, device="cpu", feature_cache="640KB"))
    assert stats.host_cache_lookups == stats.nodes - stats.cache_hits > 0
    assert (stats.host_cache_hit_rate, stats.reads) == (1, 0)


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="needs Linux")
def test_the_file_is_never_mapped(tmp_path):
    salient.save(random_graph(), tmp_path)
    graph = salient.load(tmp_path, host_cache="100B")
    assert stats_of(NeighborLoader(graph, [2])).reads > 0
    mapped = {each.path for each in psutil.Process().memory_maps()}
    assert str(tmp_path / "nodes0.y.bin") in mapped
    assert str(tmp_path / "nodes0.x.bin") not in mapped


def test_a_custom_sampler_gets_a_cache_too(skewed):
    class Custom(NeighborSampler):
        def sample_from_nodes(self, inputs):
            return super().sample_from_nodes(inputs)

    graph = salient.load(skewed, host_cache="320KB")
    assert stats_of(loader_for(graph, neighbor_sampler=Custom(graph, [5]))).host_cache_hits > 0


@pytest.mark.parametrize("argument", ["sampler", "batch_sampler"])
def test_a_sampler_without_a_length_gets_both_caches(skewed, argument):
    class Unsized:
        def __iter__(self):
            return iter(range(64) if argument == "sampler" else [range(32), range(32, 64)])

    graph = salient.load(skewed, host_cache="320KB")
    options = {argument: Unsized(), "device": "cpu", "feature_cache": 0.1}
    loader = NeighborLoader(graph, [5, 5], graph.split["train"], **options)
    assert sum(batch.batch_size for batch in loader) == 64
    assert min(loader.stats.cache_hits, loader.stats.host_cache_hits) > 0


def test_the_caches_fill_before_there_is_a_process_group(skewed):
    graph = salient.load(skewed, host_cache="320KB")
    loader_for(graph, shard=True, device="cpu", feature_cache=0.1)
    assert (graph.x.rows._cache.slot_of >= 0).sum() == 320_000 // 128


def test_a_read_error_reaches_the_loop_with_the_files_name(tmp_path):
    salient.save(random_graph(), tmp_path)
    graph = salient.load(tmp_path, host_cache="100B")
    loader = NeighborLoader(graph, [2], batch_size=8, num_workers=2)
    os.truncate(path := graph.x.rows.medium.file.path, 100)
    with pytest.raises(OSError, match="Could not read features") as caught:
        list(loader)
    assert str(path) in str(caught.value)


def test_replacing_the_store_leaves_the_graph_as_it_was(tmp_path):
    salient.save(data := random_graph(), tmp_path / "store")
    graph = salient.load(tmp_path / "store", host_cache="0B")
    salient.save(random_graph(seed=1), tmp_path / "store", overwrite=True)
    assert torch.equal(graph.x, data.x)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copied_loader_refers_to_the_store_and_fills_its_own_cache(skewed, clone):
    loader = loader_for(salient.load(skewed, host_cache="320KB"))
    assert len(pickle.dumps(loader.data)) < 10_000
    assert_same_batches(copied := clone(loader), loader)
    assert copied.stats.host_cache_hits == loader.stats.host_cache_hits > 0


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_of_pygs_loader_can_read(skewed):
    data = salient.load(skewed, host_cache="0B").to_pyg()
    whole = data.x.clone()  # It leaves a queue of reads for the fork to inherit.
    options = {"batch_size": 50, "num_workers": 1, "filter_per_worker": True}
    batches = list(NodeLoader(data, NeighborSampler(data, [3]), torch.arange(100), **options))
    assert len(batches) == 2
    assert all(torch.equal(batch.x, whole[batch.n_id]) for batch in batches)


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [(8, ValueError, "host_cache must be a size"), ("900TB", MemoryError, "asks for 900 TB")],
)
def test_bad_sizes(skewed, size, error, message):
    with pytest.raises(error, match=message):
        salient.load(skewed, host_cache=size)


def test_a_store_without_features(tmp_path):
    data = random_graph()
    del data.x
    salient.save(data.update({"num_nodes": 60}), tmp_path)
    with pytest.raises(ValueError, match="has no x"):
        salient.load(tmp_path, host_cache="1MB")
