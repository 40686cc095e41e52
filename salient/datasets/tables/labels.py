"""Reading what is to be predicted, and which nodes to train and test on."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.datasets.tables import numbers
from salient.datasets.tables.table import Cells

PART_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "dev"),
    "test": ("test", "testing"),
}
UNLABELLED = -1


class Labels(NamedTuple):
    y: Array
    """int64 classes, or float32 targets with NaN for what is missing."""
    class_names: list[str] | None = None
    unlabelled_words: Sequence[str] = ()
    """Those among the names that were taken to mean that there is no label."""


def read_labels(columns: Sequence[Cells]) -> Labels:
    """Takes whole columns, since any row may show that the labels are not classes."""
    cells = columns[0]
    if pa.types.is_nested(cells.values.type):
        return Labels(numbers.read_finite(columns, "lists of labels").astype(np.float32))
    if len(columns) > 1:
        return Labels(np.stack([_targets(each) for each in columns], axis=1).astype(np.float32))
    if cells.is_text:
        missing = numbers.is_missing(cells.values)
        # A few words among numbers are slips, which reading them as numbers then names.
        if 2 * numbers.looks_numeric(cells).sum() <= (~missing).sum():
            return _named_classes(cells.values, missing)
    targets = _targets(cells)
    known = targets[~np.isnan(targets)]
    if ((known == known.round()) & (known >= UNLABELLED) & (known < 2**31)).all():
        return Labels(np.nan_to_num(targets, nan=UNLABELLED).astype(np.int64))
    if (known == known.round()).all() and len(np.unique(known.astype(np.float32))) < len(
        np.unique(known)
    ):
        cells.require(
            np.isnan(targets) | (targets.astype(np.float32) == targets),
            "which is too large for a class, and float32 would merge it with another label.",
        )
    return Labels(targets.astype(np.float32))


def lookalikes(class_names: list[str]) -> list[str]:
    """The first two that differ only in letter case, letter width or a full stop."""
    seen: dict[str, str] = {}
    for name in class_names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if seen.setdefault(plain, name) != name:
            return [seen[plain], name]
    return []


def read_split(cells: Cells) -> dict[str, Array]:
    """The rows of each part that occurs. A row whose cell is empty is in none."""
    problem = "but a split must be train, valid, test or empty."
    if not cells.is_text:
        raise cells.fault(0, problem)
    text = pc.utf8_lower(cells.values)
    masks = {
        part: np.asarray(pc.is_in(text, pa.array(names))) for part, names in PART_NAMES.items()
    }
    cells.require(np.any([numbers.is_missing(text), *masks.values()], axis=0), problem)
    return {part: np.flatnonzero(mask) for part, mask in masks.items() if mask.any()}


def read_mask(cells: Cells) -> Array:
    values = numbers.read_numbers(cells)
    cells.require((values == 0) | (values == 1), "but a mask must be true or false.")
    return np.flatnonzero(values)


def _targets(cells: Cells) -> Array:
    values = numbers.read_numbers(cells)
    cells.require(~(np.abs(values) > np.finfo(np.float32).max), "which is too large for a label.")
    return values


def _named_classes(text: pa.Array, missing: Array) -> Labels:
    # "None" may well be a class, so among words only the usual marks of absence are missing.
    missing = missing & ~np.asarray(pc.equal(pc.utf8_lower(text), "none"))
    if pc.index(text, "+").as_py() >= 0:  # Then "-" is the other class.
        missing &= ~np.asarray(pc.equal(text, "-"))
    names = pc.unique(text.filter(~missing)).sort()
    classes = pc.index_in(text, names).fill_null(UNLABELLED)
    words = sorted(filter(None, pc.unique(text.filter(missing)).to_pylist()))
    return Labels(np.asarray(classes).astype(np.int64), names.to_pylist(), words)
