"""The stand-in must notice each of these faults, or its passing a test would mean nothing."""

import pytest
import torch

from salient import NeighborLoader
from salient.pipeline.transfer import Transfer
from tests.support import random_graph

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _expecting_faults(standin):
    yield
    torch.cuda.synchronize()
    torch.cuda.standin.faults.clear()


def ones(device="cuda"):
    return torch.ones(4, 4, device=device)


def launch_a_kernel(x):
    from salient.kernels.aggregate import aggregate

    aggregate(x, (torch.tensor([0, 9]).cuda(), torch.tensor([0, 1, 1, 1, 2]).cuda()), ones())


def captured(work):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph


def read_without_waiting_for_the_writer():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = ones()
    return x + 1


def overwrite_without_waiting_for_the_reader():
    x, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    x.record_stream(side)
    with torch.cuda.stream(side):
        x.sum()
    x.zero_()


def leave_a_stream_out_of_a_capture():
    def work():
        with torch.cuda.stream(side):
            ones()

    side = torch.cuda.Stream()
    captured(work)


def replay_after_a_free():
    inputs = [ones()]
    graph = captured(lambda: inputs[0] + 1)
    inputs.clear()
    graph.replay()


FAULTS = {
    "a tensor on the host": (lambda: ones() + ones("cpu"), "same device"),
    "a tensor on the other card": (lambda: ones() @ ones("cuda:1"), "same device"),
    "numpy": (lambda: ones().numpy(), "can't convert cuda"),
    "a host's generator": (lambda: ones().normal_(generator=torch.Generator()), "generator"),
    "a pageable pointer": (lambda: launch_a_kernel(ones("cpu")), "cannot be accessed"),
    "a read out of bounds": (lambda: launch_a_kernel(ones()), "illegal address"),
    "a read before a write": (read_without_waiting_for_the_writer, "shares memory"),
    "a write before a read": (overwrite_without_waiting_for_the_reader, "shares memory"),
    "a wait in a capture": (lambda: captured(lambda: ones().sum().item()), "wait in a capture"),
    "a stream outside a capture": (leave_a_stream_out_of_a_capture, "leaves out"),
    "a replay of freed memory": (replay_after_a_free, "freed after its capture"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_noticed(fault):
    commit, message = FAULTS[fault]
    with pytest.raises((RuntimeError, TypeError), match=message):
        commit()


@pytest.mark.parametrize(
    ("method", "message"), [("_wait_for", "shares memory"), ("_record_use", "record_stream")]
)
def test_a_loader_that_breaks_a_rule_of_streams_is_noticed(monkeypatch, method, message):
    monkeypatch.setattr(Transfer, method, lambda *_: None)
    with pytest.raises(RuntimeError, match=message):
        [
            batch.x.sum()
            for batch in NeighborLoader(random_graph(), [2], batch_size=5, device="cuda")
        ]


def test_a_download_is_garbage_until_the_host_waits():
    on_host = ones().to("cpu", non_blocking=True)
    assert on_host.isnan().all()
    torch.cuda.synchronize()
    assert on_host.sum() == 16


def test_a_download_arrives_if_another_thread_waits_while_it_is_issued(monkeypatch):
    from tests.standin import operators

    source, note = ones(), operators.note

    def note_and_wait(*work):
        tick = note(*work)
        torch.cuda.synchronize()
        return tick

    monkeypatch.setattr(operators, "note", note_and_wait)
    on_host = source.to("cpu", non_blocking=True)
    assert torch.cuda.current_stream().record_event().query()
    assert on_host.sum() == 16


def test_waits_and_bytes_are_counted(standin):
    torch.ones(100).cuda().sum().item()
    assert (standin.totals["host_waits"], standin.totals["bytes_to_device"]) == (2, 400)
