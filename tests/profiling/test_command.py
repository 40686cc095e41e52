import json
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import salient
from salient.catalogue.named import open_dataset
from salient.profiling import tuning
from salient.profiling.situation import Encoding, Store
from salient.training.config_file import load_config
from tests.convert.support import ogb_archive
from tests.training.runs import USER_MODELS, cli, learnable_graph, result, settings

pytestmark = pytest.mark.slow


def contents(*paths):
    files = [file for path in paths for file in ([path] if path.is_file() else path.iterdir())]
    return {file: file.read_bytes() for file in files}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()} - {"timeline.png", "trace.json"}


def test_a_profile_with_both_caches(config, picture):
    cli("convert", "small-store", "packed", "--compress", "zstd")
    caches = settings("data.path=packed", "data.host_cache=1KB", "loader.feature_cache=0.2")
    output = cli("profile", config, "--seconds", 0.01, *caches, *settings("loader.num_workers=1"))
    times = dict(re.findall(r"^(\w+) +([\d.,]+) +\d+%", output, re.MULTILINE))
    assert " ".join(times) == "sample slice read decompress transform copy model"
    assert len(re.findall(r"cache: +[1-9][\d.]+% hits", output)) == 2
    assert re.search(r"B read in [1-9]", output)
    assert "Bottleneck: " in output

    folder = Path("runs/small-profile-1")
    assert (folder / "timeline.png").read_bytes().startswith(b"\x89PNG")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    lanes = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert {(lanes[each["tid"]], each["name"]) for each in events if each["ph"] == "X"} == {
        *(("phase", name) for name in ("warm-up", "measured")),
        *(("worker-0", name) for name in ("sample", "slice", "read", "decompress")),
        *(("training loop", name) for name in ("wait", "copy", "model")),
    }


@pytest.mark.parametrize("change", ["loader.sample_on=device", "train.capture=true"])
def test_the_devices_sampler_is_a_stage(interpreter, config, change):
    output = cli("profile", config, "--seconds", 0.01, *settings(change))
    times = dict(re.findall(r"^(\w+) +([\d.,]+) +\d+%", output, re.MULTILINE))
    assert all(times[name] != "0.00" for name in ("device_sample", "copy", "model"))
    assert times["slice"] == "0.00"


@pytest.mark.gpu
def test_a_profile_on_a_gpu(config):
    changes = settings("device=cuda", "loader.feature_cache=0.5")
    output = cli("profile", config, "--seconds", 0.5, "--out", "out", *changes)
    rows = re.findall(r"^(\w+) +([\d.,]+) +\d+%  the device", output, re.MULTILINE)
    assert [name for name, time in rows if time != "0.00"] == ["copy", "model"]
    assert "device: compute" in Path("out/trace.json").read_text()


@pytest.fixture
def tune(config, monkeypatch):
    """Really converts and runs each choice for a few steps, but takes its speed from `rate`."""

    def run(rate, *words, status=0):
        measure = tuning.Tuner._measure
        monkeypatch.setattr(tuning.Tuner, "_measure", lambda t, c: measure(t, c) and rate(c))
        monkeypatch.setattr("salient.profiling.running._LEAST_STEPS", 1)
        monkeypatch.setattr(tuning, "_MOST_RUN_SECONDS", 0)
        monkeypatch.setattr("salient.profiling.situation.default_threads", lambda: 1)
        monkeypatch.setattr("salient.profiling.workbench.gc.collect", lambda: None)
        before = contents(config, Path("small-store"))
        words = "--tune", "--seconds", 10**6, "--out", "out", *words
        output = cli("profile", config, *words, status=status)
        assert contents(config, Path("small-store")) == before
        return output

    return run


def test_the_best_is_a_config_that_trains_from_anywhere(tune, monkeypatch):
    output = tune(lambda c: 1 + (c.num_workers == 2) + c.reorder + bool(c.compress))
    assert "Best: num_workers=2 reorder=true compress=zstd, at 4.00x" in output
    assert "dtype: it is lossy, and needs --allow float16 or" in output
    assert names_in("out") == {"tuned.yaml", "store"}
    assert Store.at(Path("out/store")).encoding == Encoding("float32", True, "zstd:3")
    assert torch.equal(salient.load("out/store").x[:], learnable_graph().x)
    shutil.rmtree("small-store")
    monkeypatch.chdir("out")
    cli("train", "tuned.yaml", "--out", "run")
    assert result("run")["test_score"] > 0.8


def test_an_ogb_config_still_describes_its_new_store(tune, tmp_path):
    ogb_archive(tmp_path, "ogbn-arxiv")
    data = settings("data={name: ogbn-arxiv, path: arxiv, undirected: true}")
    tune(lambda c: 1 + (c.dtype == "int8") + bool(c.compress), *data, "--allow", "int8")
    tuned = load_config(Path("out/tuned.yaml")).data
    assert (tuned.name, tuned.dtype, tuned.compress) == ("ogbn-arxiv", "int8", "zstd")
    assert open_dataset(tuned).num_edges == salient.load("arxiv").num_edges


def test_without_a_gain_the_config_is_the_given_one(tune, config):
    output = tune(lambda _: 1, "--allow", "int8", "--allow", "labor", "--allow", "shuffle_block")
    assert re.search(r"^dtype=int8 .* no gain$", output, re.MULTILINE)
    assert "No change that was tried" in output
    assert names_in("out") == {"tuned.yaml"}
    assert load_config(Path("out/tuned.yaml")) == load_config(config)


def test_a_choice_that_the_model_fails_on_is_skipped(tune):
    model = settings(f"model.name={USER_MODELS}:PygLayers")
    output = tune(lambda c: 1 + (c.dtype != "float32"), *model, "--allow", "float16")
    assert "dtype=float16: RuntimeError: " in output
    assert names_in("out") == {"tuned.yaml"}


def test_ctrl_c_keeps_the_best_so_far_and_no_loser(tune, config):
    def rate(choice):
        if choice.compress:
            signal.raise_signal(signal.SIGINT)
        return 1 + (choice.num_workers == 0) + bool(choice.compress)

    assert "compress: it was interrupted" in tune(rate, status=130)
    assert names_in("out") == {"tuned.yaml"}
    given = load_config(config)
    expected = replace(given, loader=replace(given.loader, num_workers=0))
    assert load_config(Path("out/tuned.yaml")) == expected


def test_a_second_ctrl_c_still_leaves_no_store(tune):
    def rate(choice):
        for _ in range(2 * choice.reorder):
            signal.raise_signal(signal.SIGINT)
        return 1

    tune(rate, status=130)
    assert Path("out/trace.json").exists()
    assert names_in("out") == set()


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [("_MOST_OF_FREE_DISK", 0, "the new store needs"), ("_BYTES_PER_SECOND", 1e-9, "enough time")],
)
def test_a_store_that_there_is_no_room_or_time_for(tune, monkeypatch, name, value, reason):
    monkeypatch.setattr(f"salient.profiling.variants.{name}", value)
    assert re.search(f"reorder=true: .*{reason}", tune(lambda c: 1 + c.reorder))
    assert names_in("out") == {"tuned.yaml"}


def test_a_conversion_that_overruns_is_cut_short(tune, monkeypatch):
    def left(_):
        return 1e-9 if list(Path("out").glob("*/.*.partial/store/*")) else 10**6

    monkeypatch.setattr("salient.profiling.budget.Budget.left", property(left))
    assert "reorder=true: there was not enough time" in tune(lambda c: 1 + c.reorder)
    assert names_in("out") == {"tuned.yaml"}


def test_a_budget_too_small_for_any_trial(config):
    output = cli("profile", config, "--tune", "--seconds", 1e-9, "--out", "out")
    assert "num_workers, prefetch_factor, reorder, compress: the time ran out" in output
    assert load_config(Path("out/tuned.yaml")) == load_config(config)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seconds", "0"], "above 0"),
        (["--seconds", "nan"], "above 0"),
        (["--allow", "int8"], "needs --tune"),
        (["--out", "small-store"], "a new or an empty folder"),
        (["--out", "small.yaml/out"], "not a folder to write in"),
        (["--max-memory", "much"], "--max-memory must be a size"),
        (["--max-memory", "1KB", *settings("data.host_cache=1MB")], "is 1MB already"),
    ],
)
def test_bad_options(config, words, message):
    with pytest.raises((ValueError, OSError), match=message):
        cli("profile", config, *words)
    assert not Path("runs").exists()


def test_torchrun_is_refused(config, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="one process"):
        cli("profile", config)
