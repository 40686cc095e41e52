"""Recording what each thread and each of the device's streams did, and when."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from salient.pipeline.accelerator import Accelerator, Host
from salient.profiling.usage import Usage, UsageMeter

LOOP, COPY_STREAM, COMPUTE_STREAM = "training loop", "device: copies", "device: compute"


@dataclass(frozen=True, slots=True)
class Span:
    """Times are those of `time.perf_counter`."""

    name: str
    lane: str
    start: float
    end: float
    cpu_seconds: float = 0.0
    usage: Usage | None = None
    """For sampling and slicing, which touch mapped files. It leaves out their explicit reads."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


class SpanRecorder:
    """Made on the loop's thread. Calling it opens a range, on any thread.

    The host only issues a device's work, so that is timed by events on the stream that does it.
    Nothing waits for those before `finish`.
    """

    def __init__(self, accelerator: Accelerator, copy_stream: Any) -> None:
        self._accelerator = accelerator
        self._threads = _PerThread(threading.current_thread())
        self._spans: list[Span] = []
        self._marked: list[tuple[str, str, Any, Any]] = []
        self._streams: dict[str, tuple[str, Any]] = {}
        if not isinstance(accelerator, Host):
            compute = accelerator.current_stream()
            self._streams = dict.fromkeys(("copy", "device_sample"), (COPY_STREAM, copy_stream))
            self._streams["model"] = COMPUTE_STREAM, compute
            self._origin = accelerator.mark(compute)
            self._origin.synchronize()
            self._origin_time = time.perf_counter()

    def __call__(self, name: str) -> contextlib.AbstractContextManager[None]:
        name = name.removeprefix("salient.")
        name = {"next": "wait", "transfer": "copy"}.get(name, name)
        return self._on_device(name) if name in self._streams else self._on_host(name)

    def finish(self) -> list[Span]:
        """Waits for the device. Spans are in the order of their starts."""
        spans = list(self._spans)
        for name, lane, *marks in self._marked:
            marks[-1].synchronize()
            start, end = (self._origin_time + self._origin.elapsed_time(m) / 1000 for m in marks)
            spans.append(Span(name, lane, start, end))
        return sorted(spans, key=lambda span: (span.start, -span.end))

    @contextlib.contextmanager
    def _on_device(self, name: str) -> Iterator[None]:
        lane, stream = self._streams[name]
        with self._on_host("launch"):
            start = self._accelerator.mark(stream)
            yield
            self._marked.append((name, lane, start, self._accelerator.mark(stream)))

    @contextlib.contextmanager
    def _on_host(self, name: str) -> Iterator[None]:
        own, usage = self._threads, None
        start, cpu_start = time.perf_counter(), time.thread_time()
        before = own.usage_outside_reads() if name in ("sample", "slice", "read") else None
        yield
        if before is not None and name == "read":
            # `before` lacks the earlier reads, so this is the total of them all.
            own.in_reads = own.meter.read().without(before)
        elif before is not None:
            usage = own.usage_outside_reads().without(before)
        cpu_seconds = time.thread_time() - cpu_start
        self._spans.append(Span(name, own.lane, start, time.perf_counter(), cpu_seconds, usage))


class _PerThread(threading.local):
    def __init__(self, loop: threading.Thread) -> None:
        thread = threading.current_thread()
        self.lane = LOOP if thread is loop else thread.name.removeprefix("salient-")
        self.meter = UsageMeter()
        self.in_reads = Usage(0.0)

    def usage_outside_reads(self) -> Usage:
        """The loader times its explicit reads itself, so they must not count as page faults."""
        return self.meter.read().without(self.in_reads)
