"""This module prints the output of a command, on the first rank only."""

from rich.console import Console
from rich.progress import Progress

from salient._ranks import Ranks
from salient._text import printable


class Display:
    """This prints lines of text, and below them one progress bar if the output is a terminal."""

    def __init__(self, ranks: Ranks) -> None:
        self._console = Console(
            highlight=False, markup=False, emoji=False, soft_wrap=True, quiet=not ranks.is_first
        )
        self._has_bar = ranks.is_first and self._console.is_terminal
        self._bar = Progress(console=self._console, transient=True)
        self._task = self._bar.add_task("", visible=False)

    def __enter__(self) -> "Display":
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def progress(self, name: str, done: int, total: int) -> None:
        if not self._has_bar:
            return
        if name != self._bar.tasks[0].description or done < self._bar.tasks[0].completed:
            self._bar.reset(self._task, description=name, total=total, completed=done, visible=True)
        self._bar.update(self._task, completed=done, visible=done < total)
