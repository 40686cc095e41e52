import importlib
import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks import gpu, gpu_check, gpu_epochs, graphs
from benchmarks.__main__ import SUITES
from benchmarks.convert_inputs import in_products_layout
from benchmarks.harness import Settings
from benchmarks.script import as_plain_pyg
from salient.catalogue.small import read_tolokers
from salient.catalogue.synthetic import generate
from tests.training.ranks import run_ranks
from tests.training.runs import learnable_graph

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def score_of(monkeypatch, capsys):
    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        runpy.run_path(str(path), run_name="__main__")
        return float(capsys.readouterr().out.split()[-1])

    return run


@pytest.mark.parametrize("name", ["node_classification.py", "heterogeneous_nodes.py"])
def test_node_examples_learn(score_of, name):
    assert score_of(EXAMPLES / name) > 0.8


def test_the_first_example_runs_on_pygs_loader_too(peer, score_of, tmp_path):
    source = (EXAMPLES / "node_classification.py").read_text()
    (tmp_path / "pyg.py").write_text(
        source.replace("from salient ", "from torch_geometric.loader ")
    )
    assert score_of(tmp_path / "pyg.py") > 0.8


@pytest.fixture
def products_script(tmp_path):
    in_products_layout(learnable_graph(), tmp_path / "graph")
    return EXAMPLES / "ogbn_products.py", tmp_path / "graph", "--batch-size", 16, "--epochs", 3


def test_the_products_example_learns(score_of, products_script):
    assert score_of(*products_script) > 0.9


def test_the_products_example_runs_on_plain_pyg_too(peer, score_of, products_script, tmp_path):
    script, *arguments = products_script
    (tmp_path / "pyg.py").write_text(as_plain_pyg(script.read_text()))
    assert score_of(tmp_path / "pyg.py", *arguments, "--workers", 0) > 0.9


@pytest.mark.slow
def test_the_products_example_learns_on_two_ranks(products_script):
    assert float(run_ranks(2, *products_script).split()[-1]) > 0.9


@pytest.mark.slow
def test_the_products_example_learns_tolokers(score_of, real_data, tmp_path):
    in_products_layout(read_tolokers(real_data / "tolokers"), tmp_path / "graph")
    options = "--epochs", 10, "--fanout", 15, 10, "--hidden", 64, "--batch-size", 256
    assert score_of(EXAMPLES / "ogbn_products.py", tmp_path / "graph", *options) > 0.76


@pytest.mark.slow
def test_the_link_example_learns(score_of, real_data):
    folder = real_data / "movielens_small"
    assert score_of(EXAMPLES / "temporal_links.py", folder, "--epochs", 1) > 0.75


@pytest.mark.parametrize("suite", SUITES)
def test_every_benchmark_suite_imports(suite):
    assert callable(importlib.import_module(f"benchmarks.{suite}").run)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_with_the_cpu_as_its_device(interpreter, tmp_path):
    results = dict(gpu.measure(Settings(0.0005, 0, 1, tmp_path, None), torch.device("cpu")))
    assert [each["error"] for each in results.values() if "error" in each] == []
    assert results["device_sampling"]["sampling_milliseconds"] > 0
    assert results["host_with_cache"]["cache_hit_rate"] >= 0.19
    assert results["device_sampling_resident_float16"]["cache_hit_rate"] == 1


@pytest.mark.slow
def test_the_gpu_epochs_run_with_the_cpu_as_their_device(interpreter, monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "FANOUT", [2, 2])
    monkeypatch.setattr(gpu_epochs, "HIDDEN", 8)
    # So few nodes would be one community, of one class.
    monkeypatch.setattr(graphs, "generate", lambda r: generate(replace(r, community_size=50)))
    results = gpu_epochs.measure(Settings(0.0001, 0, 1, tmp_path, None), torch.device("cpu"))
    assert [each.get("error", each.get("steps")) for _, each in results] == [1, 1, 1, 1]


def test_the_gpu_check_writes_each_result_as_it_comes(monkeypatch, tmp_path):
    def run(command, **options):
        if "gpu" in command and "pytest" not in command:
            raise KeyboardInterrupt
        return subprocess.CompletedProcess(command, int("pytest" in command))

    monkeypatch.setattr(sys, "argv", ["gpu_check", "--output", str(tmp_path / "out.json")])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a mock")
    monkeypatch.setattr(subprocess, "run", run)
    with pytest.raises(KeyboardInterrupt):
        gpu_check.main()
    report = json.loads((tmp_path / "out.json").read_text())
    assert report.pop("machine")["device"] == "a mock"
    passed = {name: result["passed"] for name, result in report.items()}
    assert passed == {"build": True, "tests": False, "epochs": True, "models": True}


def test_the_gpu_check_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu_check"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="No GPU"):
        gpu_check.main()


def test_the_slurm_script_saves_and_then_requeues(tmp_path):
    """With stand-ins for Slurm's commands. The job step warns the script of its time limit."""
    commands = {
        "srun": "trap 'sleep 0.2; echo saved; exit 143' TERM; echo $$ >step; kill -USR1 $PPID\n"
        "for _ in {1..200}; do sleep 0.05; done",
        "scancel": "kill -TERM $(cat step)",
        "scontrol": 'echo "$@"',
    }
    for name, body in commands.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    names = "JOB_NODELIST", "CPUS_PER_TASK", "NNODES", "JOB_ID"
    job = {f"SLURM_{name}": "7" for name in names} | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = ["bash", EXAMPLES / "slurm.sh", "config.yaml"]
    output = subprocess.run(script, cwd=tmp_path, env=job, capture_output=True, text=True).stdout
    assert output == "saved\nrequeue 7\n"
