"""The layers' kernels on long rows, on rows that are awkwardly aligned, and on padding."""

import ast
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GAT

import salient
from salient.nn import aggregation
from salient.nn.activation import BatchNorm
from salient.nn.backends import Activation, Dropout, backend_for, triton_on_cpu
from salient.nn.neighbors import Neighbors, bounds_of
from salient.nn.softmax_means import softmax_means
from tests.support import assert_same_batches, random_graph

ROWS = 40


def neighbors_with(degrees, device):
    """The first source is a hub too, and the first target has nothing but self-loops."""
    targets = torch.repeat_interleave(torch.tensor(degrees))
    sources = torch.randint(-ROWS, ROWS, targets.shape, generator=torch.Generator().manual_seed(1))
    sources = sources.clamp(min=0).masked_fill(targets == 0, 0)
    return Neighbors(*(a.to(device) for a in (sources, targets, bounds_of(targets, len(degrees)))))


def mean(x, scores, neighbors, dropout):
    return aggregation.mean_beside_own(x, neighbors, Activation(0.1, dropout), 0, x.dtype)


def attention(x, scores, neighbors, dropout):
    as_target = scores[: neighbors.num_targets].flip(1)
    return aggregation.attend(x, scores, as_target, neighbors, 0.2, dropout, x.dtype)


def by_head(x, scores, neighbors, dropout):
    out = x.new_empty((neighbors.num_targets, 2 * x.size(1)))
    edges = neighbors.sources, neighbors.bounds
    backend_for(x).sum_by_head(x.detach(), edges, scores.detach()[neighbors.sources], None, out)
    return out + x.sum()


def events(x, scores, neighbors, dropout):
    return softmax_means(x[neighbors.sources], scores[neighbors.sources], neighbors)


def results(layer, degrees, device, width=6, dtype=torch.float32):
    torch.manual_seed(0)
    inputs = [
        a.to(device).requires_grad_()
        for a in (torch.randn(ROWS, width).to(dtype), torch.randn(ROWS, 2))
    ]
    dropout = Dropout(torch.tensor(12345).to(device), 0.25)
    out = layer(*inputs, neighbors_with(degrees, device), dropout)
    gradients = torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True)
    return [a.cpu() for a in (out, *gradients)]


@pytest.mark.parametrize("layer", [mean, attention, by_head, events])
def test_long_rows_give_the_hosts_results(device, layer):
    degrees = [300, 0, 127, 128, 129, 3, 0, 256, 257, 700, 1]
    expected = results(layer, degrees, "cpu")
    with triton_on_cpu():
        actual = results(layer, degrees, device)
        assert all(map(torch.equal, actual, results(layer, degrees, device)))
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [mean, attention, by_head, events])
def test_a_hub_is_no_serial_loop(standin, layer):
    results(layer, [2, 30_000, 5], "cuda")
    assert 128 <= max(standin.longest_loops.values()) <= 128 + 30_000 // 128


@pytest.mark.gpu
@pytest.mark.parametrize("width", [100, 256])
@pytest.mark.parametrize("layer", [mean, attention, by_head])
def test_features_are_loaded_eight_bytes_at_a_time(standin, layer, width):
    results(layer, [2, 3, 5], "cuda", width, torch.bfloat16)
    features = {"x", "added", "gate", "out", "grad_output"}
    loads = standin.narrowest_loads.items()
    # The attention's backward pass also sums scores, which are one float32 for each head.
    of_scores = {4, 8} if layer is attention else set()
    assert min({size for (_, name), size in loads if name in features} - of_scores | {16}) >= 8


def test_a_subnormal_mean_is_kept(device):
    x = torch.full((ROWS, 4), 3e-39)
    with triton_on_cpu():
        out = aggregation.mean(x.to(device), neighbors_with([3], device), torch.float32)
    assert torch.equal(out.cpu(), x[:1])


@pytest.mark.parametrize("real_rows", [1, 2, 256, 700])
def test_batch_norm_ignores_padding(device, real_rows):
    x, upstream = 1000 + torch.randn(800, 5), torch.randn(800, 5)
    x[real_rows:] = torch.nan
    outcomes = []
    for place, rows, dtype in ((device, 800, torch.float32), ("cpu", real_rows, torch.float64)):
        norm, given = BatchNorm(5).to(place, dtype), x[:rows].to(place, dtype).requires_grad_()
        with torch.no_grad():
            norm.weight.copy_(torch.arange(5.0))
        out = norm(given, torch.tensor(real_rows).to(place)) if rows == 800 else norm(given)
        gradients = torch.autograd.grad(out, [given, *norm.parameters()], upstream[:rows].to(out))
        assert not gradients[0][real_rows:].any()
        tensors = out[:real_rows], gradients[0][:real_rows], *gradients[1:], *norm.buffers()
        outcomes.append([tensor.detach().cpu().double() for tensor in tensors])
    assert_close(*outcomes, atol=0.02, rtol=2e-3)


@pytest.mark.gpu
def test_every_kernel_runs_as_ptx(standin):
    data, options = random_graph(), {"batch_size": 30, "seed": 0, "aggregate": "mean"}
    loader = salient.NeighborLoader(data, [3, 2], device="cuda", sample_on="device", **options)
    assert_same_batches([a.cpu() for a in loader], salient.NeighborLoader(data, [3, 2], **options))
    results(attention, [2, 3], "cuda")
    model = salient.accelerate(GAT(5, 8, 2, heads=2)).cuda()
    out = model(data.x.cuda(), data.edge_index.cuda())[:3]
    BatchNorm(8).cuda()(out, torch.tensor(2).cuda()).sum().backward()
    kernels = {
        node.name
        for path in Path(salient.__file__).with_name("kernels").glob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and "program_id" in ast.dump(node)
    }
    assert set(standin.longest_loops) == kernels
