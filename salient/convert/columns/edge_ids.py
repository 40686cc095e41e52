"""This module reads edge ids, which are stored as an attribute and need no lookup table."""

from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert.formats.table import Cells


def id_dtype(length: int | None) -> np.dtype[Any]:
    """Returns the dtype of an id: int64 if `length` is None, or else that many UTF-8 bytes."""
    return np.dtype("int64") if length is None else np.dtype(("uint8", (length,)))


def read_edge_ids(cells: Cells, length: int | None) -> Array:
    """Returns the ids as int64, or as rows of UTF-8 bytes padded with zeros to `length`."""
    if length is None:
        return np.asarray(cells.values.cast("int64"))
    encoded = np.asarray(cells.as_text().cast("binary")).astype(f"S{length}")
    return encoded.view(np.uint8).reshape(len(cells), length)
