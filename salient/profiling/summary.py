"""This module reduces a recorded run to its costs per batch."""

import bisect
import statistics
from dataclasses import dataclass

from salient.profiling.running import Recording
from salient.profiling.spans import Span
from salient.profiling.usage import Usage

WORKER_STAGES = ("sample", "slice", "read", "decompress")


@dataclass(frozen=True)
class Summary:
    """A summary holds a run's mean costs per batch. Times are in seconds."""

    period: float
    """This is the time from the end of one step to the end of the next, on the model's device."""
    stages: dict[str, float]
    """This maps each stage to its time. No stage includes another, but they overlap in time."""
    workers: int
    batches_ahead: int
    seeds: float = 0.0
    loop_seconds: float = 0.0
    """This is the CPU time that the loop's thread spends within the loader."""
    turnover_seconds: float = 0.0
    """This is the loop's wait where one epoch ends and the next begins."""
    bytes_sliced: float = 0.0
    bytes_copied: float = 0.0
    bytes_read: float = 0.0
    reads: float = 0.0
    faults: float = 0.0
    """This counts the reads that were page faults in a mapped file."""
    cache_hit_rate: float | None = None
    host_cache_hit_rate: float | None = None
    remote_rows: float = 0.0
    remote_bytes: float = 0.0
    remote_cache_hits: float = 0.0

    @property
    def wait_share(self) -> float:
        """This is the fraction of the time in which the model does not run.

        The host's wait would overstate it, since the host may wait while a GPU runs the model.
        """
        return max(0.0, 1 - self.stages["model"] / self.period)

    @property
    def loading_seconds(self) -> float:
        return sum(self.stages[name] for name in WORKER_STAGES)

    @property
    def seeds_per_second(self) -> float:
        return self.seeds / self.period


def summarise(recording: Recording) -> Summary:
    stats, (warm_up, *steps) = recording.stats, recording.steps
    sampling = _measured(recording, "sample")
    # A captured run slices only the batch that checks its first step.
    slicing = _measured(recording, "slice") if stats.slice_seconds else []
    sample, sample_paging = _mean_seconds(sampling), _mean_paging(sampling)
    # The loader's own totals tell how slicing divides, but may be of batches made in the warm-up.
    whole, slice_paging = _mean_seconds(slicing), _mean_paging(slicing)
    read = whole * stats.read_seconds / (stats.slice_seconds or 1)
    decompress = whole * stats.decompress_seconds / (stats.slice_seconds or 1)
    faults = sample_paging.faults + slice_paging.faults
    paged_bytes = sample_paging.disk_bytes + slice_paging.disk_bytes
    waits, copies, on_device = (
        _measured(recording, name) for name in ("wait", "copy", "device_sample")
    )
    optional_stages: dict[str, float] = {}
    if stats.remote_wait_seconds:
        optional_stages["network"] = stats.remote_wait_seconds / stats.batches
        optional_stages["serve"] = stats.serve_seconds / stats.batches
    if on_device:
        optional_stages["device_sample"] = _mean_seconds(on_device)
    return Summary(
        period=(steps[-1].end - warm_up.end) / len(steps),
        stages={
            "sample": max(0.0, sample - sample_paging.seconds),
            "slice": max(0.0, whole - read - decompress - slice_paging.seconds),
            "read": read + sample_paging.seconds + slice_paging.seconds,
            "decompress": decompress,
            "transform": stats.transform_seconds / stats.batches,
            **optional_stages,
            "copy": _mean_seconds(copies),
            "model": _mean_seconds(steps) - _mean_within(steps, [*on_device, *copies]),
        },
        workers=recording.workers,
        batches_ahead=recording.batches_ahead,
        seeds=recording.seeds / len(steps),
        loop_seconds=sum(span.cpu_seconds for span in waits) / len(steps),
        turnover_seconds=recording.turnover_seconds / len(steps),
        bytes_sliced=stats.bytes_sliced / stats.batches,
        bytes_copied=stats.bytes_copied / stats.batches,
        bytes_read=stats.bytes_read / stats.batches + paged_bytes,
        reads=stats.reads / stats.batches + faults,
        faults=faults,
        cache_hit_rate=stats.cache_hit_rate if stats.cache_lookups else None,
        host_cache_hit_rate=stats.host_cache_hit_rate if stats.host_cache_lookups else None,
        remote_rows=stats.remote_rows / stats.batches,
        remote_bytes=stats.remote_bytes / stats.batches,
        remote_cache_hits=stats.remote_cache_hits / stats.batches,
    )


@dataclass(frozen=True)
class _Paging:
    seconds: float
    faults: float
    disk_bytes: float


def _measured(recording: Recording, name: str) -> list[Span]:
    """Returns the spans called `name` that began after the warm-up.

    If there are none, because workers had made the epoch's last batches by then, it returns all.
    """
    spans = [span for span in recording.spans if span.name == name]
    return [span for span in spans if span.start >= recording.started] or spans


def _mean_seconds(spans: list[Span]) -> float:
    return statistics.fmean(span.seconds for span in spans) if spans else 0.0


def _mean_within(steps: list[Span], others: list[Span]) -> float:
    """Returns the mean time per step that `others` take within `steps`, on the same lane.

    A captured step includes its loading, which on a CPU runs on the same thread.
    """
    starts = [step.start for step in steps]
    inside = (
        other.seconds
        for other in others
        if other.lane == steps[0].lane
        and starts[0] <= other.start < steps[bisect.bisect(starts, other.start) - 1].end
    )
    return sum(inside) / len(steps)


def _mean_paging(spans: list[Span]) -> _Paging:
    usages: list[Usage] = [span.usage for span in spans if span.usage is not None]
    count = max(len(spans), 1)  # The host slices nothing if the device gathers.
    return _Paging(
        sum(usage.paging_seconds for usage in usages) / count,
        sum(usage.faults for usage in usages) / count,
        sum(usage.disk_bytes for usage in usages) / count,
    )
