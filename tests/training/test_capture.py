"""`train.capture` and `infer(capture=True)`: in the interpreter, or on a GPU if there is one."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import salient
from salient._ranks import Ranks
from salient.loader.padding import PaddedLoading
from salient.nn.activation import BatchNorm
from salient.pipeline.accelerator import Host
from salient.training.config import Config, LoaderConfig, ModelConfig, TrainConfig
from salient.training.trainer import Hooks, Trainer
from tests.nn.graphs import MODELS, awkward_graph, make_model
from tests.training.runs import (
    USER_MODELS,
    assert_same_run,
    checkpoint,
    cli,
    learnable_graph,
    metrics,
    settings,
    torchrun,
)

CAPTURE = settings("train.capture=true")


def make_trainer(device, name="GraphSAGE", fanout=(3, 2), data=None, cache=None, **train):
    """Its epoch has three full batches, and then one seed."""
    model = ModelConfig(name, 8, 0.3, {"heads": 2} if name == "GAT" else None)
    loader = LoaderConfig(list(fanout), batch_size=11, num_workers=0, feature_cache=cache)
    config = Config(device=device, model=model, loader=loader, train=TrainConfig(**train))
    graph = salient.Graph.from_pyg(data or learnable_graph(train=34, held_out=10))
    return Trainer(graph, config, Ranks())


def steps_of(trainer):
    torch.manual_seed(5)
    for batch in trainer.training_batches:
        loss = trainer.step(batch, trainer.count_seeds(batch))
        yield loss.clone(), trainer.learner.flat_gradients()


def assert_same_steps(make, tolerance=1e-4):
    """From the same weights at each step, since Adam turns a gradient's rounding into a step."""
    eager, captured = make(), make(capture=True)
    states, expected = [], []
    for result in steps_of(eager):
        expected.append(result)
        states.append(eager.learner.weights())
    model = captured.learner.model
    for actual, wanted, state in zip(steps_of(captured), expected, states, strict=True):
        for ours, theirs in zip(actual, wanted, strict=True):
            assert (
                not theirs.isfinite().all() or (ours - theirs).norm() <= tolerance * theirs.norm()
            )
        for key, buffer in model.named_buffers():
            assert_close(buffer.cpu(), state[key], atol=tolerance, rtol=tolerance)
        model.load_state_dict(state)


@pytest.mark.parametrize("fanout", [(3, 2), (4,), (2, 0, 2)])
@pytest.mark.parametrize("name", MODELS)
def test_losses_gradients_and_statistics_are_the_eager_steps(device, name, fanout):
    assert_same_steps(functools.partial(make_trainer, device, name, fanout))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_autocast_and_loss_scaling(device, precision):
    assert_same_steps(functools.partial(make_trainer, device, precision=precision), 0.1)


@pytest.mark.parametrize("task", ["regression", "multi_label"])
def test_nodes_outside_the_batch_reach_nothing(device, task):
    """Not those without labels, nor one whose features are NaN, at which padding might point."""
    data = learnable_graph(train=34, held_out=10)
    data.y = torch.eye(3)[data.y]
    data.y[40:45] = data.y[0] = data.x[0] = torch.nan
    data.edge_index = data.edge_index[:, data.edge_index[0] != 0]
    assert_same_steps(
        functools.partial(make_trainer, device, "SAGERI", data=data, task=task, cache=0.5)
    )


def test_the_learning_rate_may_change(device):
    weights = []
    for capture in (False, True):
        trainer = make_trainer(device, capture=capture)
        schedule = torch.optim.lr_scheduler.ExponentialLR(trainer.learner.optimizer, 3.0)
        for _ in steps_of(trainer):
            schedule.step()
        weights.append(trainer.learner.weights())
    assert_close(*weights, atol=1e-4, rtol=1e-4)


class Recorder(TorchDispatchMode):
    """Each call, with the layout of its tensors and the address of those that outlive a step.

    A CUDA graph gives the others, which an earlier call made, the same addresses by itself.
    """

    def __init__(self):
        super().__init__()
        self.calls, self._made, self._kept = [], {}, []

    def note(self, name, arguments):
        self.calls.append((str(name), [self._describe(each) for each in tree_leaves(arguments)]))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.note(operator, (args, kwargs))
        result = operator(*args, **(kwargs or {}))
        given = {each.untyped_storage().data_ptr() for each in tensors_in((args, kwargs))}
        for each in tensors_in(result):
            self._kept.append(each.untyped_storage())
            if (address := each.untyped_storage().data_ptr()) not in given:
                self._made.setdefault(address, f"result {len(self._made)}")
        return result

    def _describe(self, value):
        if not torch.is_tensor(value):
            return None if isinstance(value, torch.ScriptObject) else value
        address = value.untyped_storage().data_ptr()
        place = self._made.get(address, address), value.storage_offset()
        return value.shape, value.stride(), value.dtype, place


class NoReading(TorchFunctionMode):
    """Of what bypasses the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu)
        return function(*args, **(kwargs or {}))


def tensors_in(value):
    return [each for each in tree_leaves(value) if torch.is_tensor(each)]


def record_replays(trainer, interpreter, monkeypatch):
    run, recorders = interpreter.InterpretedFunction.run, [Recorder()]

    steps = steps_of(trainer)
    next(steps)
    batches = trainer.training_batches
    replay = batches._replay

    def recorded():
        recorders.append(Recorder())
        with NoReading(), recorders[-1]:
            replay()

    def launch(kernel, *arguments, **options):
        is_direct = torch._C._len_torch_dispatch_stack() > 0  # Or else an operator was noted.
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            if is_direct:
                recorders[-1].note(kernel.fn.__name__, (arguments, options))
            run(kernel, *arguments, **options)

    monkeypatch.setattr(interpreter.InterpretedFunction, "run", launch)
    batches._replay = recorded
    list(steps)
    return [each.calls for each in recorders[1:]]


@pytest.mark.parametrize("name", MODELS)
def test_steps_never_vary_and_read_nothing_back(interpreter, monkeypatch, name):
    trainer = make_trainer("cpu", name, capture=True, precision="float16")
    first, *others = record_replays(trainer, interpreter, monkeypatch)
    assert others == [first, first]
    names = {name.removesuffix(".default") for name, _ in first}
    assert {
        "_pick_edges",
        "_gather",
        "aten._amp_update_scale_",
        "aten._fused_adam_.tensor_lr",
    } <= names
    assert not names & {"aten._local_scalar_dense", "aten.nonzero", "aten.equal", "aten.lift_fresh"}


def test_the_recorder_sees_a_step_that_reads_a_count(interpreter, monkeypatch):
    monkeypatch.setattr(
        BatchNorm,
        "_forward_padded",
        functools.partialmethod(
            lambda norm, padded, x, rows: padded(norm, x, rows * 0 + int(rows)),
            BatchNorm._forward_padded,
        ),
    )
    first, *others = record_replays(
        make_trainer("cpu", "GIN", capture=True), interpreter, monkeypatch
    )
    assert others != [first, first]
    assert "aten._local_scalar_dense.default" in dict(first)


def test_a_first_step_that_differs_is_caught(device, monkeypatch):
    monkeypatch.setattr(BatchNorm, "_forward_padded", lambda norm, x, _: norm(x))
    with pytest.raises(RuntimeError, match="first captured step differs from an eager one"):
        next(steps_of(make_trainer(device, "GIN", capture=True)))


def test_no_autograd_node_outlives_the_steps_before_a_capture(interpreter, monkeypatch):
    """It would tie the captured backward pass to the default stream, which CUDA forbids."""
    trainer, survivors = make_trainer("cpu", capture=True), []
    weight = next(trainer.learner.model.parameters())

    def capture(_, launches):
        get_gradient_edge(weight).node.metadata["old"] = True
        launches()
        survivors.append("old" in get_gradient_edge(weight).node.metadata)
        return launches

    monkeypatch.setattr(Host, "capture", capture)
    next(steps_of(trainer))
    assert survivors == [False]


def test_a_run_frees_its_graph(device):
    trainer, states = make_trainer(device, capture=True, epochs=1), []
    batches = trainer.training_batches
    trainer.run(Hooks(report=lambda _: states.append(batches.is_captured)))
    assert [*states, batches.is_captured] == [True, False]


def test_kernels_are_launched_with_the_loaders_device_current(interpreter, monkeypatch):
    uses, launches, gather = [], [], PaddedLoading.gather

    @contextlib.contextmanager
    def use(_, stream):
        uses.append(stream)
        yield
        uses.pop()

    monkeypatch.setattr(Host, "use", use)
    monkeypatch.setattr(
        PaddedLoading, "gather", lambda loading: (launches.append(bool(uses)), gather(loading))
    )
    salient.infer(make_model("GraphSAGE", 2), awkward_graph(), [3, 2], batch_size=50, capture=True)
    assert set(launches) == {True}


def test_a_captured_run_learns_and_resumes_on_either_path(interpreter, config):
    short = settings("loader.batch_size=40", "train.epochs=2", "model.name=SAGERI")
    short += settings("train.warmup_steps=4", "train.clip_norm=2", "train.class_weights=balanced")
    cli("train", config, "--out", "whole", *CAPTURE, *short)
    cli("train", config, "--out", "eager", *short)
    assert metrics("whole")[1]["loss"] == pytest.approx(metrics("eager")[1]["loss"], rel=1e-2)
    cli("train", config, "--out", "parts", *CAPTURE, *short, *settings("train.epochs=1"))
    cli("train", "--resume", "--out", "parts", *settings("train.epochs=2"))
    assert_same_run("parts", "whole")
    for run, capture in ("parts", "false"), ("eager", "true"):
        cli(
            "train",
            "--resume",
            "--out",
            run,
            *settings("train.epochs=3", f"train.capture={capture}"),
        )
        assert type(checkpoint(run)["optimizer"]["param_groups"][0]["lr"]) is float
    assert metrics("parts")[2]["loss"] == pytest.approx(metrics("eager")[2]["loss"], rel=2e-2)

    cli("infer", "whole", "--fanout", "3,3", "--out", "eager.npy")
    cli("infer", "whole", "--fanout", "3,3", "--out", "captured.npy", *CAPTURE)
    np.testing.assert_allclose(np.load("captured.npy"), np.load("eager.npy"), atol=1e-5)


@pytest.mark.slow
def test_two_ranks_take_the_eager_steps(interpreter, config):
    short = settings("loader.batch_size=33", "train.epochs=2")
    for run, extra in ("eager", []), ("captured", CAPTURE):
        torchrun(2, "-m", "salient", "train", config, "--out", run, *short, *extra)
    assert_close(
        checkpoint("captured")["model"], checkpoint("eager")["model"], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (f"model.name={USER_MODELS}:PygLayers", "does not cover this PygLayers"),
        ("train.compile=true", "cannot be combined with train.compile"),
        ("loader.gather_on=host", "loader.gather_on is host"),
        ("loader.sampling=labor", "^train.capture does not cover sampling='labor'.$"),
        ("loader.fanout=[3,-1]", "does not cover num_neighbors"),
        ("data.host_cache=1KB", "cannot be on disk"),
    ],
)
def test_what_is_refused(interpreter, config, change, message):
    with pytest.raises(ValueError, match=message):
        cli("train", config, *CAPTURE, *settings(change))


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_captured_inference_gives_the_eager_outputs(device, name, embeddings):
    model = make_model(name, 2, dropout=0.5).to(device)
    options = {"batch_size": 50, "seed": 0, "embeddings": embeddings}
    infer = functools.partial(salient.infer, model, awkward_graph(), [3, 2], **options)
    assert_close(infer(capture=True), infer(), atol=1e-4, rtol=1e-4)


def test_exact_inference_is_not_captured():
    with pytest.raises(ValueError, match="leave capture out"):
        salient.infer(make_model("GIN"), awkward_graph(), exact=True, capture=True)


@pytest.mark.gpu
@pytest.mark.parametrize("capture", [False, True])
def test_a_step_never_makes_the_host_wait(capture):
    trainer = make_trainer("cuda", "SAGERI", capture=capture, precision="float16")
    steps = steps_of(trainer)
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(steps)) == 3
    finally:
        torch.cuda.set_sync_debug_mode("default")
