"""The device's sampler against the host's."""

import functools
import itertools
import mmap
import pickle
import random

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import Graph, NeighborLoader
from salient.graph.index import CscIndex
from salient.graph.topology import Topology
from tests.kernels.cases import assert_as_on_host, on_host, random_loader
from tests.support import assert_same_batch, assert_same_batches, random_graph, star

pytestmark = pytest.mark.slow

nodes = functools.partial(
    NeighborLoader, random_graph(), [4, 3], batch_size=14, shuffle=True, seed=3
)


@pytest.mark.parametrize("first", range(0, 48, 4))
def test_batches_equal_the_hosts(device, first, request):
    for repeat in range(request.config.getoption("scale") * (1 if device == "cpu" else 3)):
        for number in range(first + 48 * repeat, first + 48 * repeat + 4):
            loader = assert_as_on_host(random_loader(number), device=device, sample_on="device")
            assert loader.stats.sampled_on == "device"
            assert loader.stats.bytes_sliced == 0


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("degree", [127, 128, 129, 5000])
def test_the_largest_fanout(device, degree, replace):
    make = functools.partial(NeighborLoader, star(degree), [128], [0, 1, 0], replace=replace)
    assert_as_on_host(
        functools.partial(make, batch_size=3, seed=1), device=device, sample_on="device"
    )


@pytest.mark.parametrize("order", ["reversed", "shuffled"])
@pytest.mark.parametrize("number", range(4))
def test_the_order_of_programs_does_not_matter(interpreter, monkeypatch, order, number):
    from salient import kernels

    builder, largest = interpreter.interpreter_builder, 0
    set_index = builder.set_grid_idx

    def permuted(index, *rest):
        nonlocal largest
        programs = list(reversed(range(builder.grid_dim[0])))
        if order == "shuffled":
            random.Random(len(programs)).shuffle(programs)
        largest = max(largest, len(programs))
        set_index(programs[index], *rest)

    monkeypatch.setattr(builder, "set_grid_idx", permuted)
    monkeypatch.setattr(kernels, "TILE", 32)
    make = random_loader(number + 40, fanouts=(5, 7))
    assert_as_on_host(make, device="cpu", sample_on="device", feature_cache=0.5)
    assert largest > 3


@pytest.mark.parametrize("replace", [False, True])
def test_more_edges_than_32_bits_can_number(device, replace):
    """Pages that are only read take no memory."""
    hub, rest = 2**31 + 5, 60
    pages = mmap.mmap(-1, 4 * (hub + rest), mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    sources = np.frombuffer(pages, np.int32)
    sources[hub:] = np.arange(rest) % 4
    index = CscIndex(np.array([0, hub, hub + 2, hub + 30, hub + rest]), sources, None, 4)
    graph = Graph._from_parts(Topology({None: 4}, {None: index}), Data(num_nodes=4), {})
    make = functools.partial(NeighborLoader, graph, [5, 5], [3, 1], replace=replace, seed=0)
    ids = torch.cat(
        [each.e_id for each in assert_as_on_host(make, device=device, sample_on="device")]
    )
    assert ids.max() > hub
    assert ((ids > 2**30) & (ids < hub)).any()


def test_scaling_a_draw_carries_in_every_word(device):
    """No graph in a test has the 2^32 edges at one node that would show this."""
    from tests.kernels.scaling import scale

    rng = random.Random(0)
    pairs = [(rng.getrandbits(64), rng.getrandbits(rng.randint(1, 63))) for _ in range(255)]
    pairs.append((2**64 - 1, 2**63 - 1))
    bits, bounds = torch.from_numpy(np.array(pairs, np.uint64).T.copy().view(np.int64)).to(device)
    scale[1,](bits, bounds, 256)
    assert bits.tolist() == [draw * bound >> 64 for draw, bound in pairs]


def test_epochs_and_shards_mean_the_same(device):
    for rank in range(2):
        ours, theirs = (
            nodes(shard=(rank, 2), device=device, sample_on="device"),
            nodes(shard=(rank, 2)),
        )
        for loader in (ours, theirs):
            loader.set_epoch(7)
        assert_same_batches(on_host([*ours, *ours]), [*theirs, *theirs])


@pytest.mark.parametrize("sides", [("host", "device"), ("device", "host")], ids=str)
def test_a_run_resumes_on_the_other_side(device, sides):
    before, after = (nodes(device=device, sample_on=side) for side in sides)
    batches = list(itertools.islice(before, 2))
    after.load_state_dict(before.state_dict())
    assert_same_batches(on_host([*batches, *after]), nodes())


def test_batches_may_grow_and_be_empty(device):
    batches = [[3], [], [5, 5, 1], list(range(60)), [2], list(range(60)) * 3]
    make = functools.partial(NeighborLoader, random_graph(), [3, 2], batch_sampler=batches, seed=0)
    assert_as_on_host(make, device=device, sample_on="device")


@pytest.mark.parametrize("num_neighbors", [[], [0], [0, 3]], ids=str)
def test_hops_without_edges(device, num_neighbors):
    make = functools.partial(NeighborLoader, random_graph(), num_neighbors, batch_size=40, seed=0)
    assert_as_on_host(make, device=device, sample_on="device")


def test_two_epochs_at_once_after_one_that_was_left(device):
    ours, theirs = nodes(device=device, sample_on="device"), nodes()
    assert_same_batch(next(iter(ours)).cpu(), next(iter(theirs)))
    pairs = [zip(loader, loader, strict=True) for loader in (ours, theirs)]
    for actual, expected in zip(*pairs, strict=True):
        assert_same_batches(on_host(actual), expected)


def test_a_loader_is_pickled_closed_and_called(device):
    loader, theirs = nodes(device=device, sample_on="device"), nodes()
    assert_same_batch(loader([1, 2]).cpu(), theirs([1, 2]))
    copy = pickle.loads(pickle.dumps(loader))
    loader.close()
    expected = list(theirs)
    for each in (loader, copy):
        assert_same_batches(on_host(each), expected)
        assert each.stats.sampled_on == "device"


def test_an_epoch_in_inference_mode_leaves_it_usable(device):
    with torch.inference_mode():
        loader = nodes(device=device, sample_on="device", feature_cache=0.5)
        first = on_host(loader)
    theirs = nodes()
    assert_same_batches([*first, *on_host(loader)], [*theirs, *theirs])
