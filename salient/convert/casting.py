"""This module casts features from one floating-point dtype to another."""

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array, as_array, as_output
from salient.store.manifest import DTYPES

# torch casts up to this many values on the calling thread. With more, its thread pool would
# compete with the parser's threads for cores.
_SERIAL_VALUES = 1 << 15


def narrow(origin: str, block: Array, dtype: str) -> Array:
    """Casts `block` to `dtype`, and refuses a finite value that would overflow.

    bfloat16 is returned as int16, since NumPy lacks it. `origin` names the source in messages.
    """
    if block.dtype == np.float32 and dtype == "float32":
        return block
    wide = np.require(block, np.float32 if block.dtype == np.float32 else np.float64, ["C", "W"])
    cast = _cast(torch.from_numpy(wide), DTYPES[dtype])
    largest = torch.finfo(cast.dtype).max
    # Comparing the extremes is far cheaper than looking for infinities. NaN also fails the test.
    if wide.size > 0 and not -largest <= wide.min() <= wide.max() <= largest:
        overflows = cast.isinf().numpy() & np.isfinite(wide)
        if overflows.any():
            raise ValueError(
                f"{origin} holds the feature value {wide[overflows][0]:g}, but {dtype} ends at "
                f"{largest:g}. Scale the features, or choose another --dtype."
            )
    return as_array(cast)


def widen(block: Array, dtype: str) -> Array:
    """Returns the values of a block of `dtype` as float32 or wider."""
    if block.itemsize >= 4:
        return block
    tensor = as_output(np.require(block, None, ["C", "W"]), DTYPES[dtype]).tensor
    return _cast(tensor, torch.float32).numpy()


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    cast = torch.empty(tensor.shape, dtype=dtype)
    pieces = (whole.flatten().split(_SERIAL_VALUES) for whole in (cast, tensor))
    for target, source in zip(*pieces, strict=True):
        target.copy_(source)
    return cast
