"""This module puts a store in place atomically, so that it appears whole or not at all."""

import contextlib
import ctypes
import errno
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from salient._atomic import MOVED_ASIDE, leftovers, still_names, writers_folder
from salient.store.manifest import FILE_NAME, read_document
from salient.store.parts import parts_in
from salient.store.writing import flush_to_disk

T = TypeVar("T")

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SYSTEM_LITTER = (".DS_Store", ".nfs")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StoreExistsError(FileExistsError):
    """The destination holds a store, and the user did not ask to overwrite it."""


class Staging(NamedTuple):
    """A store is written in these two folders, which start empty on the destination's disk."""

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
    if os.path.ismount(destination) or destination == Path.cwd():
        raise ValueError(
            f"{destination} is a mount point or the working directory, so it cannot be swapped "
            "for a store. Name a folder inside it."
        )
    if not overwrite:  # Fail before waiting for another writer, or getting in its way.
        _check_replaceable(destination, overwrite, option)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with writers_folder(destination, on_wait) as work:
        _check_replaceable(destination, overwrite, option)
        staging = Staging(work / "store", work / "scratch")
        try:
            for folder in staging:
                folder.mkdir()
            yield staging
            _check_replaceable(destination, overwrite, option)
            _move_into_place(staging.store, destination, work / MOVED_ASIDE)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise OSError(
                error.errno,
                f"There is no room to write {destination} ({error.strerror}). It is unchanged.",
            ) from error


def read_whole(folder: Path, read: Callable[[], T]) -> T:
    """Calls `read` again whenever the store was replaced during the call, so as not to mix two."""
    while True:
        with watching(folder) as is_same:
            try:
                result = read()
            except (OSError, ValueError):
                if is_same():
                    raise
            else:
                if is_same():
                    return result


@contextlib.contextmanager
def watching(folder: Path) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether the store at `folder` is still the one that was there."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        advice = "Make a store with `salient convert` or salient.save."
        for leftover in leftovers(folder):
            if (leftover / MOVED_ASIDE).exists():
                advice = f"It is being replaced, or its writer died. The old one is in {leftover}."
        raise FileNotFoundError(f"{folder} does not exist. {advice}") from None
    try:
        yield lambda: still_names(folder, descriptor)
    finally:
        os.close(descriptor)


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _check_replaceable(destination: Path, overwrite: bool, option: str) -> None:
    if is_vacant(destination):
        return
    listed = {part.name for part in parts_in(destination)}
    for part in parts_in(destination):
        _check_replaceable(part, overwrite, option)
    try:
        document = {} if listed else read_document(destination)
        listed.update(re.findall(r'"file": "([^"]*)"', json.dumps(document)))
    except ValueError as error:
        raise FileExistsError(f"{error} Only a store is ever replaced.") from None
    if not overwrite:
        raise StoreExistsError(f"{destination} is already a store. Pass {option} to replace it.")
    for path in destination.iterdir():
        is_listed = path.name == FILE_NAME or path.name in listed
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
        replaced.rename(store)  # Otherwise the clean-up could put the old store back.
    flush_to_disk(destination.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step, where the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0
