"""`salient.patch`, within one process."""

import copy
import pickle

import pytest
import torch
import torch_geometric.loader as pyg
import torch_geometric.sampler
from torch.testing import assert_close
from torch_geometric.loader import NeighborLoader as ImportedEarlier
from torch_geometric.nn import GraphSAGE, MessagePassing, SAGEConv, to_hetero

import salient
from salient.lazy.api import is_accelerated
from tests.support import assert_same_batches, random_graph, random_hetero


@pytest.fixture
def patch():
    with salient.patch() as applied:
        yield applied


class Doubling(pyg.NeighborLoader):
    def __init__(self, data, **options):
        self.factor = 2
        pyg.NeighborLoader.__init__(self, data, [-1], batch_size=20, **options)

    def filter_fn(self, out):
        batch = super().filter_fn(out)
        return batch.update({"x": batch.x * self.factor})


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = GraphSAGE(5, 8, 2)

    def encode(self, batch):
        return self.body(batch.x, batch.edge_index)


MAKE = {
    "NeighborLoader": lambda data: ImportedEarlier(data, [2]),
    "LinkNeighborLoader": lambda data: pyg.LinkNeighborLoader(data, [2], batch_size=99),
    "NeighborSampler": lambda data: pyg.NeighborSampler(data.edge_index, [2]),
    "GraphSAINTNodeSampler": lambda data: pyg.GraphSAINTNodeSampler(data, 5),
    "GraphSAINTEdgeSampler": lambda data: pyg.GraphSAINTEdgeSampler(data, 5),
    "GraphSAINTRandomWalkSampler": lambda data: pyg.GraphSAINTRandomWalkSampler(data, 5, 2),
    "ClusterLoader": lambda data: pyg.ClusterLoader(pyg.ClusterData(data, 3, log=False)),
    "HGTLoader": lambda data: pyg.HGTLoader(random_hetero(), [2], "paper"),
    "ShaDowKHopSampler": lambda data: pyg.ShaDowKHopSampler(data, 2, 2),
}


@pytest.mark.parametrize("name", MAKE)
def test_pygs_class_makes_ours(patch, name):
    loader = MAKE[name](random_graph())
    assert type(loader) is getattr(salient.loader, name)
    assert len(list(loader)) == len(loader) > 0
    assert f"loader.{name}" in repr(patch)
    assert "fell back" not in repr(patch)
    assert "Waiting for salient's loaders took" in repr(patch)


def test_pygs_sampler_makes_ours(patch):
    data = random_graph()
    loader = pyg.NodeLoader(data, torch_geometric.sampler.NeighborSampler(data, [-1]), batch_size=9)
    assert isinstance(loader.node_sampler, salient.NeighborSampler)
    assert isinstance(loader.node_sampler, torch_geometric.sampler.NeighborSampler)
    assert_same_batches(loader, salient.NeighborLoader(data, [-1], batch_size=9))


def test_a_subclass_keeps_its_methods_and_pickles(patch):
    data = random_graph()
    loader = Doubling(data)
    assert isinstance(loader, Doubling)
    assert isinstance(loader, salient.NeighborLoader)
    for made in (loader, pickle.loads(pickle.dumps(loader)), type(loader)(data)):
        assert all(torch.equal(batch.x, 2 * data.x[batch.n_id]) for batch in made)


@pytest.mark.filterwarnings("ignore:Using 'OwnSampler' without")
def test_what_is_not_covered_falls_back(patch):
    class OwnSampler(torch_geometric.sampler.NeighborSampler): ...

    class OwnClusters(pyg.ClusterLoader):
        def _collate(self, batch):
            return batch

    data = random_graph()
    assert hasattr(OwnSampler(data, [2]), "colptr")
    loader = OwnClusters(pyg.ClusterData(data, 3, log=False), batch_size=2)
    assert (type(loader), list(loader)) == (OwnClusters, [[0, 1], [2]])
    assert "fell back: OwnClusters overrides _collate" in repr(patch)
    assert "fell back: A subclass of PyG's sampler" in repr(patch)


def test_the_outermost_model_is_accelerated_from_its_first_call(patch):
    batch, model = salient.NeighborLoader(random_graph(600, 3000), [3, 3])([1, 2]), Encoder()
    out = model.encode(batch)[:2]
    assert [layer.computed_rows for layer in salient.explain(model).layers][-1] == 2
    assert is_accelerated(model)
    assert repr(patch).count("accelerated") == 1
    assert b"salient." not in pickle.dumps(model)
    patch.undo()
    assert_close(out, model.encode(batch)[:2])
    assert not any(map(is_accelerated, model.modules()))


def test_a_copy_is_accelerated_by_itself(patch):
    data, model = random_graph(), GraphSAGE(5, 8, 2)
    expected = model(data.x, data.edge_index)[:3]
    twin = copy.deepcopy(model)
    assert not is_accelerated(twin)
    assert_close(twin(data.x, data.edge_index)[:3], expected)
    assert is_accelerated(twin)


@pytest.mark.filterwarnings("ignore:There exist node types")
def test_to_hetero_is_accelerated_and_not_the_model_that_it_traces(patch):
    data, template = random_hetero(), GraphSAGE(3, 8, 2)
    data = data.edge_type_subgraph(data.edge_types[:2] + data.edge_types[-1:])
    model = to_hetero(template, data.metadata())
    model(data.x_dict, data.edge_index_dict)["paper"][:2]
    assert is_accelerated(model)
    assert not is_accelerated(template)


def test_small_calls_that_gain_nothing_run_plain(patch):
    data, conv = random_graph(), SAGEConv(5, 4)
    kinds = [type(conv(data.x, data.edge_index)) for _ in range(20)]
    assert kinds[1] is not torch.Tensor
    assert set(kinds[8:]) == {torch.Tensor}


def test_models_may_be_left_alone():
    data, model = random_graph(), GraphSAGE(5, 8, 2)
    with salient.patch(models=False):
        assert type(model(data.x, data.edge_index)) is torch.Tensor


def test_undoing_restores_pygs_classes():
    kinds = [MessagePassing, *(getattr(pyg, name) for name in salient.loader.__all__)]
    before = [dict(vars(kind)) for kind in kinds]
    salient.patch()
    salient.patch().undo()
    assert [dict(vars(kind)) for kind in kinds] == before
