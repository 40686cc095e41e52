"""Labels, negatives and hidden edges."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling

from salient import LinkNeighborLoader
from tests.support import WRITES, random_graph, random_hetero, star


def whole(data, fanouts=(0,), *arguments, **options):
    loader = LinkNeighborLoader(data, fanouts, *arguments, **options)
    return loader(range(len(loader.dataset)))


def negatives_of(batch):
    return batch.n_id[batch.edge_label_index[:, batch.edge_label == 0]]


def triplets_of(batch):
    targets = batch.n_id[batch.dst_neg_index.view(len(batch.src_index), -1)]
    return batch.n_id[batch.src_index].unsqueeze(1).expand_as(targets), targets


def all_pairs_but(count, missing):
    pairs = [(s, t) for s in range(count) for t in range(count) if (s, t) not in missing]
    return Data(edge_index=torch.tensor(pairs).T, num_nodes=count)


def test_by_default_the_links_are_the_edges_and_have_no_label():
    data = random_graph().update({"edge_label": torch.ones(300)})
    batch = whole(data, [2])
    assert torch.equal(batch.n_id[batch.edge_label_index], data.edge_index)
    assert "edge_label" not in batch
    assert "batch_size" not in batch


@pytest.mark.parametrize(
    "named", [WRITES, list(WRITES), ("author", "paper"), (WRITES, None), "writes"], ids=str
)
def test_ways_to_name_an_edge_type(named):
    data = random_hetero()
    batch = whole(data, [1], named)
    assert batch.input_type == WRITES
    rows = batch[WRITES].edge_label_index
    assert torch.equal(batch["paper"].n_id[rows[1]], data[WRITES].edge_index[1])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (None, torch.tensor([1.0, 1, 1, 0, 0])),
        (torch.tensor([0, 2, 1]), torch.tensor([1, 3, 2, 0, 0])),
        (torch.tensor([1, 2, 1]), torch.tensor([1, 2, 1, 0, 0])),
        (torch.ones(3, 2).half(), torch.tensor([[1, 1]] * 3 + [[0, 0]] * 2).half()),
    ],
)
def test_binary_labels(labels, expected):
    batch = whole(random_graph(), [0], torch.randint(60, (2, 3)), labels, neg_sampling_ratio=0.5)
    assert batch.edge_label.dtype == expected.dtype
    assert torch.equal(batch.edge_label, expected)


def test_labels_shift_by_their_global_minimum_and_the_user_keeps_theirs():
    labels = torch.tensor([0, 5])
    loader = LinkNeighborLoader(
        random_graph(), [0], [[1, 2], [3, 4]], labels, neg_sampling="binary"
    )
    assert loader([1]).edge_label.tolist() == [6, 0]
    assert labels.tolist() == [0, 5]


def test_both_ends_of_a_disjoint_negative_share_their_batch_id():
    batch = whole(
        random_graph(), [1], torch.randint(60, (2, 4)), neg_sampling_ratio=0.5, disjoint=True
    )
    assert batch.batch[batch.edge_label_index].tolist() == [[0, 1, 2, 3, 0, 1]] * 2


def test_e_id_is_int64_on_a_sorted_int32_graph():
    edges = torch.tensor([[1, 0], [0, 1]], dtype=torch.int32)
    batch = whole(Data(edge_index=edges, num_nodes=2), [1], is_sorted=True)
    assert (batch.e_id.dtype, batch.edge_label_index.dtype) == (torch.int64, torch.int64)
    assert (batch.n_id.dtype, batch.edge_index.dtype) == (torch.int32, torch.int32)


@pytest.mark.parametrize(("amount", "shape"), [(1, (5,)), (3, (5, 3))])
def test_triplet_attributes(amount, shape):
    data = random_graph().update({"edge_label_index": torch.zeros(2, 7)})
    batch = whole(data, [1], torch.randint(60, (2, 5)), neg_sampling=("triplet", amount))
    assert batch.dst_neg_index.shape == shape
    assert "edge_label_index" not in batch


def test_negatives_are_uniform_or_follow_their_weights():
    data, weight = Data(num_nodes=5), torch.tensor([1.0, 0, 2, 3, 4])
    settings = NegativeSampling("binary", 30_000, dst_weight=weight)
    sources, targets = negatives_of(whole(data, [0], [[0], [1]], neg_sampling=settings))
    assert chisquare(sources.bincount()).pvalue > 1e-4
    counts = targets.bincount()
    assert counts[1] == 0
    assert chisquare(counts[[0, 2, 3, 4]], [3000, 6000, 9000, 12000]).pvalue > 1e-4


@pytest.mark.parametrize(("strict", "expected"), [(False, [{1, 2, 4}, {2}]), (True, [{2, 4}, {2}])])
def test_negatives_exist_at_their_links_time_or_are_the_oldest(strict, expected):
    data = Data(time=torch.tensor([9, 5, 1, 7, 3]), num_nodes=5)
    options = {"edge_label_time": [5, 0], "time_attr": "time", "strict_time": strict}
    _, targets = triplets_of(
        whole(data, [0], [[0, 0], [1, 1]], neg_sampling=("triplet", 200), **options)
    )
    assert [set(row) for row in targets.tolist()] == expected


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_filtered_negatives_are_neither_edges_nor_seed_links(mode):
    data, links = random_graph(12, 100), torch.randint(12, (2, 20))
    real = set(map(tuple, torch.cat([data.edge_index, links], dim=1).T.tolist()))

    def drawn(**options):
        loader = LinkNeighborLoader(
            data, [1], links, neg_sampling=(mode, 20), batch_size=4, **options
        )
        sides = [negatives_of(b) if mode == "binary" else triplets_of(b) for b in loader]
        return [
            pair
            for s, t in sides
            for pair in zip(s.flatten().tolist(), t.flatten().tolist(), strict=True)
        ]

    assert real & set(drawn())
    filtered = drawn(filter_negatives=True)
    assert len(filtered) == 400
    assert not real & set(filtered)


def test_a_source_with_one_way_out_finds_it():
    data = Data(
        edge_index=torch.stack([torch.zeros(4999).long(), torch.arange(4999)]), num_nodes=5000
    )
    batch = whole(data, [0], [[0], [1]], neg_sampling=("triplet", 5), filter_negatives=True)
    assert triplets_of(batch)[1].tolist() == [[4999] * 5]


def test_a_source_linked_to_everything_repeats_its_positive():
    data = all_pairs_but(4, {(1, 3)})
    with pytest.warns(UserWarning, match="linked to every destination"):
        batch = whole(data, [0], [[0, 1], [2, 2]], neg_sampling="triplet", filter_negatives=True)
    assert triplets_of(batch)[1].tolist() == [[2], [3]]


def test_a_complete_graph_has_no_binary_negatives():
    with pytest.warns(UserWarning, match="left out some negatives"):
        batch = whole(
            all_pairs_but(3, ()), [1], neg_sampling="binary", filter_negatives=True, disjoint=True
        )
    assert batch.edge_label.tolist() == [1] * 9
    assert batch.edge_label_index.shape == (2, 9)


def test_exclusion_finds_reverse_types_that_are_not_named_rev():
    data = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 2})
    link, back = torch.tensor([[0], [1]]), torch.tensor([[1], [0]])
    data["user", "buys", "item"].edge_index = link
    data["item", "bought_by", "user"].edge_index = back
    data["user", "views", "item"].edge_index = link
    data["item", "rev_views", "user"].edge_index = back
    data["user", "follows", "user"].edge_index = link
    data["user", "followed_by", "user"].edge_index = back.repeat(1, 2)
    data["user", "blocks", "user"].edge_index = link

    def without_edges(relation):
        batch = whole(data, [-1, -1], relation, exclude_seed_edges=True)
        return {key[1] for key, store in batch.edge_items() if store.num_edges == 0}

    assert without_edges("buys") == {"buys", "bought_by"}
    assert without_edges("follows") == {"follows", "followed_by"}


def test_labels_may_be_any_numpy_view():
    labels = np.arange(300, dtype=">f8")[::-1]
    (batch,) = LinkNeighborLoader(random_graph(), [1], edge_label=labels, batch_size=300)
    assert torch.equal(batch.edge_label, torch.arange(299, -1, -1, dtype=torch.float64))


def test_a_hub_in_every_tree_hides_the_links_of_all():
    data = star(2000)
    options = {"disjoint": True, "exclude_seed_edges": True, "batch_size": 1990}
    (batch,) = LinkNeighborLoader(data, [4], data.edge_index[:, 5:1995], **options)
    assert batch.num_edges == 4 * 1990
    assert set(batch.e_id.tolist()) == {*range(5), *range(1995, 2000)}
