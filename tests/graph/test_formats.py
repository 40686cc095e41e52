"""Adjacency matrices, `EdgeIndex` and stores."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SAGEConv

from salient import Graph, LinkNeighborLoader, NeighborLoader
from tests.stores import as_stores
from tests.support import CITES, WRITES, assert_same_batches, random_graph, random_hetero

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def sparse(dense, layout, request):
    if layout != "torch-sparse":
        return dense.to_sparse(layout=layout)
    request.getfixturevalue("peer")
    from torch_sparse import SparseTensor

    return SparseTensor.from_dense(dense)


def stored_values(matrix):
    if not isinstance(matrix, torch.Tensor):
        return matrix.storage.value()
    return matrix._values() if matrix.is_sparse else matrix.values()


layouts = pytest.mark.parametrize(
    "layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo, "torch-sparse"], ids=str
)


@layouts
@pytest.mark.parametrize("name", ["adj_t", "adj"])
def test_a_matrix_gives_a_matrix_aligned_with_the_edge_attributes(name, layout, request):
    dense = torch.rand(30, 20) * (torch.rand(30, 20) < 0.3)  # A row per source.
    matrix = sparse(dense.T if name == "adj_t" else dense, layout, request)
    data = HeteroData(a={"num_nodes": 30}, b={"num_nodes": 20})
    data["a", "b"].update({name: matrix, "edge_attr": -stored_values(matrix)})
    batch = NeighborLoader(data, [-1], "b")([7, 2, 11])
    store = batch["a", "b"]
    expected = dense[batch["a"].n_id][:, batch["b"].n_id]
    assert type(store[name]) is type(matrix)
    assert getattr(store[name], "layout", None) == getattr(matrix, "layout", None)
    assert torch.equal(store[name].to_dense(), expected.T if name == "adj_t" else expected)
    assert torch.equal(stored_values(store[name]), stored_values(matrix)[store.e_id])
    assert torch.equal(store.edge_attr, -stored_values(store[name]))
    assert "edge_index" not in store


@layouts
def test_a_layer_gives_the_same_on_adj_t(layout, request):
    data = random_graph().coalesce()
    dense = torch.zeros(60, 60).index_put((data.edge_index[1], data.edge_index[0]), torch.ones(()))
    batch = NeighborLoader(Data(x=data.x, adj_t=sparse(dense, layout, request)), [-1, -1])([4, 9])
    conv = SAGEConv(5, 3, aggr="sum")
    adj_t = batch.adj_t if layout == "torch-sparse" else batch.adj_t.to_sparse_coo().to_sparse_csr()
    torch.testing.assert_close(conv(batch.x, adj_t)[:2], conv(data.x, data.edge_index)[[4, 9]])


def test_adj_t_need_not_be_sorted_by_time():
    adj_t = torch.tensor([[0.0, 1, 2, 3], *[[0.0] * 4] * 3]).to_sparse_csr()
    data = Data(adj_t=adj_t, time=torch.tensor([5, 9, 1, 4]), num_nodes=4)
    assert NeighborLoader(data, [-1], time_attr="time")([0]).n_id.tolist() == [0, 2, 3]
    assert Graph.from_pyg(data).edge_weight.tolist() == [1, 2, 3]


def test_edge_index_class_comes_back_plain():
    data = random_graph()
    wrapped = data.clone().update({"edge_index": EdgeIndex(data.edge_index)})
    batches = [list(NeighborLoader(each, [2], batch_size=9, seed=0)) for each in (wrapped, data)]
    assert type(batches[0][0].edge_index) is torch.Tensor
    assert_same_batches(*batches)


@pytest.mark.parametrize("nodes", ["paper", ("paper", None)], ids=str)
def test_stores_fetch_once_per_batch(nodes):
    class Custom(HeteroData):
        pass

    data = random_hetero()
    stores = as_stores(data)
    batches = list(NeighborLoader(stores, [3, 3], nodes, batch_size=16, custom_cls=Custom))
    assert stores[0].requests == len(batches) == 3
    for batch in batches:
        assert type(batch) is Custom
        assert torch.equal(batch["author"].x, data["author"].x[batch["author"].n_id])
        assert batch["venue"].num_nodes == len(batch["venue"].n_id)
        edges = batch["paper"].n_id[batch[CITES].edge_index]
        assert torch.equal(edges, data[CITES].edge_index[:, batch[CITES].e_id])


@pytest.mark.parametrize("edge_type", [None, WRITES], ids=str)
def test_stores_take_edge_times_in_any_order(edge_type):
    data = random_hetero() if edge_type else random_graph()
    original = data[edge_type] if edge_type else data
    options = {"edge_label_time": original.edge_time, "time_attr": "edge_time"}
    batch = LinkNeighborLoader(as_stores(data, ("x", "edge_time")), [-1], edge_type, **options)([5])
    store = batch[edge_type] if edge_type else batch
    assert "edge_time" not in store
    assert original.edge_time[store.e_id].max() == original.edge_time[5]


def test_a_store_with_bad_edges_is_refused():
    features, edges = as_stores(random_graph())
    edges.put_edge_index(
        (torch.tensor([1, 2]), torch.tensor([0, 5, 2])), None, "csc", size=(60, 60)
    )
    with pytest.raises(ValueError, match="colptr must rise"):
        NeighborLoader((features, edges), [1], [0])


def test_a_write_to_the_tensor_within_an_edge_index_is_noticed():
    raw = torch.tensor([[1], [0]])
    data = Data(edge_index=EdgeIndex(raw), num_nodes=3)
    before = NeighborLoader(data, [-1])
    raw[0, 0] = 2
    assert (before([0]).n_id[1], NeighborLoader(data, [-1])([0]).n_id[1]) == (1, 2)


def test_a_node_type_may_have_an_attribute_named_like_the_weights():
    data = random_hetero()
    expected = NeighborLoader(data, [2], "paper", weight_attr="edge_weight", seed=0)(range(9))
    data["author"].edge_weight = torch.ones(25)
    batch = NeighborLoader(data, [2], "paper", weight_attr="edge_weight", seed=0)(range(9))
    assert torch.equal(batch[WRITES].e_id, expected[WRITES].e_id)
