"""Where the loaders do as PyG does, and warn that it may not be what was meant."""

import warnings

import pytest
import torch
from torch_geometric.data import Data

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import random_graph


def two_epochs(kind, *arguments, **options):
    """The first batch, and every warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = kind(*arguments, batch_size=4, **options)
        batches = [*loader, *loader]
    return batches[0], [str(each.message) for each in caught]


def cycle(**attributes):
    nodes = torch.arange(8)
    return Data(edge_index=torch.stack([nodes.roll(1), nodes]), num_nodes=8, **attributes)


def test_an_attribute_that_fits_nodes_and_edges():
    batch, (said,) = two_epochs(NeighborLoader, cycle(score=torch.arange(8)), [1])
    assert "data.score fits both" in said
    assert batch.score.tolist() == batch.n_id.tolist()


@pytest.mark.parametrize("name", ["x", "edge_score", "node_score", "train_mask"])
def test_a_name_that_tells_needs_no_warning(name):
    assert two_epochs(NeighborLoader, cycle(**{name: torch.ones(8)}), [1])[1] == []


@pytest.mark.parametrize(
    ("labels", "is_said"), [([0, 1, 1, 0], True), ([0, 1, 2, 0], False), ([1, 1, 1, 1], False)]
)
def test_labels_that_negatives_shift(labels, is_said):
    data, labels = random_graph(), torch.tensor(labels)
    links = data.edge_index[:, :4]
    batch, said = two_epochs(LinkNeighborLoader, data, [1], links, labels, neg_sampling="binary")
    assert ["0 and 1 become 1 and 2" in each for each in said] == [True] * is_said
    assert batch.edge_label.tolist() == [*(labels + 1 - labels.min()).tolist(), 0, 0, 0, 0]


def test_an_index_that_keeps_the_graphs_ids():
    data = random_graph().update({"edge_label_index": torch.tensor([[50, 51], [52, 53]])})
    batch, (said,) = two_epochs(NeighborLoader, data, [1])
    assert "data.edge_label_index passes into each batch with the whole graph's ids" in said
    assert torch.equal(batch.edge_label_index, data.edge_label_index)
    assert two_epochs(LinkNeighborLoader, data, [1], data.edge_label_index)[1] == []


def test_triplets_do_not_use_src_weight():
    negatives = "triplet", 1, torch.ones(60), torch.eye(60)[7]
    batch, (said,) = two_epochs(LinkNeighborLoader, random_graph(), [1], neg_sampling=negatives)
    assert "src_weight has no effect" in said
    assert batch.n_id[batch.dst_neg_index].tolist() == [7] * 4
