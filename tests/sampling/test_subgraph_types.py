import pytest
import torch
from torch_geometric.data import HeteroData

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import CITES, HOSTS, WRITES, WRITTEN, ends, random_graph, random_hetero, star


def pairs(edge_index):
    return list(zip(*edge_index.tolist(), strict=True))


def sampled_both_ways(data, subgraph_type, *arguments, **options):
    return (
        NeighborLoader(data, [2, 2], *arguments, subgraph_type=kind, seed=1, **options)(range(6))
        for kind in ("directional", subgraph_type)
    )


@pytest.mark.parametrize("disjoint", [False, True])
def test_bidirectional_adds_reverses_merges_and_sorts(disjoint):
    data = random_graph(20, 150)
    plain, batch = sampled_both_ways(data, "bidirectional", disjoint=disjoint)
    expected = set(pairs(plain.edge_index)) | set(pairs(plain.edge_index.flip(0)))
    assert pairs(batch.edge_index) == sorted(expected, key=lambda pair: pair[::-1])
    assert torch.equal(batch.n_id, plain.n_id)
    assert "num_sampled_nodes" not in batch
    assert "num_sampled_edges" not in batch
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    originals = pairs(data.edge_index[:, batch.e_id])
    for pair, nodes, original in zip(
        pairs(batch.edge_index), pairs(batch.n_id[batch.edge_index]), originals, strict=True
    ):
        assert original == (nodes if pair in pairs(plain.edge_index) else nodes[::-1])


def test_bidirectional_pairs_edge_types():
    with pytest.warns(UserWarning, match="leaves .* as sampled") as caught:
        plain, batch = sampled_both_ways(random_hetero(), "bidirectional", "paper")
    assert any("hosts" in str(each.message) for each in caught)
    for key, partner in ((WRITES, WRITTEN), (WRITTEN, WRITES), (CITES, CITES)):
        expected = set(pairs(plain[key].edge_index)) | set(pairs(plain[partner].edge_index.flip(0)))
        assert sorted(pairs(batch[key].edge_index)) == sorted(expected)
        assert set(batch[key].keys()) == {"edge_index"}
    assert torch.equal(batch[HOSTS].edge_attr, plain[HOSTS].edge_attr)


def test_bidirectional_uses_the_sole_opposite_type():
    data = HeteroData(a={"num_nodes": 2}, b={"num_nodes": 2})
    data["a", "buys", "b"].edge_index = torch.tensor([[1], [0]])
    data["b", "sold_to", "a"].edge_index = torch.tensor([[1], [0]])
    batch = NeighborLoader(data, [-1], "b", subgraph_type="bidirectional")([0])
    assert batch["sold_to"].edge_index.tolist() == [[0], [0]]


def test_induced_has_every_edge_among_the_sampled_nodes():
    data = random_hetero()
    plain, batch = sampled_both_ways(data, "induced", "paper")
    for key, store in data.edge_items():
        sources, targets = (batch[end].n_id for end in ends(key))
        assert torch.equal(sources, plain[key[0]].n_id)
        inside = torch.isin(store.edge_index[0], sources) & torch.isin(store.edge_index[1], targets)
        assert sorted(batch[key].e_id.tolist()) == inside.nonzero().flatten().tolist()
        rows = batch[key].edge_index
        assert torch.equal(
            torch.stack([sources[rows[0]], targets[rows[1]]]), store.edge_index[:, batch[key].e_id]
        )
        assert "num_sampled_edges" not in batch[key]


def test_induced_follows_weights():
    data = star(50, w=torch.eye(50)[17])
    batch = NeighborLoader(data, [3], [0], weight_attr="w", subgraph_type="induced")([0])
    assert batch.n_id.tolist() == [0, 18]


def test_induced_choice_of_one_in_two_is_fair():
    loader = NeighborLoader(star(2), [1], [0] * 400, subgraph_type="induced", num_workers=0)
    assert 150 < sum(int(batch.e_id) for batch in loader) < 250


@pytest.mark.parametrize("subgraph_type", ["induced", "bidirectional"])
def test_excluded_links_do_not_come_back(subgraph_type):
    data = random_graph(12, 150)
    options = {"subgraph_type": subgraph_type, "exclude_seed_edges": True, "batch_size": 10}
    for batch in LinkNeighborLoader(data, [-1, -1], **options):
        links = pairs(batch.edge_label_index) + pairs(batch.edge_label_index.flip(0))
        assert batch.num_edges > 0
        assert not set(links) & set(pairs(batch.edge_index))


def test_directed_false_warns_and_means_induced():
    with pytest.warns(UserWarning, match="directed=False is deprecated"):
        loader = NeighborLoader(random_graph(), [2], directed=False)
    assert loader.node_sampler.subgraph_type.value == "induced"


@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
def test_a_repeated_seed_receives_all_its_messages_and_sends_them_once(subgraph_type):
    def two_sums(seeds):
        loader = NeighborLoader(random_graph(), [-1, -1], seeds, subgraph_type=subgraph_type)
        batch = loader(range(len(seeds)))
        values, (sources, targets) = batch.y + 1, batch.edge_index
        for _ in range(2):
            values = torch.zeros_like(values).index_add(0, targets, values[sources])
        return values[: len(seeds)]

    assert torch.equal(two_sums([4, 9, 4, 4, 9]), two_sums([4, 9])[[0, 1, 0, 0, 1]])
