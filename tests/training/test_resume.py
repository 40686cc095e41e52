import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from salient.training.stopping import StopRequest
from tests.training.runs import (
    USER_MODELS,
    assert_same_run,
    checkpoint,
    cli,
    finish,
    metrics,
    settings,
    started,
)

pytestmark = pytest.mark.slow

# With dropout and batch norm. An epoch has 7 steps, and scoring has 3. A signal that comes
# within a step is answered after the next one.
WATCHED = settings(f"model.name={USER_MODELS}:Watched")


@pytest.mark.parametrize(
    ("moment", "position"),
    [
        ("TERM train 1", "step 2 of epoch 1"),
        ("INT train 10", "step 4 of epoch 2"),
        ("TERM train 13", "step 7 of epoch 2"),
        ("TERM train 14", "step 7 of epoch 2"),
        ("TERM eval 2", "step 7 of epoch 1"),
        ("INT eval 12", "after epoch 3"),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(config, monkeypatch, moment, position):
    cli("train", config, "--out", "whole", *WATCHED)
    monkeypatch.setenv("WATCH_SIGNAL", f"{moment} 0")
    status = 128 + getattr(signal, f"SIG{moment.split()[0]}")
    assert position in cli("train", config, "--out", "parts", *WATCHED, status=status)
    assert not Path("parts/result.json").exists()
    assert position in cli("train", "--resume", "--out", "parts")
    assert_same_run("parts", "whole")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_finished_run_goes_on_for_more_epochs(config, precision):
    common = settings(f"train.precision={precision}")
    cli("train", config, "--out", "whole", *common)
    cli("train", config, *common, *settings("train.epochs=1"))
    cli("train", config, "--resume", *common, *settings("loader.num_workers=0"))
    assert_same_run("runs/small-1", "whole")


def test_an_override_on_resuming_is_checked_against_the_runs_own_config(config):
    cli("train", config, "--out", "whole")
    cli("train", config, "--out", "run", *settings("train.epochs=1"))
    cli("train", "--resume", "--out", "run", *settings("train.epochs=3", "data.host_cache=1KB"))
    assert_same_run("run", "whole")


def test_resuming_restores_what_follows_from_the_last_checkpoint(config):
    for run in ("whole", "run"):
        cli("train", config, "--out", run)
    for name in ("best.pt", "metrics.jsonl", "result.json"):
        Path("run", name).unlink()
    cli("train", config, "--out", "run", "--resume")
    assert_same_run("run", "whole")


def test_resume_without_a_checkpoint_starts_and_says_so(config):
    assert "no checkpoint to resume" in cli("train", config, "--out", "run", "--resume")
    assert len(metrics("run")) == 3


def test_what_cannot_be_resumed(config):
    cli("train", config, "--out", "run")
    resume = "train", config, "--out", "run", "--resume"
    with pytest.raises(ValueError, match=r"train.learning_rate is 0.5, but was 0.02"):
        cli(*resume, *settings("train.learning_rate=0.5"))
    with pytest.raises(ValueError, match=r"train.epochs is 2, but the run has finished 3"):
        cli(*resume, *settings("train.epochs=2"))
    torch.save(checkpoint("run") | {"version": 2}, "run/last.pt")
    with pytest.raises(ValueError, match=r"last\.pt has version 2"):
        cli(*resume)
    os.truncate("run/last.pt", 500)
    with pytest.raises(ValueError, match=r"last\.pt is damaged"):
        cli(*resume)
    Path("run/run.json").write_text('{"version": 2}')
    with pytest.raises(ValueError, match=r"run\.json has version 2"):
        cli(*resume)


def test_a_run_on_another_path_is_resumed_only_by_name(config):
    cli("train", config)
    shutil.copytree("small-store", "copy")
    resume = "train", config, "--resume", *settings("data.path=copy")
    with pytest.raises(ValueError, match="name that run with --out"):
        cli(*resume)
    assert "Resuming after epoch 3" in cli(*resume, "--out", "runs/small-1")


def test_a_full_disk_leaves_the_previous_checkpoint(config, monkeypatch):
    cli("train", config, "--out", "whole")
    cli("train", config, "--out", "run", *settings("train.epochs=1"))

    def fail_for_checkpoints(descriptor):
        if list(Path("run").glob(".last.pt.*.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_for_checkpoints)
        with pytest.raises(OSError, match="No space"):
            cli("train", config, "--out", "run", "--resume")
    assert "Resuming after epoch 1" in cli("train", config, "--out", "run", "--resume")
    assert_same_run("run", "whole")


KILLED_IN_MID_SAVE = """
import os, pathlib, signal
from salient.cli.main import main

saves = []
def die_in_the_third_save(descriptor):
    saves.extend(pathlib.Path("run").glob(".last.pt.*.partial"))
    if len(saves) == 3:
        os.ftruncate(descriptor, 1000)
        signal.raise_signal(signal.SIGKILL)
os.fsync = die_in_the_third_save
main()
"""


def test_a_kill_during_a_save_leaves_the_previous_checkpoint(config):
    command = "train", config, *settings("train.checkpoint_steps=2")
    cli(*command, "--out", "whole")
    with started("-c", KILLED_IN_MID_SAVE, *command, "--out", "run") as process:
        finish(process, succeeds=False)
    assert [each.stat().st_size for each in Path("run").glob(".*.partial/*")] == [1000]
    assert "Resuming after step 4 of epoch 1" in cli(*command, "--out", "run", "--resume")
    assert_same_run("run", "whole")
    assert not list(Path("run").glob("*.partial"))


def test_only_a_second_ctrl_c_interrupts():
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with StopRequest() as request:
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
            assert request.signal == number
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


@pytest.mark.parametrize("first", ["host", "device"])
def test_a_run_may_change_sides_and_reach_the_same_weights(interpreter, config, first):
    cli("train", config, "--out", "whole")
    cli("train", config, "--out", "parts", *settings(f"loader.sample_on={first}", "train.epochs=2"))
    second = f"loader.sample_on={'host' if first == 'device' else 'device'}"
    cli("train", "--resume", "--out", "parts", *settings(second, "train.epochs=3"))
    assert_same_run("parts", "whole")
