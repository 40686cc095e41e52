"""Turning SIGTERM and Ctrl-C into a request that training answers between steps."""

import signal
import threading
from typing import Any


class StopRequest:
    """Listens within a `with` block. A second Ctrl-C interrupts at once.

    A second SIGTERM does not, since a rank may get one from Slurm and another from torchrun.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
