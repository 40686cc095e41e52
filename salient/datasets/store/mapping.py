"""Mapping a store's files into memory."""

import contextlib
import mmap
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from salient._arrays import Array, as_output, storage_dtype
from salient._system import total_memory
from salient.datasets.store.manifest import DTYPES, ArrayFile, read_manifest

# Without it, Linux refuses a copy-on-write mapping that is larger than the machine's memory.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
# Huge pages spare the TLB, but each miss reads 2 MB, which only a file that stays cached repays.
_MOST_SHARE_ON_HUGE_PAGES = 0.25


@dataclass(frozen=True)
class StoredArray:
    """Where an array lies. This is what a pickle holds in place of the values."""

    folder: Path
    entry: ArrayFile

    @property
    def path(self) -> Path:
        return self.folder / self.entry.file

    def check_size(self) -> None:
        if not self.path.is_file():
            raise FileNotFoundError(f"{self.path} is missing from the store.")
        if (size := self.path.stat().st_size) != self.entry.size:
            raise ValueError(
                f"{self.path} is damaged: it has {size} bytes, but {self.entry.dtype} values of "
                f"shape {self.entry.shape} take {self.entry.size}."
            )

    def array(self) -> Array:
        """Read-only."""
        return self._map(mmap.MAP_SHARED, mmap.PROT_READ)

    def tensor(self) -> Tensor:
        """Copy-on-write, since torch has no read-only tensors and a write would be a crash."""
        array = self._map(mmap.MAP_PRIVATE | _MAP_NORESERVE, mmap.PROT_READ | mmap.PROT_WRITE)
        return as_output(array, DTYPES[self.entry.dtype]).tensor

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self.entry not in read_manifest(self.folder).arrays():
            raise ValueError(f"{self.path} has been replaced since the graph was loaded from it.")

    def _map(self, flags: int, protection: int) -> Array:
        self.check_size()
        dtype = storage_dtype(DTYPES[self.entry.dtype])
        if self.entry.size == 0:
            return np.empty(self.entry.shape, dtype)
        with self.path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), self.entry.size, flags, protection)
        if self.entry.size <= total_memory() * _MOST_SHARE_ON_HUGE_PAGES:
            with contextlib.suppress(AttributeError, OSError):  # Not every system has them.
                pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, dtype).reshape(self.entry.shape)
