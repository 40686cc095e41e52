import pytest
import torch

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import assert_same_batches, random_graph


def blocked(count=1000, size=10, **options):
    options = {"batch_size": 40, "shuffle": True, "seed": 0} | options
    return NeighborLoader(random_graph(count), [2], shuffle_block=size, **options)


def order_of(loader):
    return torch.cat([batch.input_id for batch in loader])


@pytest.mark.parametrize("size", [1, 7, 10, 5000, 2**63 - 1])
def test_every_seed_comes_once_in_a_new_order(size):
    loader = blocked(size=size)
    first, second = order_of(loader), order_of(loader)
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(1000))
    assert (first == second).sum() < 50


def test_a_window_mixes_eight_whole_blocks():
    windows = order_of(blocked(800)).view(10, 80) // 10
    for window in windows:
        assert window.unique(return_counts=True)[1].tolist() == [10] * 8
        assert (window.diff() != 0).sum() > 50
        assert window.max() - window.min() > 7


def test_ranks_share_the_seeds():
    orders = [order_of(blocked(shard=(rank, 3))) for rank in range(3)]
    assert sorted(torch.cat(orders).tolist()) == list(range(1000))


def test_links_are_blocked_too():
    data = random_graph(60, 320)
    loader = LinkNeighborLoader(data, [1], batch_size=32, shuffle=True, shuffle_block=4)
    assert [len((batch.input_id // 4).unique()) for batch in loader] == [8] * 10


def test_resuming_needs_the_same_blocks():
    loader = blocked()
    batches = iter(loader)
    next(batches)
    state, resumed = loader.state_dict(), blocked()
    resumed.load_state_dict(state)
    assert_same_batches(resumed, batches)
    for size in (20, None):
        with pytest.raises(ValueError, match="saved in mid-epoch with shuffle_block 10"):
            blocked(size=size).load_state_dict(state)


def test_no_seeds():
    assert list(blocked(input_nodes=[])) == []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 0}, ValueError, "shuffle_block must be at least 1"),
        ({"size": True}, TypeError, "shuffle_block must be an integer"),
        ({"shuffle": False}, ValueError, "shuffle_block needs shuffle=True"),
        ({"shuffle": None, "sampler": [1, 2]}, ValueError, "and no sampler"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        blocked(**options)
