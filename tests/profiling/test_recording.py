import itertools
import mmap
import os
import resource
import time

import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader
from salient.pipeline.accelerator import Host
from salient.pipeline.stats import LoaderStats, observing_ranges, profiler_range
from salient.profiling.running import Recording, record
from salient.profiling.spans import COMPUTE_STREAM, COPY_STREAM, LOOP, Span, SpanRecorder
from salient.profiling.summary import summarise
from salient.profiling.usage import Usage


def loader(**options):
    data = Data(x=torch.randn(40, 4), edge_index=torch.randint(40, (2, 200)))
    return NeighborLoader(data, [2], batch_size=20, **options)._source


def test_ranges_are_observed_only_within_the_block():
    unobserved = profiler_range("a")
    with observing_ranges(str.upper):
        assert profiler_range("a") == "A"
    assert profiler_range("b") is unobserved


def test_a_run_counts_only_its_measured_steps_across_epochs():
    batches = []

    def step(batch):
        batches.append(batch)
        return batch.batch_size

    recording = record(loader(num_workers=1), step, 0, lambda: None)
    assert (recording.warm_up_steps, len(batches), recording.seeds) == (2, 5, 60)
    assert recording.stats.nodes == sum(batch.num_nodes for batch in batches[2:])
    assert recording.turnover_seconds == pytest.approx(recording.stats.wait_seconds)
    assert {(span.lane, span.name) for span in recording.spans} == {
        *(("worker-0", name) for name in ("sample", "slice")),
        *((LOOP, name) for name in ("wait", "model")),
    }


def test_warm_up_uses_up_the_batches_that_were_made_ahead(monkeypatch):
    clock = [0]

    def step(_):
        clock[0] += 1
        return 1

    monkeypatch.setattr("salient.profiling.running.time.perf_counter", lambda: clock[0])
    recording = record(loader(num_workers=2, prefetch_factor=3), step, 10, lambda: None)
    assert (recording.warm_up_steps, recording.stats.batches) == (2 + 6, 10)


def test_a_device_is_timed_by_its_own_events_and_not_waited_for(simulated):
    """No kernel starts until the host has issued every step, so the host's clock sees none."""
    compute, steps = simulated.current_stream(), itertools.count(1)
    gate = simulated.new_stream().record_event()
    gate.synchronize()
    gate.done.clear()
    simulated.copy_seconds = lambda _: 0.002
    issued = []

    def step(_):
        compute.wait_event(gate)
        compute.occupy(0.02)
        if next(steps) == 5:
            issued.append(time.perf_counter())
            gate.done.set()
        return 1

    recording = record(loader(device="cuda"), step, 0, lambda: None)
    assert all(step.lane == COMPUTE_STREAM and step.end > issued[0] for step in recording.steps)
    assert {span.lane for span in recording.spans if span.name == "copy"} == {COPY_STREAM}
    summary = summarise(recording)
    assert summary.period >= summary.stages["model"] >= 0.0199
    assert summary.stages["copy"] >= 0.002
    assert summary.bytes_copied > 0


def test_a_summary_leaves_out_the_warm_up_and_counts_nothing_twice():
    paging = Usage(seconds=8, user_seconds=3, queued_seconds=2, faults=100, disk_bytes=4000)
    spans = [Span("sample", "w", 0, 50), Span("slice", "w", 50, 90), Span("model", LOOP, 90, 100)]
    for start in (100, 120):
        spans += [
            Span("sample", "w", start, start + 2, usage=Usage(2)),
            Span("slice", "w", start + 2, start + 14, usage=paging),
            Span("model", LOOP, start + 15, start + 20),
        ]
    stats = LoaderStats(
        batches=2, slice_seconds=24, read_seconds=8, decompress_seconds=2, bytes_read=600, reads=6
    )
    stats.host_cache_lookups, stats.host_cache_hits = 4, 3
    summary = summarise(Recording(spans, 1, 100, 80, stats, 1, 2, 0))
    stages = {name: seconds for name, seconds in summary.stages.items() if seconds}
    assert stages == {"sample": 2, "slice": 3, "read": 4 + 4, "decompress": 1, "model": 5}
    assert (summary.wait_share, summary.seeds_per_second) == (0.75, 2)
    assert (summary.bytes_read, summary.reads, summary.faults) == (4300, 103, 100)
    assert (summary.cache_hit_rate, summary.host_cache_hit_rate) == (None, 0.75)


def test_a_wait_without_page_faults_is_not_the_disks():
    assert Usage(seconds=8, user_seconds=1).paging_seconds == 0


def test_page_faults_are_seen_unless_they_are_within_a_read(tmp_path):
    def fault(name):
        with (tmp_path / name).open("w+b") as file:
            file.write(os.urandom(1 << 16))
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with mmap.mmap(file.fileno(), 0) as pages:
                return pages[0]

    if not hasattr(os, "posix_fadvise"):
        pytest.skip("needs Linux")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    fault("probe")
    if resource.getrusage(resource.RUSAGE_SELF).ru_majflt == before:
        pytest.skip("the temporary folder is not on a disk")
    recorder = SpanRecorder(Host(), None)
    with recorder("salient.sample"):
        fault("mapped")
    with recorder("salient.slice"):
        for name in "ab":
            with recorder("salient.read"):
                fault(name)
    sampling, slicing, *_ = (span.usage for span in recorder.finish())
    assert min(sampling.faults, sampling.disk_bytes) > 0
    assert (slicing.faults, slicing.disk_bytes) == (0, 0)
