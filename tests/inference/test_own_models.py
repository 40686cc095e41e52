"""Inference gives the outputs that a user's model gives on the whole graph."""

import numpy as np
import pytest
import torch
from torch.nn import Linear, Module, ModuleList
from torch.testing import assert_close
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce

import salient
from salient import infer
from salient.inference.calling import Inputs
from salient.inference.job import Job
from salient.inference.structure import Probe, Reach
from salient.lazy.evaluation import EvaluationPlan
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
    run, fill = EvaluationPlan.run, Job.fill

    def note_sizes(plan, *given):
        sizes = (step.rows.count * node.sample.shape[1:].numel() for node, _, step in plan.steps)
        largest.append(max(sizes, default=0))
        return run(plan, *given)

    def note_table(*given, **options):
        tables.append((table := fill(*given, **options)).shape)
        return table

    del data.edge_weight, data.edge_attr
    expected = model(data.x, data.edge_index)
    monkeypatch.setattr(EvaluationPlan, "run", note_sizes)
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


class WithTable(Module):
    """It was written for the whole graph."""

    def __init__(self, rows_of):
        super().__init__()
        self.table, self.conv, self.rows_of = torch.nn.Embedding(300, W), nn.SAGEConv(W, 3), rows_of

    def forward(self, h, edge_index):
        return self.conv(h + self.rows_of(self.table, len(h)), edge_index)


class OnlyATable(WithTable):
    def forward(self, x, edge_index):
        return self.conv(self.table.weight, edge_index)


BEYOND_A_SAMPLE = {
    "outgoing degrees": lambda: nn.ChebConv(W, 3, K=3),
    "against the edges": lambda: nn.GraphSAGE(W, W, 2, flow="target_to_source"),
    "both directions": lambda: nn.DirGNNConv(nn.SAGEConv(W, 3)),
    "a norm over the graph": lambda: nn.GraphSAGE(W, W, 2, norm="layer_norm"),
    "a whole table": lambda: WithTable(lambda table, count: table.weight),
    "only a table": lambda: OnlyATable(None),
    "hops that are not understood": lambda: nn.GatedGraphConv(W, 3, aggr="median"),
    "rows by their place": lambda: WithTable(lambda table, count: table(torch.arange(count))),
}


@pytest.mark.parametrize("name", BEYOND_A_SAMPLE)
def test_by_default_a_model_that_needs_more_than_a_sample_gets_the_whole_graph(name):
    model, data = BEYOND_A_SAMPLE[name]().eval(), sparse_graph()
    del data.edge_weight, data.edge_attr
    expected = model(data.x, data.edge_index)[[9, 2, 250]]
    assert_near(infer(model, data, None, [9, 2, 250]), expected)


@pytest.mark.parametrize("name", MODELS)
def test_by_default_any_other_model_is_sampled(name):
    passes = set()
    infer(MODELS[name][0](), sparse_graph(), progress=lambda name, *_: passes.add(name))
    assert passes == {"Nodes"}


@every_way
def test_a_model_that_takes_the_batch_may_give_a_row_for_each_node(exact):
    class Introductory(nn.GCN):
        def forward(self, data):
            return super().forward(data.x, data.edge_index)

    model, data = Introductory(W, W, 2, 3), sparse_graph()
    assert_near(infer(model, data, exact=exact, batch_size=8), model(data))


@every_way
def test_the_rows_of_another_node_type_are_refused(exact):
    class Papers(Module):
        def forward(self, x_dict, edge_index_dict):
            return x_dict["paper"]

    with pytest.raises(ValueError, match="one row for each"):
        infer(Papers(), typed_graph(), None, "author", exact=exact)


def test_parameters_whose_names_say_nothing_are_refused():
    class Vague(Module):
        def forward(self, feats, edges): ...

    with pytest.raises(ValueError, match="takes feats, edges, which does not say what to pass"):
        infer(Vague(), sparse_graph())


def test_a_node_without_edges_does_not_hide_the_need_for_degrees():
    model, graph = nn.GCN(W, W, 2).eval(), salient.Graph.from_pyg(sparse_graph())
    probe = Probe(model, Inputs.of(model, graph), graph, None, np.array([299]), None)
    assert probe.structure().reach == Reach(features=2, edges=3)


def test_degrees_are_found_to_matter_for_a_distant_edge_type():
    data, ring = HeteroData(), torch.arange(40)
    for key in "abcd":
        data[key].x = torch.randn(40, W)
    for source, target in ("ba", "cb", "dc", "dd"):
        data[source, "to", target].edge_index = torch.stack([ring.roll(1), ring])

    class Typed(Module):
        def __init__(self):
            super().__init__()
            kinds = {key: nn.GCNConv if key[2] == "d" else nn.SAGEConv for key in data.edge_types}
            self.conv = nn.HeteroConv({key: kind(W, W) for key, kind in kinds.items()})

        def forward(self, x_dict, edge_index_dict):
            for _ in range(4):
                x_dict = self.conv(x_dict, edge_index_dict)
            return x_dict

    model, graph = Typed().eval(), salient.Graph.from_pyg(data)
    probe = Probe(model, Inputs.of(model, graph), graph, "a", np.array([0]), None)
    assert probe.structure().reach == Reach(features=4, edges=5)


@every_way
def test_a_skip_after_the_last_layer_does_not_hide_the_embeddings(exact):
    class Skipping(Stack):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) + self.skip(x)

    model, data = Skipping(2), sparse_graph()
    model.skip = Linear(W, W)
    model(data.x, data.edge_index)
    hidden = model.hidden
    assert_near(infer(model, data, exact=exact, embeddings=True), hidden)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@every_way
@pytest.mark.parametrize("kind", [nn.GCNConv, nn.SAGEConv])
def test_the_values_of_an_adjacency_matrix_reach_the_model(kind, exact):
    class OnMatrix(Stack):
        def forward(self, x, adj_t):
            return self.convs[1](self.convs[0](x, adj_t).relu(), adj_t)

    graph, model = sparse_graph(), OnMatrix(2, kind)
    edges, weights = coalesce(graph.edge_index, graph.edge_weight)
    data = ToSparseTensor()(Data(x=graph.x, edge_index=edges, edge_weight=weights))
    assert_near(infer(model, data, exact=exact, batch_size=64), model(data.x, data.adj_t))
