"""Choosing a table's features, and reading them as numbers and categories."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.preparing import RawRows
from salient.convert.reporting import Reporter
from salient.convert.tables import numbers
from salient.convert.tables.names import ColumnPicker
from salient.convert.tables.options import Names, TableOptions
from salient.convert.tables.table import Cells, Table
from salient.convert.tables.times import TimeReader, looks_like_dates
from salient.convert.tables.vectors import read_vectors, vector_width
from salient.store.columns import Recipe

_USUAL_SEPARATORS = "|;"
_TRUTHS = pa.array(["True", "TRUE", "False", "FALSE"])
_FILL = "To fill the gaps, pass --fill mean, --fill median or --fill zero."


def pick_features(
    picker: ColumnPicker, option: str, given: Names | None, options: TableOptions
) -> list[int]:
    """Without `given`, the free columns that mostly hold numbers. Categories are added to them."""
    table, categorical = picker.table, picker.find("--categorical", options.categorical)
    if given is not None:
        columns = list(dict.fromkeys(picker.find(option, given) + categorical))
    else:
        columns = list(categorical)
        for cells in table.head([column for column in picker.free if column not in categorical]):
            filled = numbers.first_filled(table, [cells])
            if filled is None:
                continue
            if numbers.numeric_share(filled) >= 0.5 or (options.scale and looks_like_dates(filled)):
                columns.append(cells.column)
        columns.sort()
    # A weight or a time may be a feature as well.
    picker.take(
        option, [c for c in columns if picker.purposes.get(c) not in ("--weight", "--time")]
    )
    return columns


class FeatureReader:
    def __init__(
        self,
        picker: ColumnPicker,
        columns: Sequence[int],
        options: TableOptions,
        like: Recipe | None,
        report: Reporter,
    ) -> None:
        self.table, self._columns, self._options = picker.table, columns, options
        self._report = report
        self.recipe = like or _describe(picker, columns, options)
        """Without statistics, unless it is another store's."""
        self._fill = _FILL if like is None else "The store of --like was made without --fill."
        self._allows_gaps = (like.fill if like else options.fill) is not None

    def blocks(self, is_kept: Iterable[Array] | None = None) -> Iterator[RawRows]:
        recipe = self.recipe
        described = list(zip(self._columns, recipe.kinds, recipe.widths, strict=True))
        dates = {
            column: TimeReader(self._options.date_format, self._report)
            for column, kind, _ in described
            if kind == "date"
        }
        numeric = [each for each in described if each[1] != "category"]
        is_plain = all(kind == "number" for _, kind, _ in numeric)
        for batch in self.table.batches(self._columns, is_kept):
            values = _cast_together([batch[c] for c, _, _ in numeric]) if is_plain else None
            if values is None:
                pieces = [self._read(batch[c], kind, width, dates) for c, kind, width in numeric]
                nothing = np.empty((len(batch[self._columns[0]]), 0))
                values = pieces[0] if len(pieces) == 1 else np.hstack([nothing, *pieces])
            listed = [batch[column] for column, kind, _ in described if kind == "category"]
            yield RawRows(values, [self._read_categories(cells) for cells in listed])

    def _read(self, cells: Cells, kind: str, width: int, dates: dict[int, TimeReader]) -> Array:
        if kind == "vector":
            values = read_vectors(cells, width)
        elif kind == "date":
            values = np.full((len(cells), 1), np.nan)
            if len(filled := np.flatnonzero(~numbers.are_missing(cells))) > 0:
                values[filled, 0] = dates[cells.column].read(cells.take(filled))
        else:
            values = numbers.read_numbers(cells, " If it names a category, see --categorical.")
            values = values[:, None]
        if not np.isfinite(values).all():
            cells.require(~np.isinf(values).any(1), "but features must be finite numbers.")
            if not self._allows_gaps:
                cells.require(
                    ~np.isnan(values).any(1), f"but features must be numbers. {self._fill}"
                )
        return values

    def _read_categories(self, cells: Cells) -> pa.Array:
        """A list of names for each row."""
        if pa.types.is_nested(cells.values.type):
            try:
                return cells.values.cast(pa.list_(pa.string()))
            except pa.ArrowException:
                raise cells.fault(0, "which is not a list of categories.") from None
        text, marks = cells.as_text(), self.recipe.separator
        text = pc.if_else(numbers.is_null(text) & np.asarray(pc.not_equal(text, "None")), "", text)
        # pandas writes 1 as 1.0 beside a gap, and True where Arrow has true.
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
        text = pc.if_else(pc.is_in(text, _TRUTHS), pc.utf8_lower(text), text)
        if marks is None:
            marks = _USUAL_SEPARATORS
            if pc.any(is_bracketed := pc.match_substring_regex(text, r"^\[.*\]$")).as_py():
                items = pc.replace_substring_regex(text, r"""['"]?, ?['"]?""", "|")
                text = pc.if_else(is_bracketed, pc.utf8_trim(items, "[]'\""), text)
            if pc.any(pc.match_substring(text, ",")).as_py():
                self._report.note(
                    f"Warning: {cells.table.path} has commas in {cells.table.title(cells.column)}, "
                    "which are part of a category's name. If they list several, pass --separator ,"
                )
        return pc.split_pattern_regex(text, rf" *[{re.escape(marks)}] *" if marks else r"\x00")


def _describe(picker: ColumnPicker, columns: Sequence[int], options: TableOptions) -> Recipe:
    table, categorical = picker.table, set(picker.find("--categorical", options.categorical))
    heads = {cells.column: cells for cells in table.head(columns)}
    described = [
        ("category", 0) if column in categorical else _kind_of(table, heads.get(column))
        for column in columns
    ]
    kinds, widths = map(list, zip(*described, strict=True))
    return Recipe([table.name_of(c) for c in columns], kinds, widths, separator=options.separator)


def _kind_of(table: Table, head: Cells | None) -> tuple[str, int]:
    if head is None or (filled := numbers.first_filled(table, [head])) is None:
        return "number", 1
    if not pa.types.is_nested(filled.values.type) and numbers.numeric_share(filled) > 0.5:
        return "number", 1
    if looks_like_dates(filled):
        return "date", 1
    width = vector_width(filled)
    return ("number", 1) if width is None else ("vector", width)


def _cast_together(columns: list[Cells]) -> Array | None:
    """One cast for all, since a wide file has many columns. None unless all is plain and finite."""
    if len(columns) < 2 or len({each.values.type for each in columns}) > 1:
        return None
    first = columns[0]
    if first.table.decimal == "," or not (first.is_text or numbers.is_number(first.values.type)):
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        flat = pa.concat_arrays([each.values for each in columns])
        values = np.asarray(flat if flat.type == pa.float32() else flat.cast(pa.float64()))
        if np.isfinite(values).all():
            return values.reshape(len(columns), -1).T
    return None
