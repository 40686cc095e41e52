"""This module reports a conversion's progress on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from salient._text import printable

Advance = Callable[[int], None]


class Reporter:
    """A reporter draws progress bars on a terminal, and elsewhere writes one line per step."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._said: set[str] = set()
        self._shows_steps = True

    def note(self, message: str) -> None:
        """Prints `message`, unless the same message was printed before."""
        if message not in self._said:
            self._said.add(message)
            self._console.print(printable(message), emoji=False)

    @contextlib.contextmanager
    def step(self, title: str, total: int | None) -> Iterator[Advance]:
        """Shows a step of `total` units, and yields the function that advances its progress bar."""
        if not (self._shows_steps and self._console.is_terminal):
            if self._shows_steps:
                self.note(title)
            yield lambda _: None
            return
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
        label = TextColumn("{task.description}", markup=False)
        with Progress(label, *columns, console=self._console) as progress:
            task = progress.add_task(printable(title), total=total)
            yield lambda amount: progress.advance(task, amount)
            progress.update(task, total=1, completed=1)

    @contextlib.contextmanager
    def showing_steps(self, shows: bool) -> Iterator[None]:
        """Hides the steps within the block if `shows` is false. Notes are still printed."""
        self._shows_steps = shows
        try:
            yield
        finally:
            self._shows_steps = True
