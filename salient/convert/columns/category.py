"""This module one-hot encodes columns of categories. A cell may list several categories."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.columns import numbers
from salient.convert.columns.encoder import Encoder
from salient.convert.formats.table import Cells
from salient.store.columns import Categories

USUAL_SEPARATORS = "|;"
USUAL_MAX_CATEGORIES = 100
_TRUTHS = pa.array(["True", "TRUE", "False", "FALSE"])


class CategoryEncoder(Encoder):
    kind = "category"

    def read(self, cells: Cells) -> pa.Array:
        """Returns a list of category names for each row, which `encode` turns into numbers."""
        return read_lists(cells, self._plan.separator)


def read_lists(cells: Cells, separator: str | None) -> pa.Array:
    """Returns the names that each cell lists. Any character of `separator` separates them."""
    if pa.types.is_nested(cells.values.type):
        try:
            return cells.values.cast(pa.list_(pa.string()))
        except pa.ArrowException:
            raise cells.fault(0, "which is not a list of categories.") from None
    text, marks = cells.as_text(), USUAL_SEPARATORS if separator is None else separator
    text = pc.if_else(numbers.is_null(text) & np.asarray(pc.not_equal(text, "None")), "", text)
    # pandas writes 1 as 1.0 in a column with missing values, and True where Arrow writes true.
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    text = pc.if_else(pc.is_in(text, _TRUTHS), pc.utf8_lower(text), text)
    is_bracketed = pc.match_substring_regex(text, r"^\[.*\]$")
    if marks.startswith(USUAL_SEPARATORS) and pc.any(is_bracketed).as_py():
        items = pc.replace_substring_regex(text, r"""['"]?, ?['"]?""", "|")
        text = pc.if_else(is_bracketed, pc.utf8_trim(items, "[]'\""), text)
    return pc.split_pattern_regex(text, rf" *[{re.escape(marks)}] *" if marks else r"\x00")


def names_in(lists: pa.Array) -> tuple[Array, pa.Array]:
    """Returns the row of every name that is not empty, and those names."""
    names = lists.flatten()
    rows = np.arange(len(lists)).repeat(np.asarray(pc.list_value_length(lists).fill_null(0)))
    is_named = np.asarray(pc.not_equal(names, "").fill_null(False))
    return rows[is_named], names.filter(is_named)


def count(lists: pa.Array, is_training: Array, counts: Counter[str]) -> None:
    """Adds the training rows' names to `counts`.

    A name found only in other rows is added with a count of zero.
    """
    rows, names = names_in(lists)
    coded = names.dictionary_encode()
    found = np.bincount(coded.indices, is_training[rows], len(coded.dictionary))
    counts.update(dict(zip(coded.dictionary.to_pylist(), found.tolist(), strict=True)))


def fit(counts: Counter[str], limit: int) -> Categories:
    """Returns the `limit` most common training categories, and whether any others exist."""
    seen = sorted((-count, name) for name, count in counts.items() if count > 0)
    return Categories(sorted(name for _, name in seen[:limit]), len(counts) > min(limit, len(seen)))


def encode(lists: pa.Array, known: Categories, out: Array) -> bool:
    """Sets the one-hot features in `out`, and returns whether every name has a feature."""
    rows, names = names_in(lists)
    codes = pc.index_in(names, pa.array(known.names, pa.string())).fill_null(len(known.names))
    has_feature = np.asarray(codes) < out.shape[1]
    out[rows[has_feature], np.asarray(codes)[has_feature]] = 1
    return bool(has_feature.all())
