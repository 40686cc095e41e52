"""Triton kernels: tensors in, tensors out. They trust their input, and import nothing of ours.

No result depends on the order in which a kernel's programs run.
"""

import triton
import triton.language as tl

# Triton decides this as it defines its own functions, on being imported.
ARE_INTERPRETED = not isinstance(tl.sum, triton.JITFunction)

TILE = 1 << 15 if ARE_INTERPRETED else 1 << 10
"""The most elements that one program takes at once. The interpreter pays by the program."""


def tile_for(size: int) -> int:
    """On a GPU it is constant, so that sizes cause no compiling."""
    return min(TILE, 1 << max(size - 1, 1).bit_length()) if ARE_INTERPRETED else TILE


def tile_rows(count: int, width: int) -> tuple[int, int]:
    """The rows and columns of a matrix that one program takes."""
    columns = min(triton.next_power_of_2(width), TILE)
    return max(tile_for(count * columns) // columns, 1), columns
