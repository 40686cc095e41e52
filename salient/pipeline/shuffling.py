"""This module shuffles seeds in a way that keeps neighbouring ones close together."""

import zlib
from dataclasses import dataclass

import numpy as np

from salient._arrays import Array

_WINDOW_BLOCKS = 8


@dataclass(frozen=True)
class BlockShuffle:
    """This shuffles blocks of neighbouring seeds, and then the seeds in each window of blocks."""

    size: int
    neighbours: Array | None
    """This lists the seeds' positions with neighbours side by side, or is None
    if they are already."""

    def permutation(self, count: int, random: np.random.Generator) -> Array:
        window_of_block = random.permutation(-(-count // self.size)) // _WINDOW_BLOCKS
        places = random.permutation(count)
        places = places[np.argsort(window_of_block[places // self.size], kind="stable")]
        return places if self.neighbours is None else self.neighbours[places]

    def checksum(self) -> int:
        return 0 if self.neighbours is None else zlib.crc32(self.neighbours.astype("<i8").data)
