"""This module makes trial copies of the user's store, with its features encoded in other ways."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from salient._checks import size_text
from salient.convert.reporting import Advance, Reporter
from salient.profiling.budget import Budget
from salient.profiling.search import CannotRunError
from salient.profiling.situation import Encoding, Store
from salient.store.manifest import DTYPES, read_manifest

_MOST_OF_FREE_DISK = 0.8
# This errs on the fast side, since a conversion that overruns its time is cut short anyway.
_BYTES_PER_SECOND = 1e9
_BLOCK_BYTES = 8 << 20


class Variants:
    """This keeps the trial stores in one folder, which `close` deletes. It
    only reads the original."""

    def __init__(
        self, original: Store, folder: Path, budget: Budget, max_memory: str | None
    ) -> None:
        self._original = original
        self._folder = folder
        self._budget = budget
        self._max_memory = max_memory
        self._made: dict[Encoding, Store] = {}
        self._failures: dict[Encoding, str] = {}
        self._numbers = itertools.count(1)

    def __contains__(self, encoding: Encoding) -> bool:
        return encoding in self._made

    def get(self, encoding: Encoding, reserve: float) -> Store:
        """Returns the store with `encoding`, made if that leaves `reserve` seconds to try it."""
        if encoding not in (*self._made, *self._failures):
            try:
                self._made[encoding] = self._make(encoding, reserve)
            except (CannotRunError, ValueError, OSError, MemoryError) as error:
                self._failures[encoding] = str(error)
        if encoding in self._failures:
            raise CannotRunError(self._failures[encoding])
        return self._made[encoding]

    def keep_only(self, encoding: Encoding) -> None:
        for other in [made for made in self._made if made != encoding]:
            shutil.rmtree(self._made.pop(other).path)

    def move(self, encoding: Encoding, destination: Path) -> Path:
        return self._made.pop(encoding).path.rename(destination)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _make(self, encoding: Encoding, reserve: float) -> Store:
        from salient.convert.recoding import recode  # It imports pyarrow.

        # A store that differs only in its compression has been through the slow reordering already.
        alike = (
            store
            for other, store in self._made.items()
            if replace(other, compress=encoding.compress) == encoding
        )
        source = next(alike, self._original)
        self._folder.mkdir(exist_ok=True)
        self._check_room(source, encoding)

        def check_time(needed: float = 0.0) -> None:
            self._budget.check()
            if self._budget.left < reserve + needed:
                raise CannotRunError("there was not enough time left to convert the store")

        check_time((source.disk_bytes + source.feature_bytes) / _BYTES_PER_SECOND)
        path = self._folder / str(next(self._numbers))
        options = replace(encoding.options(source.encoding), max_memory=self._max_memory)
        recode(source.path, path, options, report=_Watchdog(check_time))
        return Store.at(path)

    def _check_room(self, source: Store, encoding: Encoding) -> None:
        shrinking = DTYPES[encoding.dtype].itemsize / DTYPES[source.encoding.dtype].itemsize
        copies = 2 if encoding.reorder != source.encoding.reorder else 1  # One is scratch.
        needed = copies * shrinking * source.feature_bytes
        if self._folder.stat().st_dev != source.path.stat().st_dev:  # Or else these are linked.
            needed += source.disk_bytes - source.feature_file_bytes
        if needed > _MOST_OF_FREE_DISK * (free := shutil.disk_usage(self._folder).free):
            raise CannotRunError(
                f"the new store needs {size_text(needed)} of disk, and {size_text(free)} is free"
            )


def read_into_page_cache(store: Store, budget: Budget, seconds: float) -> None:
    """Reads a store's files into the page cache, for at most `seconds`.

    A trial store is there from having been written, which alone would make it look faster.
    """
    deadline = time.monotonic() + seconds
    for array in read_manifest(store.path).arrays():
        with (store.path / array.file).open("rb") as file:
            while time.monotonic() < deadline and file.read(_BLOCK_BYTES):
                budget.check()


class _Watchdog(Reporter):
    """This reporter prints nothing, and calls `check` whenever a conversion advances."""

    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__()
        self._check = check

    def note(self, message: str) -> None:
        pass

    @contextlib.contextmanager
    def step(self, title: str, total: int | None) -> Iterator[Advance]:
        self._check()
        yield lambda _: self._check()
