"""This module refuses sizes before they are allocated. docs/limits.md states the limits.

Linux grants memory that it lacks, and later kills the process without a word, so a failed
allocation cannot be relied on. Each cost is the peak of the step that it guards.
"""

from salient._checks import size_text
from salient._system import memory_share

MOST_HOPS = 10_000
# A kernel keeps all of one node's picks in registers.
MOST_DEVICE_FANOUT = 128
# A loop still holds one batch while the next is made.
BATCHES_IN_MEMORY = 2

BYTES_PER_INDEXED_NODE = 24
BYTES_PER_INDEXED_EDGE = 12
BYTES_PER_TIME_OR_WEIGHT = 16
BYTES_PER_LISTED_EDGE = 24
BYTES_PER_RANKED_NODE = 48
BYTES_PER_PARTITIONED_NODE = 64
BYTES_PER_SEED_NODE = 24
BYTES_PER_SEED_LINK = 40
# Scratch space and outputs together, if every edge leads to a new node.
BYTES_PER_SAMPLED_EDGE = 128
BYTES_PER_BIDIRECTIONAL_EDGE = 256
BYTES_PER_NEGATIVE = 288


def require_memory(size: int, subject: str, advice: str, *, copies: int = 1) -> None:
    """Refuses `size` bytes unless they fit `copies` times in this process's share of memory."""
    if size > (most := memory_share() // copies):
        raise MemoryError(
            f"{subject} would take {size_text(size)}, but the limit for this machine's memory is "
            f"{size_text(most)}. {advice}"
        )
