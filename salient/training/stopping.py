"""This module turns SIGTERM and Ctrl-C into a request that training answers between steps."""

import signal
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from salient._ranks import Ranks

_STEPS_LATE = 2


class StoppedError(Exception):
    """All ranks raise this at the same step when one of them was asked to stop."""


class StopRequest:
    """This notes SIGTERM and Ctrl-C within a `with` block. A second Ctrl-C interrupts at once.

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


class StopVote:
    """This tells all ranks at the same step that one of them wants to stop.

    It reads their votes a few steps late, so that no step waits for them.
    """

    def __init__(self, ranks: Ranks, wants_stop: Callable[[], bool]) -> None:
        self._ranks, self._wants_stop = ranks, wants_stop
        self._open: deque[Callable[[], list[float]]] = deque()

    def cast(self) -> None:
        """Starts to exchange this step's votes, without waiting for the other ranks."""
        self._open.append(self._ranks.start_sum(self._wants_stop()))

    def has_passed(self, *, is_last: bool) -> bool:
        """Tells whether any rank voted to stop. If `is_last`, this waits for every open vote."""
        left_open = 0 if is_last or self._ranks.count == 1 else _STEPS_LATE
        has_passed = False
        while len(self._open) > (0 if has_passed else left_open):
            has_passed |= self._open.popleft()()[0] > 0
        return has_passed
