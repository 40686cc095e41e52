"""This module budgets the memory and the disk that a conversion may use."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from salient._checks import byte_size, size_text
from salient._system import default_threads, memory_share
from salient.convert.reporting import Reporter

# Sorting in larger runs than this gains nothing.
_DEFAULT_MEMORY = 4 << 30
# This allows for later imports, thread stacks, and what allocators keep after a free.
_HEADROOM = 96 << 20
_LEAST_MEMORY = 64 << 20
# A block of this size, and what is parsed from it, stay in a core's caches.
_LARGEST_BLOCK = 2 << 20
# A block of text is in memory several times over while it is parsed.
_BLOCKS_PER_THREAD = 128
_BYTES_PER_COLUMN = 16 << 10


@dataclass(frozen=True)
class Workspace:
    """A workspace holds a conversion's scratch folder, memory budget and progress reporter."""

    scratch: Path
    memory: int
    """Sorting takes half of these bytes, ids and labels a third, and blocks the rest."""
    report: Reporter

    @property
    def sort_bytes(self) -> int:
        return self.memory // 2

    @property
    def node_bytes(self) -> int:
        return self.memory // 3

    @property
    def block_bytes(self) -> int:
        """Returns how many bytes of a file to read at once."""
        return max(1, min(self.memory // (_BLOCKS_PER_THREAD * default_threads()), _LARGEST_BLOCK))

    def rows_per_block(self, row_bytes: int, columns: int = 1) -> int:
        """Returns how many rows to process at once.

        A block has an overhead for each of its columns, so a wide table gets larger blocks.
        """
        size = min(
            columns * _BYTES_PER_COLUMN, self.memory // (_BLOCKS_PER_THREAD * default_threads())
        )
        return max(1, max(size, self.block_bytes) // max(row_bytes, 1))


def working_memory(max_memory: str | None) -> int:
    """Returns the bytes that a conversion may use: the cap, less what the process already holds."""
    if max_memory is None:
        return min(memory_share() // 4, _DEFAULT_MEMORY)
    usage = psutil.Process().memory_info()
    taken = int(usage.rss - getattr(usage, "shared", 0)) + _HEADROOM
    left = byte_size("--max-memory", max_memory) - taken
    if left < _LEAST_MEMORY:
        raise ValueError(
            f"--max-memory is {max_memory}, but Python and its libraries take most of that. "
            f"Allow at least {size_text(1.05 * (taken + _LEAST_MEMORY))}."
        )
    return left


def require_disk(folder: Path, size: int, purpose: str) -> None:
    """Raises an OSError unless `size` bytes are free on the disk of `folder`."""
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"{purpose} needs {size_text(size)} of disk, but only {size_text(free)} is free there. "
            "Choose a destination on another disk."
        )
