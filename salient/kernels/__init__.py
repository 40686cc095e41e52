"""This package holds the Triton kernels. They take and fill plain tensors, trust their input, and
import nothing from the rest of salient.

No result depends on the order in which a kernel's programs run.
"""

import triton
import triton.language as tl

# Triton decides this as it defines its own functions, on being imported.
ARE_INTERPRETED = not isinstance(tl.sum, triton.JITFunction)

TILE = 1 << 15 if ARE_INTERPRETED else 1 << 10
"""One program takes at most this many elements at once. The interpreter gets larger tiles, since
its time grows with the number of programs."""


def tile_for(size: int) -> int:
    """Returns the tile size for `size` elements. On a GPU it is constant, so that a new size causes
    no compilation."""
    return min(TILE, 1 << max(size - 1, 1).bit_length()) if ARE_INTERPRETED else TILE


def tile_rows(count: int, width: int) -> tuple[int, int]:
    """Returns how many rows and columns of a matrix one program takes."""
    # Triton fails to compile a hint of alignment for a tile of one row.
    columns = min(triton.next_power_of_2(width), TILE // 2)
    return max(tile_for(count * columns) // columns, 1), columns
