"""Seeds of several node or edge types in one loader."""

import pickle

import pytest
import torch

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import CITES, WRITES, assert_same_batches, ends, random_hetero

NODES = {"paper": torch.tensor([3, 1, 4, 15, 9]), "author": torch.arange(25) % 3 == 0}
SHUFFLED = {"batch_size": 4, "shuffle": True, "seed": 0}


def seeds_of(batch, key):
    return batch[key].n_id[: batch[key].batch_size].tolist()


def test_each_node_is_a_seed_once_and_has_all_its_edges():
    data = random_hetero()
    batches = list(NeighborLoader(data, [-1], NODES, **SHUFFLED))
    assert [sum(batch.batch_size_dict.values()) for batch in batches] == [4, 4, 4, 2]
    for key, expected in (("paper", [1, 3, 4, 9, 15]), ("author", list(range(0, 25, 3)))):
        assert sorted(seed for batch in batches for seed in seeds_of(batch, key)) == expected
    for batch in batches:
        assert NODES["paper"][batch["paper"].input_id].tolist() == seeds_of(batch, "paper")
        for key, store in data.edge_items():
            seeds = torch.tensor(seeds_of(batch, key[2]) if key[2] in NODES else [])
            expected = torch.isin(store.edge_index[1], seeds).nonzero().flatten()
            assert torch.equal(batch[key].e_id.sort().values, expected)


def test_one_type_in_a_dict_gives_the_batches_of_that_type():
    data = random_hetero()
    assert_same_batches(
        NeighborLoader(data, [2, 2], {"paper": None}, **SHUFFLED),
        NeighborLoader(data, [2, 2], "paper", **SHUFFLED),
    )


def test_each_seed_keeps_its_own_time():
    times = {"paper": torch.arange(5) * 4, "author": torch.arange(9) * 2}
    options = {"time_attr": "edge_time", **SHUFFLED}
    for batch in NeighborLoader(random_hetero(), [-1, -1], NODES, times, **options):
        by_tree = torch.cat([batch[key].seed_time for key in NODES])
        trees = batch["paper"].batch[batch[WRITES].edge_index[1]]
        assert bool((batch[WRITES].edge_time <= by_tree[trees]).all())
        assert torch.equal(batch["paper"].seed_time, times["paper"][batch["paper"].input_id])


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("neg_sampling", [None, "binary", "triplet"])
def test_each_link_is_a_seed_once(neg_sampling, disjoint):
    data, seen = random_hetero(), {WRITES: [], CITES: []}
    options = {"neg_sampling": neg_sampling, "disjoint": disjoint, "exclude_seed_edges": True}
    for batch in LinkNeighborLoader(data, [-1], dict.fromkeys(seen), **options, **SHUFFLED):
        for key, ids in seen.items():
            store = batch[key]
            rows = (
                (store.src_index, store.dst_pos_index)
                if neg_sampling == "triplet"
                else store.edge_label_index[:, : len(store.input_id)]
            )
            links = [batch[end].n_id[own] for end, own in zip(ends(key), rows, strict=True)]
            assert torch.equal(torch.stack(links), data[key].edge_index[:, store.input_id])
            assert not torch.isin(store.e_id, store.input_id).any()
            ids += store.input_id.tolist()
    assert [sorted(ids) for ids in seen.values()] == [list(range(90)), list(range(110))]


def test_labels_shift_together():
    labels = {WRITES: torch.arange(90) % 3, CITES: torch.ones(110)}
    options = {"edge_label": labels, "neg_sampling": "binary", "batch_size": 200}
    (batch,) = LinkNeighborLoader(random_hetero(), [1], dict.fromkeys(labels), **options)
    assert [batch[key].edge_label[:2].tolist() for key in labels] == [[1, 2], [2, 2]]


def test_it_pickles_shards_and_resumes():
    whole = list(NeighborLoader(random_hetero(), [2], NODES, shard=(1, 2), **SHUFFLED))
    loader = NeighborLoader(random_hetero(), [2], NODES, shard=(1, 2), **SHUFFLED)
    copied = pickle.loads(pickle.dumps(loader))
    next(iter(loader))
    copied.load_state_dict(loader.state_dict())
    assert_same_batches(copied, whole[1:])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"input_nodes": {}}, "at least one type"),
        ({"input_nodes": {"book": None}}, "book"),
        (
            {"input_nodes": NODES, "input_id": torch.arange(14)},
            "input_id must be one with some",
        ),
        ({"input_nodes": NODES, "input_id": {"venue": [1]}}, "input_id must be one with some"),
    ],
)
def test_what_is_refused(options, said):
    with pytest.raises(ValueError, match=said):
        NeighborLoader(random_hetero(), [2], **options)
