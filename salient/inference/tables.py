"""This module allocates the tables that hold a layer's rows, and exchanges the rows among the ranks
that computed them."""

import contextlib
import functools
import math
import os
import shutil
import socket
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from salient._arrays import allocate_fresh
from salient._checks import size_text
from salient._ranks import Ranks
from salient._system import free_memory

_EXCHANGE_BYTES = 16 << 20


class Tables:
    """This makes tensors in memory, or in files under `spill` that a machine's ranks share.

    Every rank must make the same calls. A file has no name once it is mapped, so its space comes
    back when its tensor dies, however the process ends.
    """

    def __init__(self, ranks: Ranks, spill: Path | None) -> None:
        self._ranks = ranks
        self.spill = spill
        # Mappings of one file are coherent only within a machine, even on a shared disk.
        machine = socket.gethostname(), os.environ.get("GROUP_RANK"), spill
        places = ranks.all_gather(ranks.rank if spill is None else machine)
        self._keepers = [places.index(place) for place in places]
        """For each rank, this has the first of the ranks that use the same copy of a table."""

    def new(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if self.spill is None or size == 0:
            self._ranks.from_each(lambda: _require_memory(shape, size))
            return allocate_fresh(shape, dtype).tensor
        keeper = self._keepers[self._ranks.rank]
        with contextlib.ExitStack() as stack:

            def make_file(folder: Path) -> str | None:
                if keeper != self._ranks.rank:
                    return None
                file = stack.enter_context(
                    tempfile.NamedTemporaryFile(prefix="salient-", dir=folder)
                )
                _reserve(file.fileno(), size, folder)
                return file.name

            name = self._ranks.from_each(functools.partial(make_file, self.spill))[keeper]
            mapped = np.memmap(str(name), np.uint8, "r+", shape=(size,))
            self._ranks.wait()
        return torch.from_numpy(mapped).view(dtype).view(shape)

    def complete(self, table: Tensor, bounds: Sequence[int]) -> None:
        """Gives every rank all rows of the table, of which rank `r` has written those from
        `bounds[r]` to `bounds[r + 1]`."""
        self._ranks.wait()
        if len(set(self._keepers)) == 1:
            return
        rank = self._ranks.rank
        for source, (start, stop) in enumerate(pairwise(bounds)):
            is_needed = self._keepers[rank] == rank != self._keepers[source]
            for piece in table[start:stop].view(-1).view(torch.uint8).split(_EXCHANGE_BYTES):
                is_in_place = is_needed or source == rank
                self._ranks.broadcast(piece if is_in_place else torch.empty_like(piece), source)
        self._ranks.wait()


def _require_memory(shape: tuple[int, ...], size: int) -> None:
    if size > (free := free_memory()):
        raise MemoryError(
            f"A layer's output of shape {list(shape)} needs {size_text(size)}, which is more than "
            f"the {size_text(free)} free to this process. Name a folder as spill, to keep it on "
            "disk."
        )


def _reserve(descriptor: int, size: int, folder: Path) -> None:
    """Claims the space in advance, since writing to a mapping on a full disk kills the process."""
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"A layer's output needs {size_text(size)}, but {folder} has {size_text(free)} free."
        )
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
    else:
        os.ftruncate(descriptor, size)
