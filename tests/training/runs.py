"""A small store, and ways to train on it in this process or under torchrun."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import torch
import yaml
from torch_geometric.data import Data
from typer.testing import CliRunner

import salient
from salient.cli.main import app

ROOT = Path(__file__).parents[2]
USER_MODELS = Path(__file__).with_name("user_models.py")
JOB_ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
JOB_SECONDS = 240


def learnable_graph(train=100, held_out=40):
    """Three classes. Edges join nodes of one class, whose features are noisy hints at it."""
    random, count = torch.Generator().manual_seed(0), train + 2 * held_out
    y = torch.arange(count) % 3
    targets = torch.arange(count).repeat(6)
    sources = torch.randint(count // 3, (len(targets),), generator=random) * 3 + y[targets]
    data = Data(
        x=torch.randn(count, 6, generator=random) + 1.5 * torch.eye(3, 6)[y],
        y=y,
        edge_index=torch.stack([sources, targets]),
    )
    part = (torch.arange(count) - train).div(held_out, rounding_mode="floor")
    data.train_mask, data.val_mask, data.test_mask = part < 0, part == 0, part == 1
    return data


def write_config(folder, data=None, name="small"):
    salient.save(learnable_graph() if data is None else data, folder / f"{name}-store")
    settings = {
        "device": "cpu",
        "data": {"name": "store", "path": str(folder / f"{name}-store")},
        "model": {"hidden_channels": 16, "dropout": 0.3},
        "loader": {"fanout": [3, 3], "batch_size": 16},
        "train": {"epochs": 3, "learning_rate": 0.02},
    }
    (path := folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    return path


def settings(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def cli(*words, status=0):
    """What the command prints. Its errors are raised."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def checkpoint(run, name="last"):
    return torch.load(Path(run) / f"{name}.pt", weights_only=True)


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def result(run):
    return json.loads((Path(run) / "result.json").read_text())


def assert_same_run(actual, expected):
    for name in ("last", "best"):
        ours, theirs = (checkpoint(run, name)["model"] for run in (actual, expected))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for ours, theirs in zip(metrics(actual), metrics(expected), strict=True):
        assert abs(ours["loss"] - theirs["loss"]) < 1e-12
        assert (ours["valid_score"], ours["seeds"]) == (theirs["valid_score"], theirs["seeds"])
    assert result(actual)["test_score"] == result(expected)["test_score"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(*words, cwd=None, **environment):
    """Python with these arguments. Whatever of it still runs at the end is killed."""
    with subprocess.Popen(
        [sys.executable, *map(str, words)],
        cwd=cwd,
        env=os.environ | JOB_ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
                process.kill()


def launcher(ranks, port=None):
    address = "--master-addr", "127.0.0.1", "--master-port", port or free_port()
    return "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address


def finish(process, succeeds=True):
    output = process.communicate(timeout=JOB_SECONDS)[0]
    assert (process.returncode == 0) == succeeds, output
    return output


def torchrun(ranks, *words, succeeds=True, **environment):
    with started(*launcher(ranks), *words, **environment) as process:
        return finish(process, succeeds)


@contextlib.contextmanager
def machines(ranks, *words, **environment):
    """A launcher for each entry of `ranks`, each in a folder of its own."""
    port = free_port()
    with contextlib.ExitStack() as stack:
        launchers = []
        for number, count in enumerate(ranks):
            Path(f"machine-{number}").mkdir(exist_ok=True)
            place = *launcher(count, port), "--nnodes", len(ranks), "--node-rank", number
            process = started(*place, *words, cwd=f"machine-{number}", **environment)
            launchers.append(stack.enter_context(process))
        yield launchers
