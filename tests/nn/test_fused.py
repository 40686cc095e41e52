"""The fused operators of both back ends, against plain torch in float64."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from salient import NeighborLoader, _native, nn
from salient.nn import aggregation, operators
from salient.nn.backends import Activation, Dropout, Memory
from salient.nn.neighbors import Neighbors, bounds_of
from tests.nn.graphs import MODELS, awkward_graph, make_model
from tests.nn.references import assert_same_function, mask
from tests.nn.support import batches, gradients

SOURCES, TARGETS = 90, 40


def some_neighbors(device="cpu"):
    """With a hub, loops, repeated edges, and targets that have none."""
    random = torch.Generator().manual_seed(0)
    targets = torch.cat(
        [torch.randint(2, TARGETS - 3, (120,), generator=random), torch.full((30,), 5)]
    )
    targets = targets.sort()[0]
    sources = torch.randint(SOURCES - 5, (150,), generator=random)
    sources[::11] = targets[::11]
    return Neighbors(*(each.to(device) for each in (sources, targets, bounds_of(targets, TARGETS))))


DTYPES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 4e-2}
SEED = 0x2F3A_1B2C_9D4E_5F60


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 37])
@pytest.mark.parametrize(("slope", "p"), [(None, 0), (0.0, 0), (0.0, 0.4), (0.1, 0.4)])
@pytest.mark.parametrize("is_mean", [False, True])
def test_aggregation(place, is_mean, slope, p, width, dtype):
    def apply(x, neighbors, activation, dtype):
        if is_mean:
            return aggregation.mean_beside_own(x, neighbors, activation, 3, dtype)
        return aggregation.sum_with_own(x, neighbors, activation, dtype)

    def ours(x):
        dropout = Dropout(torch.tensor(SEED, device=place) if p else None, p)
        activation = None if slope is None else Activation(slope, dropout)
        return apply(x, some_neighbors(place), activation, dtype)

    def reference(x):
        if slope is not None:
            x = F.leaky_relu(x, slope) * mask(SEED, p, range(SOURCES), width)
        return apply(x, some_neighbors(), None, torch.float64)

    x = torch.randn(SOURCES, width).to(dtype)
    assert_same_function(ours, reference, [x], place, DTYPES[dtype])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("heads", "width"), [(1, 5), (3, 37)])
@pytest.mark.parametrize("p", [0, 0.4])
def test_attention(place, monkeypatch, p, heads, width, dtype):
    def ours(*inputs):
        dropout = Dropout(torch.tensor(SEED, device=place) if p else None, p)
        return aggregation.attend(*inputs, some_neighbors(place), 0.2, dropout, dtype)

    def reference(*inputs):
        keys = iter([range(0, 300, 2), range(1, 2 * TARGETS, 2)])
        monkeypatch.setattr(F, "dropout", lambda x, *_: x * mask(SEED, p, next(keys), heads))
        return aggregation.attend(*inputs, some_neighbors(), 0.2, Dropout(None, 0), torch.float64)

    scores = 3 * torch.randn(SOURCES, heads), 3 * torch.randn(TARGETS, heads)
    inputs = torch.randn(SOURCES, width).to(dtype), *scores
    assert_same_function(ours, reference, inputs, place, DTYPES[dtype])


@pytest.mark.parametrize("name", MODELS)
def test_models_equal_their_plain_form(place, name):
    model, batch = make_model(name, dropout=0.0), batches()[0]
    plain = copy.deepcopy(model).double()
    expected = gradients(plain, plain(batch), batch)
    actual = gradients(model.to(place), model(batch.to(place)), batch)
    assert_close(actual, expected, check_dtype=False, check_device=False, atol=1e-4, rtol=1e-3)


def test_bits_depend_on_neither_threads_nor_vectors(vector_bits):
    def run():
        torch.manual_seed(0)
        x = torch.randn(30_000, 50, requires_grad=True)
        targets = torch.randint(9000, (60_000,)).sort()[0]
        neighbors = Neighbors(torch.randint(30_000, (60_000,)), targets, bounds_of(targets, 9000))
        dropout = Dropout(torch.tensor(SEED), 0.3)
        outs = (
            aggregation.mean_beside_own(x, neighbors, Activation(0.1, dropout), 0, torch.float16),
            aggregation.attend(x, x[:, :2], x[:9000, 2:4], neighbors, 0.2, dropout, torch.bfloat16),
        )
        return *outs, *torch.autograd.grad(outs, x, outs)

    actual, threads = run(), torch.get_num_threads()
    _native.limit_vectors(0)
    torch.set_num_threads(1)
    try:
        assert all(map(torch.equal, actual, run()))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrowing_rounds_as_torch_does(vector_bits, dtype):
    bits = torch.arange(-(2**31), 2**31, 4096).int()  # Every tie, and its neighbours.
    x = torch.stack([bits - 1, bits, bits + 1]).view(torch.float32)
    out = operators.aggregate(x, None, None, None, None, 0.0, None, None, dtype)
    assert_close(out, x.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_the_operators_are_well_formed():
    x, seed = torch.randn(SOURCES, 6, requires_grad=True), torch.tensor(SEED)
    edges = some_neighbors().edges
    scores = [torch.randn(count, 2, requires_grad=True) for count in (SOURCES, TARGETS)]
    by_edge = [rows[edges[0]].detach().requires_grad_() for rows in (x, scores[0])]
    for operator, arguments in [
        (operators.aggregate, (x, *edges, seed, 0.3, 0.1, 1, torch.float32)),
        (operators.join, (x.detach(), x.detach(), 1, torch.bfloat16)),
        (operators.project, (x, x[:4])),
        (operators.attend, (x, *scores, *edges, seed, 0.3, 0.2, torch.float32)),
        (torch.ops.salient.softmax_means, (*by_edge, *edges[1:])),
    ]:
        checks = "test_schema", "test_faketensor", "test_autograd_registration"
        results = torch.library.opcheck(operator, arguments, test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


def test_a_source_out_of_range_is_an_error():
    batch = batches()[0]
    batch.edge_index[0, 0] = 10**9
    for name in MODELS:
        with pytest.raises(ValueError, match="Row 1000000000"):
            make_model(name)(batch)


def test_a_gradient_penalty():
    def penalty_gradients(model):
        batch = batches()[0]
        x = batch.x.requires_grad_()
        (slopes,) = torch.autograd.grad(model(batch).square().sum(), x, create_graph=True)
        return torch.autograd.grad(
            slopes.square().sum(), [each.lin_r.weight for each in model.convs]
        )

    model = make_model("GraphSAGE")
    actual = penalty_gradients(model)
    weight, step = model.convs[1].lin_r.weight, 1e-6
    model.double()
    values = []
    for change in (step, -2 * step):
        weight.data[0, 0] += change
        batch = batches()[0]
        batch.x = batch.x.double().requires_grad_()
        values.append(torch.autograd.grad(model(batch).square().sum(), batch.x)[0].square().sum())
    assert float(actual[1][0, 0]) == pytest.approx(
        float(values[0] - values[1]) / 2 / step, rel=1e-3
    )


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("fanout", [(4, 3, 2), (5,)])
@pytest.mark.parametrize(
    ("name", "kind"), [("GraphSAGE", "mean"), ("GIN", "sum"), ("SAGERI", "mean")]
)
def test_an_aggregated_batch_gives_the_same_bits(name, kind, fanout, autocast):
    def run(**options):
        model, batch = make_model(name, len(fanout), dropout=0.3), batches(fanout, **options)[0]
        with torch.autocast("cpu", torch.bfloat16, autocast):
            out = model(batch.clone())
        return out, gradients(model, out.float(), batch)

    assert_close(run(aggregate=kind), run(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "kind", "needed"), [("GIN", "mean", "'sum'"), ("GAT", "sum", None)]
)
def test_the_wrong_aggregate_is_an_error(name, kind, needed):
    with pytest.raises(ValueError, match=f"aggregate='{kind}', but .* needs aggregate={needed}"):
        make_model(name)(batches(aggregate=kind)[0])


def test_a_subclass_keeps_its_own_layers():
    class Doubled(nn.GraphSAGE):
        def forward_layer(self, depth, x, block):
            return 2 * self.convs[depth](x, block)

    model, batch = Doubled(6, 8, 1, 4), batches((3,))[0]
    twin = nn.GraphSAGE(6, 8, 1, 4)
    twin.load_state_dict(model.state_dict())
    assert_close(model(batch), 2 * twin(batch))


@pytest.mark.parametrize("name", MODELS)
def test_hooked_modules_are_called_and_give_the_same_result(name):
    model, batch = make_model(name, dropout=0.3), batches()[0]
    torch.manual_seed(0)
    expected, called = model(batch), set()
    # GAT has never called its projection, whose weight it rearranges.
    parts = {each for key, each in model.convs[1].named_modules() if key != "lin"}
    for part in parts:
        part.register_forward_pre_hook(lambda module, _: called.add(module))
    torch.manual_seed(0)
    assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
    assert called == parts


def test_a_reparametrized_weight_trains():
    model = make_model("GraphSAGE")
    linear = torch.nn.utils.spectral_norm(model.convs[0].lin_l)
    model(batches()[0]).sum().backward()
    assert linear.weight_orig.grad.any()
    with pytest.raises(ValueError, match="needs aggregate=None, since it was changed"):
        model(batches(aggregate="mean")[0])


def test_a_replaced_module_is_used():
    model, batch = make_model("GIN", 1), batches((3,))[0]
    model.convs[0][-1] = torch.nn.Threshold(torch.inf, 0)
    assert_close(model(batch), model.head(torch.zeros(batch.batch_size, model.hidden_channels)))


def test_torch_func_differentiates_gat():
    model, batch = make_model("GAT"), batches()[0]
    weights = dict(model.named_parameters())
    found = torch.func.grad(lambda w: torch.func.functional_call(model, w, batch).sum())(weights)
    model(batch).sum().backward()
    assert_close(found, {key: each.grad for key, each in weights.items()}, atol=1e-4, rtol=1e-4)


def test_reused_memory_goes_with_the_last_model_and_never_holds_a_live_result(monkeypatch):
    monkeypatch.setattr(Memory, "_shared", None)  # Other tests' models may be alive.
    model = pickle.loads(pickle.dumps(nn.GraphSAGE(6, 512, 2, 512)))
    first, second = NeighborLoader(
        awkward_graph(), [3, 3], [*range(100), *range(20, 120)], batch_size=100
    )
    out = model(first)
    kept = out.clone()
    model(second)
    assert torch.equal(out, kept)
    assert model._memory is Memory.shared()
    del model
    assert Memory._shared() is None
