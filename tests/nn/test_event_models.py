"""TemporalSAGE and LightGCN against plain formulas."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch_geometric.data import Data
from torch_geometric.utils import scatter, sort_edge_index

import salient
from salient.nn.neighbors import Neighbors, bounds_of
from salient.nn.softmax_means import softmax_means
from salient.nn.temporal_sage import EventMessages


def whole_batch(data, hops, **options):
    loader = salient.NeighborLoader(data, [-1] * hops, batch_size=data.num_nodes, **options)
    return next(iter(loader))


def test_light_gcn_adds_up_repeated_means():
    torch.manual_seed(0)
    data = Data(x=torch.randn(20, 8), edge_index=torch.randint(20, (2, 50)))
    sources, targets = data.edge_index
    first = scatter(data.x[sources], targets, dim_size=20, reduce="mean")
    second = scatter(first[sources], targets, dim_size=20, reduce="mean")
    model = salient.nn.LightGCN(8, 8, 2, temperature=0.25)
    torch.testing.assert_close(
        model(whole_batch(data, 2)), 2 * F.normalize(data.x + first + second)
    )


@pytest.fixture(params=["TemporalSAGE", "LightGCN"])
def model_and_batch(request):
    torch.manual_seed(0)
    data = Data(x=torch.randn(20, 5), edge_index=torch.randint(20, (2, 80)))
    return getattr(salient.nn, request.param)(5, 8, 2).eval(), whole_batch(data, 2)


def test_edges_in_another_order_are_refused(model_and_batch):
    model, batch = model_and_batch
    batch.edge_index = sort_edge_index(batch.edge_index)
    with pytest.raises(RuntimeError, match="in the loader's order"):
        model(batch)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_a_model_may_be_cast(model_and_batch, dtype):
    model, batch = model_and_batch
    expected = model(batch).to(dtype)
    tolerance = max(1e-5, 8 * torch.finfo(dtype).eps)
    torch.testing.assert_close(model.to(dtype)(batch), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("model_and_batch", ["TemporalSAGE"], indirect=True)
def test_both_modes_of_autograd_give_the_same_derivative(model_and_batch):
    model, batch = model_and_batch
    x, direction = batch.x, torch.randn_like(batch.x)
    with forward_ad.dual_level():
        batch.x = forward_ad.make_dual(x, direction)
        tangent = forward_ad.unpack_dual(model(batch).sum()).tangent
    batch.x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model(batch).sum(), batch.x)
    torch.testing.assert_close(tangent, (gradient * direction).sum())


@pytest.mark.parametrize("width", [3, 12])
def test_temporal_sage_weighs_each_event_by_its_age_and_rank(width):
    """Rows that are narrower than the messages take another path than wider ones."""
    torch.manual_seed(0)
    data = Data(
        x=torch.randn(4, width),
        edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]),
        edge_time=torch.tensor([2, 7, 10]),
        edge_attr=torch.randn(3, 2),
    )
    times = {"time_attr": "edge_time", "input_time": torch.tensor([10]), "strict_time": True}
    batch = whole_batch(data, 1, input_nodes=torch.tensor([0]), **times)
    model = salient.nn.TemporalSAGE(width, 8, 1, edge_channels=2, time_scale=1).eval()

    layer, ages, ranks = model.messages[0][0], torch.tensor([8.0, 3.0]), torch.tensor([1.0, 0.0])
    inputs = torch.stack([ages.log1p() / 3 - 1, 1 / (1 + ages), *data.edge_attr[:2].T], 1)
    messages = (layer.of_source(data.x[1:3]) + layer.of_edge(inputs)).relu()
    weights = (-torch.stack([ages, ranks], 1).log1p() @ layer.decays).softmax(0)
    own = model.roots[0][0](data.x[0])
    total = own + layer.of_means((weights.T @ messages).flatten())
    total = total + layer.of_count(torch.tensor([2.0]).log1p())
    expected = model.output(model.hidden(own + model.norms[0][0](total).relu()).relu())

    actual = model(batch)[0]
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(out.sum(), [*model.parameters()]) for out in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("degrees", [[1, 1, 1], [1, 0, 1]])
def test_single_events_give_the_rows_that_attention_gives(degrees):
    """A last target with two events sends the same edges through the attention."""
    torch.manual_seed(0)
    layer, x = EventMessages(5, 1, 8), torch.randn(9, 5)
    sources, inputs, ages = torch.randint(9, (5,)), torch.randn(5, 3), torch.rand(5, 2)

    def first_rows(degrees):
        targets = torch.repeat_interleave(torch.tensor(degrees))
        count = len(targets)
        edges = Neighbors(sources[:count], targets, bounds_of(targets, len(degrees)))
        rows = layer(x, inputs[:count], ages[:count], edges)[:3]
        gradients = torch.autograd.grad(
            rows.square().sum(), [*layer.parameters()], materialize_grads=True
        )
        return rows, gradients

    torch.testing.assert_close(first_rows(degrees), first_rows([*degrees, 2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 500, -500])
def test_softmax_means_follow_their_formula(dtype, offset):
    """The offset would overflow a softmax that did not subtract each target's greatest logit."""
    torch.manual_seed(0)
    degrees = [3, 0, 1, 20, 0]
    targets = torch.repeat_interleave(torch.tensor(degrees))
    edges = Neighbors(targets, targets, bounds_of(targets, len(degrees)))
    messages = torch.randn(24, 19, dtype=dtype, requires_grad=True)
    logits = (torch.randn(24, 4, dtype=dtype) + offset).requires_grad_()
    by_target = zip(messages.split(degrees), logits.split(degrees), strict=True)
    expected = torch.stack([(scores.softmax(0).T @ rows).flatten() for rows, scores in by_target])

    actual, grad_output = softmax_means(messages, logits, edges), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(out, [messages, logits], grad_output) for out in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


def test_targets_without_events_leave_the_others_rows_alone():
    """With more targets than events, the layer first leaves out the targets that have none."""
    torch.manual_seed(0)
    layer, x = EventMessages(5, 1, 8), torch.randn(9, 5)
    sources, inputs, ages = torch.randint(9, (5,)), torch.randn(5, 3), torch.rand(5, 2)
    targets = torch.tensor([0, 0, 0, 2, 2])
    few, many = (
        layer(x, inputs, ages, Neighbors(sources, targets, bounds_of(targets, count)))
        for count in (3, 7)
    )
    torch.testing.assert_close(many, F.pad(few, (0, 0, 0, 4)))
    assert not few[1].any()
