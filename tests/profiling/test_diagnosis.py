import itertools
from dataclasses import replace

import pytest

from salient.pipeline.coverage import Coverage
from salient.profiling.advice import advise
from salient.profiling.diagnosis import Bottleneck, diagnose
from salient.training.config_file import flatten, load_config
from tests.profiling.given import GB, situation, summary

CASES = [
    (Bottleneck.MODEL, summary(100, 8, sample=20, slice=60, model=98)),
    # Slow stages do not matter while they keep up.
    (Bottleneck.MODEL, summary(100, 1, read=90, model=95)),
    (Bottleneck.MODEL, summary(100, 0, slice=5, model=95)),
    (Bottleneck.THREADS, summary(80, 1, sample=20, slice=58, model=10)),
    (Bottleneck.THREADS, summary(100, 0, sample=10, slice=30, model=60)),
    (Bottleneck.STORAGE, summary(100, 8, sample=20, slice=60, read=700, model=10)),
    (Bottleneck.STORAGE, summary(400, 1, sample=20, slice=60, read=310, model=10)),
    (Bottleneck.STORAGE, summary(400, 0, sample=20, slice=60, read=310, model=10)),
    (Bottleneck.SAMPLE, summary(10, 8, sample=60, slice=18, model=2)),
    (Bottleneck.SLICE, summary(10, 8, sample=18, slice=60, model=2)),
    (Bottleneck.DECOMPRESS, summary(10, 8, slice=18, read=10, decompress=50, model=2)),
    (Bottleneck.COPY, summary(20, 8, sample=20, slice=60, copy=19, model=10)),
    (Bottleneck.DEVICE_SAMPLE, summary(20, 8, device_sample=12, copy=7, model=10)),
    (Bottleneck.COPY, summary(20, 8, device_sample=7, copy=12, model=10)),
    (Bottleneck.SHORT_EPOCHS, summary(30, 2, sample=3, slice=4, model=24, turnover_seconds=5)),
    (Bottleneck.OVERHEAD, summary(1, 8, sample=0.2, slice=0.2, model=0.5, loop_seconds=0.4)),
    (Bottleneck.STALLS, summary(20, 8, sample=20, slice=30, model=10, loop_seconds=0.4)),
]


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize(("expected", "measured"), CASES)
def test_the_bottleneck(expected, measured, has_gpu):
    assert diagnose(measured, cores=8, has_gpu=has_gpu)[0] is expected


def test_copies_overlap_with_the_model_only_on_a_gpu():
    measured = summary(20, 8, sample=20, slice=30, copy=9, model=10)
    assert diagnose(measured, 8, has_gpu=False)[0] is Bottleneck.COPY
    assert diagnose(measured, 8, has_gpu=True)[0] is Bottleneck.STALLS


@pytest.mark.parametrize("faults", [0, 900])
def test_page_faults_are_named(faults):
    measured = summary(100, 8, read=790, model=10, reads=1000, faults=faults)
    assert ("page faults" in diagnose(measured, 8, has_gpu=False)[1]) == (faults > 0)


def changes(bottleneck, given, lossy=False, **measured):
    advice = advise(bottleneck, summary(1, 8, **measured), given)
    return [each.change for each in advice if each.is_lossy == lossy]


def test_advice_fits_the_machine_and_the_data():
    assert changes(Bottleneck.THREADS, situation()) == ["loader.num_workers=8"]
    assert changes(Bottleneck.COPY, situation(device=GB)) == ["loader.feature_cache=auto"]
    assert changes(Bottleneck.COPY, situation("loader.feature_cache=auto", device=GB)) == []
    huge, small = situation(features=99 * GB), situation("data.host_cache=1MB")
    assert changes(Bottleneck.STORAGE, huge)[0] == "data.host_cache=16GB"
    assert changes(Bottleneck.STORAGE, small)[0] == "data.host_cache=null"
    assert "loader.sampling=labor" in changes(Bottleneck.SLICE, huge, lossy=True)


def test_the_device_is_advised_where_it_can_do_the_work():
    def first(bottleneck, *given, **measured):
        return changes(bottleneck, situation(*given, device=GB), **measured)[0]

    assert first(Bottleneck.SAMPLE) == "loader.sample_on=device"
    uncovered = replace(situation(device=GB), coverage=Coverage("time_attr", "time_attr"))
    assert changes(Bottleneck.SLICE, uncovered, bytes_sliced=1)[0] == "loader.gather_on=device"
    assert first(Bottleneck.MODEL) == first(Bottleneck.OVERHEAD) == "train.capture=true"
    assert changes(Bottleneck.MODEL, uncovered)[0] == "train.compile=true"
    assert changes(Bottleneck.MODEL, situation("train.capture=true", device=GB)) == []
    assert changes(Bottleneck.MODEL, situation()) == ["train.compile=true"]


def test_a_proposed_conversion_keeps_the_rest_of_the_encoding():
    given = situation("data.name=ogbn-arxiv", dtype="float16", reorder=True, compress="zstd:9")
    advice = advise(Bottleneck.SLICE, summary(1, 8), given)[0]
    assert (advice.change, advice.is_lossy) == ("data.path=NEW data.dtype=int8", True)
    assert advice.reason.endswith("convert /data/s NEW --dtype int8 --reorder --compress zstd:9")


@pytest.mark.parametrize("setting", ["train.capture=true", "loader.sample_on=device"])
def test_labor_is_not_advised_where_the_device_samples(setting):
    def changes(*settings):
        advice = advise(Bottleneck.MODEL, summary(1, 8), situation(*settings, device=GB))
        return {each.change for each in advice}

    assert "loader.sampling=labor" in changes() - changes(setting)


def test_all_advice_is_a_valid_change_of_the_config():
    givens = [
        situation(),
        situation(device=GB),
        situation("data.host_cache=1GB", features=99 * GB, device=GB, compress="zstd"),
        situation("data.name=ogbn-arxiv", "loader.fanout=[-1]", "loader.feature_cache=0.5"),
    ]
    for bottleneck, given in itertools.product(Bottleneck, givens):
        if bottleneck is Bottleneck.DEVICE_SAMPLE:
            given = situation("loader.sample_on=device", device=GB)
        advice = advise(bottleneck, summary(1, 8, faults=1), given)
        assert advice
        for each in advice:
            changed = load_config(
                None, [f"data.name={given.config.data.name}", *each.change.split()]
            )
            keys = [pair.partition("=")[0] for pair in each.change.split()]
            assert all(flatten(changed)[key] != flatten(given.config)[key] for key in keys)
