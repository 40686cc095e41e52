import numpy as np
import pytest
import torch

from salient import NeighborLoader
from salient.catalogue.synthetic import GraphRecipe, generate
from tests.pipeline.cases import LOADERS
from tests.support import assert_same_batches, random_graph, random_hetero


def cached(data, size, fanouts=(3, 3), *arguments, **options):
    options = {"batch_size": 10, "seed": 0} | options
    return NeighborLoader(data, fanouts, *arguments, device="cpu", feature_cache=size, **options)


def cache_of(loader, node_type=None):
    return loader._source.resources.cache_supply._held[node_type].cache


@pytest.mark.parametrize("size", [0, 0.3, 1.0, "200B", "1 GiB", "auto"])
@pytest.mark.parametrize("kind", LOADERS)
def test_cached_batches_are_identical(kind, size):
    assert_same_batches(LOADERS[kind](8, device="cpu", feature_cache=size), LOADERS[kind](8))


@pytest.mark.parametrize(
    "x",
    [
        torch.arange(60).to(torch.uint16),
        torch.rand(60, 2, 3) < 0.5,
        torch.rand(4, 60, dtype=torch.complex128).T,
        np.arange(120.0).reshape(60, 2)[::-1],
    ],
    ids=["uint16", "bool", "complex", "numpy"],
)
def test_any_dtype_and_shape(x):
    data = random_graph().update({"x": x})
    assert_same_batches(cached(data, 0.5), cached(data, None))


def test_the_host_slices_only_the_misses():
    data = random_graph()
    del data.y, data.edge_attr, data.node_time, data.edge_time, data.edge_weight
    for size in (0.5, 1.0):
        loader = cached(data, size)
        list(loader)
        stats = loader.stats
        assert stats.cache_lookups == stats.nodes
        assert stats.bytes_sliced == (stats.nodes - stats.cache_hits) * 5 * 4
        assert stats.cache_hit_rate >= size
        del loader
    assert stats.bytes_sliced == 0


@pytest.mark.parametrize("share", [0.1, 0.2])
def test_the_hit_rate_is_near_the_best_in_hindsight(share):
    data = generate(GraphRecipe(20_000, 300_000, 1, 4, 200, 0.1, 0.1, 4000))
    loader = cached(data, share, [10, 5], data.train_mask, batch_size=16, shuffle=True)
    counts = torch.cat([batch.n_id for batch in loader]).bincount()
    best = counts.topk(int(share * 20_000)).values.sum() / counts.sum()
    assert 0.95 * best <= loader.stats.cache_hit_rate <= best


def test_a_budget_goes_to_the_node_types_that_are_sampled():
    loader = cached(random_hetero(), "500B", [3, 3], "paper")
    assert cache_of(loader, "archive") is None
    assert 500 - 12 < sum(cache_of(loader, key).rows.nbytes for key in ("paper", "author")) <= 500


def test_loaders_share_the_cache_that_the_first_one_ranked():
    data = random_graph()
    first = cached(data, 0.05, [0], [7, 8, 9])
    second = cached(data, 0.05, [0], [1, 2, 3])
    assert cache_of(second) is cache_of(first)
    assert np.flatnonzero(cache_of(second).slot_of >= 0).tolist() == [7, 8, 9]
    with pytest.warns(UserWarning, match="another loader made"):
        cached(data, 0.5)


def test_changed_features_are_cached_again_at_the_next_epoch():
    data = random_graph()
    loader = cached(data, 0.5)
    for change in (lambda: data.x.add_(1), lambda: data.update({"x": data.x * 2})):
        change()
        assert all(torch.equal(batch.x, data.x[batch.n_id]) for batch in loader)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.rand(60, 2, requires_grad=True), {}, "data.x is trainable"),
        (torch.eye(60).to_sparse(), {}, "dense features"),
        (None, {}, "no x"),
        (torch.rand(60, 2), {"device": None}, "needs device"),
        (torch.rand(60, 2), {"filter_per_worker": True}, "filter_per_worker"),
        (torch.rand(60, 2), {"feature_cache": 4}, "fraction from 0 to 1"),
        (torch.rand(60, 2), {"feature_cache": True}, "fraction from 0 to 1"),
        (torch.rand(60, 2), {"feature_cache": "4 apples"}, "size such as"),
    ],
)
def test_what_cannot_be_cached_is_refused(x, options, message):
    data = random_graph().update({"x": x, "num_nodes": 60})
    with pytest.raises(ValueError, match=message):
        NeighborLoader(data, [2], **{"device": "cpu", "feature_cache": 0.5} | options)


def test_a_cache_must_fit_the_device(simulated):
    simulated.free = 1000
    with pytest.raises(MemoryError, match=r"asks for 1\.2 KB, but cuda:0 has 1 KB free"):
        NeighborLoader(random_graph(), [2], device="cuda", feature_cache="4GB")
    loader = NeighborLoader(random_graph(), [2], device="cuda", feature_cache="auto")
    assert cache_of(loader).rows.nbytes == 500
