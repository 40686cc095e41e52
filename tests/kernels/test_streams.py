"""Sampling and gathering on the simulated accelerator, whose streams run the interpreter."""

import functools
import gc
import random

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader
from salient.graph import residency
from salient.pipeline.transfer import Transfer
from tests.device.cases import LOADERS
from tests.device.test_transfer import consume, sometimes
from tests.support import assert_same_batches, random_graph

pytestmark = pytest.mark.slow

nodes = functools.partial(NeighborLoader, num_neighbors=[3, 2], batch_size=15, seed=2)
on_device = functools.partial(nodes, device="cuda", sample_on="device")


@pytest.fixture
def card(simulated, interpreter, monkeypatch):
    run = interpreter.InterpretedFunction.run

    def queue(kernel, *arguments, **options):
        simulated.launch(functools.partial(run, kernel, **options), arguments)

    monkeypatch.setattr(interpreter.InterpretedFunction, "run", queue)
    yield simulated
    gc.collect()
    assert not simulated.locked


@pytest.fixture
def large(monkeypatch):
    """Any array counts as one."""
    monkeypatch.setattr(residency, "_MOST_COPIED_BYTES", 0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("nodes", {"sample_on": "device"}),
        ("nodes", {"sample_on": "device", "num_workers": 0, "feature_cache": 0.3}),
        ("nodes", {"sample_on": "device", "gather_on": "host", "feature_cache": 0.3}),
        ("nodes", {"gather_on": "device", "feature_cache": 0.3}),
        ("hetero", {"sample_on": "device", "feature_cache": 1.0}),
        ("links", {"gather_on": "device"}),
        ("empty", {"sample_on": "device"}),
    ],
    ids=str,
)
def test_batches_arrive_intact_under_random_delays(card, large, kind, options):
    card.copy_seconds = sometimes(0.02, 0.1)
    loader = LOADERS[kind](12, device="cuda", **options)
    seen = consume(card, loader, lambda: random.choice([0, 0, 0.3]))
    assert card.launches > 0 or kind == "empty"
    assert_same_batches(seen, LOADERS[kind](12))


def test_a_slow_model_needs_its_stream_recorded(card, monkeypatch):
    monkeypatch.setattr(Transfer, "_record_use", lambda *_: None)
    delays = iter([3.0, *[0] * 11])
    seen = consume(card, LOADERS["nodes"](12, device="cuda", sample_on="device"), delays.__next__)
    with pytest.raises(AssertionError):
        assert_same_batches(seen, LOADERS["nodes"](12))


@pytest.mark.parametrize("feature_cache", [None, 0.5])
def test_a_batch_is_one_replay_and_the_host_does_not_wait(card, feature_cache):
    data = random_graph()
    gathered = len(data.node_attrs()) + len(data.edge_attrs()) - 1  # All but edge_index.
    epoch = iter(on_device(data, batch_size=5, feature_cache=feature_cache))
    next(epoch)  # Which was compared with the host's.
    for _ in range(5):
        card.streams[-1].synchronize()  # As during a model's step.
        waits, replays, launches = card.host_waits, card.replays, card.launches
        next(epoch)
        assert (card.host_waits, card.replays) == (waits, replays + 1)
        assert card.launches == launches + gathered
    assert card.pageable_copies == 0


def test_an_index_that_fits_is_copied_and_features_are_locked(card, large):
    data = random_graph()
    loader = on_device(data)
    assert card.locked[data.x.data_ptr()] == data.x.nbytes
    attributes = {value.data_ptr() for value in data.values() if torch.is_tensor(value)}
    assert set(card.locked) <= attributes
    loader.close()
    assert not card.locked


def test_an_index_that_does_not_fit_is_read_in_place(card, large):
    data = random_graph(100, 50_000)
    card.free = 200_000
    loader = on_device(data, input_nodes=torch.arange(30), gather_on="host")
    assert sum(card.locked.values()) >= 8 * 50_000
    assert_same_batches(consume(card, loader), nodes(data, input_nodes=torch.arange(30)))


def test_loaders_over_one_graph_share_its_copy_and_its_locks(card, large, monkeypatch):
    data, made = random_graph(), []
    first = on_device(data)
    monkeypatch.setattr(residency.Resident, "__init__", lambda *given, **_: made.append(given))
    second = on_device(data, num_neighbors=[4])
    assert not made
    first.close()
    assert_same_batches(consume(card, second), nodes(data, num_neighbors=[4]))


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
    assert consume(card, inner)[0].x.all()


def test_memory_that_cannot_be_locked(card, large):
    card.lockable_bytes = 100
    message = r"page-lock the .* of data\.x \(out of memory\).*feature_cache=1\.0.*gather_on='host'"
    with pytest.raises(MemoryError, match=message):
        on_device(random_graph())
    assert on_device(random_graph(), sample_on="auto").stats.sampled_on == "host"


def test_a_card_that_is_too_small(card):
    card.free = 2000
    with pytest.raises(MemoryError, match=r"needs .*KB for the largest .* has 2(\.0)? KB free"):
        on_device(random_graph())
    loader = on_device(random_graph(), sample_on="auto")
    assert_same_batches(consume(card, loader), nodes(random_graph()))
    assert (loader.stats.sampled_on, card.launches) == ("host", 0)


def test_a_batch_that_outgrows_the_card(card):
    def make(loader, **options):
        batches = [[0], list(range(60)) * 4, [1]]
        return loader(random_graph(), batch_size=1, batch_sampler=batches, **options)

    insisting, adapting = make(on_device), make(on_device, sample_on="auto")
    card.free = 5000
    with pytest.raises(MemoryError, match="for the largest"):
        consume(card, insisting)
    assert_same_batches(consume(card, adapting), make(nodes))


def test_leaving_an_epoch_keeps_memory_locked_while_kernels_read_it(card, large):
    card.copy_seconds = lambda _: 0.02
    for _ in on_device(random_graph()):
        break
    gc.collect()
    assert not card.locked
    assert not card.faults
