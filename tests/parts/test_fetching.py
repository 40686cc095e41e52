"""Loaders and inference on parts give what they give on the whole store."""

import itertools
import os
import pickle
import shutil
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import salient
from salient import LinkNeighborLoader, NeighborLoader
from salient.catalogue.synthetic import GraphRecipe, generate
from salient.inference import tables
from salient.pipeline import accelerator
from tests.parts.support import divided, from_all, hand_out, on_ranks
from tests.pipeline.simulated import SimulatedAccelerator
from tests.support import WRITES, assert_same_batches, random_graph, random_hetero

pytestmark = pytest.mark.slow


def communities():
    return generate(GraphRecipe(1200, 9000, 6, 4, 50, 0.2, 0.5, 301))


def assert_same_loaders(parts, whole, kind, *arguments, **options):
    """Each rank has batches of its own, and so does a second epoch."""
    options = {"seed": dist.get_rank(), "shuffle": True, "batch_size": 7} | options
    ours, theirs = (kind(graph, *arguments, **options) for graph in (parts, whole))
    for _ in range(2):
        assert_same_batches(ours, theirs)
    return ours.stats


def every_way():
    rank = dist.get_rank()
    for name, cache in itertools.product(("", "int8-", "half-"), (None, 0.5, "1GB")):
        parts, whole = (
            salient.load(f"{name}parts", remote_cache=cache),
            salient.load(f"{name}whole"),
        )
        for options in (
            {},
            {"num_workers": 0, "input_nodes": range(3 + 20 * rank)},  # Epochs of unequal lengths.
            {"aggregate": "mean"},
            {"device": "cpu", "feature_cache": 0.4, "sample_on": "auto"},
            {"transform_sampler_output": lambda out: out, "disjoint": True},
        ):
            stats = assert_same_loaders(parts, whole, NeighborLoader, [3, 2], **options)
            assert (stats.remote_rows == 0) == (cache == "1GB")
        assert_same_loaders(
            parts, whole, LinkNeighborLoader, [2], neg_sampling="binary", batch_size=99
        )
        lone = (NeighborLoader(graph, [-1])([rank, 9]) for graph in (parts, whole))
        assert_same_batches(*([each] for each in lone))
    parts, whole = salient.load("parts"), salient.load("whole")
    parts.again, whole.again = parts.x, whole.x
    stats = assert_same_loaders(parts, whole, NeighborLoader, [3])
    assert stats.remote_bytes == stats.remote_rows * (5 * 4 + 4)
    assert len(list(NeighborLoader(parts, [3], range(5 * rank), batch_size=5))) == rank

    parts, whole = salient.load("typed-parts", remote_cache=0.2), salient.load("typed-whole")
    assert_same_loaders(parts, whole, NeighborLoader, [2, 2], "paper")
    assert_same_loaders(parts, whole, LinkNeighborLoader, [2, 2], WRITES)


def test_batches_equal_those_of_the_whole_store():
    divided(random_graph(), 3)
    divided(random_graph(), 3, "--dtype", "int8", "--reorder", "--compress", "zstd", name="int8-")
    divided(random_graph(), 2, "--dtype", "bfloat16", "--reorder", name="half-")
    divided(random_hetero(), 3, "--dtype", "float16", name="typed-")
    on_ranks(3, every_way)


def on_the_device():
    """Gloo stands in for NCCL, on the memory of the simulated device."""
    device, trade, traded = SimulatedAccelerator(lambda size: 1e-3), dist.all_to_all_single, []
    accelerator.open_device = lambda _: device
    dist.get_default_backend_for_device = lambda _: "gloo"

    def trade_anywhere(out, given, *rest, **named):
        if device.holds(out):
            traded.append(out.numel())
            device.current_stream().synchronize()
            (work := trade(out.memory, given.memory, *rest)).wait()
            return work
        return trade(out, given, *rest, **named)

    dist.all_to_all_single = trade_anywhere
    for name, options in itertools.product(
        ("", "int8-"), ({}, {"feature_cache": 0.3}, {"aggregate": "sum"})
    ):
        parts, whole = salient.load(f"{name}parts"), salient.load(f"{name}whole")
        options = options | {"seed": dist.get_rank(), "batch_size": 7}
        traded.clear()
        batches = [
            device.read_later(each)
            for each in NeighborLoader(parts, [3, 2], device="cuda", **options)
        ]
        device.current_stream().synchronize()
        options.pop("feature_cache", None)
        assert_same_batches(batches, NeighborLoader(whole, [3, 2], **options))
        assert (sum(traded) > 0) == ("aggregate" not in options)
    assert (device.faults, device.pageable_copies) == ([], 0)


def test_rows_go_from_device_to_device():
    divided(random_graph(), 2)
    divided(random_graph(), 2, "--dtype", "int8", name="int8-")
    on_ranks(2, on_the_device)


def sharded():
    whole, fetched = salient.load("../whole"), {}
    for cache in (None, 0.3):
        graph = salient.load("parts", remote_cache=cache)
        train, partition = graph.split["train"], graph.x.rows.partition
        options = {"batch_size": 16, "shuffle": True, "shard": True}
        loader = NeighborLoader(graph, [4, 3], train, **options)
        batches = list(loader)
        for batch in batches:
            assert torch.equal(batch.x, whole.x[batch.n_id])
        seeds = torch.cat([batch.n_id[: batch.batch_size] for batch in batches])
        assert torch.equal(torch.cat(from_all(seeds)).sort().values, train)
        assert from_all(len(batches)) == [5] * 4
        assert (partition.owners[None][seeds] == partition.part).mean() > 0.95
        assert graph.x.rows.is_held.mean() == pytest.approx((1 + (cache or 0)) / 2, abs=0.01)
        fetched[cache] = loader.stats.remote_rows

        epoch = iter(loader)
        next(epoch)
        resumed = NeighborLoader(graph, [4, 3], train, **options)
        resumed.load_state_dict(state := loader.state_dict())
        assert_same_batches(resumed, epoch)
        with pytest.raises(ValueError, match="mid-epoch with partition"):
            NeighborLoader(whole, [4, 3], train, **options).load_state_dict(state)
    # Rows chosen at random would spare 0.3 of them.
    assert fetched[0.3] < 0.5 * fetched[None]


def test_ranks_get_their_own_seeds_and_cache_what_those_need():
    divided(communities(), 2)
    hand_out([1], [0])
    on_ranks([2, 2], sharded)


def inferring():
    parts, whole = salient.load("parts", remote_cache=0.1), salient.load("whole")
    for name, nodes, way in itertools.product(
        ("GraphSAGE", "GAT", "SAGERI"), (None, [7], range(49)), ({"exact": True}, {"seed": 1})
    ):
        torch.manual_seed(0)
        model = getattr(salient.nn, name)(6, 4, 2, 3)
        ours, theirs = (
            salient.infer(model, graph, None, nodes, batch_size=16, shard=True, **way)
            for graph in (parts, whole)
        )
        torch.testing.assert_close(ours, theirs)
    exact = (salient.infer(model, graph, exact=True) for graph in (parts, whole))
    torch.testing.assert_close(*exact)


def test_both_kinds_of_inference():
    divided(communities(), 3, "--dtype", "int8")
    on_ranks(3, inferring)


def leaving():
    graph, rank = salient.load("parts"), dist.get_rank()
    loader = NeighborLoader(graph, [3], batch_size=2, seed=0)
    expected = list(NeighborLoader(salient.load("whole"), [3], batch_size=2, seed=0))
    for count in (0, 1, 5, 28, 30):  # Together, at any point.
        loader.set_epoch(0)
        assert [each.x.tolist() for each in itertools.islice(loader, count)] == [
            each.x.tolist() for each in expected[:count]
        ]
    for _ in itertools.islice(loader, 3):  # One epoch within another.
        assert len(list(NeighborLoader(graph, [2], batch_size=25))) == 3

    if rank == 0:  # Alone, for the next epoch.
        next(iter(loader))
    with pytest.raises(ConnectionError, match=r"out of step: they have fetched \[0, 4\] batches"):
        list(loader)
    loader.set_epoch(0)
    assert_same_batches(loader, expected)

    loader = NeighborLoader(graph, [3], batch_size=2, timeout=1)
    if rank == 0:  # Alone, for something else.
        next(iter(loader))
    else:
        started = time.monotonic()
        with pytest.raises(
            ConnectionError, match=r"left the epoch alone, or been busy for over 1 s"
        ):
            list(loader)
        assert time.monotonic() - started < 30
    dist.barrier()


def stepping():
    graph, rank = salient.load("parts"), dist.get_rank()
    hook = {"transform_sampler_output": lambda out: out, "num_workers": rank}
    for options, steps in itertools.product(({}, hook), (8, 10)):
        loader = NeighborLoader(graph, [3], range(10 + 2 * rank), **options)
        for _ in itertools.islice(loader, steps):
            dist.all_reduce(torch.ones(1))
    threads = psutil.Process().num_threads()
    list(NeighborLoader(salient.load("parts"), [3], batch_size=30, num_workers=0))
    assert psutil.Process().num_threads() <= threads
    loader = NeighborLoader(graph, [3])
    with pytest.raises(RuntimeError, match="a forked worker cannot fetch"):
        list(DataLoader(range(2), num_workers=1, collate_fn=loader, multiprocessing_context="fork"))

    tables.free_memory = lambda: [10**9, 0][rank]
    with pytest.raises(MemoryError, match="as spill"):
        salient.infer(salient.nn.GraphSAGE(5, 4, 1), graph, shard=True)


def test_ranks_stay_in_step_beside_other_collectives():
    divided(random_graph(), 2)
    on_ranks(2, stepping)


def dying(how):
    loader = NeighborLoader(salient.load("parts"), [3], batch_size=2)
    for step, _ in enumerate(loader):
        if (dist.get_rank(), step) == (1, 3):
            os._exit(1) if how == "killed" else 1 / 0


def test_ranks_may_leave_together_but_not_alone():
    divided(random_graph(), 2)
    on_ranks(2, leaving)
    for how in ("killed", "raises"):
        output = on_ranks(2, dying, how, status=1)
        assert "ConnectionError: Rank 0 got no answer" in output


def misusing():
    graph, rank = salient.load("parts"), dist.get_rank()
    own = torch.from_numpy(graph.x.rows.is_held)
    assert torch.equal(graph.x[own], salient.load("whole").x[own])
    for action, message in (
        (lambda: graph.x[~own], "another rank holds its row"),
        (lambda: pickle.dumps(graph), "x is in parts"),
        (lambda: salient.save(graph, f"copy{rank}"), "x is in parts"),
        (lambda: NeighborLoader(graph, [2], filter_per_worker=True), "x is in parts"),
        (lambda: NeighborLoader(graph, [2], device="cpu", sample_on="device"), "x in parts"),
        (lambda: salient.load("parts", remote_cache=rank), "all ranks or none"),
        (lambda: salient.load(["parts", "other-parts"][rank]), "different stores"),
        (lambda: salient.load("parts/part-0"), "no rank finds part-1"),
        (lambda: salient.load("cut"), "is damaged"),
    ):
        with pytest.raises((ValueError, OSError), match=message):
            action()
    with pytest.raises(ConnectionError, match="fetching from different stores"):
        list(NeighborLoader([graph, salient.load("other-parts")][rank], [2]))


def test_misuse_is_an_error_on_every_rank():
    divided(random_graph(), 2)
    divided(random_graph(seed=1), 2, name="other-")
    shutil.copytree("parts", "cut")
    Path("cut/part-1/nodes0.x.bin").write_bytes(b"")
    on_ranks(2, misusing)


def opening_version_4():
    graph = salient.load(Path(__file__).parents[1] / "store/version_4")
    (batch,) = NeighborLoader(graph, [-1], batch_size=6)
    assert batch.x.tolist() == [[2 * node, 2 * node + 1] for node in range(6)]
    assert batch.n_id[batch.edge_index].tolist() == [[5, 0, 1, 2, 3, 4], list(range(6))]


def test_version_4_still_opens():
    on_ranks(2, opening_version_4)
