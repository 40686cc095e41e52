"""The production transfer code, on the simulated accelerator."""

import gc
import random
import threading
import weakref

import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader
from salient.pipeline import accelerator
from salient.pipeline.transfer import Transfer
from tests.pipeline.cases import LOADERS
from tests.pipeline.simulated import DeviceTensor
from tests.stores import as_stores
from tests.support import assert_same_batches, random_graph

pytestmark = pytest.mark.slow


def sometimes(seconds, chance):
    return lambda *_: seconds * random.random() if random.random() < chance else 0


def consume(device, batches, compute_seconds=lambda: 0):
    """What a model that never makes the host wait would see."""
    seen = []
    for batch in batches:
        device.current_stream().occupy(compute_seconds())
        seen.append(device.read_later(batch))
        del batch
    device.current_stream().synchronize()
    assert not device.faults
    return seen


@pytest.mark.parametrize(
    ("kind", "count", "options"),
    [
        ("nodes", 2000, {"num_workers": 3}),
        ("nodes", 500, {"num_workers": 2, "feature_cache": 0.3}),
        ("nodes", 100, {"num_workers": 0, "feature_cache": 1.0}),
        ("nodes", 100, {"filter_per_worker": False}),
        ("nodes", 100, {"filter_per_worker": True, "transform": lambda batch: batch}),
        ("hetero", 150, {"feature_cache": 0.5}),
        ("links", 150, {}),
        ("empty", 50, {"feature_cache": 0.5}),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else None,
)
def test_batches_arrive_intact_under_random_delays(simulated, kind, count, options):
    simulated.copy_seconds = sometimes(0.002, 0.02)
    loader = LOADERS[kind](count, device="cuda", **options)
    assert_same_batches(consume(simulated, loader, sometimes(0.01, 0.05)), LOADERS[kind](count))


@pytest.mark.parametrize(("kind", "count"), [("nodes", 1000), ("links", 60)])
def test_a_user_may_copy_a_pinned_batch_and_drop_it(simulated, kind, count):
    def upload(tensor):
        assert tensor.numel() == 0 or simulated.is_pinned(tensor)
        return simulated.upload(tensor)

    def copied():
        for step, batch in enumerate(LOADERS[kind](count, pin_memory=True)):
            if step % 20 == 0:  # So that memory comes back, however slow the copies are.
                simulated.current_stream().synchronize()
            yield batch.apply(upload)

    simulated.copy_seconds = sometimes(0.004, 0.05)
    assert_same_batches(consume(simulated, copied()), LOADERS[kind](count))
    assert simulated.pinned_memory.reuses > count


@pytest.mark.parametrize(
    ("rule", "copy_seconds", "compute_seconds"),
    [("_wait_for", 0.005, 0), ("_record_use", 0, 0.05), ("_hold", 0.005, 0)],
    ids=["event wait", "record_stream", "buffer guard"],
)
def test_each_rule_is_needed(simulated, monkeypatch, rule, copy_seconds, compute_seconds):
    simulated.copy_seconds = lambda _: copy_seconds
    expected = list(LOADERS["nodes"](20))

    def run():
        return consume(simulated, LOADERS["nodes"](20, device="cuda"), lambda: compute_seconds)

    assert_same_batches(run(), expected)
    monkeypatch.setattr(Transfer, rule, lambda *_: None)
    damaged = run()
    with pytest.raises(AssertionError):
        assert_same_batches(damaged, expected)


def test_the_consumers_current_stream_is_the_one_that_waits(simulated):
    simulated.copy_seconds = lambda _: 0.0005
    with simulated.use(simulated.new_stream()):
        seen = consume(simulated, LOADERS["nodes"](20, device="cuda"), lambda: 0.005)
    assert_same_batches(seen, LOADERS["nodes"](20))


def test_copies_run_two_ahead_on_one_stream_and_the_host_never_waits(simulated, monkeypatch):
    sent, launching = [], Transfer.launching
    monkeypatch.setattr(Transfer, "launching", lambda *given: sent.append(1) or launching(*given))
    stuck = threading.Event()
    simulated.current_stream().enqueue(stuck.wait)
    loader = LOADERS["nodes"](30, device="cuda", num_workers=0)
    try:
        for _ in range(2):
            sent.clear()
            for delivered, _ in enumerate(loader, start=1):
                assert len(sent) == min(delivered + 2, 30)
                simulated.streams[1].record_event().done.wait()  # A link that keeps up.
    finally:
        stuck.set()
    assert simulated.host_waits == 0
    assert len(simulated.streams) == 2
    assert simulated.pageable_copies == 2  # The graph's own tensor, once an epoch.


def test_pinned_memory_is_bounded_when_copies_are_slow(simulated):
    simulated.copy_seconds = lambda _: 0.0003
    loader = NeighborLoader(random_graph(), [-1], [3] * 100, device="cuda", num_workers=2)
    consume(simulated, loader)
    per_batch = loader.stats.bytes_copied / 100
    # Four being prepared, four being copied and one in hand, each with an eighth to spare.
    assert 2 * per_batch < loader.stats.peak_pinned_bytes < 10 * 4 / 3 * per_batch
    assert simulated.bound_threads == {"salient-worker-0", "salient-worker-1"}


@pytest.mark.parametrize("feature_cache", [None, 0.5])
def test_a_dropped_batch_is_freed_without_the_garbage_collector(simulated, feature_cache):
    batches = iter(LOADERS["nodes"](9, device="cuda", feature_cache=feature_cache))
    gc.disable()
    try:
        x = weakref.ref(next(batches).x)
        assert x() is None
    finally:
        gc.enable()


def test_features_are_gathered_straight_into_pinned_memory(simulated):
    seen = []
    options = {"transform": lambda batch: seen.append(simulated.is_pinned(batch.x)) or batch}
    list(LOADERS["nodes"](3, pin_memory=True, **options))
    assert seen == [True] * 3


@pytest.mark.parametrize(
    ("per_worker", "kind"), [(None, DeviceTensor), (False, DeviceTensor), (True, torch.Tensor)]
)
def test_where_a_transform_sees_the_batch(simulated, per_worker, kind):
    def transform(batch):
        assert type(batch.x) is kind
        assert type(batch.num_sampled_nodes[0]) is int
        return {"x": batch.x, "pair": (batch.y, 3)}

    loader = LOADERS["nodes"](3, device="cuda", transform=transform, filter_per_worker=per_worker)
    for out in (*loader, loader([0])):
        assert type(out["x"]) is type(out["pair"][0]) is DeviceTensor


def test_what_torch_slices_arrives_too(simulated):
    data = random_graph()
    data.x = torch.nn.Parameter(data.x)
    seen = consume(simulated, NeighborLoader(data, [2], batch_size=9, device="cuda"))
    assert all(torch.equal(batch.x, data.x[batch.n_id]) for batch in seen)


def test_a_feature_store_may_copy_its_ids_and_drop_them(simulated, monkeypatch):
    features, edges = as_stores(random_graph())
    monkeypatch.setattr(features, "_get_tensor", lambda attr: simulated.upload(attr.index))
    loader = NeighborLoader((features, edges), [2], batch_size=1, device="cuda")
    assert all(
        torch.equal(batch.x, batch.n_id) for batch in consume(simulated, loader, lambda: 0.01)
    )


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_matrix_may_be_copied_behind_the_model(simulated, monkeypatch):
    upload = simulated.upload
    # The simulated device has no sparse tensors, so a matrix's columns stand for it.
    monkeypatch.setattr(
        simulated, "upload", lambda t: upload(t.col_indices() if t.is_sparse_csr else t)
    )
    data = Data(adj_t=(torch.rand(40, 40) < 0.3).float().to_sparse_csr(), num_nodes=40)
    seen = consume(simulated, NeighborLoader(data, [3, 3], seed=0, device="cuda"), lambda: 0.01)
    for batch, expected in zip(seen, NeighborLoader(data, [3, 3], seed=0), strict=True):
        assert torch.equal(batch.adj_t, expected.adj_t.col_indices())


def test_leaving_an_epoch_waits_for_its_copies(simulated):
    simulated.copy_seconds = lambda _: 0.002
    loader = LOADERS["nodes"](50, device="cuda", persistent_workers=True)
    firsts = [simulated.read_later(next(iter(loader))) for _ in range(4)]
    simulated.current_stream().synchronize()
    loader.close()
    reference = LOADERS["nodes"](50)
    assert_same_batches(firsts, [next(iter(reference)) for _ in range(4)])


def test_a_failed_pinned_allocation_says_what_to_change(simulated, monkeypatch):
    def refuse(shape, dtype):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(simulated, "empty_pinned", refuse)
    with pytest.raises(MemoryError, match=r"Could not pin .* Lower batch_size.*out of memory"):
        list(LOADERS["nodes"](3, device="cuda"))


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("cuda:99", r"finds \d+ cuda devices"),
        ("gpu", "like 'cuda:0'"),
        ("meta", "Leave device out"),
    ],
)
def test_an_absent_device_says_what_to_change(device, message):
    with pytest.raises(ValueError, match=message):
        LOADERS["nodes"](1, device=device)


def test_pin_memory_without_a_gpu_warns_and_carries_on(monkeypatch):
    monkeypatch.setattr(accelerator, "_present_type", lambda: None)
    with pytest.warns(UserWarning, match="pin_memory=True has no effect"):
        assert_same_batches(LOADERS["nodes"](3, pin_memory=True), LOADERS["nodes"](3))


def test_stages_are_named_in_profiler_traces():
    loader = LOADERS["nodes"](2, device="cpu", num_workers=0, transform=lambda batch: batch)
    with torch.profiler.profile() as profile:
        list(loader)
    stages = {"next", "sample", "slice", "transfer", "transform"}
    assert {f"salient.{name}" for name in stages} <= {event.name for event in profile.events()}
