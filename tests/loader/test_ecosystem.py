"""PyG's models and loaders, and Lightning."""

import inspect
import os
import pickle
import sys

import pytest
import torch
import torch_geometric.loader as pyg
from torch.utils.data import DistributedSampler
from torch_geometric.nn import GraphSAGE, HeteroConv, SAGEConv, to_hetero
from torch_geometric.utils import trim_to_layer

import salient
from salient import Graph, LinkNeighborLoader, NeighborLoader, NeighborSampler
from salient.loader import ShaDowKHopSampler
from tests.support import WRITES, assert_same_batches, random_graph, random_hetero, worker_threads


@pytest.mark.parametrize("name", ["NeighborLoader", "LinkNeighborLoader"])
def test_the_loaders_are_pygs_with_its_positional_arguments(name):
    def positional(kind):
        parameters = inspect.signature(kind.__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert positional(getattr(salient, name)) == positional(getattr(pyg, name))
    data = random_graph()
    loader = getattr(salient, name)(data, [2])
    assert isinstance(loader, getattr(pyg, name))
    assert (repr(loader), loader.data, loader.dataset) == (f"{name}()", data, range(len(loader)))


@pytest.mark.parametrize("wrap", [lambda data: data, Graph.from_pyg], ids=["data", "graph"])
@pytest.mark.parametrize("cache", [False, True])
def test_pygs_layerwise_inference(wrap, cache):
    data, model = random_graph(), GraphSAGE(5, 8, 3).eval()
    out = model.inference(NeighborLoader(wrap(data), [-1], batch_size=16), cache=cache)
    torch.testing.assert_close(out, model(data.x, data.edge_index))


def test_trimming_keeps_the_seeds_outputs():
    data, model = random_graph(), GraphSAGE(5, 8, 2).eval()
    batch = NeighborLoader(data, [-1, -1])([3, 3, 9])
    hops = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    expected = model(data.x, data.edge_index)[[3, 3, 9]]
    torch.testing.assert_close(model(batch.x, batch.edge_index, **hops)[:3], expected)


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize("seeds", [[0, 5, 7], [38, 39]], ids=["connected", "isolated"])
def test_heterogeneous_models_run_on_empty_types(seeds):
    data = random_hetero()
    data["venue"].x = torch.rand(6, 3)
    data["venue", "self", "venue"].edge_index = torch.arange(6).repeat(2, 1)
    batch = NeighborLoader(data, [-1, -1], "paper")(seeds)
    model = to_hetero(GraphSAGE(3, 4, 2), data.metadata())
    expected = model(data.x_dict, data.edge_index_dict)["paper"][seeds]
    torch.testing.assert_close(
        model(batch.x_dict, batch.edge_index_dict)["paper"][: len(seeds)], expected
    )

    conv = HeteroConv({key: SAGEConv(3, 3) for key in data.edge_types})
    x, edges = batch.x_dict, batch.edge_index_dict
    for layer in range(2):
        hops = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
        x, edges, _ = trim_to_layer(layer, *hops, x, edges)
        x = conv(x, edges)
    expected = conv(conv(data.x_dict, data.edge_index_dict), data.edge_index_dict)["paper"][seeds]
    torch.testing.assert_close(x["paper"][: len(seeds)], expected)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("node_type", [None, "paper"])
def test_the_sampler_serves_pygs_node_loader(node_type, workers):
    data = random_hetero() if node_type else random_graph()
    sampler = NeighborSampler(data, [-1, -1], time_attr="node_time")
    theirs = pyg.NodeLoader(data, sampler, node_type, batch_size=16, num_workers=workers)
    assert_same_batches(
        theirs, NeighborLoader(data, [-1, -1], node_type, time_attr="node_time", batch_size=16)
    )


@pytest.mark.parametrize(
    "neg_sampling", [None, ("triplet", 2, None, torch.eye(40)[3])], ids=["none", "triplet"]
)
def test_the_sampler_serves_pygs_link_loader(neg_sampling):
    data, options = random_hetero(), {"batch_size": 32, "neg_sampling": neg_sampling}
    theirs = pyg.LinkLoader(
        data, NeighborSampler(data, [-1], exclude_seed_edges=True), WRITES, **options
    )
    assert_same_batches(
        theirs, LinkNeighborLoader(data, [-1], WRITES, exclude_seed_edges=True, **options)
    )


def test_the_sampler_follows_manual_seed_and_checks_its_seeds():
    data = random_graph()
    loader, runs = pyg.NodeLoader(data, NeighborSampler(data, [2]), batch_size=60), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(next(iter(loader)).e_id.tolist())
    assert runs[0] == runs[1] != runs[2]
    with pytest.raises(ValueError, match="input_nodes holds 60"):
        list(pyg.NodeLoader(data, loader.node_sampler, torch.tensor([60])))


def test_assigning_a_fanout_takes_effect():
    loader = NeighborLoader(random_graph(), [1], batch_size=60)
    loader.node_sampler.num_neighbors = [-1, 0]
    assert next(iter(loader)).num_sampled_edges == [300, 0]
    assert loader.node_sampler.num_neighbors.values == [-1, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["nodes", "links", "own loader"])
def test_lightning_trains(kind):
    import lightning
    from torch_geometric.data.lightning import LightningLinkData, LightningNodeData

    seen = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = GraphSAGE(5, 4, 2)

        def training_step(self, batch, _):
            seen.append(("train", len(batch.num_sampled_edges)))
            return self.model(batch.x, batch.edge_index).square().mean()

        def validation_step(self, batch, _):
            seen.append(("valid", len(batch.num_sampled_edges)))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    data = random_graph().update(
        {"train_mask": torch.arange(60) < 20, "val_mask": torch.arange(60) > 49}
    )
    sampler = NeighborSampler(data, [2, 2])
    options = {"batch_size": 10, "pin_memory": False, "eval_loader_kwargs": {"num_neighbors": [-1]}}
    if kind == "nodes":
        feed = {"datamodule": LightningNodeData(data, node_sampler=sampler, **options)}
    elif kind == "links":
        links = {
            "input_train_edges": data.edge_index[:, :20],
            "input_val_edges": data.edge_index[:, :5],
        }
        feed = {
            "datamodule": LightningLinkData(
                data, link_sampler=sampler, neg_sampling="binary", **links, **options
            )
        }
    else:
        feed = {
            "train_dataloaders": NeighborLoader(data, [2, 2], data.train_mask, batch_size=10),
            "val_dataloaders": NeighborLoader(data, [-1], data.val_mask, batch_size=10),
        }
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    lightning.Trainer(accelerator="cpu", max_epochs=2, num_sanity_val_steps=0, **quiet).fit(
        Module(), **feed
    )
    assert seen == [("train", 2), ("train", 2), ("valid", 1)] * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("kind", ["nodes", "links"])
def test_lightning_rebuilds_a_loader_with_its_own_sampler(kind, in_hook):
    import contextlib

    from lightning.fabric.utilities.data import _replace_dunder_methods
    from lightning.pytorch.utilities.data import _update_dataloader

    data, times = random_hetero(), torch.arange(90) % 20
    common = {"time_attr": "edge_time", "time_window": 9, "batch_size": 7, "seed": 4}

    def make(**options):
        if kind == "nodes":
            return NeighborLoader(data, [2, 1], ("paper", times), times, **common, **options)
        options |= {"neg_sampling_ratio": 2, "exclude_seed_edges": True}
        return LinkNeighborLoader(data, [2], WRITES, times % 3, times, **common, **options)

    capturing = _replace_dunder_methods(torch.utils.data.DataLoader, "dataset")
    with capturing if in_hook else contextlib.nullcontext():
        loader = make(shuffle=True)
    sampler = DistributedSampler(loader.dataset, num_replicas=2, rank=1)
    assert_same_batches(_update_dataloader(loader, sampler), make(sampler=sampler))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"shard": (1, 2)}, {"shard": (0, 3)}, {}])
def test_lightning_predicts_the_loaders_own_batches(options, tmp_path):
    import lightning

    class Seeds(lightning.LightningModule):
        def predict_step(self, batch, _):
            return batch.input_id.tolist()

    loader = NeighborLoader(random_graph(), [2], batch_size=7, **options)
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path
    )
    assert trainer.predict(Seeds(), loader) == [batch.input_id.tolist() for batch in loader]


@pytest.fixture
def accelerator():
    import accelerate

    yield accelerate.Accelerator(cpu=True)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


KEPT = {
    "nodes": lambda **options: NeighborLoader(random_graph(), [2], **options),
    "links": lambda **options: LinkNeighborLoader(random_graph(20, 60), [2], **options),
    "subgraphs": lambda **options: ShaDowKHopSampler(random_graph(), 2, 2, **options),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KEPT)
def test_accelerate_skips_to_the_rest_of_the_loaders_own_epoch(accelerator, kind):
    whole, resumed = (KEPT[kind](batch_size=8, shuffle=True, seed=1, shard=(1, 2)) for _ in "ab")
    assert accelerator.prepare(resumed) is resumed
    assert_same_batches(accelerator.skip_first_batches(resumed, 1), list(whole)[1:])
    assert_same_batches(pickle.loads(pickle.dumps(resumed)), second := list(whole))
    assert_same_batches(resumed, second)
    assert any(worker_threads() for _ in resumed)


def test_accelerate_skips_among_the_older_samplers_own_seeds(accelerator):
    edges, seeds = random_graph().edge_index, torch.arange(30, 60)
    whole, resumed = (
        salient.loader.NeighborSampler(edges, [2], seeds, batch_size=8, shuffle=True, seed=1)
        for _ in "ab"
    )
    rest = accelerator.skip_first_batches(accelerator.prepare(resumed), 1)
    assert [n_id.tolist() for _, n_id, _ in rest] == [n_id.tolist() for _, n_id, _ in whole][1:]


@pytest.mark.parametrize("skipped", [None, 2])
@pytest.mark.parametrize("workers", [0, 2])
def test_accelerate_applies_accumulated_gradients_at_an_epochs_end(accelerator, workers, skipped):
    accelerator.gradient_accumulation_steps, steps = 3, []
    loader = accelerator.prepare(KEPT["nodes"](batch_size=15, num_workers=workers))
    for _ in loader if skipped is None else accelerator.skip_first_batches(loader, skipped):
        with accelerator.accumulate(torch.nn.Linear(1, 1)):
            steps.append(accelerator.sync_gradients)
    assert steps == ([False, False, True, True] if skipped is None else [False, True])
    assert not accelerator.gradient_state.in_dataloader


def test_accelerate_rebuilds_with_a_warning_and_no_fork(accelerator, monkeypatch):
    def stamp(batch):
        return batch.update({"process": os.getpid()})

    monkeypatch.setitem(vars(type(accelerator.state)(cpu=True)), "num_processes", 2)
    monkeypatch.setitem(sys.modules["accelerate"].PartialState._shared_state, "num_processes", 2)
    loader = NeighborLoader(random_graph(), [2], batch_size=10, transform=stamp)
    with pytest.warns(UserWarning, match=r"prepare\(\) rebuilds.*shard=True"):
        prepared = accelerator.prepare(loader)
    assert [batch.process for batch in prepared] == [os.getpid()] * 3
