"""This module finds a table's time column, its date format, and one time unit for the store."""

import itertools
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient.convert.columns import numbers
from salient.convert.columns.times import (
    DAY_FIRST,
    FORMAT_ADVICE,
    ISO,
    MONTH_FIRST,
    has_date_type,
    looks_like_dates,
)
from salient.convert.formats.table import Cells, Table
from salient.convert.guess.options import TableOptions
from salient.convert.guess.picker import ColumnPicker
from salient.convert.names import USUAL_NAMES
from salient.convert.plan import TablePlan, TimePlan
from salient.graph.moments import TICKS_PER_DAY

_DAY_AND_MONTH = r"^(?P<first>\d\d?)(?P<mark>[-/. ]) ?(?P<second>\d\d?)[-/. ] ?(?P<year>\d\d+)"
_NAMED_AS_TIME = re.compile(r"(?i)(.*(time|stamp|date).*|.*[_ ]at|(.*_)?ts)(:\w+)?|(?-i:.*[a-z]At)")
# Unix times from 1973 to 2286 have these powers of ten.
_UNIX_UNITS = {"s": range(8, 10), "ms": range(11, 13), "us": range(14, 16), "ns": range(17, 19)}
# Numbers of no known unit, such as years and 20240131, cannot be compared if they differ so much.
_MOST_RATIO, _LEAST_LARGE_TIME = 300, 10**7


def find_time_column(picker: ColumnPicker) -> int | None:
    """Takes the one free column that is named as a time or that holds dates."""
    table, found = picker.table, picker.called(USUAL_NAMES["--time"])
    for cells in table.head([column for column in picker.free if column not in found]):
        may_be_times = cells.is_text or has_date_type(cells)
        is_named = _NAMED_AS_TIME.fullmatch(table.names[cells.column]) is not None
        if (may_be_times or is_named) and (filled := numbers.filled_of(cells)) is not None:
            is_numeric = numbers.numeric_fraction(filled) == 1
            if (is_named and _unix_unit(filled)) if is_numeric else looks_like_dates(filled):
                found.append(cells.column)
    if len(found) > 1:
        raise ValueError(
            f"{table.path}: --time could be any of the {picker.listing(sorted(found))}. Pass "
            f"--time {shlex.quote(table.name_of(min(found)))} (or whichever says when a row came "
            "to be), or --time '' if none does."
        )
    return picker.take("--time", found)[0] if found else None


def plan_time(table: Table, column: int, options: TableOptions, earlier: str | None) -> TimePlan:
    """Returns the format and unit of a time column.

    `earlier` is the format of the dates in the store of `--like`.
    """
    first = numbers.first_filled(table, table.head([column]))
    if first is None:
        return TimePlan(column)
    if options.date_format is None and numbers.looks_numeric(first)[0]:
        return TimePlan(column, unit=options.time_unit or _unix_unit(first))
    return TimePlan(column, options.date_format or find_date_format(first, earlier), "s")


def find_date_format(first: Cells, earlier: str | None = None) -> str:
    """Returns a `strptime` format that fits every date of a column, or one of `DATE_ORDERS`.

    `first` has the column's first cells that are not missing. `earlier` is the format in the store
    of `--like`, which decides if the day cannot be told from the month.
    """
    if (
        not first.is_text
        or not pc.match_substring_regex(first.values[:1], _DAY_AND_MONTH)[0].as_py()
    ):
        return ISO
    order = _find_order(first, earlier)
    import pandas as pd  # pandas is slow to import.

    # An exact format reads many times faster, if every row has it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exact = pd.tseries.api.guess_datetime_format(first.values[0].as_py(), order == DAY_FIRST)
    if exact is None or exact.startswith("%d") != (order == DAY_FIRST) or "%Z" in exact:
        return order
    shape = f"^{re.sub(r'[0-9]+', '[0-9]+', re.escape(first.values[0].as_py()))}$"
    shape = shape.replace("\\ ", " ").replace("AM", "[AP]M").replace("PM", "[AP]M")
    is_uniform = all(
        pc.all(pc.match_substring_regex(cells.values, shape)).as_py() for cells in _filled(first)
    )
    return str(exact) if is_uniform else order


def common_unit(tables: Sequence[tuple[TablePlan, Table]], earlier: str | None) -> str | None:
    """Returns the finest unit of the tables' times, or that of the store of `--like`."""
    timed = [(plan.time, table) for plan, table in tables if plan.time and not plan.time.is_key]
    sizes = {
        table.path: _magnitude(first)
        for time, table in timed
        if time.unit is None and (first := numbers.first_filled(table, table.head([time.column])))
    }
    units = {time.unit: table.path for time, table in timed if time.unit is not None}
    if sizes and units:
        unit, path = units.popitem()
        raise ValueError(
            f"The times in {path} count in {unit} since 1970, but those in {min(sizes)} are "
            f"numbers near {sizes[min(sizes)]:.4g}. Give them one unit, or see --time-unit."
        )
    for (small, least), (large, most) in itertools.permutations(sizes.items(), 2):
        if most > max(_MOST_RATIO * least, _LEAST_LARGE_TIME):
            raise ValueError(
                f"The times are near {least:.4g} in {small}, but {most:.4g} in {large}. Give them "
                "one unit, or name theirs with --time-unit."
            )
    finest = max(units, key=TICKS_PER_DAY.__getitem__, default=None)
    if finest is not None and earlier is not None:
        if TICKS_PER_DAY[finest] > TICKS_PER_DAY[earlier]:
            raise ValueError(
                f"The times in {units[finest]} count in {finest}, but the store of --like counts "
                f"in {earlier}. Give them that unit."
            )
        return earlier
    return finest


def _find_order(first: Cells, earlier: str | None) -> str:
    """Returns whether the day or the month comes first, which may take the whole column."""
    order: str | None = None
    unclear: ValueError | None = None
    for cells in _filled(first):
        found = pc.extract_regex(cells.values, _DAY_AND_MONTH)
        cells, found = cells.take(np.flatnonzero(found.is_valid())), found.drop_null()
        if len(cells) == 0:
            continue
        leading, trailing = (
            np.asarray(found.field(name).cast(pa.int64())) for name in ("first", "second")
        )
        marks, years = np.asarray(found.field("mark")), pc.utf8_length(found.field("year"))
        may_start_with_year = (marks == "-") & (np.asarray(years) == 2)
        cells.require(
            ~may_start_with_year, f"which could have the year first or last. {FORMAT_ADVICE}"
        )
        if order is None and (is_clear := np.maximum(leading, trailing) > 12).any():
            order = DAY_FIRST if leading[is_clear.argmax()] > 12 else MONTH_FIRST
        if order is not None:
            problem = f"but other rows have day and month the other way round. {FORMAT_ADVICE}"
            cells.require((trailing if order == DAY_FIRST else leading) <= 12, problem)
        # Nobody writes the month first with dots.
        elif unclear is None and (is_unclear := (leading != trailing) & (marks != ".")).any():
            problem = f"which could have the day or the month first. {FORMAT_ADVICE}"
            unclear = cells.fault(int(is_unclear.argmax()), problem)
    if order is None and earlier not in (None, ISO):
        return DAY_FIRST if str(earlier).startswith((DAY_FIRST, "%d")) else MONTH_FIRST
    if order is None and unclear is not None:
        raise unclear
    return order or DAY_FIRST


def _filled(first: Cells) -> Iterator[Cells]:
    """Yields, as text, all the cells that are not missing in the column of `first`."""
    for batch in first.table.batches([first.column]):
        if (cells := numbers.filled_of(batch[first.column])) is not None:
            yield replace(cells, values=cells.as_text())


def _magnitude(cells: Cells) -> float:
    """Returns the typical size of the numbers: their median's absolute value, plus 1."""
    known = numbers.read_numbers(cells.take(np.flatnonzero(numbers.looks_numeric(cells))))
    return abs(float(np.median(known))) + 1


def _unix_unit(cells: Cells) -> str | None:
    """Returns the unit in which the numbers would be plausible Unix times, or None."""
    if pa.types.is_nested(cells.values.type) or not np.isfinite(size := _magnitude(cells)):
        return None
    return next(
        (unit for unit, powers in _UNIX_UNITS.items() if int(np.log10(size)) in powers), None
    )
