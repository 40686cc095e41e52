"""Every convolution layer of PyG's, accelerated, against itself."""

import inspect

import pytest
from torch_geometric import EdgeIndex, nn
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

import salient
from tests.lazy.pyg_layers import LAYERS, TwoLayers
from tests.lazy.support import (
    SEEDS,
    assert_same,
    first_batch,
    shuffled,
)

# docs/accelerate.md lists these.
SAVE_NO_WORK = {"GPSConv", "SAGEConv with an LSTM"}
TESTED_WITH_TYPES = {"HANConv", "HGTConv", "HeteroConv"}
# These need a library that the tests lack, build a graph of their own, or take no node features.
NOT_TESTED = {
    *("CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv", "SplineConv"),
    *("DynamicEdgeConv", "GravNetConv", "XConv", "MeshCNNConv", "PANConv", "DNAConv", "WLConv"),
}


def batch_for_any_layer(order="the loader's"):
    batch = first_batch() if order == "the loader's" else shuffled(first_batch())
    batch.node_type = batch.n_id % 2
    batch.sorted_edges = batch.edge_index[:, batch.edge_index[1].argsort(stable=True)]
    return batch


def saves_work(model):
    """Whether each layer left out some of its rows."""
    return all(layer.computed_rows < layer.total_rows for layer in salient.explain(model).layers)


def test_the_sweep_has_every_layer():
    layers = {kind.__name__ for kind in vars(nn.conv).values() if inspect.isclass(kind)}
    swept = {name.split()[0] for name in LAYERS} | TESTED_WITH_TYPES | NOT_TESTED
    assert layers - swept == {"MessagePassing"}


@pytest.mark.parametrize("order", ["the loader's", "shuffled"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_own_results(name, order):
    batch = batch_for_any_layer(order)
    fast = assert_same(TwoLayers(name), lambda model: model(batch)[:SEEDS])
    assert saves_work(fast) == (name not in SAVE_NO_WORK), salient.explain(fast)


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_own_results_on_a_gpu(name):
    batch = batch_for_any_layer().to("cuda")
    assert_same(TwoLayers(name), lambda model: model(batch)[:SEEDS], 2e-3, device="cuda")


def as_matrix(batch, form):
    edges, size = batch.edge_index.flip(0), batch.num_nodes
    if form == "SparseTensor":
        from torch_sparse import SparseTensor

        return SparseTensor.from_edge_index(edges, batch.edge_weight, (size, size))
    convert = to_torch_csr_tensor if form == "csr" else to_torch_coo_tensor
    return convert(edges, batch.edge_weight, size)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize("form", ["csr", "coo", "SparseTensor", "EdgeIndex"])
@pytest.mark.parametrize(
    "name", ["SAGEConv", "GCNConv", "GINConv", "GATConv", "APPNP", "EdgeConv", "AGNNConv"]
)
def test_other_forms_of_edges(name, form):
    if form == "SparseTensor" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse: run `make test-peer`")
    batch = batch_for_any_layer()
    if form == "EdgeIndex":
        size = (batch.num_nodes,) * 2
        batch.edge_index = EdgeIndex(batch.edge_index, sparse_size=size, sort_order="col")
    else:
        batch.edge_index = as_matrix(batch, form)
    fast = assert_same(TwoLayers(name), lambda model: model(batch)[:SEEDS])
    assert saves_work(fast), salient.explain(fast)
