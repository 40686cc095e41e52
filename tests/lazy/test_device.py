"""On a GPU, the hop counts of our batches spare the host every wait."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn

import salient
from salient.graph.index_ranges import IndexRanges, note_ranges, noted_ranges
from tests.lazy.support import (
    SEEDS,
    WIDTH,
    assert_same,
    computed_rows,
    first_batch,
    on_seeds,
    random_graph,
    rows_by_layer,
    twins,
    typed_graph,
)

W = WIDTH
MODELS = {
    "GraphSAGE": (lambda p: nn.GraphSAGE(W, 16, 3, 4, p), ()),
    "GCN": (lambda p: nn.GCN(W, 48, 3, 4, p), ()),
    "GCN with weights": (lambda p: nn.GCN(W, 16, 3, 4, p), ("edge_weight",)),
    "GAT": (lambda p: nn.GAT(W, 64, 3, 4, p, heads=4), ()),
    "GAT with edge features": (
        lambda p: nn.GAT(W, 16, 3, 4, p, edge_dim=3),
        ("edge_weight", "edge_attr"),
    ),
    "GIN": (lambda p: nn.GIN(W, 16, 3, 4, p, jk="cat"), ()),
    "max aggregation": (lambda p: nn.GraphSAGE(W, 16, 3, 4, p, aggr="max"), ()),
}
WAYS = {
    "moved": lambda *given, **options: first_batch(*given, **options).to("cuda"),
    "pinned": lambda *given, **options: first_batch(*given, pin_memory=True, **options).cuda(),
    "copied ahead": lambda *given, **options: first_batch(*given, device="cuda", **options),
    "sampled there": lambda *given, **options: first_batch(
        *given, device="cuda", sample_on="device", **options
    ),
}


@contextlib.contextmanager
def refusing_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assert_never_waits(model, run):
    model = salient.accelerate(model.cuda())
    run(model).sum().backward()  # The kernels are compiled on their first use.
    with refusing_waits():
        run(model).sum().backward()
    return model


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The usage of `scatter", "ignore:Synchronization debug")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
def test_the_host_never_waits(name, way):
    (make, names), batch = MODELS[name], WAYS[way]()
    assert (batch.edge_index[0] == batch.edge_index[1]).any()
    assert_same(make(0.0), on_seeds(batch, *names), 2e-3, device="cuda")
    assert computed_rows(assert_never_waits(make(0.5), on_seeds(batch, *names))) == rows_by_layer(
        batch
    )


@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS)
def test_nor_does_it_with_types(way):
    data = typed_graph()
    batch = WAYS[way](data, input_nodes="paper")

    def run(model):
        return model(batch.x_dict, batch.edge_index_dict)["paper"][: SEEDS - 1]

    model = nn.to_hetero(nn.GraphSAGE(W, 16, 3, 4), data.metadata())
    assert_same(model, run, 2e-3, device="cuda")
    assert_never_waits(model, run)


@pytest.mark.gpu
@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize("sampling", [("binary", 1), ("triplet", 2)])
def test_nor_with_links(sampling, device):
    options = {"neg_sampling": {"mode": sampling[0], "amount": sampling[1]}, "device": device}
    loader = salient.LinkNeighborLoader(random_graph(), [3, 3], batch_size=5, seed=0, **options)
    batch = next(iter(loader)).to("cuda")

    def run(model):
        z = model(batch.x, batch.edge_index)
        if "src_index" in batch:
            return z[batch.src_index, None] * (
                z[batch.dst_pos_index, None] - z[batch.dst_neg_index]
            )
        return z[batch.edge_label_index[0]] * z[batch.edge_label_index[1]]

    assert_same(model := nn.GraphSAGE(W, 16, 2), run, 2e-3, device="cuda")
    assert computed_rows(assert_never_waits(model, run)) == rows_by_layer(batch)


def reversed_in_place(batch):
    batch.edge_index.copy_(batch.edge_index.flip(0))
    return batch.to("cuda")


def reversed_through_numpy(batch):
    batch.edge_index.numpy()[:] = batch.edge_index.flip(0).numpy()
    return batch.to("cuda")


def reversed_on_the_device(batch):
    with torch.inference_mode():
        batch = batch.to("cuda")
        batch.edge_index.copy_(batch.edge_index.flip(0))
    return batch


def replaced(batch):
    batch.edge_index = batch.edge_index.flip(1)
    return batch.to("cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "change", [reversed_in_place, reversed_through_numpy, reversed_on_the_device, replaced]
)
def test_changed_edges_are_not_taken_for_the_loaders(change):
    batch = change(first_batch())
    with torch.no_grad():
        assert_close(
            *map(on_seeds(batch), twins(nn.GCN(W, 16, 3, 4), "cuda")), atol=1e-3, rtol=1e-3
        )


def test_a_noted_tensor_stays_a_plain_one():
    ids = torch.tensor([[1, 2], [0, 0]])
    note_ranges(ids, ranges := IndexRanges.of_edges([1, 2], [1, 2], [2], None))
    assert ids.to("cpu") is ids
    assert noted_ranges(ids.to(torch.int32)) == noted_ranges(copy.deepcopy(ids)) == ranges
    assert noted_ranges(ids.to(torch.float32)) is None
    assert copy.deepcopy(ids).data_ptr() != ids.data_ptr()

    torch.save(ids, file := io.BytesIO())
    file.seek(0)
    for loaded in (torch.load(file, weights_only=True), pickle.loads(pickle.dumps(ids))):
        assert (type(loaded), vars(loaded), loaded.tolist()) == (torch.Tensor, {}, ids.tolist())
    ids[0, 0] = 0
    assert noted_ranges(ids) is None
