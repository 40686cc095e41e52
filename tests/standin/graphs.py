"""CUDA graphs. A capture computes nothing, and a replay runs none of the program's Python."""

import contextlib
import threading

import torch

from tests.standin.counting import totals
from tests.standin.operators import generators
from tests.standin.order import (
    FaultError,
    backend,
    clocks,
    host_clock,
    host_reaches,
    issue,
    lock,
    merge,
    require_after,
    state,
)


class CUDAGraph:
    def __init__(self):
        self.thread, self.streams = threading.current_thread(), set()
        self.steps, self.used, self.written, self.saved = [], set(), set(), {}

    def replay(self):
        totals["launches"] += 1
        if any(block.is_freed and block.pool is not self for block in self.used):
            raise FaultError("A replay uses memory that was freed after its capture.")
        issue(backend.current_stream(self.device), "a replay", self.used, self.written)
        with lock, torch._C._AutoDispatchBelowADInplaceOrView(), torch.no_grad():
            for step in self.steps:
                step()


@contextlib.contextmanager
def capturing(graph, pool=None, stream=None, capture_error_mode="global"):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream or torch.cuda.Stream()):
        graph.device = torch.cuda.current_device()
        origin, draws = backend.current_stream(graph.device), generators[graph.device].get_state()
        graph.streams.add(origin)
        with lock:
            if state.capture is not None:
                raise FaultError("Only one capture may be under way in a process.")
            state.capture = graph
        try:
            yield
        finally:
            state.capture = None
    for each in graph.streams:
        work = {each: (clocks[each].get(each, 0), "a branch")}
        require_after(merge(clocks[origin], host_clock), work, "A capture ends")
    host_reaches(clocks[origin])
    generators[graph.device].set_state(draws)
    for block, old in graph.saved.items():
        block.bytes().fill_(0xFF) if old is None else block.bytes().copy_(old)
