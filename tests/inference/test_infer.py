import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import salient
from salient import infer
from salient.inference.feeding import source_for
from salient.inference.job import Job
from tests.nn.graphs import MODELS, NUM_NODES, awkward_graph, make_model, reference_forward
from tests.support import random_hetero, star
from tests.training.user_models import PygLayers, Transposing

every_model = pytest.mark.parametrize("name", MODELS)
every_way = pytest.mark.parametrize(
    "way", [{"exact": True}, {"num_neighbors": [-1, -1, -1]}], ids=["exact", "sampled"]
)


def assert_near(actual, expected):
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def whole_graph(model, data):
    return reference_forward(model.eval(), data.x, data.edge_index).detach()


@every_model
@every_way
@pytest.mark.parametrize("batch_size", [7, 1024])
def test_equals_a_whole_graph_forward_pass(name, way, batch_size):
    model, data = make_model(name, dropout=0.5), awkward_graph()
    assert_near(infer(model, data, batch_size=batch_size, **way), whole_graph(model, data))


@every_model
@pytest.mark.parametrize("nodes", [[119, 3, 7], [3, 9, 3, 0, 3], torch.arange(NUM_NODES) % 5 == 0])
def test_rows_follow_input_nodes(name, nodes):
    model, data = make_model(name), awkward_graph()
    assert_near(infer(model, data, None, nodes, exact=True), whole_graph(model, data)[nodes])


@every_model
@every_way
def test_spilled_layers_are_mapped_and_leave_no_files(name, way, tmp_path):
    model, data = make_model(name), awkward_graph()
    salient.save(data, tmp_path / "store")
    out = infer(model, salient.load(tmp_path / "store"), spill=tmp_path / "spill", **way)
    assert_near(out, whole_graph(model, data))
    assert not list((tmp_path / "spill").iterdir())
    if (maps := Path("/proc/self/maps")).exists():
        assert maps.read_text().count(str(tmp_path / "spill")) == 1  # The result, and no layer.


@every_way
def test_embeddings_are_the_last_hidden_state(way):
    model, data = make_model("GraphSAGE"), awkward_graph()
    twin = GraphSAGE(6, 8, 2)
    twin.load_state_dict(model.state_dict(), strict=False)
    assert_near(infer(model, data, embeddings=True, **way), twin(data.x, data.edge_index).relu())
    model = make_model("GIN").eval()
    assert_near(model.head(infer(model, data, embeddings=True, **way)), whole_graph(model, data))


@every_way
def test_a_users_own_layers(way):
    model, data = PygLayers(6, 8, 3, 4, 0.0), awkward_graph()
    ours = salient.nn.GraphSAGE(6, 8, 3, 4)
    ours.load_state_dict(model.state_dict())
    assert_near(infer(model, data, **way), whole_graph(ours, data))


@every_model
@every_way
def test_half_features_under_autocast(name, way):
    model, data = make_model(name), awkward_graph()
    expected = whole_graph(model, data)
    with torch.autocast("cpu", torch.bfloat16):
        out = infer(model, data.update({"x": data.x.half()}), **way)
    assert_close(out.float(), expected, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("name", ["GraphSAGE", "GIN", "SAGERI"])
def test_a_layer_that_narrows_multiplies_first(name):
    model, data, passes = MODELS[name](40, 8, 2, 3), awkward_graph(), []
    data.x = torch.randn(NUM_NODES, 40)
    for nodes in (None, [0]):  # For one node's edges, a pass over all nodes does not pay.
        out = infer(model, data, None, nodes, exact=True, progress=lambda *of: passes.append(of[0]))
        assert_near(out, whole_graph(model, data)[nodes or slice(None)])
    assert passes.count("Narrowing for layer 1") == 2
    assert passes.count("Narrowing for layer 2") == (name == "GraphSAGE")


@every_model
def test_layers_stay_on_the_device(device, name, monkeypatch):
    model, data = make_model(name), awkward_graph()
    expected, sizes = whole_graph(model, data), []
    monkeypatch.setattr(Job, "_fits_on_device", lambda _, size: sizes.append(size) or True)
    out = infer(model.to(device), data, exact=True, batch_size=50)
    assert sizes[0] == NUM_NODES * 8 * 4
    assert out.is_cpu
    assert_near(out, expected)


@every_model
def test_the_last_hop_is_aggregated_unless_a_hook_would_see_it(name, monkeypatch):
    made, model = [], make_model(name)

    def source(*arguments):
        made.append((batches := source_for(*arguments)).device.aggregate)
        return batches

    monkeypatch.setattr("salient.inference.sampled.source_for", source)
    aggregated = infer(model, awkward_graph(), [3, 3, 3], seed=0)
    model.register_forward_pre_hook(lambda *_: None)
    assert torch.equal(infer(model, awkward_graph(), [3, 3, 3], seed=0), aggregated)
    assert made == [{"GAT": None, "GIN": "sum"}.get(name, "mean"), None]


class Recorded(salient.nn.GraphSAGE):
    def forward_layer(self, depth, x, block):
        self.blocks.append(block)
        return super().forward_layer(depth, x, block)


def test_the_default_fanout_is_20_and_a_seed_repeats_it():
    model, data = Recorded(2, 4, 1), star(50, x=torch.randn(51, 2))
    model.blocks = []
    first, again, other = (infer(model, data, input_nodes=[0], seed=seed) for seed in (1, 1, 2))
    assert [block.edge_index.size(1) for block in model.blocks] == [20] * 3
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_exact_batches_are_bounded_by_their_edges():
    edges = torch.cartesian_prod(torch.arange(200), torch.arange(200)).T
    model = Recorded(2, 4, 1)
    model.blocks = []
    infer(model, Data(x=torch.randn(200, 2), edge_index=edges), exact=True, batch_size=16)
    assert sum(block.size[1] for block in model.blocks) == 200
    assert 16 * 32 < max(block.edge_index.size(1) for block in model.blocks) <= 16 * 64


def test_a_hub_beyond_that_bound_gets_a_batch_to_itself():
    model, data = make_model("GraphSAGE", 1), star(70, x=torch.randn(71, 6))
    assert_near(infer(model, data, exact=True, batch_size=1), whole_graph(model, data))


def test_a_model_that_reuses_its_outputs_memory():
    class Reusing(torch.nn.Module):
        out = torch.empty(4, 6)

        def forward(self, batch):
            return self.out.copy_(batch.x[:4])

    data = awkward_graph()
    assert torch.equal(infer(Reusing(), data, [1], batch_size=4, num_workers=0), data.x)


def test_a_heterogeneous_graph():
    class Features(torch.nn.Module):
        def forward(self, batch):
            return batch["author"].x[: batch["author"].batch_size]

    data = random_hetero()
    assert_close(infer(Features(), data, [2], "author", batch_size=4), data["author"].x)
    assert_close(infer(Features(), data, input_nodes="author", exact=True), data["author"].x)
    with pytest.raises(ValueError, match="forward_layer needs a homogeneous"):
        infer(PygLayers(6, 8, 3, 4, 0.0), data, input_nodes="author", exact=True)


@every_way
def test_the_model_and_the_data_are_left_as_they_were(way):
    model, data, heard = make_model("SAGERI"), awkward_graph(), []
    model.norms[0].eval()
    state = {key: value.clone() for key, value in model.state_dict().items()}
    out = infer(model, data, batch_size=50, progress=lambda *news: heard.append(news), **way)
    assert not out.requires_grad
    assert [norm.training for norm in model.norms] == [False, True, True]
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(data.x, awkward_graph().x)
    assert [news[1:] for news in heard[-3:]] == [(50, 120), (100, 120), (120, 120)]


@every_way
def test_an_error_in_mid_pass_leaves_no_threads(way):
    def interrupt(name, done, total):
        if done > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        infer(make_model("GIN"), awkward_graph(), batch_size=4, progress=interrupt, **way)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("salient")]


def test_too_little_memory_or_disk(tmp_path, monkeypatch):
    model, data = make_model("GraphSAGE"), awkward_graph()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match=r"needs 3\.84 KB, but .* has 1 KB free"):
        infer(model, data, exact=True, spill=tmp_path)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("salient._system.memory_share", lambda: 1000)
    with pytest.raises(MemoryError, match="Name a folder as spill"):
        infer(model, data, exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exact": True, "num_neighbors": [5, 5, 5]}, "leave num_neighbors out"),
        ({"exact": True, "input_nodes": [120]}, "input_nodes holds 120"),
        ({"input_nodes": []}, "holds no nodes"),
        ({"num_neighbors": [5]}, "3 layers, but the batch has 1 hops"),
        ({"num_neighbors": [5], "embeddings": True}, "an entry per layer"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"shard": True}, "needs a process group"),
        ({"spill": 3}, "spill must be a folder's path"),
        ({"model": "net"}, "must be a torch.nn.Module"),
        ({"model": Transposing(6, 8, 3), "input_nodes": [7]}, "one row for each of the"),
        ({"model": salient.nn.GraphSAGE(6, 8, 1), "embeddings": True}, "no hidden state"),
        ({"model": salient.nn.GraphSAGE(5, 8, 1), "exact": True}, "x with 5 columns"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(**{"model": make_model("GraphSAGE"), "data": awkward_graph()} | options)
