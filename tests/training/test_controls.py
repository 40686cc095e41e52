"""Schedules, clipping, class weights, early stopping, warm starts and logs."""

import json
import math
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from salient._ranks import Ranks
from salient.training.config import TrainConfig
from salient.training.config_file import load_config
from salient.training.learner import Learner
from salient.training.schedule import RateSchedule
from salient.training.tasks import metrics
from salient.training.tasks.targets import Targets
from tests.training.runs import USER_MODELS, assert_same_run, cli, settings

CPU = torch.device("cpu")


def test_plateau_gives_the_rates_of_torchs_scheduler():
    options = TrainConfig(schedule="plateau", plateau_steps=2, plateau_factor=0.5)
    ours, optimizer = RateSchedule(options, CPU), torch.optim.SGD([torch.ones(1)], 0.003)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=2)
    for loss in torch.rand(30, generator=torch.Generator().manual_seed(0)):
        assert float(ours.next_rate(30)) == pytest.approx(optimizer.param_groups[0]["lr"])
        ours.observe(loss)
        theirs.step(float(loss))
    assert optimizer.param_groups[0]["lr"] < 0.001


def test_warm_up_and_cosine():
    schedule = RateSchedule(TrainConfig(learning_rate=2, schedule="cosine", warmup_steps=2), CPU)
    rates = [float(schedule.next_rate(5)) for _ in range(5)]
    assert rates == pytest.approx([1, 2, 2, 1.5, 0.5])


def test_dense_and_sparse_gradients_are_clipped_together():
    table, scale = torch.nn.Embedding(3, 1, sparse=True), torch.nn.Linear(1, 1, bias=False)
    learner = Learner(torch.nn.Sequential(table, scale), TrainConfig(clip_norm=1), CPU, Ranks())
    learner.step(1.5 * table(torch.tensor([2, 2])).sum() + 4 * scale.weight.sum())
    assert table.weight.grad.to_dense().flatten().tolist() == pytest.approx([0, 0, 0.6])
    assert scale.weight.grad.item() == pytest.approx(0.8)


def test_balanced_weights_give_each_class_the_same_share_of_the_loss():
    task, y = Targets("single_label", 3), torch.tensor([0, 0, 0, 2])
    losses = task.losses(torch.zeros(4, 3), y, task.class_weights("balanced", y, CPU))
    assert [float(losses[:3].sum()), float(losses[3])] == pytest.approx([2 * math.log(3)] * 2)
    flags = torch.tensor([[1.0, 1], [0, 1], [0, 0], [0, torch.nan]])
    assert Targets("multi_label", 2).class_weights("balanced", flags, CPU).tolist() == [3, 0.5]


def test_the_new_scores():
    logits = torch.tensor([[0, 3.0], [0, 2], [0, 2], [0, -1], [0, -2]])
    labels = torch.tensor([1, 0, 1, 0, 1])
    assert metrics.pr_auc(logits, labels) == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)
    assert metrics.macro_f1(logits, labels) == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert metrics.macro_f1(logits[:, 1:], labels[:, None].float()) == pytest.approx(2 / 3)


@pytest.mark.parametrize("model", ["GraphSAGE", f"{USER_MODELS}:Embedded"])
def test_a_run_with_every_control_resumes_exactly(model, config):
    changes = "schedule=plateau plateau_steps=1 warmup_steps=3 clip_norm=0.5 class_weights=[1,2,3]"
    flags = settings(f"model.name={model}", *(f"train.{each}" for each in changes.split()))
    cli("train", config, "--out", "whole", *flags)
    cli("train", config, "--out", "run", *flags, *settings("train.epochs=1"))
    cli("train", config, "--out", "run", "--resume", *flags)
    assert_same_run("run", "whole")
    assert torch.load("run/last.pt")["optimizer"]["param_groups"][0]["lr"] < 0.017


def test_training_ends_when_the_score_stalls_and_is_logged_once(config):
    flags = settings("train.learning_rate=1e-9", "train.patience=2", "train.tensorboard=true")
    cli("train", config, "--out", "run", *flags, *settings("train.epochs=2"))
    said = cli("train", "--out", "run", "--resume", *settings("train.epochs=9"))
    assert "Stopped early" in said
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    logged = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [each.step for each in logged] == [line["epoch"] for line in lines] == [1, 2, 3]
    assert [each.value for each in logged] == pytest.approx([line["loss"] for line in lines])


def test_a_warm_start_takes_the_best_weights(config):
    cli("train", config, "--out", "first")
    cli(
        "train",
        config,
        "--out",
        "run",
        *settings("train.warm_start=first", "train.learning_rate=1e-12"),
    )
    torch.testing.assert_close(
        *(torch.load(f"{each}/best.pt")["model"] for each in ("run", "first"))
    )


def test_sageri_has_its_own_dropout_unless_its_run_recorded_another(config):
    config.write_text(config.read_text().replace("dropout: 0.3", "name: SAGERI"))
    cli("train", config, "--out", "usual", *settings("train.epochs=1"))
    assert load_config(Path("usual/config.yaml")).model.dropout == 0.1
    cli("train", config, "--out", "run", *settings("model.dropout=0.2", "train.epochs=1"))
    assert "Resuming" in cli("train", config, "--out", "run", "--resume")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.plateau_steps=3", "needs train.schedule=plateau"),
        ("train.class_weights=[1,2]", "must be 3 numbers"),
        ("train.metric=pr_auc", "pr_auc needs two classes"),
        ("loader.strict_time=true", "strict_time needs time_attr"),
        ("loader.time_attr=edge_time", "has no attribute of that name"),
        ("loader.fanout=15,10", r"written as \[15, 10\]"),
        ("model.num_layers=2", "Did you mean loader.fanout"),
        ("data.path=elsewhere", "starts from the current folder"),
    ],
)
def test_a_setting_that_cannot_work_is_named(change, message, config):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        cli("train", config, *settings(change))
