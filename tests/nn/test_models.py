import copy

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import HeteroData

from salient import nn
from tests.nn.graphs import (
    CLASSES,
    FEATURES,
    MODELS,
    awkward_graph,
    make_model,
    pyg_twin,
    reference_forward,
)
from tests.nn.support import batches, gradients

every_model = pytest.mark.parametrize("name", MODELS)


@every_model
@pytest.mark.parametrize("fanout", [(4, 3, 2), (-1, -1), (5,), (3, 0)])
def test_blocks_give_what_the_untrimmed_batch_gives(name, fanout):
    model = make_model(name, len(fanout), dropout=0.5).eval()
    for batch in batches(fanout):
        expected = reference_forward(model, batch.x, batch.edge_index)
        assert_close(model(batch), expected[: batch.batch_size], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_gradients_equal_pygs(name):
    model, batch = make_model(name), batches()[0]
    twin = pyg_twin(model)
    expected = gradients(twin, twin(batch.x, batch.edge_index), batch)
    assert_close(gradients(model, model(batch), batch), expected)


@pytest.mark.parametrize("name", ["GIN", "SAGERI"])
def test_gradients_equal_those_on_the_untrimmed_batch(name):
    model, batch = make_model(name).eval(), batches()[0]
    expected = gradients(model, reference_forward(model, batch.x, batch.edge_index), batch)
    assert_close(gradients(model, model(batch), batch), expected, atol=1e-4, rtol=1e-4)


@every_model
def test_trainable_features_get_their_gradient(name):
    model, batch = make_model(name).eval(), batches()[0]
    x = batch.x.requires_grad_()
    whole = reference_forward(model, x, batch.edge_index)[: batch.batch_size]
    expected = torch.autograd.grad(whole.sum(), x)
    assert_close(torch.autograd.grad(model(batch).sum(), x), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_weights_come_back_from_pyg(name):
    model, batch = make_model(name).eval(), batches()[0]
    twin = pyg_twin(model)
    twin.reset_parameters()
    model.load_state_dict(twin.state_dict())
    assert_close(model(batch), twin(batch.x, batch.edge_index)[: batch.batch_size])


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        self.seen |= {tuple(each.shape) for each in outputs if isinstance(each, torch.Tensor)}
        return result


@every_model
def test_no_tensor_has_a_row_of_features_per_edge(name):
    model, batch = make_model(name, 2), batches((-1, -1))[0]
    per_edge = {(batch.num_edges, FEATURES), (batch.num_sampled_edges[0], 8)}
    with Shapes() as ours:
        model(batch).sum().backward()
    with Shapes() as pygs:
        reference_forward(make_model("GraphSAGE", 2), batch.x, batch.edge_index)
    assert per_edge & pygs.seen
    assert not per_edge & ours.seen


@every_model
def test_no_step_reads_a_value_on_the_host(name):
    # Tensors on the meta device hold no values, so whatever would wait for a GPU fails there.
    model, batch = make_model(name, dropout=0.5).to("meta"), batches()[0].to("meta")
    out = model(batch)
    out.sum().backward()
    assert out.shape == (30, CLASSES)
    assert all(parameter.grad is not None for parameter in model.parameters())


@every_model
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_features_act_as_their_float_values(name, dtype):
    model, batch = make_model(name, 2).eval(), batches((-1, -1))[0]
    batch.x = (batch.x.abs() * 4000).to(dtype)  # The hub's sum is beyond float16.
    widened = copy.copy(batch)
    widened.x = batch.x.float()
    assert_close(model(batch), model(widened))


@every_model
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(name, dtype):
    model, batch = make_model(name, dropout=0.1).eval(), batches()[0]
    expected = model(batch)
    batch.x = batch.x.half()
    with torch.autocast("cpu", dtype):
        assert_close(model(batch).float(), expected, atol=0.05, rtol=0.05)
        out = model.train()(batch)
    assert all(each.isfinite().all() for each in gradients(model, out.float(), batch).values())


@every_model
def test_int32_edges(name):
    model, data = make_model(name, dropout=0.0), awkward_graph()
    expected = gradients(model, model(batches()[0]), batches()[0])
    data.edge_index = data.edge_index.int()
    batch = batches(data=data)[0]
    assert batch.edge_index.dtype == torch.int32
    assert_close(gradients(model, model(batch), batch), expected)


@every_model
def test_one_seed_without_neighbours_trains(name):
    model, batch = make_model(name, dropout=0.5), batches(input_nodes=[119])[0]
    assert batch.num_edges == 0
    assert all(each.isfinite().all() for each in gradients(model, model(batch), batch).values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "inductor" if name == "GraphSAGE" else "aot_eager") for name in MODELS],
)
def test_one_compiled_graph_serves_every_batch(name, backend):
    torch.compiler.reset()
    model = make_model(name, 2, dropout=0.0)
    compiled = torch.compile(model, dynamic=True, fullgraph=True, backend=backend)
    for number, batch in enumerate(batches((4, 3), batch_size=25)):
        expected = gradients(model, model(batch), batch)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            out = compiled(batch)
        assert_close(gradients(model, out, batch), expected, atol=1e-4, rtol=1e-3)


@every_model
@pytest.mark.parametrize("is_frozen", [False, True])
def test_forward_mode_autograd_is_refused(name, is_frozen):
    """A fused operator would drop the tangent, and torch's `embedding_bag` has no rule for it."""
    model, batch = make_model(name).requires_grad_(not is_frozen), batches()[0]
    with forward_ad.dual_level():
        batch.x = forward_ad.make_dual(batch.x, torch.ones_like(batch.x))
        with pytest.raises(NotImplementedError, match="forward AD"):
            model(batch)


@every_model
def test_a_batch_that_does_not_suit_the_model(name):
    model = make_model(name)
    with pytest.raises(ValueError, match="3 layers, but the batch has 2 hops"):
        model(batches((2, 2))[0])
    with pytest.raises(TypeError, match="homogeneous batch"):
        model(HeteroData())
    batch = batches()[0]
    batch.edge_index = batch.edge_index.flip(1)
    with pytest.raises(RuntimeError, match="in the loader's order"):
        model(batch)
    batch.x = batch.x[:, 1:]
    with pytest.raises(ValueError, match="x with 6 columns"):
        model(batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_layers": 0}, "num_layers must be at least 1"),
        ({"in_channels": -1}, "in_channels must be at least 1"),
        ({"dropout": 1.5}, "dropout must be a number from 0 to 1"),
        ({"heads": 3}, r"multiple of heads \(3\), but is 8"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        nn.GAT(**{"in_channels": 4, "hidden_channels": 8, "num_layers": 2} | options)


@pytest.mark.parametrize("name", MODELS)
def test_reset_parameters_starts_afresh(name):
    model, new = make_model(name), MODELS[name](6, 8, 3, 4).state_dict()
    for tensor in model.state_dict().values():
        tensor.fill_(7)
    model.reset_parameters()
    assert len(new) == len(model.state_dict())
    for tensor, fresh in zip(model.state_dict().values(), new.values(), strict=True):
        assert tensor.abs().max() <= 1
        assert (tensor.float().std(correction=0) > 0) == (fresh.float().std(correction=0) > 0)
