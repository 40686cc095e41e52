"""This module names the bottleneck that holds training back."""

import enum

from salient.profiling.summary import WORKER_STAGES, Summary

_TOLERABLE_WAIT_FRACTION = 0.15
# A stage that works for this fraction of the time is what the others wait for.
_BUSY_FRACTION = 0.7


class Bottleneck(enum.Enum):
    MODEL = "the model"
    COPY = "the copy to the device"
    DEVICE_SAMPLE = "sampling on the device"
    NETWORK = "the network"
    THREADS = "too few threads"
    STORAGE = "storage"
    SAMPLE = "sampling"
    SLICE = "slicing"
    DECOMPRESS = "decompression"
    SHORT_EPOCHS = "short epochs"
    OVERHEAD = "the fixed cost of each batch"
    STALLS = "stalls between batches"


_BY_STAGE = {
    "sample": Bottleneck.SAMPLE,
    "slice": Bottleneck.SLICE,
    "read": Bottleneck.STORAGE,
    "decompress": Bottleneck.DECOMPRESS,
}


def diagnose(summary: Summary, cores: int, *, has_gpu: bool) -> tuple[Bottleneck, str]:
    """Returns the bottleneck, and a sentence that gives the evidence for it."""
    waiting, workers = summary.wait_share, summary.workers
    if waiting < _TOLERABLE_WAIT_FRACTION:
        return Bottleneck.MODEL, f"It runs for {1 - waiting:.0%} of the time."
    remote = sum(summary.stages.get(name, 0.0) for name in ("network", "serve")) / summary.period
    if remote >= waiting / 2:
        return (
            Bottleneck.NETWORK,
            f"Trading rows takes the loop {min(remote, 1):.0%} of the time. A rank that is slower "
            "than this one looks the same.",
        )
    # These two take turns on one stream.
    copy, device_sample = summary.stages["copy"], summary.stages.get("device_sample", 0.0)
    copying = min((copy + device_sample) / summary.period, 1)
    loading = min(summary.loading_seconds / max(workers, 1) / summary.period, 1)
    # What the loop does itself adds to the model's time. What others do overlaps with it.
    copies_limit = copying >= (max(loading, _BUSY_FRACTION) if has_gpu else waiting / 2)
    loading_limits = loading >= (_BUSY_FRACTION if workers else waiting / 2)
    if copies_limit and device_sample > copy:
        fraction = min(device_sample / summary.period, 1)
        return Bottleneck.DEVICE_SAMPLE, f"It runs for {fraction:.0%} of the time."
    if copies_limit:
        return Bottleneck.COPY, f"Copies run for {min(copy / summary.period, 1):.0%} of the time."
    if loading_limits:
        return _within_loading(summary, cores, loading)
    if workers > 0 and summary.turnover_seconds / summary.period >= waiting / 2:
        return (
            Bottleneck.SHORT_EPOCHS,
            "Most of the wait is where one epoch ends and another begins.",
        )
    if workers == 0 or summary.loop_seconds / summary.period >= waiting / 2:
        return Bottleneck.OVERHEAD, "Most of the wait is the loop's own work to take a batch."
    return (
        Bottleneck.STALLS,
        f"The model waits, yet workers idle for {1 - loading:.0%} of the time. Batches are uneven, "
        "or other work takes the cores.",
    )


def _within_loading(summary: Summary, cores: int, loading: float) -> tuple[Bottleneck, str]:
    stage, workers = max(WORKER_STAGES, key=summary.stages.__getitem__), summary.workers
    if stage != "read" and workers < cores:
        who = f"{workers} of {cores} cores make" if workers else "Without workers, the loop makes"
        return Bottleneck.THREADS, f"{who} batches, for {loading:.0%} of the time."
    fraction = summary.stages[stage] / summary.loading_seconds
    evidence = f"The stage '{stage}' is {fraction:.0%} of the work of making a batch."
    if stage == "read" and summary.faults > summary.reads / 2:
        evidence += " Its reads are page faults in the mapped store."
    return _BY_STAGE[stage], evidence
