"""What an accelerated model returns is a tensor for every purpose."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.data import Data

import salient
from tests.lazy.support import (
    SEEDS,
    WIDTH,
    assert_same,
    computed_rows,
    first_batch,
    on_seeds,
    rows_by_layer,
    twins,
)


@pytest.fixture(scope="module")
def batch():
    return first_batch()


def sage(**options):
    return nn.GraphSAGE(WIDTH, 16, 3, 4, **options)


def outputs(batch, model=None):
    return [model(batch.x, batch.edge_index) for model in twins(model or sage())]


def saved_and_loaded(tensor):
    torch.save(tensor.detach(), file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


USES = {
    "metadata": lambda a: (a.shape, a.dtype, a.device, len(a), a.ndim, a.requires_grad, a.is_leaf),
    "strides": lambda a: (a.stride(), a.T.is_contiguous(), a[2:].storage_offset() % 4),
    "numpy": lambda a: np.asarray(a.detach()),
    "list": lambda a: a.tolist(),
    "item": lambda a: float(a[3, 1].detach()),
    "iteration": lambda a: list(a)[-1],
    "dlpack": lambda a: torch.from_dlpack(a.detach()),
    "constructor": lambda a: torch.as_tensor(a, dtype=torch.float64),
    "parameter": lambda a: torch.nn.Parameter(a.detach()) * 2,
    "pickle": lambda a: pickle.loads(pickle.dumps(a.detach())),
    "save": saved_and_loaded,
    "deepcopy": lambda a: copy.deepcopy(a.detach()),
    "printing": lambda a: len(str(a.detach()).splitlines()),
    "assignment": lambda a: torch.zeros(a.shape).copy_(a),
    "as an index": lambda a: torch.arange(4.0)[a.argmax(1)],
    "as an output": lambda a: torch.add(a.detach(), 1, out=a.detach()) + a,
    "in Data": lambda a: Data(x=a).to("cpu").clone().x,
    "pairs": lambda a: a[torch.arange(3), torch.tensor([2, 0, 1])],
    "no rows": lambda a: a[:0],
    "past the end": lambda a: a[-2:9999],
    "NumPy's ids": lambda a: a[np.array([5, 1, 1])],
    "a new axis": lambda a: a[None, :3, ..., None],
    "a bound in a tensor": lambda a: a[: torch.tensor(4)],
    "with itself": lambda a: a @ a.T,
    "reshaped across rows": lambda a: a.view(-1)[:7],
}


@pytest.mark.parametrize("use", USES)
def test_it_serves_as_a_tensor(batch, use):
    expected, actual = map(USES[use], outputs(batch))
    if use in ("metadata", "strides"):
        assert actual == expected
    else:
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda a: a[9999],
        lambda a: a[torch.tensor([9999])],
        lambda a: a[torch.ones(3, dtype=torch.bool)],
        lambda a: a + torch.ones(7),
        lambda a: a.view(3, 5),
        lambda a: a.softmax(2),
        lambda a: a.numpy(),
        lambda a: a.long().add_(0.5),
        lambda a: a[:, :1].detach().expand(-1, 3).add_(1),
    ],
)
def test_a_misuse_raises_what_it_would_have(batch, misuse):
    errors = []
    for out in outputs(batch):
        with pytest.raises((IndexError, RuntimeError)) as caught:
            misuse(out)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_ids_outside_the_graph_raise_pygs_error(batch):
    edges = torch.cat([batch.edge_index, torch.tensor([[batch.num_nodes], [200]])], 1)
    with pytest.raises(IndexError, match="Found indices in 'edge_index' that are larger"):
        salient.accelerate(sage())(batch.x, edges)


def write_to_a_read(out):
    out[:3].mul_(2)
    return out[:5]


def write_after_a_read(out):
    first = out[:3]
    out.mul_(2)
    return first


def write_to_the_whole_and_then_the_read(out):
    first = out[:3]
    out += 1
    first.mul_(3)
    return out[1:6]


def write_through_numpy(out):
    doubled = out * 2
    out.numpy()[:] = 0
    return doubled[:4] + out[:4]


def write_to_a_view(out):
    doubled, view = out * 2, out[:, 1]
    view.zero_()
    return doubled[:4] + out[:4]


@pytest.mark.parametrize(
    "write",
    [
        write_to_a_read,
        write_after_a_read,
        write_to_the_whole_and_then_the_read,
        write_through_numpy,
        write_to_a_view,
    ],
)
def test_views_share_their_writes(batch, write):
    with torch.no_grad():
        assert_close(*map(write, outputs(batch)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GAT])
def test_every_read_sees_the_same_dropout(batch, kind, dtype):
    model = salient.accelerate(kind(WIDTH, 16, 3, 4, dropout=0.5).to(dtype))
    ids, results = torch.tensor([40, 2, 17]), []
    for reads in ([slice(SEEDS), ids], [ids, slice(SEEDS)], []):
        torch.manual_seed(1)
        out = model(batch.x.to(dtype), batch.edge_index)
        rows = [out[read] for read in reads]
        results.append(out.sum(0) * 0 + out)
        for read, values in zip(reads, rows, strict=True):
            assert_close(values, results[-1][read])
    assert_close(results[0][:], results[2][:])
    assert not torch.allclose(results[0], model(batch.x.to(dtype), batch.edge_index))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dropout_drops_its_fraction_and_keeps_the_mean(dtype):
    out = salient.accelerate(torch.nn.Dropout(0.3))(torch.ones(2000, 5, 10, dtype=dtype))
    assert_close(out.unique(), torch.tensor([0, 1 / 0.7], dtype=dtype))
    assert (out == 0).double().mean() == pytest.approx(0.3, abs=0.005)


def step_by_hand(model):
    for weight in model.parameters():
        weight.data.add_(1)


@pytest.mark.parametrize(
    "step", [step_by_hand, lambda model: torch.optim.Adam(model.parameters(), 1, fused=True).step()]
)
def test_a_row_read_after_a_step_is_that_of_the_call(batch, step):
    late = []
    for model in twins(nn.GraphSAGE(WIDTH, 600, 3, 4)):
        out = model(batch.x, batch.edge_index)
        out[:SEEDS].sum().backward()
        step(model)
        late.append(out[100:110].detach())
    assert_close(*late)


def test_a_small_input_may_change_before_the_read(batch):
    batch = batch.clone()
    expected, actual = outputs(batch)
    batch.x.numpy()[:] = 0
    batch.edge_index.zero_()
    assert_close(actual[:SEEDS], expected[:SEEDS])


def test_a_large_input_that_changed_is_an_error(batch):
    x = torch.randn(batch.num_nodes, 2000)
    out = salient.accelerate(nn.GCN(2000, 4, 2))(x, batch.edge_index)
    x.zero_()
    with pytest.raises(RuntimeError, match=r"changed in place .* Slice or index the model"):
        out[:SEEDS]


class WritesToItsInput(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.SAGEConv(2000, 4)

    def forward(self, x, edge_index):
        before = self.conv(x, edge_index)
        x.relu_()
        return before + self.conv(x, edge_index)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_may_write_to_a_large_input(batch, mode):
    x, results = torch.randn(batch.num_nodes, 2000), []
    for model in twins(WritesToItsInput()):
        with mode():
            own = x.clone()
            results.append((model(own, batch.edge_index)[:SEEDS], own))
    assert_close(*results)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_calls_grad_mode_holds(batch, mode):
    with mode():
        expected, actual = outputs(batch)
    assert not actual[:SEEDS].requires_grad
    assert_close(actual[:SEEDS], expected[:SEEDS])

    def peek_and_then_train(model):
        out = model(batch.x, batch.edge_index)
        with mode():
            out[:SEEDS].argmax(1)
        return out[:SEEDS]

    assert_same(sage(), peek_and_then_train)


@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GCN, nn.GAT, nn.GIN])
def test_the_calls_autocast_holds(batch, kind):
    def cast_in_the_call(model):
        with torch.autocast("cpu", torch.bfloat16):
            out = model(batch.x, batch.edge_index)
        return out[:SEEDS]

    def cast_in_the_read(model):
        out = model(batch.x, batch.edge_index)
        with torch.autocast("cpu", torch.bfloat16):
            return out[:SEEDS]

    assert_same(kind(WIDTH, 16, 3, 4), cast_in_the_call, 0.08)
    assert_same(kind(WIDTH, 16, 3, 4), cast_in_the_read)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, form):
        ctx.save_for_backward(x)
        return {"view": x.view_as(x), "itself": x, "clone": x.clone(), "new": x * 1}[form]

    @staticmethod
    def backward(ctx, grad_output):
        return -grad_output * ctx.saved_tensors[0].cos(), None


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad_output):
        return 5 * grad_output


class Copied(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad_output):
        return -grad_output


def scripted_square(x):
    return torch.jit.CompilationUnit("def square(x):\n    return x * x\n").square(x)


def written_before_a_function(x):
    x.unfold(1, 2, 2)
    x.mul_(3)
    return Reversed.apply(x, "new")


class Between(torch.nn.Module):
    def __init__(self, function, kind=nn.GCNConv):
        super().__init__()
        self.first, self.second, self.function = kind(WIDTH, WIDTH), kind(WIDTH, 4), function

    def forward(self, x, edge_index):
        return self.second(self.function(self.first(x, edge_index).tanh() + 1), edge_index)


@pytest.mark.parametrize(
    "function",
    [
        *(
            lambda x, form=form: Reversed.apply(x, form)
            for form in ("view", "itself", "clone", "new")
        ),
        lambda x: Reversed.apply(x[:, :3], "new").sum(1, keepdim=True) + x,
        Doubled.apply,
        Copied.apply,
        scripted_square,
        written_before_a_function,
        lambda x: checkpoint(lambda a: a.sin().relu() * x, x, use_reentrant=False),
        lambda x: checkpoint(torch.sin, x, use_reentrant=True),
    ],
)
@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv])
def test_gradients_pass_through_code_that_does_not_ask(batch, function, kind):
    assert_same(Between(function, kind), on_seeds(batch))


def test_layers_under_checkpoint_keep_their_gradients(batch):
    def run(model):
        x = model.convs[0](batch.x, batch.edge_index)
        return checkpoint(model.convs[1], x, batch.edge_index, use_reentrant=False)[:SEEDS]

    assert_same(nn.GraphSAGE(WIDTH, 16, 2), run)


@pytest.mark.parametrize("kind", [nn.GraphSAGE, nn.GCN, nn.GAT])
def test_gradients_of_inputs_can_be_differentiated(batch, kind):
    def penalty(model):
        x = batch.x.clone().requires_grad_()
        loss = model(x, batch.edge_index)[:SEEDS].square().sum()
        return torch.autograd.grad(loss, x, create_graph=True)[0]

    assert_same(kind(WIDTH, 48, 3, 4), penalty)


def test_edge_weights_get_their_gradients(batch):
    def gradient(model):
        weights = batch.edge_weight.clone().requires_grad_()
        return torch.autograd.grad(
            model(batch.x, batch.edge_index, weights)[:SEEDS].sum(), weights
        )[0]

    assert_same(nn.GCN(WIDTH, 16, 3, 4), gradient)


def test_the_output_can_retain_its_gradient(batch):
    gradients = []
    for out in outputs(batch):
        out.retain_grad()
        out[:SEEDS].square().sum().backward()
        gradients.append(out.grad)
    assert_close(*gradients)


def test_asking_too_late_for_a_gradient_is_an_error(batch):
    out = outputs(batch)[1]
    loss = out[:SEEDS].sum()
    for ask in (out.retain_grad, lambda: torch.autograd.grad(loss, out, allow_unused=True)):
        with pytest.raises(RuntimeError, match=r"Call retain_grad\(\) on the tensor before"):
            ask()


def test_reading_row_by_row_soon_computes_them_all(batch):
    model = salient.accelerate(sage())
    out = model(batch.x, batch.edge_index)
    out[0]
    assert computed_rows(model)[-1] == 1
    for row in range(1, 6):
        out[row]
    assert computed_rows(model) == [batch.num_nodes] * 3


def test_a_read_keeps_neither_the_batch_nor_the_graph(batch):
    model, x = salient.accelerate(nn.GCN(2000, 4, 2)), torch.randn(batch.num_nodes, 2000)
    gc.disable()
    try:
        with torch.no_grad():
            rows = model(x, batch.edge_index)[:SEEDS]
        x = weakref.ref(x)
        assert x() is None
    finally:
        gc.enable()
    assert type(rows) is torch.Tensor


class Remembering(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.state = nn.GCNConv(WIDTH, WIDTH, cached=True), 0

    def forward(self, x, edge_index):
        self.state = self.conv(x + self.state, edge_index).detach()
        return self.state


def test_state_passes_from_call_to_call(batch):
    def run(model):
        return [model(batch.x, batch.edge_index)[:SEEDS] for _ in range(40)][-1]

    fast = assert_same(Remembering(), run)
    assert fast.state.node.depth < 20
    assert_close(on_seeds(batch)(copy.deepcopy(fast)), on_seeds(batch)(fast))


def test_batch_norm_stays_exact_and_is_named(batch):
    fast = assert_same(sage(norm="batch_norm"), on_seeds(batch))
    assert computed_rows(fast) == [batch.num_nodes, batch.num_nodes, SEEDS]
    assert "batch_norm at " in str(salient.explain(fast))
    assert "support.py" in salient.explain(fast).layers[0].whole_because
    assert computed_rows(assert_same(fast.eval(), on_seeds(batch))) == rows_by_layer(batch)


def test_trim_norm_normalises_the_needed_rows(batch):
    def on_blocks(model):
        x = batch.x
        for depth, (edges, size, _) in enumerate(salient.blocks(batch)):
            x = model.convs[depth]((x, x[: size[1]]), edges)
            x = model.norms[depth](x).relu() if depth < 2 else x
        return x

    def run(model):
        return on_seeds(batch)(model) if model is not plain else on_blocks(model)

    fast = assert_same(plain := sage(norm="batch_norm"), run, trim_norm=True)
    assert computed_rows(fast) == rows_by_layer(batch)

    out = fast(batch.x, batch.edge_index)
    first, buffers = out[:SEEDS], copy.deepcopy(dict(fast.named_buffers()))
    assert_close(out.contiguous().view(-1)[: 4 * SEEDS], first.flatten(), atol=1e-4, rtol=1e-4)
    assert_close(dict(fast.named_buffers()), buffers)
