"""This module recognises and explains torch's out-of-memory errors."""

import torch

# On a CPU, torch has no exception type for these.
_ALLOCATION_FAILURES = "can't allocate memory", "not enough memory", "size calculation overflowed"


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _ALLOCATION_FAILURES)
    )


def explain_out_of_memory(error: BaseException) -> str:
    return (
        "There is not enough memory. Lower model.hidden_channels, loader.batch_size, the fanout "
        f"or a cache's size. Torch says: {str(error).splitlines()[0]}"
    )
