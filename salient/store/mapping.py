"""This module maps a store's files into memory."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from salient import _native
from salient._arrays import Array, as_output, storage_dtype
from salient._system import total_memory
from salient.graph import residency
from salient.graph.file_pages import pair_mappings
from salient.store.manifest import DTYPES, FILE_NAME, ArrayFile, read_manifest

# Huge pages spare the TLB, but each miss reads 2 MB, which only a file that stays cached repays.
_MOST_FRACTION_ON_HUGE_PAGES = 0.25


@dataclass(frozen=True)
class StoredArray:
    """This says where an array lies on disk. A pickle holds it in place of the values."""

    folder: Path
    entry: ArrayFile

    @property
    def path(self) -> Path:
        return self.folder / self.entry.file

    def check_size(self) -> None:
        if not self.path.is_file():
            raise FileNotFoundError(f"{self.path} is missing from the store.")
        self._require_size(self.path.stat().st_size)

    def _require_size(self, size: int) -> None:
        if size != self.entry.size:
            raise ValueError(
                f"{self.path} is damaged: it has {size} bytes, but {self.entry.dtype} values of "
                f"shape {self.entry.shape} take {self.entry.size}."
            )

    def array(self) -> Array:
        """Maps the file as a read-only array."""
        return self._map(is_writable=False)

    def tensor(self) -> Tensor:
        """Maps the file as a copy-on-write tensor. torch has no read-only tensors, so a write to a
        read-only mapping would crash."""
        return as_output(self._map(is_writable=True), DTYPES[self.entry.dtype]).tensor

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if _entries_in(self.folder, _stamp(self.folder)).get(self.entry.file) != self.entry:
            raise ValueError(
                f"{self.path} has been replaced since the graph was loaded from it. Load it again."
            )

    def _map(self, *, is_writable: bool) -> Array:
        self.check_size()
        dtype = storage_dtype(DTYPES[self.entry.dtype])
        if self.entry.size == 0:
            return np.empty(self.entry.shape, dtype)
        is_cached = self.entry.size <= total_memory() * _MOST_FRACTION_ON_HUGE_PAGES
        with self.path.open("rb") as file:
            self._require_size(os.fstat(file.fileno()).st_size)

            def map_file(is_writable: bool) -> Array:
                pages = _native.map_file(file.fileno(), self.entry.size, is_writable, is_cached)
                return np.frombuffer(pages.data if is_writable else pages.data.toreadonly(), dtype)

            flat = map_file(is_writable)
            if is_writable and self.entry.size > residency.MOST_COPIED_BYTES:
                pair_mappings(flat, map_file(is_writable=False))
        return flat.reshape(self.entry.shape)


@functools.lru_cache(1)
def _entries_in(folder: Path, _stamp: object) -> dict[str, ArrayFile]:
    """Returns the manifest's arrays by file name, cached since thousands of arrays may ask."""
    return {entry.file: entry for entry in read_manifest(folder).arrays()}


def _stamp(folder: Path) -> bytes | None:
    """Returns the manifest's last bytes, which hold its checksum and so identify it."""
    with contextlib.suppress(OSError), (folder / FILE_NAME).open("rb") as file:
        file.seek(-64, os.SEEK_END)
        return file.read()
    return None
