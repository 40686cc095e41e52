"""What a fuzzer makes, and ways to damage bytes."""

from collections.abc import Callable, Collection
from typing import NamedTuple

EXTREMES = [0, 1, -1, 2, 255, 2**31 - 1, 2**31, -(2**31), 10**12, 2**62, 2**63 - 1, -(2**63)]


class Case(NamedTuple):
    description: str
    attempt: Callable[[], object]
    causes: Collection[str]
    """An error must mention one of these."""
    errors: tuple[type[Exception], ...] = (ValueError, OSError, MemoryError)
    """By default, those that the command line prints without a traceback."""

    def is_explained_by(self, error):
        return isinstance(error, self.errors) and any(each in str(error) for each in self.causes)


def damaged(content, random, pieces=()):
    """After one to three edits, which may bring in some of the `pieces`."""
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 3])):
        at, other = (random.randrange(len(content) + 1) for _ in range(2))
        length = random.choice([1, 1, 2, 8, 40])
        edits = [
            (length, random.randbytes(length)),
            (1, bytes(byte ^ 1 << random.randrange(8) for byte in content[at : at + 1])),
            (length, content[other : other + length]),
            (length, b""),
            (len(content), b""),
        ]
        if pieces:
            edits += [(random.choice([0, 1, 2]), random.choice(pieces))] * 8
        removed, inserted = random.choice(edits)
        content[at : at + removed] = inserted
    return bytes(content)
