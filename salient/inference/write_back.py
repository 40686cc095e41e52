"""This module stores one batch's output while the next is computed."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from salient._arrays import as_array
from salient.pipeline.accelerator import Accelerator


@dataclass
class _Slot:
    staging: Tensor | None = None
    written: Future[None] | None = None


class WriteBack:
    """This fills `table` from the row `start` on, through two slots that take turns.

    A device's rows go to the slot's pinned buffer on a stream of their own. A thread waits for
    that copy and moves them to the table, taking its page faults. A slot is reused only after
    that, and until then holds the device's rows, so their memory cannot be handed out again.
    """

    def __init__(self, table: Tensor, start: int, accelerator: Accelerator) -> None:
        self._table = table
        self._position = start
        self._accelerator = accelerator
        self._stream = accelerator.new_stream()
        self._slots = [_Slot(), _Slot()]
        self._thread = ThreadPoolExecutor(1, "salient-write-back", accelerator.bind_thread)

    def __enter__(self) -> "WriteBack":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        for slot in self._slots:
            if error_type is None and slot.written is not None:
                slot.written.result()

    def append(self, rows: Tensor) -> None:
        self._slots.reverse()
        slot = self._slots[0]
        if slot.written is not None:
            slot.written.result()
        place = self._table[self._position : self._position + len(rows)]
        self._position += len(rows)
        on_host = self._download(rows, slot) if self._accelerator.pins else rows
        slot.written = self._thread.submit(
            _store, place, on_host, self._stream.record_event(), rows
        )

    def _download(self, rows: Tensor, slot: _Slot) -> Tensor:
        if slot.staging is None or len(slot.staging) < len(rows):
            slot.staging = self._accelerator.empty_pinned(tuple(rows.shape), rows.dtype)
        self._stream.wait_event(self._accelerator.current_stream().record_event())
        with self._accelerator.use(self._stream):
            return slot.staging[: len(rows)].copy_(rows, non_blocking=True)


def _store(place: Tensor, on_host: Tensor, copied: Any, _kept_alive: Tensor) -> None:
    copied.synchronize()
    # Through NumPy, since torch would start a second team of threads for this one.
    as_array(place)[...] = as_array(on_host)
