"""Every native path, on several threads at once and at sizes that cross the core's thresholds.

Under a sanitizer these are its short form. Without one they still compare results.
"""

import itertools

import numpy as np
import pytest
import torch
from torch_geometric.nn import GAT

from salient import NeighborLoader, _native, accelerate, explain
from salient.graph import index
from tests.modes import MODES, OTHER_LOADERS
from tests.nn.graphs import MODELS
from tests.support import assert_same_batches, random_graph, star


@pytest.fixture(scope="module")
def data():
    return random_graph(2000, 16_000)


@pytest.mark.parametrize("mode", MODES | OTHER_LOADERS)
def test_workers_give_the_batches_of_one_thread(mode, data, tmp_path):
    options = {
        "batch_size": 12 if "hetero" in mode or mode == "hgt" else 150,
        "shuffle": True,
        "seed": 0,
    }
    several, one = (
        (MODES | OTHER_LOADERS)[mode](data, tmp_path, num_workers=n, **options) for n in (3, 0)
    )
    assert_same_batches(itertools.islice(several, 6), itertools.islice(one, 6))


def test_threads_build_the_index_that_one_would(monkeypatch):
    data = random_graph(9000, 140_000)

    def arrays(threads):
        monkeypatch.setattr(index, "default_threads", lambda: threads)
        built = index.CscIndex.from_edges(data.edge_index.numpy(), 9000, 9000)
        timeline = built.order_by_time(data.edge_time.numpy(), by_source=False)
        totals = built.weigh(data.edge_weight.numpy()).totals
        return built.offsets, built.sources, timeline.index.edge_ids, totals

    assert all(map(np.array_equal, arrays(3), arrays(1)))


def test_threads_restore_the_values_that_one_would():
    codes = np.arange(40_000 * 9).astype(np.int8)
    outputs = np.empty((2, len(codes)), np.uint16)
    for threads, out in zip((3, 1), outputs, strict=True):
        _native.restore_rows(codes, *np.ones((2, 9), np.float32), out, threads)
    assert np.array_equal(*outputs)


def test_threads_slice_one_batch_whose_scratch_is_mapped():
    data = star(270_000, x=torch.rand(270_001, 3))
    loader = NeighborLoader(data, [-1], [0], num_workers=1)
    with loader.enable_multithreading(3):
        (batch,) = loader
    assert torch.equal(batch.x, data.x)


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_threads_give_the_gradients_that_one_would(name, monkeypatch):
    data = random_graph(2000, 16_000)
    data.x = torch.randn(2000, 37)
    batch = next(iter(NeighborLoader(data, [5, 5], batch_size=1500)))

    def gradients(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        torch.manual_seed(0)
        model = MODELS[name](37, 70, 2, 3, dropout=0.5)
        return torch.autograd.grad(model(batch).square().sum(), list(model.parameters()))

    assert all(map(torch.equal, gradients(3), gradients(1)))


def test_threads_give_an_accelerated_attention_the_gradients_that_one_would(monkeypatch):
    data, x = random_graph(2000, 16_000), torch.randn(2000, 37)

    def gradients(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        torch.manual_seed(0)
        model = accelerate(GAT(37, 72, 2, 4, dropout=0.5, heads=4))
        loss = model(x, data.edge_index)[:1500].square().sum()
        assert "sum with learned weights" in explain(model).layers[0].fused
        return torch.autograd.grad(loss, list(model.parameters()))

    assert all(map(torch.equal, gradients(3), gradients(1)))
