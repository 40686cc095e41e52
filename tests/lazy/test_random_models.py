"""Seeded random models, inputs and reads, against the plain ones. `--scale` tries more."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.nn import Linear, Module, ModuleList
from torch_geometric import nn
from torch_geometric.utils import degree, softmax

from tests.lazy.support import (
    EDGE_WIDTH,
    SEEDS,
    WIDTH,
    assert_same,
    first_batch,
    random_graph,
    shuffled,
)

W, CASES = WIDTH, 60


class Gated(nn.MessagePassing):
    """A user's own attention, with an update."""

    def __init__(self, **options):
        super().__init__("add", **options)
        self.score, self.mix = Linear(2 * W, 1), Linear(2 * W, W)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index, size_i):
        return x_j * softmax(self.score(torch.cat([x_i, x_j], -1)), index, num_nodes=size_i)

    def update(self, inputs, x):
        return self.mix(torch.cat([inputs, x], 1))


class MixesEdges(Gated):
    def message(self, x_j):
        return x_j - x_j.mean(0) + x_j.roll(1, 0)


class MixesNodes(Gated):
    def update(self, inputs):
        return F.batch_norm(inputs, None, None, training=True) + inputs.softmax(0)


class CountsSources(Gated):
    def message(self, x_j, edge_index_j, size_j):
        return x_j / degree(edge_index_j, size_j, x_j.dtype)[edge_index_j, None]


class CountsRows(Gated):
    def message(self, x_j):
        return x_j * (1 + torch.arange(len(x_j), device=x_j.device) / len(x_j)).unsqueeze(1)


class ByHand(Module):
    """Message passing without `MessagePassing`."""

    def forward(self, x, edge_index):
        sources, targets = edge_index
        return torch.zeros_like(x).index_add_(0, targets, x[sources].sin())


class Widening(Module):
    """Wide enough that the linear map is better on one side of the aggregation, then the other."""

    def __init__(self, conv):
        super().__init__()
        self.up, self.down = conv(W, 96), conv(96, W)

    def forward(self, x, edge_index):
        return self.down(self.up(x, edge_index).relu(), edge_index)


LAYERS = [
    (lambda: nn.SAGEConv(W, W), ()),
    (lambda: nn.SAGEConv(W, W, "max"), ()),
    (lambda: nn.GCNConv(W, W), ()),
    (lambda: nn.GCNConv(W, W), ("edge_weight",)),
    (lambda: nn.GraphConv(W, W, "mean"), ("edge_weight",)),
    (lambda: nn.GATConv(W, W // 2, 2, edge_dim=EDGE_WIDTH), ("edge_attr",)),
    (lambda: nn.GATConv(W, W, 6, concat=False), ()),
    (lambda: nn.GINConv(nn.MLP([W, W, W], norm=None)), ()),
    (lambda: nn.RGCNConv(W, W, 3), ("edge_type",)),
    (lambda: nn.TransformerConv(W, W // 2, 2), ()),
    (lambda: Widening(nn.GCNConv), ()),
    (lambda: Widening(nn.SAGEConv), ()),
    (lambda: Widening(lambda a, b: nn.GATConv(a, b // 4, 4)), ()),
    (lambda: Gated(flow="target_to_source"), ()),
    *((kind, ()) for kind in (Gated, MixesEdges, MixesNodes, CountsSources, CountsRows, ByHand)),
]
NORMS = [
    *[torch.nn.Identity] * 4,
    lambda: torch.nn.LayerNorm(W),
    lambda: torch.nn.BatchNorm1d(W),
    lambda: torch.nn.BatchNorm1d(W).eval(),
    lambda: nn.LayerNorm(W),
    lambda: nn.LayerNorm(W, mode="node"),
    lambda: nn.GraphNorm(W),
    lambda: torch.nn.PReLU(W),
]


def written_through_a_view(x):
    x.view(len(x), 2, -1)[:, 0].mul_(0.5)
    return x


def written_in_its_first_rows(x):
    x[: len(x) // 3] += 1
    return x


def written_where_positive(x):
    is_positive = x[:, 0] > 0
    x[is_positive] = x[is_positive].cos()
    return x


def viewed_and_then_written(x):
    half = x[:, : W // 2]
    x.clamp_(max=0.5)
    return torch.cat([half, half], 1)


ACTIVATIONS = [
    *(F.relu, F.elu, F.gelu, torch.tanh, torch.relu_, torch.Tensor.sigmoid_),
    *(written_through_a_view, written_in_its_first_rows, written_where_positive),
    viewed_and_then_written,
    lambda x: F.leaky_relu(x, 0.1, inplace=True),
    lambda x: F.normalize(x, dim=-1),
    lambda x: x.log_softmax(-1),
    lambda x: x - x.detach().amax(1, keepdim=True),
    lambda x: torch.fft.fft(x + 1).real,  # A normalised row sums to 0, which would tie in a max.
    lambda x: x.reshape(-1, 2).softmax(1).view(-1, W),
    lambda x: (
        x.view(-1, 2, 4)
        .transpose(0, 1)
        .reshape(-1, 4)
        .cos()
        .view(2, -1, 4)
        .transpose(0, 1)
        .flatten(1)
    ),
    lambda x: x.T.flip(0).T.contiguous(),
]
SKIPS = [
    lambda old, new: new,
    lambda old, new: new,
    lambda old, new: old + new,
    lambda old, new: new.clone().add_(old, alpha=0.5),
    lambda old, new: torch.stack([old, new]).mean(0),
    lambda old, new: torch.lerp(old, new, old.sum(1, keepdim=True).sigmoid()),
]


class RandomModel(Module):
    def __init__(self, choose):
        super().__init__()
        layers = [choose.choice(LAYERS) for _ in range(choose.randint(1, 3))]
        self.table = torch.nn.Embedding(1500, W) if choose.random() < 0.3 else None
        self.first = Linear(W, W, bias=choose.random() < 0.5)
        self.convs = ModuleList(make() for make, _ in layers)
        self.norms = ModuleList(choose.choice(NORMS)() for _ in layers)
        self.steps = [
            (names, choose.choice(ACTIVATIONS), choose.choice(SKIPS)) for _, names in layers
        ]
        mode = choose.choice([None, None, "cat", "max", "lstm"])
        self.jump = mode and nn.JumpingKnowledge(mode, W, len(layers))

    def forward(self, batch):
        x, states = self.first(batch.x if self.table is None else self.table(batch.n_id)), []
        for conv, norm, (names, activate, skip) in zip(
            self.convs, self.norms, self.steps, strict=True
        ):
            out = norm(conv(x, batch.edge_index, *(batch[name] for name in names)))
            states.append(x := skip(x, activate(out + 0)))
        return self.jump(states) if self.jump else x


def random_read(choose, count):
    ids, mask = torch.randint(count, (2, 5)), torch.rand(count) < choose.choice([0.02, 0.9])
    return choose.choice([
        lambda out: out[:SEEDS],
        lambda out: out[:SEEDS],
        lambda out: out[2:9:3, 1:],
        lambda out: out[mask],
        lambda out: out[ids[0] - count],
        lambda out: out[ids.tolist()[0], 0],
        lambda out: (out[ids[0]] * out[ids[1]]).sum(-1),
        lambda out: out[ids],
        lambda out: out.softmax(1).index_select(0, ids[1].to(out.device)),
        lambda out: torch.stack([out[row] for row in range(7)]),
        lambda out: out[:3].sum(0) + out.mean(0),
        lambda out: out.sum(),
    ])  # fmt: skip


def check_case(case, device):
    choose = random.Random(case)
    torch.manual_seed(case)
    batch = first_batch(random_graph(seed=case), [choose.randint(1, 4)] * choose.randint(1, 3))
    form = choose.choice(["as loaded", "as loaded", "shuffled", "a whole graph"])
    if form == "shuffled":
        batch = shuffled(batch)
    elif form == "a whole graph":
        batch = random_graph(200, 500, case)
        batch.n_id = torch.arange(200)
    model, read = RandomModel(choose), random_read(choose, batch.num_nodes)
    if choose.random() < 0.3:
        model, batch = (
            model.double(),
            batch.apply(torch.Tensor.double, "x", "edge_weight", "edge_attr"),
        )
    with torch.set_grad_enabled(choose.random() < 0.9):
        batch = batch.to(device)
        assert_same(model, lambda model: read(model(batch)), 2e-3, device=device)


@pytest.mark.parametrize("first", range(4))
def test_random_models_give_their_own_results(first, request):
    for case in range(first, 4 * CASES * request.config.getoption("scale"), 4):
        try:
            check_case(case, "cpu")
        except Exception as error:
            raise AssertionError(f"Case {case} failed.") from error


@pytest.mark.gpu
@pytest.mark.parametrize("case", range(CASES))
def test_random_models_give_their_own_results_on_a_gpu(case):
    check_case(case, "cuda")
