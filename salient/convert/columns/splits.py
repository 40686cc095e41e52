"""This module reads which rows are in the train, valid and test splits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns import numbers
from salient.convert.formats.table import Cells

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "dev"),
    "test": ("test", "testing"),
}
_TRUE, _FALSE = pa.array(["t", "y", "yes"]), pa.array(["f", "n", "no"])


def has_split_names(cells: Cells) -> bool:
    """Returns whether any of the cells holds the name of a split."""
    return cells.is_text and any(mask.any() for mask in _masks(cells).values())


def read_split(cells: Cells) -> dict[str, Array]:
    """Returns a mask for each split. A row whose cell is empty is in no split."""
    problem = "but a split must be train, valid, test or empty."
    if not cells.is_text:
        raise cells.fault(0, problem)
    masks = _masks(cells)
    cells.require(np.any([numbers.is_missing(cells.values), *masks.values()], axis=0), problem)
    return masks


def read_mask(cells: Cells) -> Array:
    """Returns a column of true and false, yes and no, or 1 and 0 as booleans."""
    if cells.is_text:
        text = pc.utf8_lower(cells.values)
        text = pc.if_else(pc.is_in(text, _TRUE), "1", pc.if_else(pc.is_in(text, _FALSE), "0", text))
        cells = Cells(cells.table, cells.column, cells.places, text)
    values = numbers.read_numbers(cells)
    cells.require((values == 0) | (values == 1), "but a mask must be true or false.")
    return np.asarray(values == 1)


def _masks(cells: Cells) -> dict[str, Array]:
    text = pc.utf8_lower(cells.values)
    return {
        split: np.asarray(pc.is_in(text, pa.array(names))) for split, names in SPLIT_NAMES.items()
    }
