"""Training, inference and profiling from parts."""

import re
from pathlib import Path

import pandas as pd
import pytest

import salient
from salient.catalogue.small import read_tolokers
from tests.parts.support import hand_out
from tests.training.ranks import run_ranks
from tests.training.runs import (
    ROOT,
    USER_MODELS,
    assert_same_run,
    cli,
    finish,
    machines,
    result,
    settings,
    write_config,
)

pytestmark = pytest.mark.slow

SALIENT = "-m", "salient"
FROM_PARTS = settings("data.path=parts", "data.remote_cache=0.3")


@pytest.fixture
def config(tmp_path):
    path = write_config(tmp_path)
    cli("convert", "small-store", "parts", "--parts", 2)
    return path


def test_a_killed_rank_ends_the_job_which_then_resumes(config):
    watched = (
        f"model.name={USER_MODELS}:Watched",
        "train.checkpoint_steps=2",
        "loader.batch_size=10",
    )
    command = *SALIENT, "train", config, *FROM_PARTS, *settings(*watched)
    run_ranks(2, *command, "--out", "whole")
    hand_out([0], [1])
    with machines([1, 1], *command, "--out", "run", WATCH_SIGNAL="KILL train 9 1") as launchers:
        outputs = [finish(each, succeeds=False) for each in launchers]
    assert "SIGKILL" in outputs[1]
    output = run_ranks([1, 1], *command, "--out", "run", "--resume")
    assert "Resuming after step 2 of epoch 2" in output
    assert_same_run("machine-0/run", "whole")


def test_a_machine_without_its_part_stops_all_ranks(config):
    hand_out([0], [])
    output = run_ranks([1, 1], *SALIENT, "train", config, *FROM_PARTS, status=1)
    assert output.count("holds parts for rank 0, but none for rank 1") == 2


@pytest.mark.parametrize("extra", [[], ["model.embed=true"]])
def test_a_run_predicts_from_parts_as_from_the_whole_store(config, extra):
    run_ranks(2, *SALIENT, "train", config, *FROM_PARTS, *settings(*extra), "--out", "run")
    assert result("run")["test_score"] > 0.8
    run_ranks(2, *SALIENT, "infer", "run", "--exact", "--out", "parts.csv")
    whole = settings("data.path=small-store", "data.remote_cache=null")
    cli("infer", "run", "--exact", "--out", "whole.csv", *whole)
    pd.testing.assert_frame_equal(*map(pd.read_csv, ("parts.csv", "whole.csv")), atol=1e-5)


def test_links_train_from_parts(tmp_path):
    rows = [(a, (a + step) % 60) for a in range(60) for step in (1, 2, 3)]
    pd.DataFrame(rows, columns=["src", "dst"]).to_csv("e.csv", index=False)
    pd.DataFrame({"id": range(60), "f": range(60)}).to_csv("n.csv", index=False)
    tables = "--edges", "e.csv", "--nodes", "n.csv", "--features", "f", "--scale", "standard"
    cli("convert", *tables, "--undirected", "--hold-out", "0.1,0.1", "--parts", 2, "parts")
    links = settings("train.task=link", "train.epochs=1")
    run_ranks(2, *SALIENT, "train", write_config(tmp_path), *FROM_PARTS, *links, "--out", "run")
    run_ranks(2, *SALIENT, "infer", "run", "--top-k", 2)
    assert len(pd.read_csv("run/top_k.csv")) == 120


SLOW_LINK = """
import time, torch.distributed as dist
from salient.cli.main import main

trade = dist.all_to_all_single
dist.all_to_all_single = lambda *args, **named: time.sleep(0.05) or trade(*args, **named)
main()
"""


def test_the_profile_names_a_slow_network(config):
    Path("slow.py").write_text(SLOW_LINK)
    output = run_ranks(2, "slow.py", "profile", config, "--set", "data.path=parts", "--seconds", 1)
    assert output.count("Bottleneck: the network") == 1
    assert "data.remote_cache=0.3" in output
    assert re.search(r"Remote rows: +[1-9]\d* fetched per batch", output)
    with pytest.raises(ValueError, match="--tune needs a whole store"):
        cli("profile", config, *FROM_PARTS, "--tune")


def test_tolokers_from_four_parts_on_two_machines(real_data):
    salient.save(read_tolokers(real_data / "tolokers"), "tolokers")
    cli("convert", "tolokers", "parts", "--parts", 4)
    hand_out([0, 1], [2, 3])
    short = settings("data.name=store", "loader.batch_size=64", "train.epochs=4")
    command = *SALIENT, "train", ROOT / "configs/tolokers.yaml", *FROM_PARTS, *short
    run_ranks([2, 2], *command, "--out", "run")
    assert result("machine-0/run")["test_score"] > 0.75
