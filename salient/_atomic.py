"""Writing so that a reader sees the old content or the new, and no two writers share a file."""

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
"""In a writer's folder: the old content, while the new is taking its name."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk."""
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
        own = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        own.mkdir()
        try:
            for each in abandoned if is_locked else ():
                # Moved first, so that a writer that is still alive loses all of it or nothing.
                with contextlib.suppress(OSError):
                    _discard(each.rename(own / each.name), path)
            yield own
        except (OSError, ValueError) as error:
            if own.exists():
                raise
            raise OSError(
                f"Another process began to write {path}, since the file system does not share "
                "locks between machines. Write it from one machine at a time."
            ) from error
        finally:
            _discard(own, path)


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
    """Whether `path` is the open file or folder, whose inode no other can get while it is open."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


def leftovers(path: Path) -> list[Path]:
    """The folders of writers of `path` that are at work, or were killed."""
    pattern = re.compile(rf"\.{re.escape(path.name)}(\.[0-9a-f]{{8}})?\.partial")
    return [each for each in path.parent.glob(".*.partial") if pattern.fullmatch(each.name)]


def _discard(folder: Path, path: Path) -> None:
    """First puts back what was moved aside and never replaced."""
    for old in [] if path.exists() else list(folder.rglob(MOVED_ASIDE))[:1]:
        old.rename(path)
    shutil.rmtree(folder, ignore_errors=True)
