"""This module writes atomically: a reader sees the old content or the new, never a mixture."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from salient._checks import warn

MOVED_ASIDE = "replaced"
"""In a writer's folder, the old content has this name while the new takes its place."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` once it is whole and on the disk."""
    with writers_folder(path) as folder:
        with (partial := folder / "new").open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


@contextlib.contextmanager
def writers_folder(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Waits for the other writers of `path`, and gives an empty folder beside it.

    Each writer has its own, so one whose lock does not hold can fail, but never spoil `path`.
    """
    with exclusive(path, on_wait) as is_locked:
        abandoned = leftovers(path)
        if abandoned and not is_locked:
            warn(f"Unless another process is writing {path}, delete {abandoned[0]}.")
        folder = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        folder.mkdir()
        try:
            if is_locked:
                for leftover in abandoned:
                    # It moves first, so that a writer that is still alive loses all or nothing.
                    with contextlib.suppress(OSError):
                        _discard(leftover.rename(folder / leftover.name), path)
            yield folder
        except (OSError, ValueError) as error:
            if folder.exists():
                raise
            raise OSError(
                f"Another process began to write {path}, since the file system does not share "
                "locks between machines. Write it from one machine at a time."
            ) from error
        finally:
            _discard(folder, path)


@contextlib.contextmanager
def exclusive(path: Path, on_wait: Callable[[], None]) -> Iterator[bool]:
    """Locks the name `path`, or gives False if the file system cannot. No file is left behind."""
    lock = path.with_name(f".{path.name}.lock")
    while True:
        with lock.open("ab") as file:
            is_locked = True
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:
                is_locked = False
            if not still_names(lock, file.fileno()):
                continue  # The last holder deleted this file, so it no longer locks anything.
            try:
                yield is_locked
            finally:
                lock.unlink(missing_ok=True)
            return


def still_names(path: Path, descriptor: int) -> bool:
    """Tells whether `path` still names the open file or folder, whose inode cannot be reused."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


def leftovers(path: Path) -> list[Path]:
    """Returns the folders of the writers of `path` that are at work, or were killed."""
    pattern = re.compile(rf"\.{re.escape(path.name)}(\.[0-9a-f]{{8}})?\.partial")
    return [folder for folder in path.parent.glob(".*.partial") if pattern.fullmatch(folder.name)]


def _discard(folder: Path, path: Path) -> None:
    """Deletes a writer's folder. If `path` was moved into it and never replaced, it is put back."""
    if not path.exists():
        moved_aside = list(folder.rglob(MOVED_ASIDE))
        if moved_aside:
            moved_aside[0].rename(path)
    shutil.rmtree(folder, ignore_errors=True)
