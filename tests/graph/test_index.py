import gc
import weakref

import numpy as np
import pytest
import torch

from salient import NeighborLoader, _native
from salient._arrays import allocate_fresh
from salient.graph import index as index_module
from salient.graph.index import CscIndex
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import Topology
from salient.sampling.engine import Engine
from salient.sampling.options import SamplingOptions
from salient.sampling.relations import Relation, Relations
from tests.support import assert_same_batches, random_graph


def index_of(loader):
    return loader.node_sampler._engine.relations.by_type[None]


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("num_nodes", [2, 1023, 1024, 70_001, 3_000_000])
def test_grouping_is_a_stable_sort(num_nodes, threads, monkeypatch):
    monkeypatch.setattr(index_module, "default_threads", lambda: threads)
    edges = np.random.default_rng(0).integers(num_nodes, size=(2, 400_000))
    edges[1, ::3] = num_nodes - 1
    index = CscIndex.from_edges(edges, num_nodes, num_nodes)
    order = np.argsort(edges[1], kind="stable")
    assert np.array_equal(index.edge_ids, order)
    assert np.array_equal(index.sources, edges[0, order])
    assert np.array_equal(np.diff(index.offsets), np.bincount(edges[1], minlength=num_nodes))
    assert np.array_equal(index.to_edges(), edges)


def test_an_index_keeps_8_bytes_per_edge_and_4_if_sorted():
    edges = np.random.default_rng(0).integers(100, size=(2, 1000))
    index = CscIndex.from_edges(edges, 100, 100)
    assert index.sources.nbytes + index.edge_ids.nbytes == 8000
    index = CscIndex.from_edges(edges[:, edges[1].argsort()], 100, 100)
    assert (index.sources.nbytes, index.edge_ids) == (4000, None)


def test_64_bit_columns_give_the_same_batches(monkeypatch):
    def batches():
        return list(
            NeighborLoader(random_graph(), [3, 3], batch_size=8, seed=0, time_attr="node_time")
        )

    narrow = batches()
    monkeypatch.setattr(index_module, "_NARROW_LIMIT", 0)
    assert_same_batches(batches(), narrow)


def sample_from(index, seeds):
    topology = Topology({"s": index.num_sources, "t": index.num_targets}, {("s", "to", "t"): index})
    relations = Relations(topology, {("s", "to", "t"): Relation(index)}, {})
    batch = MiniBatch(np.arange(len(seeds)), 0, seeds={"t": np.array(seeds)})
    Engine(relations, SamplingOptions([-1])).prepare(batch, allocate_fresh)
    return batch.subgraph


def test_node_ids_beyond_32_bits():
    sources = [2**40, 7, 2**32 + 7, 2**32 - 1, 2**40]
    index = CscIndex.from_edges(np.array([sources, [1, 0, 1, 1, 0]]), 2**41, 2)
    assert sample_from(index, [0, 1])["s", "n_id"].tolist() == [7, 2**40, 2**32 + 7, 2**32 - 1]


@pytest.mark.parametrize(
    ("offsets", "sources", "edge_ids"),
    [
        ([0, 9], [0, 1], None),
        ([-1, 2], [0, 1], None),
        ([2, 1], [0, 1], None),
        ([0, 2], [0, 5], None),
        ([0, 2], [0, -1], None),
        ([0, 2], [0, 1], [0, 2]),
    ],
)
def test_a_damaged_index_is_an_error(offsets, sources, edge_ids):
    index = CscIndex(np.array(offsets), np.array(sources), edge_ids and np.array(edge_ids), 2)
    with pytest.raises(ValueError, match="index is damaged"):
        sample_from(index, [0])


def test_the_native_core_checks_its_arrays():
    rows = _native.StridedRows(np.zeros((4, 2)), 0)
    with pytest.raises(ValueError, match="does not match"):
        _native.gather([(rows, np.arange(3), np.zeros((2, 2)))], 1)
    with pytest.raises(ValueError, match=r"Row 4 .* \[0, 4\)"):
        _native.gather([(rows, np.array([4]), np.zeros((1, 2)))], 1)
    with pytest.raises(TypeError, match="dtype"):
        _native.first_descent(np.zeros(3))


@pytest.mark.parametrize("options", [{}, {"time_attr": "node_time", "weight_attr": "edge_weight"}])
def test_loaders_share_an_index_until_the_edges_change(options):
    data = random_graph()
    first, second = (NeighborLoader(data, fanout, **options) for fanout in ([1], [2, 2]))
    assert index_of(first).index is index_of(second).index
    assert index_of(first).weights is index_of(second).weights
    data.edge_index[1] = 3
    third = NeighborLoader(data, [-1], [3], [99] if options else None, **options)
    assert index_of(third).index is not index_of(first).index
    assert third([0]).num_edges == 300


def test_an_index_dies_with_its_last_loader():
    data = random_graph()
    gc.disable()
    try:
        loader = NeighborLoader(data, [2], batch_size=30)
        list(loader)
        index = weakref.ref(index_of(loader).index)
        del loader
        assert index() is None
    finally:
        gc.enable()


def test_edges_made_in_inference_mode():
    with torch.inference_mode():
        data = random_graph()
        before = NeighborLoader(data, [-1], [3])
        data.edge_index[1] = 3
        assert next(iter(NeighborLoader(data, [-1], [3]))).num_edges == 300
    assert before([0]).num_edges < 300
