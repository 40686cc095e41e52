"""The kinds of model that people write, and the tools that they use them with."""

import copy
import gc
import inspect
import pickle
import threading
import weakref

import pytest
import torch
from torch.nn import Embedding, Linear, Module, ModuleList, ReLU
from torch.testing import assert_close
from torch_geometric import nn

import salient
from salient import LinkNeighborLoader
from tests.lazy.support import (
    SEEDS,
    WIDTH,
    assert_same,
    computed_rows,
    first_batch,
    on_seeds,
    random_graph,
    rows_by_layer,
    shuffled,
    twins,
    typed_graph,
)
from tests.training.ranks import run_ranks

W = WIDTH


@pytest.fixture(scope="module")
def batch():
    return first_batch()


def fused_in(model, layer):
    return salient.explain(model).layers[layer].fused


def sequential():
    steps = [
        (nn.GCNConv(W, W), "x, edges -> x"),
        ReLU(inplace=True),
        (nn.SAGEConv(W, W), "x, edges -> x"),
    ]
    return nn.Sequential("x, edges", [*steps, ReLU(), (nn.GATConv(W, 3), "x, edges -> x")])


MODELS = {
    "GraphSAGE": lambda: nn.GraphSAGE(W, 16, 3, 4),
    "GCN": lambda: nn.GCN(W, 16, 3, 4),
    "GAT": lambda: nn.GAT(W, 16, 3, 4, heads=4),
    "GIN": lambda: nn.GIN(W, 16, 3, 4),
    "jumping knowledge": lambda: nn.GraphSAGE(W, 16, 3, 4, jk="lstm"),
    "Sequential": sequential,
}


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_computes_only_what_the_seeds_need(batch, name):
    for given in (batch, shuffled(batch)):
        assert computed_rows(assert_same(MODELS[name](), on_seeds(given))) == rows_by_layer(batch)


@pytest.mark.parametrize(
    ("kind", "fused"),
    [
        (nn.GraphSAGE, {"ReLU", "dropout", "mean", "2 linear maps into one result"}),
        (nn.GIN, {"ReLU", "dropout", "sum"}),
        (nn.GCN, {"ReLU", "dropout", "weighted sum", "aggregating before the linear map"}),
        (
            nn.GAT,
            {"attention scores", "sum with learned weights", "aggregating before the linear map"},
        ),
    ],
)
def test_explain_names_what_was_fused(batch, kind, fused):
    model = salient.accelerate(kind(W, 64, 3, 4, dropout=0.5))
    on_seeds(batch)(model)
    assert set(fused_in(model, 1)) == fused
    assert f"{rows_by_layer(batch)[1]} of {batch.num_nodes}" in str(salient.explain(model))


def test_it_is_the_same_module():
    model = nn.GCN(W, 16, 2)
    weights, signature = model.state_dict(keep_vars=True), inspect.signature(model.forward)
    assert salient.accelerate(model) is model
    assert type(model) is nn.GCN
    assert inspect.signature(model.forward) == signature
    now = model.state_dict(keep_vars=True)
    assert [(name, id(a)) for name, a in now.items()] == [(n, id(a)) for n, a in weights.items()]
    gc.disable()
    try:
        model = weakref.ref(model)
        assert model() is None
    finally:
        gc.enable()


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module"):
        salient.accelerate(nn.GCN)
    with pytest.raises(TypeError, match="trim_norm"):
        salient.accelerate(nn.GCN(W, 4, 1), trim_norm="yes")
    with pytest.raises(ValueError, match=r"salient\.accelerate was given"):
        salient.explain(nn.GCN(W, 4, 1))


class ByType(Module):
    def __init__(self, metadata, make):
        super().__init__()
        self.convs = ModuleList(make(metadata) for _ in range(3))

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            out = conv(x_dict, edge_index_dict)
            x_dict = x_dict | {key: x.relu() for key, x in out.items() if x is not None}
        return x_dict


def hetero_conv(metadata):
    return nn.HeteroConv({key: nn.SAGEConv(W, W) for key in metadata[1]})


@pytest.mark.filterwarnings("ignore:There exist node types", "ignore:Found function")
@pytest.mark.parametrize(
    "make",
    [
        lambda types: nn.to_hetero(nn.GraphSAGE(W, 16, 3, 4), types),
        lambda types: nn.to_hetero(nn.GAT(W, 16, 3, 4, add_self_loops=False), types, "mean"),
        lambda types: ByType(types, hetero_conv),
        lambda types: ByType(types, lambda types: nn.HANConv(W, W, types, 2)),
        lambda types: ByType(types, lambda types: nn.HGTConv(W, W, types, 2)),
    ],
    ids=["to_hetero", "to_hetero with attention", "HeteroConv", "HANConv", "HGTConv"],
)
def test_models_with_types(make, request):
    data = typed_graph()
    batch = first_batch(data, input_nodes="paper")
    fast = assert_same(
        make(data.metadata()),
        lambda model: model(batch.x_dict, batch.edge_index_dict)["paper"][:SEEDS],
    )
    layers = salient.explain(fast).layers
    if "HANConv" not in request.node.name:  # Its attention over edge types averages all nodes.
        assert 2 * sum(a.computed_rows for a in layers) < sum(a.total_rows for a in layers)


class Embedded(Module):
    def __init__(self, rows, sparse):
        super().__init__()
        self.table, self.gnn = Embedding(rows, W, sparse=sparse), nn.GraphSAGE(W, 16, 3, 4)

    def forward(self, batch):
        x = self.table(batch.n_id)
        x += batch.x
        return self.gnn(x, batch.edge_index)[: batch.batch_size].log_softmax(1)


@pytest.mark.parametrize(("rows", "sparse"), [(1500, False), (1500, True), (100_000, False)])
def test_embeddings_and_a_slice_within_the_model(batch, rows, sparse):
    fast = assert_same(Embedded(rows, sparse), lambda model: model(batch))
    assert computed_rows(fast) == rows_by_layer(batch)


def test_a_pytorch_frame_encoder(batch):
    import torch_frame
    from torch_frame.data.stats import StatType

    kinds, count = torch_frame.stype, batch.num_nodes
    names = {kinds.numerical: ["a", "b"], kinds.categorical: ["c"]}
    columns = {kinds.numerical: batch.x[:, :2], kinds.categorical: torch.randint(3, (count, 1))}
    statistics = {name: {StatType.MEAN: 0.0, StatType.STD: 1.0} for name in "ab"}
    statistics["c"] = {StatType.COUNT: ([0, 1, 2], [1, 1, 1])}

    class Tabular(Module):
        def __init__(self):
            super().__init__()
            self.encoder = torch_frame.nn.ResNet(8, W, 2, statistics, names, dropout_prob=0)
            self.gnn = nn.GraphSAGE(W, 16, 3, 4)

        def forward(self, frame, edge_index):
            return self.gnn(self.encoder(frame), edge_index)

    frame = torch_frame.TensorFrame(columns, names)
    fast = assert_same(Tabular(), lambda model: model(frame, batch.edge_index)[:SEEDS])
    assert computed_rows(fast) == rows_by_layer(batch)


class Encoder(Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.GCNConv(W, W), nn.GCNConv(W, W)

    def encode(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_a_link_decoder_computes_its_seeds_once(mode):
    loader = LinkNeighborLoader(random_graph(), [3, 3], neg_sampling=mode, batch_size=5, seed=0)
    batch = next(iter(loader))
    names = ["src_index", "dst_pos_index", "dst_neg_index"]
    ends = batch.edge_label_index if mode == "binary" else [batch[name] for name in names]

    def scores(model):
        z = model.encode(batch.x, batch.edge_index)
        return torch.stack([z[ids] for ids in ends]).prod(0).sum(1)

    assert computed_rows(assert_same(Encoder(), scores)) == rows_by_layer(batch)


def test_pygs_own_trimming_and_pooling_still_work(batch):
    def trimmed(model):
        counts = {f"num_sampled_{a}_per_hop": batch[f"num_sampled_{a}"] for a in ("nodes", "edges")}
        return model(batch.x, batch.edge_index, **counts)[:SEEDS]

    assert computed_rows(assert_same(MODELS["GraphSAGE"](), trimmed)) == rows_by_layer(batch)
    steps = [(nn.GCNConv(W, W), "x, edges -> x"), (nn.global_max_pool, "x, graphs -> x")]
    graphs = torch.arange(batch.num_nodes) // 50
    assert_same(
        nn.Sequential("x, edges, graphs", steps), lambda a: a(batch.x, batch.edge_index, graphs)
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
@pytest.mark.parametrize("name", ["GAT", "Sequential"])
def test_a_copy_is_accelerated_and_has_its_own_weights(batch, name, duplicate):
    model = salient.accelerate(MODELS[name]())
    expected, twin = on_seeds(batch)(model), duplicate(model)
    for weight in model.parameters():
        weight.data.zero_()
    assert_close(on_seeds(batch)(twin), expected)
    assert computed_rows(twin) == rows_by_layer(batch)


def test_a_pickle_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("salient.lazy.api._PICKLE_VERSION", 99)
        pickled = pickle.dumps(salient.accelerate(Linear(2, 2)))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade salient"):
        pickle.loads(pickled)


def test_lazy_layers(batch):
    def run(model):
        torch.manual_seed(1)
        return on_seeds(batch)(model)

    steps = [(nn.GraphSAGE(-1, 16, 3), "x, edges -> x"), torch.nn.LazyLinear(3)]
    assert computed_rows(assert_same(nn.Sequential("x, edges", steps), run)) == rows_by_layer(batch)


def test_hooks_see_and_change_what_they_would_have(batch):
    seen = []
    for model in twins(MODELS["GAT"]()):
        seen.append(log := {})
        first, second, _ = model.convs
        first.register_forward_hook(lambda _, args, out, log=log: log.update(out=out))
        first.register_message_forward_hook(lambda _, args, out: 2 * out)
        second.register_forward_pre_hook(lambda _, args: (args[0] + 1, *args[1:]))
        second.register_full_backward_hook(lambda _, a, b, log=log: log.update(gradient=b[0]))
        model.register_forward_hook(lambda _, args, out: out.tanh())
        on_seeds(batch)(model).sum().backward()
        log["weights"] = first.lin.weight.grad
    assert_close(seen[1], seen[0], atol=1e-4, rtol=1e-4)


def test_an_interrupt_leaves_nothing_behind(batch):
    model = salient.accelerate(MODELS["GCN"]())

    def interrupt(*_):
        raise KeyboardInterrupt

    with model.convs[1].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        on_seeds(batch)(model)
    assert type(torch.ones(5, 5)) is torch.Tensor
    assert computed_rows(assert_same(model, on_seeds(batch))) == rows_by_layer(batch)


def test_threads_may_share_a_model(batch):
    plain, fast = twins(MODELS["GAT"]())
    results = []
    threads = [
        threading.Thread(target=lambda: results.extend(on_seeds(batch)(fast) for _ in range(5)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, [on_seeds(batch)(plain)] * 20)


def test_transforms_see_the_plain_model(batch):
    plain, fast = twins(MODELS["GraphSAGE"]())
    inputs, expected = (batch.x, batch.edge_index), on_seeds(batch)(plain)
    assert_close(torch.jit.script(fast)(*inputs)[:SEEDS], expected)
    assert_close(torch.jit.trace(fast, inputs)(*inputs)[:SEEDS], expected)
    gradients = [
        torch.func.grad(lambda x, a=a: a(x, inputs[1])[0, 0])(batch.x) for a in (plain, fast)
    ]
    assert_close(*gradients)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GraphSAGE", "GCN"])
def test_torch_compile(batch, name):
    def run(model):
        return on_seeds(batch)(torch.compile(model, backend="aot_eager", fullgraph=name != "GCN"))

    assert_same(MODELS[name](), run)


def test_a_compiled_function_may_read_the_output(batch):
    loss = torch.compile(lambda out: out[:SEEDS].exp(), backend="eager")
    assert_same(MODELS["GCN"](), lambda model: loss(model(batch.x, batch.edge_index)))


def test_a_part_of_the_model_may_be_compiled(batch):
    def run(model):
        model.convs[1].nn = torch.compile(model.convs[1].nn, backend="aot_eager")
        return on_seeds(batch)(model)

    assert_same(MODELS["GIN"](), run)


@pytest.mark.slow
def test_lightning(tmp_path):
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.gnn = MODELS["GraphSAGE"]()

        def training_step(self, batch):
            return self.gnn(batch.x, batch.edge_index)[: batch.batch_size].square().mean()

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    results = []
    for model in twins(Classifier()):
        loaders = [
            salient.NeighborLoader(random_graph(), [3] * 3, range(20), batch_size=5, seed=0)
            for _ in "ab"
        ]
        trainer = lightning.Trainer(
            max_epochs=2,
            accelerator="cpu",
            default_root_dir=tmp_path,
            logger=False,
            enable_progress_bar=False,
        )
        trainer.fit(model, *loaders)
        results.append((model.state_dict(), trainer.callback_metrics))
    assert_close(*results)
    assert computed_rows(model)[-1] == 5


UNDER_DDP = """
import torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_geometric import nn
import salient
from tests.lazy.support import SEEDS, WIDTH, computed_rows, twins, typed_graph

dist.init_process_group("gloo")
data = typed_graph()
for options in ({"find_unused_parameters": True}, {"static_graph": True}, {}):
    torch.manual_seed(0)
    model, weights = nn.GraphSAGE(WIDTH, 16, 3, 4), []
    is_typed = "find_unused_parameters" in options
    model = nn.to_hetero(model, data.metadata()) if is_typed else model
    for twin in twins(model):
        replica = DistributedDataParallel(twin, **options)
        optimizer = torch.optim.AdamW(replica.parameters(), 0.01, eps=1e-3)
        seeds = "paper", torch.arange(6 * SEEDS)
        loader = salient.NeighborLoader(data, [3] * 3, seeds, batch_size=SEEDS, seed=0, shard=True)
        for batch in loader:
            optimizer.zero_grad()
            if is_typed:
                out = replica(batch.x_dict, batch.edge_index_dict)["paper"]
            else:
                out = replica(batch["paper"].x, batch["paper", "paper"].edge_index)
            out[:SEEDS].square().sum().backward()
            optimizer.step()
        weights.append(twin.state_dict())
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)
    assert computed_rows(replica)[-1] <= SEEDS, salient.explain(replica)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_ddp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "script.py").write_text(UNDER_DDP)
    run_ranks(2, script)
