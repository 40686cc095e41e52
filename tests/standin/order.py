"""Streams and events. A clock has, for each stream, how many operations are known to be done.

A stream is numbered as 1000 times its device plus its id.
"""

import ctypes
import threading
import time
import types
from collections import defaultdict

from tests.standin.compiling import load_backend
from tests.standin.counting import totals

backend = load_backend()
faults = []
"""All that were raised, since a caller may have swallowed one."""


class FaultError(RuntimeError):
    def __init__(self, message):
        super().__init__(message)
        faults.append(message)


lock = threading.RLock()
clocks = defaultdict(dict)
host_clock = {}
_events = [None]
_downloads = []
state = types.SimpleNamespace(capture=None, refuses_waits=False)


def capture_on(stream):
    capture = state.capture
    return capture if capture and stream in capture.streams else None


def merge(clock, other):
    with lock:
        for stream, tick in other.copy().items():
            clock[stream] = max(tick, clock.get(stream, 0))
    return clock


def require_after(clock, uses, problem):
    for stream, (tick, name) in uses.items():
        if clock.get(stream, 0) < tick:
            raise FaultError(f"{problem}, while {name} on stream {stream} may be unfinished.")


def issue(stream, name, used, written):
    with lock:
        clock = merge(clocks[stream], host_clock)
        clock[stream] = tick = clock.get(stream, 0) + 1
        for block in used:
            earlier = block.uses if block in written else block.writes
            require_after(clock, earlier, f"{name} on stream {stream} shares memory")
            block.uses[stream] = tick, name
            if block in written:
                block.writes[stream] = tick, name
        return tick


def host_reaches(clock):
    with lock:
        merge(host_clock, clock)
        waiting, _downloads[:] = _downloads.copy(), []
        for download in waiting:
            deliver_later(*download)


def deliver_later(stream, tick, storage, content):
    """Gives `storage` its `content` once the host has waited for that tick of `stream`.

    Another thread may have waited for it already.
    """
    with lock:
        if host_clock.get(stream, 0) >= tick:
            storage.copy_(content)
        else:
            _downloads.append((stream, tick, storage, content))


def _wait(streams, name):
    capture = state.capture
    if capture and (capture.thread is threading.current_thread() or capture.streams & {*streams}):
        raise FaultError(f"{name} makes the host wait in a capture.")
    for stream in streams:
        host_reaches(clocks[stream])


def wait_within(stream, name):
    totals["host_waits"] += 1
    if state.refuses_waits:
        raise FaultError(f"{name} called a synchronizing CUDA operation.")
    _wait([stream], name)


def _record(stream, is_timed):
    capture = capture_on(stream)
    clock, now = dict(merge(clocks[stream], host_clock)), time.perf_counter_ns()
    _events.append(types.SimpleNamespace(clock=clock, capture=capture, time=is_timed and now))
    return len(_events) - 1


def _block(number, stream):
    event, capture = _events[number], state.capture
    if event.capture is not None and event.capture is capture:
        capture.streams.add(stream)
    elif event.capture is not None or (capture and stream in capture.streams):
        raise FaultError("A stream waits for an event across a capture's border.")
    merge(clocks[stream], event.clock)


def _query(number, _=0):
    if _events[number].capture is not None:
        raise FaultError("The host asks about a captured event.")
    return all(host_clock.get(each, 0) >= tick for each, tick in _events[number].clock.items())


def _wait_for_event(number, _):
    _query(number)
    _wait([], "Event.synchronize")
    host_reaches(_events[number].clock)


def _elapsed(first, last):
    if not all(_query(each) and _events[each].time for each in (first, last)):
        raise FaultError("elapsed_time needs two events that are timed and have passed.")
    return max(_events[last].time - _events[first].time, 0)


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
def _answer(what, first, second):
    def wait_for_device(device, _):
        totals["host_waits"] += 1
        if state.capture is not None:
            raise FaultError("A thread waits for the whole device during a capture.")
        _wait([each for each in list(clocks) if each // 1000 == device], "synchronize")

    def wait_for_stream(stream, _):
        wait_within(stream, "Stream.synchronize")

    actions = _record, _block, _query, _wait_for_event, wait_for_stream, wait_for_device, _elapsed
    try:
        with lock:
            return int(actions[what](first, second) or 0)
    except FaultError:
        return -1


backend.set_python(_answer)
