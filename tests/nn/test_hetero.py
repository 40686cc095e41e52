"""The models for several types against PyG's layers on the whole graph."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, SAGEConv

import salient
from salient.nn.hetero import HeteroGAT, HeteroSAGE

COUNTS, WIDTHS = {"paper": 40, "author": 25, "venue": 6}, {"paper": 5, "author": 3, "venue": 2}
TYPES = [
    *[("paper", "cites", "paper"), ("author", "writes", "paper")],
    *[("paper", "by", "author"), ("venue", "prints", "paper")],
]


@pytest.fixture(params=[HeteroSAGE, HeteroGAT])
def case(request):
    torch.manual_seed(0)
    data = HeteroData()
    for key, count in COUNTS.items():
        data[key].x = torch.randn(count, WIDTHS[key])
    for key in TYPES:  # Few, so that some nodes have none.
        ends = [torch.randint(COUNTS[end], (45,)) for end in key[::2]]
        data[key].edge_index = torch.stack(ends)
    extra = {"heads": 2} if request.param is HeteroGAT else {}
    return data, request.param(WIDTHS, 8, 3, 4, 0.0, data.metadata(), **extra)


def message(layer, sources, targets, edge_index):
    if isinstance(layer, torch.nn.Linear):
        conv = SAGEConv(8, layer.out_features, root_weight=False, bias=False)
        weights = {"lin_l.weight": layer.weight}
    else:
        shape = 8, layer.att_src.size(2), layer.heads, layer.concat
        conv = GATConv(*shape, add_self_loops=False, bias=False)
        weights = dict(layer.named_parameters())
    return torch.func.functional_call(conv, weights, ((sources, targets), edge_index), strict=True)


def reference(model, data, depth=3):
    x = {key: each(data[key].x) for key, each in zip(model.node_types, model.inputs, strict=True)}
    for layer in range(depth):
        out = {key: f(x[key]) for key, f in zip(model.node_types, model.roots[layer], strict=True)}
        for key, each in zip(model.edge_types, model.messages[layer], strict=True):
            out[key[2]] = out[key[2]] + message(each, x[key[0]], x[key[2]], data[key].edge_index)
        x = {key: rows.relu() if layer < 2 else rows for key, rows in out.items()}
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_outputs_and_gradients(case, dtype):
    data, model = case[0].apply(lambda x: x.to(dtype), "x"), case[1].to(dtype)
    seeds = torch.arange(0, 40, 3)
    batch = next(iter(salient.NeighborLoader(data, [-1] * 3, ("paper", seeds), batch_size=99)))
    outputs = model(batch)["paper"], reference(model, data)["paper"][seeds]
    assert_close(*outputs)
    weights = list(model.parameters())
    gradients = (
        torch.autograd.grad(e.square().sum(), weights, materialize_grads=True) for e in outputs
    )
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:No edge type ends at 'venue'")
@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize("node_type", ["author", "venue"])
def test_inference(case, node_type, embeddings):
    (data, model), nodes = case, torch.tensor([4, 0, 4, 2])
    options = {"input_nodes": (node_type, nodes), "embeddings": embeddings, "batch_size": 3}
    expected = reference(model, data, 3 - embeddings)[node_type][nodes]
    assert_close(salient.infer(model, data, exact=True, **options), expected)
    assert_close(salient.infer(model, data, [-1] * 3, **options), expected)


def test_reset_parameters_starts_afresh(case):
    _, model = case
    for tensor in model.state_dict().values():
        tensor.fill_(7)
    model.reset_parameters()
    assert all(tensor.abs().max() < 2 for tensor in model.state_dict().values())


def test_edges_in_another_order_are_refused(case):
    data, model = case
    batch = next(iter(salient.NeighborLoader(data, [-1] * 3, "paper", batch_size=20)))
    batch[TYPES[1]].edge_index = batch[TYPES[1]].edge_index.flip(1)
    with pytest.raises(RuntimeError, match="in the loader's order"):
        model(batch)
