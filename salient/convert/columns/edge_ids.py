"""Reading the ids of edges, which only travel with them and so need no table."""

from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert.formats.table import Cells


def id_dtype(length: int | None) -> np.dtype[Any]:
    """Integers are int64. Text is its UTF-8 bytes, with zeros up to the longest id's `length`."""
    return np.dtype("int64") if length is None else np.dtype(("uint8", (length,)))


def read_edge_ids(cells: Cells, length: int | None) -> Array:
    if length is None:
        return np.asarray(cells.values.cast("int64"))
    encoded = np.asarray(cells.as_text().cast("binary")).astype(f"S{length}")
    return encoded.view(np.uint8).reshape(len(cells), length)
