"""This module writes a recording as a picture, and as a trace for Perfetto."""

import json
from typing import IO

from salient.profiling.running import Recording
from salient.profiling.spans import COMPUTE_STREAM, COPY_STREAM, LOOP, Span

_LEAST_STEPS_DRAWN = 12
# Colour-blind readers can tell these apart (Okabe and Ito). Later ones are drawn on top.
_COLOURS = {
    "wait": "#dddddd",
    "sample": "#56b4e9",
    "slice": "#0072b2",
    "read": "#d55e00",
    "decompress": "#cc79a7",
    "transform": "#f0e442",
    "launch": "#777777",
    "copy": "#e69f00",
    "model": "#009e73",
}


def write_trace(recording: Recording, file: IO[bytes]) -> None:
    """Writes the whole run to `file`, in Chrome's JSON trace format."""
    origin, lanes = recording.spans[0].start, ["phase", *_lanes(recording.spans)]
    first, last = recording.steps[0].end, recording.steps[-1].end
    phases = Span("warm-up", "phase", origin, first), Span("measured", "phase", first, last)
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "salient"}}
    ]
    for number, lane in enumerate(lanes, 1):
        common = {"ph": "M", "pid": 1, "tid": number}
        events.append(common | {"name": "thread_name", "args": {"name": lane}})
        events.append(common | {"name": "thread_sort_index", "args": {"sort_index": number}})
    for span in (*phases, *recording.spans):
        # Times are rounded before they are subtracted, or a span could outlast the one that holds
        # it.
        start, end = (round(1e6 * (time - origin)) for time in (span.start, span.end))
        place = {"pid": 1, "tid": lanes.index(span.lane) + 1, "ts": start, "dur": end - start}
        events.append({"ph": "X", "name": span.name, **place})
        if span.usage is not None and span.usage.faults > 0:
            paging = round(1000 * span.usage.paging_seconds, 3)
            events[-1]["args"] = {"page faults": span.usage.faults, "paging, ms": paging}
    file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def draw_timeline(recording: Recording, title: str, file: IO[bytes]) -> None:
    """Draws the first steps after the warm-up, and writes them to `file` as a PNG."""
    from matplotlib.figure import Figure  # It takes a second to import.
    from matplotlib.patches import Patch

    steps = recording.steps[: max(_LEAST_STEPS_DRAWN, 2 * recording.workers) + 1]
    first, last = steps[0].end, steps[-1].end
    spans = [span for span in recording.spans if span.end > first and span.start < last]
    spans += [_paging_of(span) for span in spans if span.usage is not None and span.usage.faults]
    lanes, names = _lanes(recording.spans), {span.name for span in spans}
    colours = {name: colour for name, colour in _COLOURS.items() if name in names}

    figure = Figure(figsize=(12, 1.6 + 0.4 * len(lanes)), layout="constrained")
    panel = figure.subplots()
    for row, lane in enumerate(lanes):
        for name, colour in colours.items():
            matching = (span for span in spans if (span.lane, span.name) == (lane, name))
            bars = [(1000 * (span.start - first), 1000 * span.seconds) for span in matching]
            panel.broken_barh(bars, (row - 0.4, 0.8), fc=colour, ec="white", linewidth=0.4)
    panel.set(title=title, xlabel="Milliseconds after the warm-up", xlim=(0, 1000 * (last - first)))
    panel.set_yticks(range(len(lanes)), lanes)
    panel.set_ylim(len(lanes) - 0.4, -0.6)
    keys = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(file, format="png", dpi=110)


def _lanes(spans: list[Span]) -> list[str]:
    """Returns the lanes of `spans`, in the order in which a batch passes through them."""
    present, later = {span.lane for span in spans}, (LOOP, COPY_STREAM, COMPUTE_STREAM)
    workers = sorted(present.difference(later), key=lambda lane: (len(lane), lane))
    return [*workers, *(lane for lane in later if lane in present)]


def _paging_of(span: Span) -> Span:
    """Returns one span for all the page faults scattered through `span`, placed at its start."""
    assert span.usage is not None
    return Span("read", span.lane, span.start, span.start + span.usage.paging_seconds)
