"""A run on a database of events: what it learns, and what it answers as of a moment."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import salient
from tests.commands import refuses, result, succeeds, table, training, written
from tests.shop import DAYS, SPLIT_AT, write_shop
from tests.training.ranks import run_ranks
from tests.training.runs import assert_same_run, checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_shop()
        succeeds(f"convert --schema shop.yaml {SPLIT_AT} s")
        succeeds(training("s", "train.epochs=40"))
    return folder


@pytest.fixture(autouse=True)
def beside_the_run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "shop"))


def chances(name):
    return written(name).probability_1.to_numpy()


def test_the_default_model_learns_from_the_latest_event():
    assert "TemporalSAGE" in Path("run/config.yaml").read_text()
    assert result()["test_score"] > 0.9


def test_an_answer_as_of_a_moment_does_not_depend_on_what_came_then_or_later():
    orders, labels = pd.read_csv("orders.csv"), pd.read_csv("labels.csv")
    orders.loc[orders.dayId >= 180, "complaint"] ^= 1
    labels.loc[labels.date >= str(DAYS[180].date()), "label"] ^= 1
    orders.to_csv("orders.csv", index=False), labels.to_csv("labels.csv", index=False)
    succeeds(f"convert --schema shop.yaml --like s {SPLIT_AT} other")
    for day, is_same in ((180, True), (181, False)):
        infer = f"infer run --at {DAYS[day].date()} --overwrite"
        succeeds(f"{infer} --out a.csv"), succeeds(f"{infer} --out b.csv --set data.path=other")
        assert np.array_equal(chances("a.csv"), chances("b.csv")) == is_same


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y"])
def test_each_listed_id_is_answered_as_of_its_own_time(form):
    dates = ["2020-03-01", "2020-10-15"]
    table("ids.csv", id=["c3", "c3"], time=pd.to_datetime(dates).strftime(form))
    succeeds("infer run --ids ids.csv --out out.csv")
    run = salient.load_run("run")
    expected = [float(run.predict(["c3"], at=date)[0, 1]) for date in dates]
    assert expected[0] != expected[1]
    assert chances("out.csv") == pytest.approx(expected, abs=1e-5)
    assert [text[:10] for text in written("out.csv").time] == dates


def test_a_splits_predictions_can_be_asked_for_again():
    succeeds("infer run --nodes test --out first.csv")
    succeeds("infer run --ids first.csv --out again.csv")
    assert chances("again.csv") == pytest.approx(chances("first.csv"), abs=1e-5)


@pytest.mark.parametrize("moment", ["2020", "20200601", "June", "43983"])
def test_an_unclear_moment_is_refused(moment):
    assert refuses("2024-01-31", f"infer run --at {moment}")


def test_a_new_customer_gets_an_answer():
    with Path("customers.csv").open("a") as customers, Path("orders.csv").open("a") as orders:
        customers.write("calm,30\nangry,30\n")
        orders.write("1,calm,350,0\n2,angry,350,1\n")
    succeeds("convert --schema shop.yaml --like s new")
    calm, angry = salient.load_run("run", data="new").predict(["calm", "angry"])[:, 1]
    assert calm < angry


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resumed_run_equals_one_that_never_stopped(ranks):
    def train(line):
        if ranks == 1:
            return succeeds(line)
        return run_ranks(ranks, "-m", "salient", *line.split())

    constant = "train.schedule=constant"
    train(training("s", constant, "train.epochs=3", out="whole"))
    train(training("s", constant, "train.epochs=1", out="halves"))
    train("train --resume --out halves --set train.epochs=3")
    assert_same_run("halves", "whole")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_refitted_model_has_trained_on_all_examples_and_answers(ranks):
    line = training("s", "train.epochs=3", "train.refit=true", out="both")
    succeeds(line) if ranks == 1 else run_ranks(ranks, "-m", "salient", *line.split())
    epochs = pd.read_json("both/refit/metrics.jsonl", lines=True)
    assert epochs.seeds.tolist() == [len(pd.read_csv("labels.csv"))] * result("both")["best_epoch"]
    refitted = salient.load_run("both").predict(["c1"])
    weights = checkpoint("both/refit", "best")["model"]
    succeeds("train --resume --out both")
    torch.testing.assert_close(checkpoint("both/refit", "best")["model"], weights, rtol=0, atol=0)
    shutil.rmtree("both/refit")
    assert not torch.equal(salient.load_run("both").predict(["c1"]), refitted)


def test_a_store_without_a_split_trains_and_has_no_score():
    succeeds("convert --schema shop.yaml all")
    succeeds(training("all", "train.epochs=2", out="unscored"))
    assert (result("unscored")["best_epoch"], result("unscored")["test_score"]) == (2, None)
    assert salient.load_run("unscored").predict(["c1"]).shape == (1, 2)
