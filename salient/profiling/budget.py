"""This module keeps track of the time that tuning has left."""

import time
from collections.abc import Callable

from salient.profiling.search import StopSearchError


class Budget:
    """A budget ends the search when its time runs out, or when the user interrupts."""

    def __init__(self, seconds: float, wants_stop: Callable[[], bool]) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._wants_stop = wants_stop

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self, needed: float = 0.0) -> None:
        """Ends the search unless it may go on for `needed` seconds."""
        if self._wants_stop():
            raise StopSearchError("it was interrupted")
        if self.left <= needed:
            raise StopSearchError("the time ran out")
