"""This module writes a store's files, each from start to end."""

import contextlib
import importlib.metadata
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from salient._arrays import Array, storage_dtype
from salient.store.manifest import DTYPES, FILE_NAME, ArrayFile, IdFiles, Manifest
from salient.store.original_ids import lookup_of

_LONGEST_STEM = 100
# Linux can cache a whole, aligned write of this size as one huge page, which maps in one fault.
HUGE_PAGE = 2 << 20


class ArrayWriter:
    """This writes an array to a file, taking its rows in blocks."""

    def __init__(self, file: BinaryIO, dtype: str, row_shape: Sequence[int]) -> None:
        self._file, self._dtype, self._row_shape = file, dtype, list(row_shape)
        self._hash = xxhash.xxh3_64()
        self._page, self._filled = np.empty(HUGE_PAGE, np.uint8).data, 0
        self.rows = 0

    def append(self, block: Array) -> None:
        """Appends rows, cast to the file's dtype. bfloat16 must come as int16, since NumPy lacks
        it."""
        stored = storage_dtype(DTYPES[self._dtype]).newbyteorder("<")
        content = np.ascontiguousarray(block, stored).reshape(-1).view(np.uint8).data
        self._hash.update(content)
        self.rows += len(block)
        while content:
            size = min(len(content), HUGE_PAGE - self._filled)
            self._page[self._filled : self._filled + size] = content[:size]
            self._filled, content = self._filled + size, content[size:]
            if self._filled == HUGE_PAGE:
                self.flush()

    def flush(self) -> None:
        self._file.write(self._page[: self._filled])
        self._filled = 0

    @property
    def entry(self) -> ArrayFile:
        shape = [self.rows, *self._row_shape]
        return ArrayFile(Path(self._file.name).name, self._dtype, shape, self._hash.hexdigest())


class StoreWriter:
    """This writes a store's arrays and manifest into an empty folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def open(self, name: str, dtype: str, row_shape: Sequence[int] = ()) -> Iterator[ArrayWriter]:
        """Opens a new array's file. `name` only suggests the file's name, so it may be any text."""
        stem = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:_LONGEST_STEM].lower()
        while (path := self.folder / f"{stem}.bin").exists():
            stem += "_"
        with path.open("xb") as file:
            writer = ArrayWriter(file, dtype, row_shape)
            yield writer
            writer.flush()

    def write(
        self, name: str, dtype: str, blocks: Iterable[Array], row_shape: Sequence[int] = ()
    ) -> ArrayFile:
        with self.open(name, dtype, row_shape) as writer:
            for block in blocks:
                writer.append(block)
        return writer.entry

    def write_ids(self, prefix: str, values: Array, offsets: Array | None) -> IdFiles:
        name, table = f"{prefix}.original_ids", lookup_of(values, offsets)
        lookup = self.write(f"{name}.lookup", "int64", [table], table.shape[1:])
        if offsets is None:
            return IdFiles(self.write(name, "int64", [values]), None, lookup)
        text = self.write(name, "uint8", [values])
        return IdFiles(text, self.write(f"{name}.offsets", "int64", [offsets]), lookup)

    def link(self, path: Path) -> bool:
        """Hard-links another store's file, and tells whether that worked.

        Neither store changes it.
        """
        try:
            (self.folder / path.name).hardlink_to(path.resolve())
        except OSError:
            return False
        return True

    def copy(self, path: Path) -> None:
        shutil.copyfile(path, self.folder / path.name)

    def finish(self, manifest: Manifest) -> None:
        """Adds the manifest, and waits until everything is on the disk."""
        (self.folder / FILE_NAME).write_text(manifest.to_text())
        for path in (*self.folder.iterdir(), self.folder):
            flush_to_disk(path)


def provenance(**details: Any) -> dict[str, Any]:
    """Returns a manifest's record of how the store was made."""
    try:
        release = importlib.metadata.version("salient-gnn")
    except importlib.metadata.PackageNotFoundError:
        release = "unknown"
    return {"salient": release, **details}


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
