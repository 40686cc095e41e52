"""What a loader keeps on the card or page-locked, and what it asks of the card for each batch.

These run only on the stand-in, since they lock arrays so small that they may share a page.
"""

import functools
import gc
import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient import NeighborLoader
from salient.graph import residency
from salient.pipeline.accelerator import Accelerator
from tests.pipeline.cases import LOADERS
from tests.support import assert_same_batches, random_graph

pytestmark = pytest.mark.gpu

nodes = functools.partial(NeighborLoader, num_neighbors=[3, 2], batch_size=15, seed=2)
on_device = functools.partial(nodes, device="cuda", sample_on="device")


@pytest.fixture
def card(standin, monkeypatch):
    """`locked` has the size of each page-locked range, and `writable` those locked for writing."""
    card = types.SimpleNamespace(locked={}, writable=set(), lockable_bytes=math.inf, free=2**30)
    lock = Accelerator.lock

    def noting_lock(device, address, size, *, is_writable):
        if size > card.lockable_bytes:
            raise OSError("out of memory")
        unlock, card.locked[address] = lock(device, address, size, is_writable=is_writable), size
        card.writable |= {address} if is_writable else set()
        return lambda: (unlock(), card.locked.pop(address))

    monkeypatch.setattr(Accelerator, "lock", noting_lock)
    monkeypatch.setattr(Accelerator, "free_bytes", lambda _: card.free)
    yield card
    gc.collect()
    assert not card.locked


@pytest.fixture
def large(monkeypatch):
    """Any array counts as one."""
    monkeypatch.setattr(residency, "MOST_COPIED_BYTES", 0)


def on_host(loader):
    return [batch.cpu() for batch in loader]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("nodes", {"sample_on": "device", "num_workers": 0, "feature_cache": 0.3}),
        ("nodes", {"sample_on": "device", "gather_on": "host", "feature_cache": 0.3}),
        ("nodes", {"sample_on": "device", "aggregate": "mean"}),
        ("nodes", {"gather_on": "device", "aggregate": "sum"}),
        ("hetero", {"sample_on": "device", "feature_cache": 1.0}),
        ("links", {"gather_on": "device"}),
        ("empty", {"sample_on": "device"}),
    ],
    ids=str,
)
def test_batches_arrive_intact_from_locked_memory(card, large, kind, options):
    expected = LOADERS[kind](12, aggregate=options.get("aggregate"))
    assert_same_batches(on_host(LOADERS[kind](12, device="cuda", **options)), expected)


@pytest.mark.parametrize("options", [{}, {"feature_cache": 0.5}, {"aggregate": "mean"}], ids=str)
def test_the_host_does_not_wait_for_a_batch(standin, card, large, options):
    epoch = iter(on_device(random_graph(), batch_size=4, **options))
    next(epoch)  # This one is compared with the host's.
    standin.reset()
    for _ in range(5):
        next(epoch)
    assert standin.totals["host_waits"] == 0 < standin.totals["launches"]


def test_no_row_crosses_the_link_for_each_edge(standin, card, large):
    data = Data(x=torch.randn(60, 256), edge_index=random_graph(60, 3000).edge_index)
    loader = on_device(data, num_neighbors=[5, 20], aggregate="mean")
    list(loader)
    standin.reset()
    rows = sum(2 * batch.x.nbytes for batch in loader)  # Those of x, and those of x_neighbors.
    assert rows < standin.totals["bytes_to_device"] < 1.2 * rows


def test_an_index_that_fits_is_copied_and_features_are_locked(card, large):
    data = random_graph()
    loader = on_device(data)
    assert card.locked[data.x.data_ptr()] == data.x.nbytes
    attributes = {value.data_ptr() for value in data.values() if torch.is_tensor(value)}
    assert set(card.locked) <= attributes
    loader.close()
    assert not card.locked


def test_a_stores_pages_are_locked_for_reading_until_they_are_written_to(card, large, tmp_path):
    salient.save(random_graph(), tmp_path / "store")
    graph = salient.load(tmp_path / "store")
    loader, expected = on_device(graph), nodes(graph)
    assert_same_batches(on_host(loader), expected)
    assert graph.x.nbytes in card.locked.values()
    assert not card.writable
    graph.x.numpy()[7] += 1
    assert_same_batches(on_host(loader), expected)
    assert card.writable == {graph.x.data_ptr()}


def test_an_index_that_does_not_fit_is_read_in_place(card, large):
    data = random_graph(100, 50_000)
    card.free = 200_000
    loader = on_device(data, input_nodes=torch.arange(30), gather_on="host")
    assert sum(card.locked.values()) >= 8 * 50_000
    assert_same_batches(on_host(loader), nodes(data, input_nodes=torch.arange(30)))


def test_loaders_over_one_graph_share_its_copy_and_its_locks(card, large, monkeypatch):
    data, made = random_graph(), []
    first = on_device(data)
    monkeypatch.setattr(residency.Resident, "__init__", lambda *given, **_: made.append(given))
    second = on_device(data, num_neighbors=[4])
    assert not made
    first.close()
    assert_same_batches(on_host(second), nodes(data, num_neighbors=[4]))


def test_arrays_that_overlap_share_a_lock_or_are_refused(card, large):
    whole = np.ones((400, 5), np.float32)

    def loader(rows):
        data = Data(x=torch.from_numpy(rows), edge_index=random_graph().edge_index)
        return on_device(data, input_nodes=[0, 1])

    first, inner = loader(whole[:300]), loader(whole[10:290])
    with pytest.raises(MemoryError, match="locked in part"):
        loader(whole)
    first.close()
    assert list(card.locked.values()) == [whole[:300].nbytes]
    assert on_host(inner)[0].x.all()


def test_memory_that_cannot_be_locked(card, large):
    card.lockable_bytes = 100
    message = r"page-lock the .* of data\.x \(out of memory\).*feature_cache=1\.0.*gather_on='host'"
    with pytest.raises(MemoryError, match=message):
        on_device(random_graph())
    assert on_device(random_graph(), sample_on="auto").stats.sampled_on == "host"


def test_a_card_that_is_too_small(standin, card):
    card.free = 2000
    with pytest.raises(MemoryError, match=r"needs .*KB for the largest .* has 2(\.0)? KB free"):
        on_device(random_graph())
    loader = on_device(random_graph(), sample_on="auto")
    assert_same_batches(on_host(loader), nodes(random_graph()))
    assert (loader.stats.sampled_on, dict(standin.longest_loops)) == ("host", {})


def test_auto_leaves_most_of_the_card_to_the_model(card):
    card.free = 60_000
    sides = [on_device(random_graph(), sample_on=a).stats.sampled_on for a in ("device", "auto")]
    assert sides == ["device", "host"]


def test_auto_uses_the_host_if_a_kernel_does_not_compile(card, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("PassManager::run failed")

    monkeypatch.setattr("salient.features.device.gather", refuse)
    with pytest.warns(UserWarning, match="uses the host, since a kernel failed: PassManager"):
        loader = on_device(random_graph(), sample_on="auto")
    assert_same_batches(on_host(loader), nodes(random_graph()))


def test_a_batch_that_outgrows_the_card(card):
    def make(loader, **options):
        batches = [[0], list(range(60)) * 4, [1]]
        return loader(random_graph(), batch_size=1, batch_sampler=batches, **options)

    insisting, adapting = make(on_device), make(on_device, sample_on="auto")
    card.free = 5000
    with pytest.raises(MemoryError, match="for the largest"):
        on_host(insisting)
    assert_same_batches(on_host(adapting), make(nodes))


def test_leaving_an_epoch_unlocks_its_memory(card, large):
    for _ in on_device(random_graph()):
        assert card.locked
        break
    gc.collect()
    assert not card.locked


def test_threads_may_set_loaders_up_at_once(card, large):
    def batches(_):
        return on_host(on_device(random_graph()))

    with ThreadPoolExecutor(3) as threads:
        for made in threads.map(batches, range(6)):
            assert_same_batches(made, nodes(random_graph()))
