"""Dividing seeds among ranks, and resuming."""

import io
import itertools

import pytest
import torch
from torch.utils.data import DistributedSampler

from salient import LinkNeighborLoader, NeighborLoader
from salient.pipeline.sharding import Batching
from tests.support import assert_same_batches, random_graph, random_hetero, run_script


def loader_of(**options):
    return NeighborLoader(random_graph(), [2, 2], **{"batch_size": 8, "shuffle": True} | options)


@pytest.mark.parametrize("drop_last", [False, True])
def test_every_division_of_a_few_seeds(drop_last):
    for count, size, ranks in itertools.product(range(40), range(1, 6), range(1, 6)):
        batching = Batching(count, size, drop_last, ranks)
        spans = [
            batching.span(step, rank) for step in range(len(batching)) for rank in range(ranks)
        ]
        kept = count - count % (size * ranks) if drop_last else count
        assert [seed for span in spans for seed in span] == list(range(kept))
        assert len(batching) == -(-kept // (size * ranks))
        assert all(len(span) <= size for span in spans)
        assert sum(len(span) == 0 for span in spans) == max(0, len(spans) - count)


@pytest.mark.parametrize(("count", "size", "fillers"), [(4097, 1024, 0), (3, 1024, 1), (5, 1, 3)])
def test_each_seed_is_in_one_batch_of_one_rank(count, size, fillers):
    data = random_graph(4097, 100)
    options = {"input_nodes": range(count), "batch_size": size, "shuffle": True, "seed": 1}
    loaders = [NeighborLoader(data, [1], shard=(rank, 4), **options) for rank in range(4)]
    firsts = []
    for _ in range(4):
        ranks = [list(loader) for loader in loaders]
        assert {len(batches) for batches in ranks} == {len(loaders[0])}
        batches = list(itertools.chain(*ranks))
        assert all(batch.batch_size > 0 for batch in batches)
        assert sum(batch.is_padding for batch in batches) == fillers
        real = torch.cat([batch.input_id for batch in batches if not batch.is_padding])
        assert sorted(real.tolist()) == list(range(count))
        firsts.append(tuple(real.tolist()))
    assert len(set(firsts)) > 1


def test_links_are_sharded_too():
    options = {"batch_size": 16, "shuffle": True, "seed": 0}
    loaders = [
        LinkNeighborLoader(random_hetero(), [1], "writes", shard=(r, 2), **options) for r in (0, 1)
    ]
    batches = list(itertools.chain(*loaders))
    assert sorted(torch.cat([batch["writes"].input_id for batch in batches]).tolist()) == list(
        range(90)
    )
    assert {batch.is_padding for batch in batches} == {False}


@pytest.mark.slow
def test_differently_seeded_ranks_agree_without_a_collective(tmp_path):
    result = run_script(f"""
        import os, torch, torch.distributed as dist
        from salient import NeighborLoader
        from tests.support import random_graph

        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.path.exists("/sys/class/net/lo") else "lo0"
        rank = int(os.fork() == 0)
        dist.init_process_group("gloo", "file://{tmp_path}/group", rank=rank, world_size=2)
        torch.manual_seed(rank)
        calls, broadcast = [], dist.broadcast
        dist.broadcast = lambda *args, **kwargs: calls.append(1) or broadcast(*args, **kwargs)
        loader = NeighborLoader(random_graph(), [2], batch_size=7, shuffle=True, shard=True)
        epochs = [torch.cat([batch.input_id for batch in loader]).tolist() for _ in range(2)]
        torch.save((epochs, len(calls), loader.state_dict()), f"{tmp_path}/{{rank}}")
        dist.barrier()
        os._exit(0)
    """)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(tmp_path / str(rank)) for rank in (0, 1))
    for epoch in range(2):
        assert sorted(first[0][epoch] + second[0][epoch]) == list(range(60))
    assert set(first[0][0]) != set(first[0][1])
    assert first[1:] == second[1:]
    assert first[1] == 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"shard": True, "shuffle": False, "sampler": DistributedSampler(range(60), 2, 0)},
            ValueError,
            "DistributedSampler",
        ),
        ({"shard": (0, 2)}, ValueError, "needs seed"),
        ({"shard": (2, 2), "seed": 0}, ValueError, "rank must be at most 1"),
        ({"shard": 2}, TypeError, r"\(rank, world_size\)"),
        ({"shard": True}, RuntimeError, "init_process_group"),
    ],
)
def test_bad_sharding(options, error, message):
    with pytest.raises(error, match=message):
        iter(loader_of(**options))


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("stop", [0, 3, 8, 11])
@pytest.mark.parametrize(
    "options",
    [
        lambda run: {"seed": 1},
        lambda run: {"seed": 1, "num_workers": 0, "shard": (1, 2), "batch_size": 4},
        lambda run: {"seed": 1, "shuffle": False, "sampler": range(59, -1, -1)},
        lambda run: {"generator": torch.Generator().manual_seed(run)},
    ],
)
def test_a_resumed_loader_gives_the_remaining_batches(options, stop):
    def epochs(loader):
        return itertools.chain.from_iterable(itertools.repeat(loader))

    first, second = loader_of(**options(0)), loader_of(**options(1))
    batches = epochs(first)
    assert len(list(itertools.islice(batches, stop))) == stop
    second.load_state_dict(stored(first.state_dict()))
    assert second.state_dict()["epoch"] == stop // 8
    assert_same_batches(itertools.islice(epochs(second), 12), itertools.islice(batches, 12))


def test_an_unseeded_epoch_resumes_and_set_epoch_keeps_its_place():
    first, second = loader_of(), loader_of()
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert_same_batches(second, batches)


def test_another_world_size_resumes_only_between_epochs():
    loader, other = loader_of(seed=0, shard=(0, 2)), loader_of(seed=0, shard=(0, 3))
    next(iter(loader))
    with pytest.raises(ValueError, match="mid-epoch with world_size 2, but this loader has 3"):
        other.load_state_dict(loader.state_dict())
    list(loader)
    other.load_state_dict(loader.state_dict())
    assert other.state_dict()["epoch"] == 2


@pytest.mark.parametrize(
    "state", [None, {}, {"version": 2}, {"version": 1, "epoch": -1, "batch": 0}]
)
def test_a_bad_state_is_refused(state):
    with pytest.raises(ValueError, match=r"version 1|epoch must be at least 0"):
        loader_of().load_state_dict(state)


def test_a_version_1_state_resumes_at_the_same_seeds():
    """Every later release must pass this unchanged."""
    layout = {"world_size": 1, "num_seeds": 60, "batch_size": 8, "shuffle": 1, "drop_last": 0}
    place = {"epoch": 2, "batch": 7, "seed": 5, "epoch_seed": 5, "epoch_count": 2}
    loader = loader_of()
    loader.load_state_dict({"version": 1} | place | layout)
    assert [batch.input_id.tolist() for batch in loader] == [[57, 33, 50, 44]]
