"""Telling the user how a conversion is going, on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from salient._text import printable

Advance = Callable[[int], None]


class Reporter:
    """Draws bars on a terminal, and writes a line per step to a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._said: set[str] = set()
        self._shows_steps = True

    def note(self, message: str) -> None:
        """Says something once, however many blocks of a file give cause."""
        if message not in self._said:
            self._said.add(message)
            self._console.print(printable(message), emoji=False)

    @contextlib.contextmanager
    def step(self, title: str, total: int | None) -> Iterator[Advance]:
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
        self._shows_steps = shows
        try:
            yield
        finally:
            self._shows_steps = True
