"""This module records what each thread and each of the device's streams did, and when."""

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
    """A span is one stage's work on a lane, which is a thread or a stream.

    Its times are those of `time.perf_counter`.
    """

    name: str
    lane: str
    start: float
    end: float
    cpu_seconds: float = 0.0
    usage: Usage | None = None
    """Sampling and slicing, which touch mapped files, note their usage outside explicit reads."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


class SpanRecorder:
    """Calling a recorder opens a range, on any thread. It must be made on the loop's thread.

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
        """Waits for the device, and returns the spans in the order of their starts."""
        spans = list(self._spans)
        for name, lane, *marks in self._marked:
            marks[-1].synchronize()
            start, end = (
                self._origin_time + self._origin.elapsed_time(mark) / 1000 for mark in marks
            )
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
        thread, usage = self._threads, None
        start, cpu_start = time.perf_counter(), time.thread_time()
        before = thread.usage_outside_reads() if name in ("sample", "slice", "read") else None
        yield
        if before is not None and name == "read":
            # `before` lacks the earlier reads, so this is the total of them all.
            thread.in_reads = thread.meter.read().without(before)
        elif before is not None:
            usage = thread.usage_outside_reads().without(before)
        cpu_seconds = time.thread_time() - cpu_start
        self._spans.append(Span(name, thread.lane, start, time.perf_counter(), cpu_seconds, usage))


class _PerThread(threading.local):
    def __init__(self, loop: threading.Thread) -> None:
        thread = threading.current_thread()
        self.lane = LOOP if thread is loop else thread.name.removeprefix("salient-")
        self.meter = UsageMeter()
        self.in_reads = Usage(0.0)

    def usage_outside_reads(self) -> Usage:
        """Returns the thread's usage without that of its explicit reads.

        The loader times those reads itself, so they must not count as page faults.
        """
        return self.meter.read().without(self.in_reads)
