"""This module stores features as int8, to be read as `float16((value + shift) * scale)`.

Each column has its own shift and scale. Features are rounded to float16 first, which is how they
are read back anyway. That halves the scratch space, and makes a float16 store quantise to the same
bytes as the float32 data that it came from.
"""

from collections.abc import Callable, Iterable

import numpy as np

from salient._arrays import Array
from salient.convert.casting import narrow

ROUNDED_DTYPE = "float16"
_LOWEST, _STEPS = -128, 255
_LARGEST = float(np.finfo(np.float16).max)


def rounded(origin: str, block: Array, node_of: Callable[[int], int]) -> Array:
    """Returns `block` as float16, and refuses values that are not finite or do not fit.

    `node_of` maps a row of the block to its node, for the message.
    """
    if block.size > 0 and not -_LARGEST <= block.min() <= block.max() <= _LARGEST:
        row, column = np.argwhere(~((block >= -_LARGEST) & (block <= _LARGEST)))[0]
        raise ValueError(
            f"{origin} holds {block[row, column]:g} in row {node_of(int(row))}, column {column} of "
            f"the features (counting from 0), but int8 takes only numbers within ±{_LARGEST:g}. "
            "Change the value, or choose another --dtype."
        )
    return narrow(origin, block, ROUNDED_DTYPE)


def fit_scales(blocks: Iterable[Array], width: int) -> Array:
    """Returns `[2, width]` shifts and scales that cover each column of the rounded blocks."""
    low, high, is_whole = np.full(width, np.inf), np.full(width, -np.inf), np.ones(width, bool)
    for block in blocks:
        low, high = np.minimum(low, block.min(0)), np.maximum(high, block.max(0))
        if is_whole.any():
            is_whole &= (block == np.rint(block)).all(0)
    low, high = np.nan_to_num([low, high], posinf=0, neginf=0)  # There may be no rows.

    # The steps count from 0 and land on the end that is further from it, so both are exact, and
    # nothing can come back as an infinity.
    span, reach = high - low, np.maximum(-low, high)
    steps = np.floor(np.divide(_STEPS * reach, span, out=np.ones(width), where=span > 0))
    scales = np.where(is_whole & (span <= _STEPS), 1, reach / steps).astype(np.float32)
    return np.stack([np.rint(low / scales) - _LOWEST, scales]).astype(np.float32)


def quantise(block: Array, scales: Array) -> Array:
    """Returns `block` as int8, using the shifts and scales from `fit_scales`."""
    values = np.rint(block / scales[1])
    values -= scales[0]
    quantised: Array = values.clip(_LOWEST, _LOWEST + _STEPS, out=values).astype(np.int8)
    return quantised


def restore(block: Array, scales: Array) -> Array:
    """Returns the float16 features that a quantised block stands for."""
    return narrow("x", (block + scales[0]) * scales[1], ROUNDED_DTYPE)
