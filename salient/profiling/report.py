"""This module writes a profile, or the trials of tuning, as lines of text."""

from collections.abc import Iterator, Sequence

from salient._checks import size_text
from salient.profiling.advice import advise
from salient.profiling.choices import Choice
from salient.profiling.diagnosis import diagnose
from salient.profiling.situation import Situation, setting_text
from salient.profiling.summary import WORKER_STAGES, Summary
from salient.profiling.tuning import Tuner


def describe_profile(summary: Summary, situation: Situation) -> Iterator[str]:
    yield from _table(("Stage", "ms per batch", "Busy", "Runs on"), _stages(summary, situation))
    yield ""
    faults = f" ({summary.faults:,.0f} by page faults)" if summary.faults >= 0.5 else ""
    facts = {
        "Throughput": f"{summary.seeds_per_second:,.0f} seeds/s, a step every "
        f"{_milliseconds(summary.period)} ms",
        "Waiting for data": f"{summary.wait_share:.1%} of the time",
        "Per batch": f"{size_text(summary.bytes_sliced)} sliced, {size_text(summary.bytes_copied)} "
        f"copied, {size_text(summary.bytes_read)} read in {summary.reads:,.0f} reads{faults}",
        "Device cache": _hit_rate(summary.cache_hit_rate),
        "Host cache": _hit_rate(summary.host_cache_hit_rate),
    }
    if "network" in summary.stages:
        facts["Remote rows"] = (
            f"{summary.remote_rows:,.0f} fetched per batch ({size_text(summary.remote_bytes)}), "
            f"and {summary.remote_cache_hits:,.0f} from the remote cache"
        )
    yield from (f"{name + ':':<18}{text}" for name, text in facts.items())
    yield ""
    bottleneck, evidence = diagnose(summary, situation.cores, has_gpu=situation.has_gpu)
    yield f"Bottleneck: {bottleneck.value}. {evidence}"
    advice = advise(bottleneck, summary, situation)
    for is_lossy, title in ((False, "To try"), (True, "To try if the model's results may change")):
        if proposals := [proposal for proposal in advice if proposal.is_lossy == is_lossy]:
            yield f"{title}:"
            width = max(len(proposal.change) for proposal in proposals)
            yield from (
                f"  {proposal.change:<{width}}  {proposal.reason}" for proposal in proposals
            )


def describe_tuning(tuner: Tuner) -> Iterator[str]:
    search = tuner.search
    header = "Changes", "Seeds/s", "Gain", "Runs", "Disk", "Host memory", "Device cache", "Verdict"
    if search.trials:
        yield from _table(header, list(_trials(tuner)))
        yield ""
    skipped = tuner.left_out | {
        describe_choice(choice, tuner.start): why for choice, why in search.refused.items()
    }
    if tuner.stopped is not None:
        skipped[", ".join(search.unexplored) or "a further round"] = tuner.stopped
    if skipped:
        yield "Skipped:"
        yield from (f"  {what}: {why}" for what, why in skipped.items())
    if search.best == tuner.start:
        yield "No change that was tried gains more than the noise."
    else:
        best = describe_choice(search.best, tuner.start)
        yield f"Best: {best}, at {search.gain:.2f}x the throughput."


def describe_choice(choice: Choice, start: Choice) -> str:
    changes = choice.changes_from(start).items()
    return " ".join(f"{key}={setting_text(value)}" for key, value in changes) or "none"


def _stages(summary: Summary, situation: Situation) -> list[Sequence[str]]:
    loop, count = "the loop", summary.workers
    workers = loop
    if count:
        workers = "1 worker" if count == 1 else f"{count} workers"
    rows: list[Sequence[str]] = []
    for name, seconds in summary.stages.items():
        place, threads = loop, 1
        if name in WORKER_STAGES:
            place, threads = workers, max(count, 1)
        elif name not in ("transform", "network", "serve") and situation.has_gpu:
            place = "the device"
        busy = min(seconds / threads / summary.period, 1)
        rows.append((name, _milliseconds(seconds), f"{busy:.0%}", place))
    return rows


def _trials(tuner: Tuner) -> Iterator[Sequence[str]]:
    for choice, trial in tuner.search.trials.items():
        footprint = tuner.footprints[choice]
        sizes = footprint.disk, footprint.host, footprint.device
        verdict = trial.verdict.value
        if choice == tuner.search.best:
            verdict += ", the best"
        yield (
            describe_choice(choice, tuner.start),
            f"{trial.rate:,.0f}",
            "" if choice == tuner.start else f"{trial.gain - 1:+.0%}",
            str(len(trial.rates)),
            *(size_text(size) if size else "-" for size in sizes),
            verdict,
        )


def _hit_rate(rate: float | None) -> str:
    return "none" if rate is None else f"{rate:.1%} hits"


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.2f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields a table's lines. The first and last columns hold words, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for first, *numbers, last in (header, *rows):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])
