"""Seeds, batching and randomness."""

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, SequentialSampler
from torch_geometric.loader import ZipLoader

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import assert_same_batches, random_graph, random_hetero


def seeds_of(loader):
    return [batch.n_id[: batch.batch_size].tolist() for batch in loader]


def edges_of(loader):
    return [batch.e_id.tolist() for batch in loader]


def loader_of(**options):
    return NeighborLoader(random_graph(), [2, 2], **{"batch_size": 8, "shuffle": True} | options)


IDS = [3, 10, 59]
MASK = [node in IDS for node in range(60)]


@pytest.mark.parametrize(
    ("given", "input_id"),
    [
        *[(kind(IDS), [0, 1, 2]) for kind in (list, tuple, torch.tensor, np.array, np.uint8)],
        (torch.tensor(IDS, dtype=torch.int32), [0, 1, 2]),
        (torch.tensor(MASK).nonzero(), [0, 1, 2]),
        *[(kind(MASK), IDS) for kind in (list, torch.tensor, np.array)],
        (torch.tensor(MASK).view(-1, 1), IDS),
    ],
)
def test_forms_of_seeds(given, input_id):
    (batch,) = NeighborLoader(random_graph(), [1], given, batch_size=5)
    assert (batch.n_id[:3].tolist(), batch.input_id.tolist()) == (IDS, input_id)


def test_a_mask_takes_a_time_per_selected_seed_and_input_id_renames():
    options = {"time_attr": "edge_time", "input_id": torch.tensor([7, 8, 9])}
    batch = NeighborLoader(random_graph(), [1], MASK, [4, 5, 6], **options)(torch.tensor([2, 0]))
    assert batch.n_id[:2].tolist() == [59, 3]
    assert (batch.seed_time.tolist(), batch.input_id.tolist()) == ([6, 4], [9, 7])


@pytest.mark.parametrize("seeds", [[], torch.zeros(60, dtype=torch.bool)])
def test_no_seeds_give_no_batches(seeds):
    loader = NeighborLoader(random_graph(), [1], seeds, shuffle=True)
    assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[10], [11], [12]]),
        ({"batch_size": 2}, [[10, 11], [12]]),
        ({"batch_size": 2, "drop_last": True}, [[10, 11]]),
        ({"batch_size": 2, "sampler": [2, 2, 0]}, [[12, 12], [10]]),
        ({"batch_sampler": [[1], torch.tensor([2, 0])]}, [[11], [12, 10]]),
        (
            {"batch_size": None, "sampler": BatchSampler(SequentialSampler(range(3)), 2, False)},
            [[10, 11], [12]],
        ),
    ],
)
def test_batching(options, expected):
    loader = NeighborLoader(random_graph(), [1], [10, 11, 12], **options)
    assert seeds_of(loader) == expected
    assert len(loader) == len(iter(loader)) == len(expected)


def test_a_sampler_may_be_endless():
    class Endless:
        def __iter__(self):
            return iter(lambda: 4, None)

    batches = iter(NeighborLoader(random_graph(), [1], sampler=Endless()))
    assert [int(next(batches).input_id) for _ in range(50)] == [4] * 50


def test_a_sampler_is_iterated_each_epoch_and_hears_set_epoch():
    sampler = DistributedSampler(range(60), num_replicas=2, rank=1)
    loader = NeighborLoader(random_graph(), [1], sampler=sampler, batch_size=30)
    for epoch in (0, 5):
        loader.set_epoch(epoch)
        assert sampler.epoch == epoch
        assert seeds_of(loader) == [list(sampler)]


@pytest.mark.parametrize("kind", ["nodes", "links"])
def test_one_seed_gives_the_same_batches_on_any_number_of_threads(kind):
    def two_epochs(threads):
        options = {"batch_size": 4, "shuffle": True, "seed": 7, "num_workers": threads}
        if kind == "nodes":
            loader = NeighborLoader(random_graph(), [3, 2], weight_attr="edge_weight", **options)
        else:
            loader = LinkNeighborLoader(
                random_hetero(), [2], "writes", neg_sampling="binary", **options
            )
        return [*loader, *loader]

    for threads in (1, 8):
        assert_same_batches(two_epochs(threads), two_epochs(0))


@pytest.mark.parametrize(
    "options",
    [{}, {"seed": 1}, {"generator": torch.Generator()}],
    ids=lambda options: " ".join(options),
)
def test_successive_epochs_differ(options):
    shuffled, ordered = loader_of(**options), loader_of(shuffle=False, **options)
    first, second = seeds_of(shuffled), seeds_of(shuffled)
    assert first != second
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(60))
    assert edges_of(ordered) != edges_of(ordered)


def test_manual_seed_repeats_a_run():
    loader, runs = loader_of(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append([edges_of(loader), loader([1, 2]).e_id.tolist()])
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    "make", [lambda s: {"seed": s}, lambda s: {"generator": torch.Generator().manual_seed(s)}]
)
def test_a_seed_or_generator_decides_alone(make):
    state = torch.get_rng_state()
    runs = [edges_of(loader_of(**make(seed))) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("options", [{}, {"seed": 3}], ids=str)
def test_set_epoch_repeats_an_epoch(options):
    loader = loader_of(**options)
    loader.set_epoch(4)
    _, fifth = edges_of(loader), edges_of(loader)
    loader.set_epoch(5)
    assert edges_of(loader) == fifth


def test_set_epoch_repeats_direct_calls():
    loader, runs = loader_of(seed=1), []
    for epoch in (0, 0, 1):
        loader.set_epoch(epoch)
        runs.append([loader(range(20)).e_id.tolist() for _ in range(2)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


def test_copies_in_worker_processes_do_not_repeat_each_other():
    zipped = ZipLoader([loader_of(input_nodes=[3] * 40, seed=1)], batch_size=20, num_workers=2)
    assert len({tuple(batch.e_id.tolist()) for _ in range(2) for (batch,) in zipped}) == 4
