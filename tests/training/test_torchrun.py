"""Real jobs on gloo, over the loopback interface."""

import json
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

from salient._system import default_threads
from tests.training.ranks import run_ranks
from tests.training.runs import (
    ROOT,
    USER_MODELS,
    assert_same_run,
    checkpoint,
    cli,
    finish,
    launcher,
    learnable_graph,
    machines,
    metrics,
    result,
    settings,
    started,
    torchrun,
    write_config,
)

pytestmark = pytest.mark.slow

TRAIN = "-m", "salient", "train"
WATCHED = settings(f"model.name={USER_MODELS}:Watched")
ONE_EXACT_EPOCH = settings(
    f"model.name={USER_MODELS}:WatchedSAGE",
    *("loader.fanout=[-1,-1]", "model.dropout=0", "train.epochs=1"),
)


def seen(mode, ranks, folder="."):
    """For each rank, the log of its batches."""
    logs = (Path(folder, f"seen-{rank}.jsonl").read_text().splitlines() for rank in range(ranks))
    return [[entry for entry in map(json.loads, log) if entry["mode"] == mode] for log in logs]


def real_seeds(logs):
    entries = (entry for log in logs for entry in log if not entry["is_padding"])
    return sorted(seed for entry in entries for seed in entry["seeds"])


def assert_equals_one_process(run, config):
    """After one step, Adam's first moment is a tenth of the gradient."""
    cli("train", config, "--out", "alone", *ONE_EXACT_EPOCH, *settings("loader.batch_size=999"))
    ours, alone = (checkpoint(each)["optimizer"]["state"] for each in (run, "alone"))
    for number, state in alone.items():
        assert state["step"] == 1
        assert_close(10 * ours[number]["exp_avg"], 10 * state["exp_avg"], atol=1e-6, rtol=1e-4)
    assert metrics(run)[0]["loss"] == pytest.approx(metrics("alone")[0]["loss"], rel=1e-5)
    assert result(run)["valid_score"] == result("alone")["valid_score"]
    assert result(run)["test_score"] == result("alone")["test_score"]


def test_two_ranks_gradients_equal_one_processes(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    config = write_config(tmp_path, learnable_graph(train=25, held_out=37))
    output = torchrun(2, *TRAIN, config, "--out", "run", *ONE_EXACT_EPOCH)
    assert output.count("Test accuracy") == 1
    logs = seen("train", 2)
    assert [len(entry["seeds"]) for (entry,) in logs] == [13, 12]
    with monkeypatch.context() as patch:
        patch.setenv("LOCAL_WORLD_SIZE", "2")
        assert [entry["threads"] for (entry,) in logs] == [default_threads()] * 2
    assert_equals_one_process("run", config)


def test_4097_seeds_on_4_ranks(tmp_path):
    config = write_config(tmp_path, learnable_graph(train=4097, held_out=5))
    changes = settings("loader.batch_size=1024", "train.epochs=1")
    run_ranks(4, *TRAIN, config, "--out", "run", *WATCHED, *changes)
    assert real_seeds(seen("train", 4)) == list(range(4097))
    # The trainer also tries a user's model on some training seeds, to learn what it needs.
    assert [seed for seed in real_seeds(seen("eval", 4)) if seed >= 4097] == [*range(4097, 4107)]
    assert [len(log) for log in seen("train", 4)] == [2] * 4
    assert metrics("run")[0]["seeds"] == 4097


def test_3_seeds_on_4_ranks(tmp_path):
    config = write_config(tmp_path, learnable_graph(train=3, held_out=3))
    run_ranks(4, *TRAIN, config, "--out", "run", *ONE_EXACT_EPOCH)
    assert real_seeds(seen("train", 4)) == [0, 1, 2]
    assert sum(entry["is_padding"] for (entry,) in seen("train", 4)) == 1
    assert metrics("run")[0]["seeds"] == 3
    assert_equals_one_process("run", config)


def test_two_ranks_stopped_killed_or_apart_reach_the_same_weights(config):
    # Five steps an epoch, so that a stop, which takes three, can fall within one.
    common = *WATCHED, *settings("train.checkpoint_steps=2", "loader.batch_size=10")
    command = *TRAIN, config, *common
    run_ranks(2, *command, "--out", "whole")

    # Torchrun restarts a job whose rank was killed, and the job finds its own folder again.
    cli("train", config, *common, *settings("train.epochs=1"))
    output = torchrun(2, "--max-restarts", 1, *command, WATCH_SIGNAL="KILL train 9 1")
    assert "Resuming after step 2 of epoch 2" in output
    assert sorted(path.name for path in Path("runs").iterdir()) == ["small-1", "small-2"]
    assert_same_run("runs/small-2", "whole")

    # A signal to one machine stops both. They share no folder, and resume from the first one's.
    output = run_ranks([1, 1], *command, "--out", "run", status=143, WATCH_SIGNAL="TERM train 6 1")
    assert "Stopped and saved after step 4 of epoch 2" in output
    with pytest.raises(ValueError, match="mid-epoch with world_size 2"):
        cli("train", "--resume", "--out", "machine-0/run")
    run_ranks([1, 1], *command, "--out", "run", "--resume")
    assert_same_run("machine-0/run", "whole")
    assert not Path("machine-1/run").exists()

    cli("train", "--resume", "--out", "whole", *settings("train.epochs=4"))
    assert [line["seeds"] for line in metrics("whole")] == [100] * 4


WHOLE_AND_IN_PARTS = """
import sys, torch
from tests.training.runs import cli

torch.set_num_threads(int(sys.argv[1]))
cli("train", "small.yaml", "--out", "whole")
cli("train", "small.yaml", "--out", "parts", "--set", "train.epochs=1")
cli("train", "small.yaml", "--out", "parts", "--resume")
"""


@pytest.mark.parametrize(("ranks", "threads"), [(3, 1), (2, 2)])
def test_ranks_resume_to_the_same_weights(config, tmp_path, ranks, threads):
    """A sum rounds by its order, which three ranks or two threads could change."""
    (script := tmp_path / "script.py").write_text(WHOLE_AND_IN_PARTS)
    run_ranks(ranks, script, threads)
    assert_same_run("parts", "whole")


def test_sigterm_to_torchrun_saves_first(config):
    with started(*launcher(2), *TRAIN, config, *settings("train.epochs=9999")) as process:
        deadline = time.monotonic() + 120
        while not Path("runs/small-1/best.pt").exists():
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        output = finish(process, succeeds=False)
    step, epoch = re.search(r"saved after step (\d+) of epoch (\d+)", output).groups()
    history = checkpoint("runs/small-1")["history"]
    assert (history["current"]["steps"], len(history["epochs"]) + 1) == (int(step), int(epoch))


def test_a_killed_rank_ends_the_job_on_every_machine(config):
    with machines([1, 1], *TRAIN, config, *WATCHED, WATCH_SIGNAL="KILL train 6 1") as launchers:
        outputs = [finish(each, succeeds=False) for each in launchers]
    assert "Epoch 1/3" in outputs[0]
    assert "Epoch 2/3" not in outputs[0]
    assert "SIGKILL" in outputs[1]


SHARDED_INFERENCE = """
import itertools, torch, torch.distributed as dist
from salient import infer
from tests.nn.graphs import awkward_graph, make_model, reference_forward

dist.init_process_group("gloo")
data, model = awkward_graph(), make_model("SAGERI").eval()
expected = reference_forward(model, data.x, data.edge_index).detach()
replica = torch.nn.parallel.DistributedDataParallel(model)
ways = {"exact": True}, {"num_neighbors": [-1] * 3}
for way, spill, nodes in itertools.product(ways, (None, "spill"), (list(range(120)), [7, 2])):
    totals = []
    out = infer(
        replica, data, input_nodes=nodes, batch_size=16, shard=True, spill=spill, **way,
        progress=lambda name, done, total: totals.append(total),
    )
    torch.testing.assert_close(out, expected[nodes], atol=1e-4, rtol=1e-4)
    assert max(totals, default=0) < 60
dist.destroy_process_group()
"""


def test_ranks_on_two_machines_split_inference(tmp_path):
    (script := tmp_path / "script.py").write_text(SHARDED_INFERENCE)
    run_ranks([2, 1], script)
    assert not list(tmp_path.glob("machine-*/spill/*"))


def test_the_infer_command_on_two_ranks(config):
    cli("train", config, "--out", "run")
    cli("infer", "run", "--exact", "--out", "alone.npy")
    run_ranks(2, "-m", "salient", "infer", "run", "--exact", "--spill", ".", "--out", "two.npy")
    np.testing.assert_allclose(np.load("two.npy"), np.load("alone.npy"), atol=1e-5)


def test_the_ddp_example(config, tmp_path):
    output = run_ranks(2, ROOT / "examples" / "ddp.py", tmp_path / "small-store")
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 85


def test_lazy_layers_sparse_gradients_and_a_plateau_on_two_ranks(config):
    changes = (
        f"model.name={USER_MODELS}:Embedded",
        "train.schedule=plateau",
        "train.plateau_steps=0",
    )
    whole = settings(*changes, "loader.batch_size=200")
    torchrun(2, *TRAIN, config, "--out", "two", *settings(*changes, "loader.batch_size=50"))
    cli("train", config, "--out", "one", *whole)
    assert_close(checkpoint("two")["model"], checkpoint("one")["model"], atol=1e-4, rtol=0)
    assert_close(checkpoint("two")["schedule"], checkpoint("one")["schedule"], atol=1e-4, rtol=0)
