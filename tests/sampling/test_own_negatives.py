"""A user's own negatives for each link."""

import pytest
import torch

from salient import LinkNeighborLoader
from tests.support import WRITES, random_graph, random_hetero

NEGATIVES = torch.randint(40, (90, 3), generator=torch.Generator().manual_seed(0))


def loader(negatives=NEGATIVES, **options):
    options |= {"batch_size": 16, "shuffle": True, "dst_negatives": negatives}
    return LinkNeighborLoader(random_hetero(), [2], WRITES, **options)


def negatives_of(batch):
    return batch["paper"].n_id[batch["paper"].dst_neg_index]


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("given", [NEGATIVES, NEGATIVES[:, 0]], ids=["rows", "one each"])
def test_alone_they_make_triplets(given, disjoint):
    for batch in loader(given, disjoint=disjoint):
        assert torch.equal(negatives_of(batch), given[batch[WRITES].input_id])


def test_they_come_before_the_drawn_ones():
    for batch in loader(neg_sampling=("triplet", 2, None, torch.eye(40)[5])):
        given = NEGATIVES[batch[WRITES].input_id]
        assert negatives_of(batch).tolist() == [[*row, 5, 5] for row in given.tolist()]


def test_beside_binary_negatives_they_have_the_label_0():
    edges = random_hetero()[WRITES].edge_index
    for batch in loader(neg_sampling="binary"):
        own, (sources, targets) = batch[WRITES].input_id, batch[WRITES].edge_label_index
        count = len(own)
        assert batch[WRITES].edge_label.tolist() == [1] * count + [0] * 4 * count
        assert torch.equal(batch["author"].n_id[sources[: 4 * count]], edges[0, own].repeat(4))
        assert torch.equal(
            batch["paper"].n_id[targets[count : 4 * count]], NEGATIVES[own].T.flatten()
        )


def test_harder_ones_may_be_mined_into_them_between_epochs():
    given = NEGATIVES.clone()
    mined = loader(given)
    list(mined)
    given.fill_(9)
    assert all(bool((negatives_of(batch) == 9).all()) for batch in mined)
    given.fill_(40)
    with pytest.raises(ValueError, match="dst_negatives holds 40"):
        list(mined)


def test_a_negative_has_its_links_time_and_tree():
    data, times = random_graph(), torch.arange(300) % 20
    options = {"edge_label_time": times, "time_attr": "edge_time", "batch_size": 50}
    for batch in LinkNeighborLoader(data, [-1], dst_negatives=times, **options):
        assert torch.equal(batch.batch[batch.dst_neg_index], batch.batch[batch.src_index])
        latest = times[batch.input_id][batch.batch[batch.edge_index[1]]]
        assert bool((batch.edge_time <= latest).all())
