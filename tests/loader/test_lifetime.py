"""Threads and memory: faults, early exits and batches that are kept."""

import contextlib
import copy
import gc
import os
import pickle
import random
import signal
import threading
import time
import weakref

import numpy as np
import psutil
import pytest
import torch
from torch_geometric.data import Data

from salient import LinkNeighborLoader, NeighborLoader, _native
from salient.pipeline import buffers, resources
from salient.pipeline.buffers import BufferPool
from tests.support import assert_same_batches, random_graph, run_script, star, worker_threads


def loader_of(data=None, **options):
    options = {"batch_size": 4, "num_workers": 3, "seed": 0} | options
    return NeighborLoader(random_graph() if data is None else data, [3, 3], **options)


def wide_graph():
    """Its batches' features and ids are large enough to come from the pool."""
    data = random_graph(40_000, 400_000)
    return Data(x=torch.rand(40_000, 64), y=data.y, edge_index=data.edge_index)


def test_kept_batches_stay_intact():
    data = wide_graph()
    loader = loader_of(data, batch_size=4000)
    batches = [*loader, *loader]
    for batch in batches:
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


def test_views_keep_their_memory_but_not_the_features():
    data = wide_graph()
    kept, addresses = [], set()
    for batch in loader_of(data, input_nodes=range(32_000), batch_size=4000, num_workers=0):
        assert batch.y.untyped_storage().nbytes() == batch.y.nbytes
        kept.append((batch.y[:4000], batch.n_id.numpy()))
        addresses.add(batch.x.data_ptr())
    assert len(addresses) == 2
    assert torch.equal(torch.cat([y for y, _ in kept]), data.y[:32_000])
    assert np.array_equal(np.concatenate([ids[:4000] for _, ids in kept]), data.y[:32_000])


def test_a_pool_reuses_a_block_only_once_it_is_free_and_gives_it_back():
    blocks = []
    pool = BufferPool(lambda size: blocks.append(weakref.ref(b := np.empty(size, np.uint8))) or b)

    def take(rows=1000):
        return pool((rows, 100), torch.bfloat16).tensor

    view = take()[5:]
    take()
    take()
    assert len(blocks) == 2
    pool = None
    assert [block() is None for block in blocks] == [False, True]
    del view
    assert blocks[0]() is None


@pytest.mark.rss
def test_loaders_share_their_buffers_until_the_last_is_closed():
    gc.collect()
    data = star(50, x=torch.rand(51, 2_000_000))
    first, second = (
        loader_of(data, input_nodes=[0] * 6, batch_size=1, num_workers=0) for _ in "ab"
    )
    addresses = {batch.x.data_ptr() for batch in first}
    assert {batch.x.data_ptr() for batch in first} == addresses
    assert {batch.x.data_ptr() for batch in second} == addresses
    first.close()
    # Only the drop is measured, since malloc may keep what the epochs used on the side.
    resident = psutil.Process().memory_info
    held = resident().rss
    del second
    assert resident().rss < held - 30e6 * len(addresses)


def test_idle_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "memory_share", lambda: 8_000_000)
    blocks = []
    pool = BufferPool(lambda size: blocks.append(weakref.ref(b := np.empty(size, np.uint8))) or b)
    kept = [pool((300_000,), torch.uint8) for _ in range(10)]
    del kept
    assert sum(block() is not None for block in blocks) == 2


def test_prefetching_is_bounded_by_count_and_by_bytes(monkeypatch):
    def most_ahead():
        drawn = []
        positions = (drawn.append(i) or [i] for i in range(40))
        loader = loader_of(batch_size=1, batch_sampler=positions, prefetch_factor=3)
        return max(len(drawn) - delivered for delivered, _ in enumerate(loader, start=1))

    assert most_ahead() == 9
    monkeypatch.setattr(resources, "memory_share", lambda: 1)
    assert most_ahead() == 1


def test_threads_end_with_the_last_batch_or_a_break():
    loader = loader_of()
    gc.disable()
    try:
        for _ in loader:
            assert len(worker_threads()) == 3
            break
        assert not worker_threads()
        batches = iter(loader)
        for _ in range(len(loader)):
            next(batches)
        assert not worker_threads()
    finally:
        gc.enable()


@pytest.mark.parametrize("persistent", [False, True])
def test_two_live_iterators(persistent):
    loader, reference = loader_of(persistent_workers=persistent), loader_of()
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert_same_batches([*first, *second], [*reference, *reference])


def test_close_ends_epochs_and_the_loader_stays_usable():
    loader = loader_of(persistent_workers=True)
    batches = iter(loader)
    loader.close()
    assert not worker_threads()
    with pytest.raises(RuntimeError, match=r"ended by close\(\)"):
        next(batches)
    assert len(list(loader)) == 15


def test_persistent_workers_start_once_and_end_with_their_loader():
    started = []
    loader = loader_of(persistent_workers=True, worker_init_fn=started.append)
    list(loader), next(iter(loader)), list(loader)
    assert started == [0, 1, 2]
    del loader
    assert not worker_threads()


def test_a_worker_init_fn_does_not_reseed_the_training_loop():
    def reseed(number):
        torch.manual_seed(number), random.seed(number)

    before = torch.get_rng_state(), random.getstate()
    list(loader_of(worker_init_fn=reseed))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def fail_on_third(batch):
    if batch.input_id[0] == 8:
        raise KeyError("third")
    return batch


def failing_sampler():
    yield from range(8)
    raise KeyError("third")


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"transform": fail_on_third},
        lambda: {"transform": fail_on_third, "filter_per_worker": True},
        lambda: {"transform": fail_on_third, "filter_per_worker": True, "device": "cpu"},
        lambda: {"sampler": failing_sampler()},
    ],
)
def test_an_exception_is_raised_in_the_loop_in_its_turn(options, threads):
    batches = iter(loader_of(num_workers=threads, **options()))
    assert [int(next(batches).input_id[0]) for _ in range(2)] == [0, 4]
    with pytest.raises(KeyError, match="third"):
        next(batches)
    assert not worker_threads()


def test_a_failing_worker_init_fn_is_raised():
    with pytest.raises(ZeroDivisionError):
        iter(loader_of(worker_init_fn=lambda number: 1 / (number - 1)))


def test_stop_iteration_in_a_transform_is_not_the_end_of_the_epoch():
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(loader_of(transform=lambda batch: next(iter(()))))


@pytest.mark.parametrize("fanout", [10**12, 2**63 - 1])
def test_an_exploding_batch_is_refused(fanout):
    with pytest.raises(MemoryError, match="lower batch_size or num_neighbors"):
        list(NeighborLoader(random_graph(), [fanout], replace=True, batch_size=60))


@pytest.fixture
def release():
    """What a stuck worker waits for, until the test is over."""
    yield (event := threading.Event())
    event.set()
    for thread in worker_threads():
        thread.join()


def test_a_timeout_does_not_wait_for_the_stuck_worker(release):
    loader = loader_of(transform=lambda _: release.wait(), filter_per_worker=True, timeout=0.05)
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05 seconds"):
        list(loader)


@pytest.mark.parametrize("persistent", [False, True])
def test_leaving_a_loop_and_closing_honour_the_timeout(persistent, release):
    stuck = threading.Event()

    def transform(batch):
        if batch.input_id[0] == 4:
            stuck.set()
            release.wait()
        return batch

    options = {"filter_per_worker": True, "persistent_workers": persistent, "timeout": 0.3}
    loader = loader_of(transform=transform, **options)
    with contextlib.suppress(RuntimeError):  # On a busy machine, the first batch may time out.
        for _ in loader:
            stuck.wait()
            break
    loader.close()
    assert worker_threads() or not stuck.is_set()


def test_a_stuck_worker_init_fn_honours_the_timeout(release):
    with pytest.raises(RuntimeError, match=r"worker_init_fn timed out after 0\.125 seconds"):
        iter(loader_of(worker_init_fn=lambda _: release.wait(), timeout=np.float32(0.125)))


@pytest.mark.parametrize("when", ["waiting for a batch", "leaving the loop"])
def test_ctrl_c(when):
    main, started = threading.main_thread().ident, threading.Event()

    def loop():
        for _ in loader_of(transform=interrupt, filter_per_worker=True, num_workers=1):
            if when == "leaving the loop":
                started.wait()
                break
        for _ in range(1000):
            time.sleep(0.01)

    def interrupt(batch):
        if batch.input_id[0] != 4:
            return batch
        started.set()
        time.sleep(0.05)
        signal.pthread_kill(main, signal.SIGINT)
        time.sleep(0.05)
        return batch

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            loop()
    finally:
        signal.signal(signal.SIGINT, handler)
    for thread in worker_threads():
        thread.join(10)
    assert not worker_threads()


@pytest.mark.slow
def test_exiting_while_a_users_daemon_thread_is_in_native_code():
    result = run_script("""
        import threading, time, numpy as np
        from salient import _native

        class SlowToDie:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        def work(descent=_native.first_descent, ids=np.arange(10**7)):
            while True:
                descent(ids)

        _native.last = SlowToDie()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "clone", [lambda each: pickle.loads(pickle.dumps(each)), copy.deepcopy, copy.copy]
)
@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
def test_a_loader_can_be_pickled_in_mid_epoch(kind, clone):
    options = {"batch_size": 20, "shuffle": True, "seed": 1, "device": "cpu", "feature_cache": 0.5}
    loader = kind(random_graph(), [2], weight_attr="edge_weight", **options)
    batches = iter(loader)
    next(batches)
    assert_same_batches(clone(loader), loader)
    assert len(list(batches)) == len(loader) - 1


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_exiting_in_mid_epoch(ending, code):
    result = run_script(f"""
        import sys, torch, salient
        from tests.support import random_graph

        data = random_graph(100_000, 2_000_000)
        options = dict(batch_size=4096, num_workers=4, persistent_workers={code == 3})
        batches = iter(salient.NeighborLoader(data, [15, 10, 5], **options))
        kept = next(batches)
        {ending}
    """)
    assert result.returncode == code
    assert "terminate" not in result.stderr
    assert "Exception ignored" not in result.stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own_threads():
    loader = loader_of(persistent_workers=True)
    batches = iter(loader)
    next(batches)
    if (child := os.fork()) == 0:
        code = 1
        try:
            with pytest.raises(RuntimeError, match="fork"):
                next(batches)
            code = len(list(loader))
        finally:
            os._exit(code)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 15
    assert len(list(batches)) == 14


def test_a_large_torch_tensor_is_unchanged_by_moving_to_huge_pages():
    x = torch.arange(12_000_000).view(-1, 10)
    ids, out = np.arange(len(x))[::-1], np.empty(x.shape, np.int64)
    _native.gather([(_native.StridedRows(x.numpy(), 0), ids, out)], 3)
    assert np.array_equal(out[::-1].ravel(), np.arange(12_000_000))
    assert np.array_equal(x.numpy().ravel(), np.arange(12_000_000))


def test_stats_describe_the_latest_epoch():
    loader = loader_of(Data(x=torch.rand(60, 5), edge_index=random_graph().edge_index))
    list(loader)
    batches, stats = list(loader), loader.stats
    assert stats.batches == 15
    assert stats.nodes == sum(batch.num_nodes for batch in batches)
    assert stats.edges == sum(batch.num_edges for batch in batches)
    assert stats.bytes_sliced == sum(batch.x.nbytes for batch in batches)
    assert min(stats.sample_seconds, stats.slice_seconds) > 0
    assert 0 < stats.wait_seconds < stats.elapsed_seconds
