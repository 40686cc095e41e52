"""Putting a store in place all at once, or not at all."""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from salient.datasets.store.manifest import FILE_NAME, read_document
from salient.datasets.store.writing import flush_to_disk

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SYSTEM_LITTER = (".DS_Store", ".nfs")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StoreExistsError(FileExistsError):
    """The destination holds a store, and leave to replace it was not given."""


class Staging(NamedTuple):
    """Two empty folders on the destination's disk."""

    store: Path
    scratch: Path


@contextlib.contextmanager
def publish(
    destination: Path, overwrite: bool, option: str, on_wait: Callable[[], None] = lambda: None
) -> Iterator[Staging]:
    """Moves the staged store to `destination` if the block succeeds. Writers take turns.

    `option` is how the user would ask to overwrite.
    """
    destination = destination.resolve()
    _check_replaceable(destination, overwrite, option)
    destination.parent.mkdir(parents=True, exist_ok=True)
    work = destination.with_name(f".{destination.name}.partial")
    with exclusive(destination, on_wait):
        _clear(work, destination)
        _check_replaceable(destination, overwrite, option)
        staging = Staging(work / "store", work / "scratch")
        try:
            for folder in staging:
                folder.mkdir(parents=True)
            yield staging
            _check_replaceable(destination, overwrite, option)
            _move_into_place(staging.store, destination, work / "replaced")
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise OSError(
                error.errno,
                f"There is no room to write {destination} ({error.strerror}). It is unchanged.",
            ) from error
        finally:
            _clear(work, destination)


@contextlib.contextmanager
def exclusive(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds a lock on the name `path`. It ends with its process, and leaves no file behind."""
    lock = path.with_name(f".{path.name}.lock")
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            if identity(lock) != os.fstat(file.fileno()).st_ino:
                continue  # The last holder deleted this file, so it no longer locks anything.
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
            return


def identity(path: Path) -> int | None:
    """Changes when another file or folder takes this one's name."""
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _check_replaceable(destination: Path, overwrite: bool, option: str) -> None:
    if os.path.ismount(destination) or destination == Path.cwd():
        raise ValueError(
            f"{destination} is a mount point or the working directory, so it cannot be swapped "
            "for a store. Name a folder inside it."
        )
    if is_vacant(destination):
        return
    try:
        listing = json.dumps(read_document(destination))
    except ValueError as error:
        raise FileExistsError(f"{error} Only a store is ever replaced.") from None
    if not overwrite:
        raise StoreExistsError(f"{destination} is already a store. Pass {option} to replace it.")
    for path in destination.iterdir():
        is_listed = path.name == FILE_NAME or f'"file": {json.dumps(path.name)}' in listing
        if not (is_listed or path.name.startswith(_SYSTEM_LITTER)):
            raise FileExistsError(
                f"{path} is no part of the store, and replacing the store would delete it. "
                "Move it away."
            )


def _move_into_place(store: Path, destination: Path, replaced: Path) -> None:
    if is_vacant(destination):
        store.replace(destination)
    elif not _exchange(store, destination):
        destination.rename(replaced)
        store.rename(destination)
    flush_to_disk(destination.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step, where the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def _clear(work: Path, destination: Path) -> None:
    """Deletes a writer's files, first restoring a store that it moved aside but did not replace."""
    if (work / "replaced").exists() and not destination.exists():
        (work / "replaced").rename(destination)
    shutil.rmtree(work, ignore_errors=True)
