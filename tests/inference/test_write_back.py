"""The double buffers, on a device whose copies happen only when something waits for them."""

import contextlib
import threading

import pytest
import torch

from salient.inference.write_back import WriteBack
from salient.pipeline.accelerator import Host


class LateDevice(Host):
    pins = True

    def __init__(self):
        super().__init__()
        self.buffers, self.pending = [], []
        self.gate = threading.Event()

    def empty_pinned(self, shape, dtype):
        device = self

        class Pinned(torch.Tensor):
            def copy_(self, source, non_blocking):
                device.pending.append((self.as_subclass(torch.Tensor), source))
                return self

        self.buffers.append(torch.full(shape, -1, dtype=dtype).as_subclass(Pinned))
        return self.buffers[-1]

    def new_stream(self):
        return self

    def use(self, stream):
        return contextlib.nullcontext()

    def wait_event(self, event):
        pass

    def record_event(self):
        return self

    def synchronize(self):
        assert self.gate.wait(10)
        target, source = self.pending.pop(0)
        target.copy_(source)


def test_two_batches_are_in_flight_and_a_third_waits():
    device, table, rows = LateDevice(), torch.zeros(11, 2), torch.randn(10, 2)
    with WriteBack(table, 1, device) as write_back:
        write_back.append(rows[:3])
        write_back.append(rows[3:6])
        assert not table.any()
        threading.Timer(0.05, device.gate.set).start()
        write_back.append(rows[6:9])
        assert torch.equal(table[1:4], rows[:3])
        write_back.append(rows[9:])
    assert torch.equal(table[1:], rows)
    assert len(device.buffers) == 2


def test_a_failed_write_is_raised():
    table = torch.zeros(4, 2)
    with pytest.raises(ValueError, match="broadcast"), WriteBack(table, 0, Host()) as write_back:
        write_back.append(torch.ones(4, 3))
