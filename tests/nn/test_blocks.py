import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GATConv, HeteroConv, SAGEConv

from salient import LinkNeighborLoader, NeighborLoader, blocks
from tests.nn.graphs import FEATURES, awkward_graph


def shop():
    torch.manual_seed(0)
    data = HeteroData()
    counts = {"user": 40, "item": 25, "tag": 6}
    for name, count in counts.items():
        data[name].x = torch.randn(count, 5)
    for source, target in [("user", "item"), ("item", "user"), ("tag", "item"), ("item", "tag")]:
        ends = [torch.randint(counts[end], (70,)) for end in (source, target)]
        data[source, "to", target].edge_index = torch.stack(ends)
    data["user", "knows", "user"].edge_index = torch.randint(40, (2, 60))
    return data


def test_a_path_by_hand():
    path = Data(edge_index=torch.tensor([[1, 2, 3], [0, 1, 2]]), num_nodes=4)
    batch = NeighborLoader(path, [1, 1])([0])
    first, second = blocks(batch)
    assert (first.edge_index.tolist(), *first[1:]) == ([[1, 2], [0, 1]], (3, 2), slice(0, 2))
    assert (second.edge_index.tolist(), *second[1:]) == ([[1], [0]], (2, 1), slice(0, 1))
    assert second.edge_index.data_ptr() == batch.edge_index.data_ptr()


def test_pyg_layers_with_edge_attributes():
    data = awkward_graph()
    data.edge_attr = torch.randn(data.num_edges, 3)
    convs = [GATConv(FEATURES, FEATURES, edge_dim=3, add_self_loops=False) for _ in range(3)]
    batch = NeighborLoader(data, [4, 3, 2], seed=0)(range(20))
    x = whole = batch.x
    for conv, (edge_index, size, edge_slice) in zip(convs, blocks(batch), strict=True):
        x = conv((x, x[: size[1]]), edge_index, batch.edge_attr[edge_slice], size=size)
        whole = conv(whole, batch.edge_index, batch.edge_attr)
    assert_close(x, whole[:20])


@pytest.mark.parametrize("hops", [1, 3])
def test_hetero_layers_give_what_the_untrimmed_batch_gives(hops):
    data = shop()
    convs = [HeteroConv({key: SAGEConv(5, 5) for key in data.edge_types}) for _ in range(hops)]
    batch = NeighborLoader(data, [2] * hops, "user", seed=0)(range(4))
    x = whole = batch.x_dict
    for conv, (edge_index, size, edge_slice) in zip(convs, blocks(batch), strict=True):
        for key in data.edge_types:
            assert len(x[key[0]]) == size[key][0]
            assert torch.equal(edge_index[key], batch[key].edge_index[:, edge_slice[key]])
        x = conv({key: (x[key[0]], x[key[2]][: size[key][1]]) for key in size}, edge_index)
        whole = conv(whole, batch.edge_index_dict)
    assert_close(x["user"], whole["user"][:4])
    assert len(x["item"]) == 0


def test_seed_links_of_a_type_that_the_graph_lacks():
    data, links = shop(), torch.tensor([[0, 1], [2, 3]])
    loader = LinkNeighborLoader(data, [2, 2], edge_label_index=(("user", "likes", "tag"), links))
    last = blocks(loader([0, 1]))[-1]
    assert set(last.size) == set(data.edge_types)
    assert last.size["item", "to", "tag"][1] == 2


def test_what_is_not_a_directional_batch():
    data = awkward_graph()
    for bad in (data, shop(), NeighborLoader(data, [2], subgraph_type="bidirectional")([0])):
        with pytest.raises(ValueError, match="num_sampled_"):
            blocks(bad)
    with pytest.raises(TypeError, match="Data or HeteroData"):
        blocks(data.x)
    batch = NeighborLoader(data, [2])([7])
    batch.edge_index = batch.edge_index[:, 1:]
    with pytest.raises(ValueError, match="Has a transform"):
        blocks(batch)
