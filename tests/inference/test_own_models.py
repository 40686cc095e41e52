"""Inference gives the outputs that a user's model gives on the whole graph."""

import pytest
import torch
from torch.nn import Linear, Module, ModuleList
from torch.testing import assert_close
from torch_geometric import nn
from torch_geometric.data import Data

import salient
from salient import infer
from salient.inference.job import Job
from salient.lazy.evaluation import Plan
from tests.lazy.pyg_layers import LAYERS, TwoLayers
from tests.lazy.support import WIDTH, random_graph, typed_graph
from tests.training.runs import cli
from tests.training.user_models import Hetero

W = WIDTH
every_way = pytest.mark.parametrize("exact", [False, True], ids=["sampled", "exact"])


def assert_near(actual, expected):
    assert_close(actual, expected.detach(), atol=2e-4, rtol=2e-4)


def sparse_graph():
    """No node has more than 20 sources, so the default fanout takes them all."""
    data = random_graph(300, 700)
    data.y = torch.arange(300) % 3
    # Which of a node's several self-loops gives GCN its weight is left to chance on a GPU.
    data.edge_weight[data.edge_index[0] == data.edge_index[1]] = 0.7
    return data


class Stack(Module):
    def __init__(self, layers, kind=nn.GraphConv):
        super().__init__()
        self.convs = ModuleList(kind(W, W) for _ in range(layers))

    def forward(self, x, edge_index, y=None, *, edge_weight=None):
        assert y is None
        self.edges = edge_index.size(1)
        for conv in self.convs:
            self.hidden = x
            x = conv(x, edge_index, edge_weight).tanh()
        return x


class WithHead(Module):
    """It takes the batch, and has an embedding, skips, and steps that cannot be deferred."""

    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(300, W, sparse=True), Linear(W, 3)
        self.convs = ModuleList([nn.GCNConv(W, W), nn.SAGEConv(W, W), nn.GATConv(W, W)])

    def forward(self, batch):
        x = batch.x.relu_() + self.table(batch.n_id)
        for conv in self.convs:
            x = x + conv(torch.fft.fft(x).real, batch.edge_index).tanh()
        self.hidden = x[: batch.batch_size]
        return self.head(self.hidden)


MODELS = {
    "four layers": (lambda: Stack(4), ["edge_weight"]),
    "degrees": (lambda: nn.GCN(W, 24, 2, 3), ["edge_weight"]),
    "edge features": (lambda: nn.GAT(W, W, 2, edge_dim=3, heads=2), ["edge_attr"]),
    "batch norm and jumps": (lambda: nn.GraphSAGE(W, 40, 3, 3, norm="batch_norm", jk="cat"), []),
    "several hops in a layer": (lambda: nn.SGConv(W, 3, K=4), ["edge_weight"]),
    "relations": (lambda: nn.RGCNConv(W, 3, 3), ["edge_type"]),
}


@every_way
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gets_what_it_names_and_as_many_hops_as_it_looks(name, exact):
    (make, names), data = MODELS[name], sparse_graph()
    model = make().eval()
    expected = model(data.x, data.edge_index, **{name: data[name] for name in names})
    assert_near(infer(model, data, exact=exact, batch_size=8), expected)
    assert_near(infer(model, data, None, [9, 2, 9, 250], exact=exact), expected[[9, 2, 9, 250]])
    assert not any("_salient_entry" in vars(module) for module in model.modules())


@pytest.mark.parametrize("name", LAYERS)
def test_exact_inference_of_every_pyg_layer(name):
    class Whole(TwoLayers):
        def forward(self, batch):
            batch.node_type = batch.n_id % 2
            batch.sorted_edges = batch.edge_index[:, batch.edge_index[1].argsort(stable=True)]
            return super().forward(batch)[: batch.batch_size]

    data, model = sparse_graph(), Whole(name).eval()
    expected = model(Data(**data.to_dict(), n_id=torch.arange(300), batch_size=300))
    assert_near(infer(model, data, exact=True, batch_size=16), expected)


@every_way
def test_a_model_that_takes_the_batch(exact):
    model, data = WithHead().eval(), sparse_graph()
    expected = model(Data(**data.clone().to_dict(), n_id=torch.arange(300), batch_size=300))
    hidden = model.hidden
    assert_near(infer(model, data, exact=exact, batch_size=16), expected)
    assert_near(infer(model, data, exact=exact, embeddings=True, batch_size=16), hidden)
    assert torch.equal(data.x, sparse_graph().x)


@every_way
@pytest.mark.parametrize("kind", [nn.GraphConv, nn.GCNConv])
def test_embeddings_are_the_last_layers_input(exact, kind):
    model, data = Stack(3, kind), sparse_graph()
    model(data.x, data.edge_index, edge_weight=data.edge_weight)
    hidden = model.hidden
    assert_near(infer(model, data, exact=exact, embeddings=True, batch_size=8), hidden)
    with pytest.raises(ValueError, match="no hidden state"):
        infer(Stack(1, kind), data, exact=exact, embeddings=True)


def test_a_given_fanout_holds_and_gains_only_the_hop_for_degrees():
    ring = torch.arange(50)
    data = Data(x=torch.randn(50, W), edge_index=torch.stack([ring.roll(1), ring]))
    for kind, fanout, edges in [
        (nn.GraphConv, [1, 1], 2),
        (nn.GraphConv, None, 2),
        (nn.GCNConv, [1, 1], 3),
        (nn.GCNConv, [1], 1),
        (nn.GCNConv, [1] * 5, 5),
    ]:
        infer(model := Stack(2, kind), data, fanout, [0])
        assert model.edges == edges


def test_a_layer_that_is_not_understood_still_counts_as_a_hop():
    class Sorted(Stack):
        def forward(self, x, edge_index):
            self.edges = edge_index.size(1)
            for conv in self.convs:
                x = conv(x, edge_index)
            return x

    ring = torch.arange(50)
    data = Data(x=torch.randn(50, W), edge_index=torch.stack([ring.roll(1), ring]))
    model = Sorted(4, lambda *widths: nn.SAGEConv(*widths, "median"))
    assert_near(infer(model, data, None, [0]), model(data.x, data.edge_index)[:1])


@every_way
def test_cached_edges_are_left_out_of_it_and_kept(exact):
    model, data = nn.GCN(W, W, 2, cached=True), sparse_graph()
    expected = model(data.x, data.edge_index, data.edge_weight)
    cached = model.convs[0]._cached_edge_index
    assert_near(infer(model, data, exact=exact, batch_size=8), expected)
    assert model.convs[0].cached
    assert model.convs[0]._cached_edge_index is cached


@every_way
@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GAT])
def test_a_model_with_types(exact, kind):
    data, options = typed_graph(), {"add_self_loops": False} if kind is nn.GAT else {}
    model = nn.to_hetero(kind(W, 12, 2, 3, **options), data.metadata())
    first = nn.to_hetero(kind(W, 12, 1, **options), data.metadata())
    first.load_state_dict(model.state_dict(), strict=False)
    expected, hidden = (a(data.x_dict, data.edge_index_dict)["author"] for a in (model, first))
    assert_near(infer(model, data, None, "author", exact=exact, batch_size=64), expected)
    assert_near(infer(model, data, None, "author", exact=exact, embeddings=True), hidden.relu())


def test_a_model_made_of_blocks_needs_no_forward_layer():
    data = typed_graph()
    model = Hetero(dict.fromkeys(data.node_types, W), W, 2, 3, 0.0, data.metadata())
    expected = infer(model, data, [-1, -1], "paper")
    assert_near(infer(model, data, None, "paper"), expected)
    assert_near(infer(model, data, None, "paper", exact=True, batch_size=32), expected)


@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GCN, nn.GAT, nn.EdgeCNN])
def test_exact_inference_holds_a_few_tables_and_one_batch_of_edges(kind, monkeypatch, tmp_path):
    data, model, largest, tables = random_graph(600, 30_000), kind(W, 64, 3, 3), [], []
    run, fill = Plan.run, Job.fill

    def note_sizes(plan, *given):
        sizes = (step.rows.count * node.sample.shape[1:].numel() for node, _, step in plan.steps)
        largest.append(max(sizes, default=0))
        return run(plan, *given)

    def note_table(*given, **options):
        tables.append((table := fill(*given, **options)).shape)
        return table

    del data.edge_weight, data.edge_attr
    expected = model(data.x, data.edge_index)
    monkeypatch.setattr(Plan, "run", note_sizes)
    monkeypatch.setattr(Job, "fill", note_table)
    assert_near(infer(model, data, exact=True, batch_size=4, spill=tmp_path), expected)
    assert max(largest) <= 4 * 2**15
    assert all(len(shape) == 1 or shape[0] == 600 for shape in tables)
    assert tables.count((600, 64)) in (1, 2)


@every_way
@pytest.mark.parametrize("options", [["--dtype", "float16", "--reorder"], ["--compress", "zstd"]])
def test_stored_features(exact, options, tmp_path):
    class Casting(nn.GCN):
        def forward(self, x, edge_index, edge_weight):
            return super().forward(x.float(), edge_index, edge_weight)

    salient.save(data := sparse_graph(), tmp_path / "plain")
    cli("convert", tmp_path / "plain", tmp_path / "encoded", *options)
    graph, model = salient.load(tmp_path / "encoded"), Casting(W, W, 2)
    assert_near(
        infer(model, graph, exact=exact), model(graph.x[:], data.edge_index, data.edge_weight)
    )


@pytest.mark.gpu
@every_way
@pytest.mark.parametrize("stays", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_on_a_gpu(name, exact, stays, monkeypatch):
    (make, names), data = MODELS[name], sparse_graph()
    model = make().eval()
    expected = model(data.x, data.edge_index, **{name: data[name] for name in names})
    monkeypatch.setattr(Job, "_fits_on_device", lambda *_: stays)
    assert_close(
        infer(model.cuda(), data, exact=exact, batch_size=100), expected, atol=2e-3, rtol=2e-3
    )


def test_an_input_that_the_graph_lacks_or_a_label_is_refused():
    class Needy(Module):
        def forward(self, x, edge_index, edge_time): ...

    class Peeking(Module):
        def forward(self, x, y, edge_index): ...

    with pytest.raises(ValueError, match=r"Needy\.forward takes edge_time, but the graph has no"):
        infer(Needy(), sparse_graph())
    with pytest.raises(ValueError, match="would show it the labels"):
        infer(Peeking(), sparse_graph())
