import itertools
import random
from dataclasses import replace

import pytest

from salient._checks import byte_size
from salient.profiling.choices import Choice, Lossy, axis, plan_values
from salient.profiling.search import CannotRunError, Search, StopSearchError, Verdict
from salient.profiling.situation import size_setting
from tests.profiling.given import GB, situation

STREAMED = situation(
    "loader.num_workers=1", "data.host_cache=1GB", features=64 * GB, device=32 * GB
)


def searched(given, measure, allowed=(), **only):
    values = only or plan_values(given, allowed)[0]
    search = Search(Choice.given_in(given), measure)
    search.run({key: axis(key, each) for key, each in values.items()}, lambda _: None)
    return search


def pipeline(choice):
    """The throughput of stages that overlap, so that a gain in one shows only after another's."""
    cached = byte_size("", choice.host_cache) + byte_size("", choice.feature_cache or "0B")
    read = 200 * (1 - cached / (64 * GB)) ** 4 * (0.4 if choice.reorder else 1)
    if choice.compress:
        read *= 0.5 if choice.reorder else 3
    loading = (read + 20) / min(max(choice.num_workers, 1), 8)
    period = max(loading, 3) if choice.num_workers else loading + 3
    return 1 / (period * (1 + 0.3 / choice.prefetch_factor) * (1 + choice.num_workers / 100))


def noisy(rate, spread, seed):
    draws = random.Random(seed)
    return lambda choice: rate(choice) * draws.lognormvariate(0, spread)


@pytest.mark.parametrize("seed", range(5))
def test_it_ends_within_a_tenth_of_the_best_of_the_grid(seed):
    values, start = plan_values(STREAMED, ())[0], Choice.given_in(STREAMED)
    rows = itertools.product(*values.values())
    grid = [pipeline(replace(start, **dict(zip(values, row, strict=True)))) for row in rows]
    search = searched(STREAMED, noisy(pipeline, 0.02, seed))
    assert pipeline(search.best) > 0.9 * max(grid) > 5 * pipeline(start)
    assert len(search.trials) < len(grid) / 10


def test_noise_alone_seldom_wins():
    searches = [searched(STREAMED, noisy(lambda _: 1, 0.1, seed)) for seed in range(100)]
    verdicts = [trial.verdict for search in searches for trial in search.trials.values()]
    assert verdicts.count(Verdict.FASTER) < 0.05 * len(verdicts)
    assert Verdict.NOISE in verdicts


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ([80], Verdict.NO_GAIN),
        ([102, 102], Verdict.NO_GAIN),
        ([150, 50], Verdict.NO_GAIN),
        ([140, 80, 140, 80, 140], Verdict.NOISE),
        ([150, 149], Verdict.FASTER),
        ([130, 110, 121], Verdict.FASTER),
    ],
)
def test_a_gain_must_be_both_worthwhile_and_clear(rates, verdict):
    rates = list(rates)
    search = searched(situation(), lambda c: rates.pop(0) if c.reorder else 100, reorder=[True])
    assert [trial.verdict for trial in search.trials.values()] == [Verdict.START, verdict]
    assert (search.best.reorder, rates) == (verdict is Verdict.FASTER, [])


def test_of_equal_gains_the_most_frugal_wins():
    rates = {"1GB": 100, "4GB": 150, "8GB": 200, "16GB": 202}
    search = searched(STREAMED, lambda choice: rates[choice.host_cache], host_cache=list(rates))
    assert search.best.host_cache == "8GB"


def test_a_value_that_one_lucky_run_put_first_is_overtaken():
    rates, lucky = {"1GB": 100, "4GB": 115, "16GB": 140}, [145, 145]

    def measure(choice):
        return lucky.pop() if choice.host_cache == "4GB" and lucky else rates[choice.host_cache]

    search = searched(STREAMED, measure, host_cache=list(rates))
    assert (search.best.host_cache, lucky) == ("16GB", [])


def test_two_changes_that_gain_only_together():
    def measure(choice):
        return 150 if choice.reorder and choice.host_cache == "16GB" else 100

    search = searched(STREAMED, measure, host_cache=["16GB"], prefetch_factor=[4], reorder=[True])
    assert search.best.changes_from(Choice.given_in(STREAMED)).keys() == {"host_cache", "reorder"}


def test_it_passes_over_what_cannot_run_and_keeps_its_best_when_stopped():
    def measure(choice):
        if choice.num_workers == 16:
            raise CannotRunError("no room")
        if choice.reorder:
            raise StopSearchError
        return choice.num_workers

    search = Search(Choice.given_in(STREAMED), measure)
    axes = {"threads": axis("num_workers", [4, 16]), "reorder": axis("reorder", [True])}
    with pytest.raises(StopSearchError):
        search.run(axes, lambda _: None)
    assert (search.best.num_workers, search.unexplored) == (4, ["reorder"])
    assert list(search.refused.values()) == ["no room"]


@pytest.mark.parametrize("allowed", [[], *([each] for each in Lossy)], ids=str)
def test_only_what_is_allowed_may_be_lossy(allowed):
    def lossy(choice):
        blocks = "shuffle_block" if choice.shuffle_block else None
        return {choice.dtype, choice.sampling, blocks} - {"float32", "neighbor", None}

    search = searched(STREAMED, lambda choice: 1 + len(lossy(choice)), allowed)
    assert lossy(search.best) == set().union(*map(lossy, search.trials)) == set(allowed)


def test_caches_are_tried_where_they_apply_and_within_their_memory():
    values, _ = plan_values(STREAMED, ())
    assert values["host_cache"] == ["4GB", "8GB", "16GB"]
    assert values["feature_cache"] == [None, "4GB", "8GB", "16GB"]
    assert plan_values(situation(device=32 * GB), ())[0]["feature_cache"] == [None, 0.25, 0.5, 1]
    _, left_out = plan_values(situation(dtype="int8"), list(Lossy))
    assert list(left_out) == ["host_cache", "feature_cache", "dtype"]


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0B"), (999_999, "990KB"), (GB, "1GB"), (1_299_999_999, "1.2GB")]
)
def test_sizes_round_down(size, text):
    assert size_setting(size) == text


def test_a_choice_as_a_config():
    given = situation("data.name=ogbn-arxiv", "loader.prefetch_factor=4")
    start = Choice.given_in(given)
    assert start.config(given, None) == given.config
    config = replace(start, num_workers=0, dtype="int8", host_cache="1GB").config(given, "new")
    assert (config.loader.num_workers, config.loader.prefetch_factor) == (0, None)
    assert config.data == replace(given.config.data, path="new", dtype="int8", host_cache="1GB")
