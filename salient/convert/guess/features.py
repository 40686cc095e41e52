"""This module chooses a table's feature columns, and an encoder for each."""

import re
from collections.abc import Collection, Sequence

from salient.convert.columns import numbers
from salient.convert.columns.category import USUAL_SEPARATORS, CategoryEncoder
from salient.convert.columns.date import DateEncoder
from salient.convert.columns.features import ENCODERS
from salient.convert.columns.number import NumberEncoder
from salient.convert.formats.table import Cells, Table
from salient.convert.guess.options import TableOptions
from salient.convert.guess.picker import ColumnPicker
from salient.convert.guess.times import find_date_format
from salient.convert.names import is_named_as_ids
from salient.convert.plan import FeatureColumn, FeaturePlan
from salient.store.columns import Recipe


def named_features(picker: ColumnPicker, option: str, options: TableOptions) -> list[int]:
    """Takes and returns the columns that `option` or `--categorical` names."""
    given = options.features if option == "--features" else options.edge_features
    named = picker.find(option, given) + picker.find("--categorical", options.categorical)
    columns = list(dict.fromkeys(named))
    # A weight or a time may be a feature as well.
    shared = "--weight", "--time"
    picker.take(option, [column for column in columns if picker.purposes.get(column) not in shared])
    return columns


def usual_features(picker: ColumnPicker, options: TableOptions) -> list[int]:
    """Takes and returns the free columns that mostly hold numbers and are not named as ids."""
    table, columns = picker.table, []
    candidates = [column for column in picker.free if not is_named_as_ids(table.names[column])]
    for cells in table.head(candidates):
        filled = numbers.first_filled(table, [cells])
        if filled is None:
            continue
        if numbers.numeric_fraction(filled) >= 0.5 or (
            options.scale and DateEncoder.width_of(filled)
        ):
            columns.append(cells.column)
    return picker.take("--features", columns)


def plan_features(
    picker: ColumnPicker, columns: Sequence[int], options: TableOptions, position: int = 0
) -> FeaturePlan:
    """Returns the plan for these feature columns, with an encoder chosen for each."""
    table, categorical = picker.table, picker.find("--categorical", options.categorical)
    heads = {cells.column: cells for cells in table.head(columns)}
    planned = tuple(
        FeatureColumn(column, CategoryEncoder.kind, 0)
        if column in categorical
        else _recognise(table, column, heads.get(column), options)
        for column in columns
    )
    separator = options.separator
    if separator is None:
        texts = {
            column: heads[column].values.to_pylist()
            for column in categorical
            if column in heads and heads[column].is_text
        }
        found = {column: find_separator(cells) for column, cells in texts.items()}
        separator = next(filter(None, found.values()), None)
        conflicting = [
            column for column in texts if not found[column] and _with_commas(texts[column])
        ]
        if separator is not None and conflicting:
            raise ValueError(
                f"{table.path}: commas divide the categories of one column, but are part of the "
                f"names in {table.title(conflicting[0])}. Write the lists with |, or pass "
                "--separator."
            )
    preparing = options.fill, options.scale, options.max_categories, separator
    return FeaturePlan(planned, *preparing, position=position)


def plan_fitted(
    picker: ColumnPicker, option: str, recipe: Recipe, options: TableOptions, position: int = 0
) -> FeaturePlan:
    """Takes the columns from which the store of `--like` made its features, and plans them."""
    table, columns = picker.table, picker.find("The store of --like", tuple(recipe.columns))
    picker.take(option, [column for column in columns if column not in picker.purposes])
    planned = []
    for column, kind, width in zip(columns, recipe.kinds, recipe.widths, strict=True):
        first = numbers.first_filled(table, table.head([column])) if kind == "date" else None
        date_format = None
        if first is not None:
            date_format = options.date_format or find_date_format(first)
        planned.append(FeatureColumn(column, kind, width, date_format))
    fill, scale = (step.method if step else None for step in (recipe.fill, recipe.scale))
    return FeaturePlan(tuple(planned), fill, scale, None, recipe.separator, recipe, position)


def find_separator(cells: Collection[str]) -> str | None:
    """Returns separators that include the comma, if commas divide several names in a cell.

    A comma with a space after it is usual within one name, such as Paris, France.
    """
    lists = {cell: re.split(" *, *", cell) for cell in _with_commas(cells)}
    alone, distinct_sets = set(cells), {frozenset(names) for names in lists.values()}
    is_tight = any(re.search(r"[^\d\s],\S", cell) for cell in lists)
    if is_tight or len(distinct_sets) < len(lists) or any(map(alone.issuperset, lists.values())):
        return f"{USUAL_SEPARATORS},"
    return None


def _with_commas(cells: Collection[str]) -> list[str]:
    return [cell for cell in cells if "," in cell and not cell.startswith("[")]


def _recognise(
    table: Table, column: int, head: Cells | None, options: TableOptions
) -> FeatureColumn:
    """Returns a column's plan, with the first encoder that recognises its cells."""
    filled = None if head is None else numbers.first_filled(table, [head])
    if filled is not None:
        for kind, encoder in ENCODERS.items():
            if (width := encoder.width_of(filled)) is not None:
                is_date = encoder is DateEncoder
                date_format = (options.date_format or find_date_format(filled)) if is_date else None
                return FeatureColumn(column, kind, width, date_format)
    # Reading the column as numbers will raise an error that names the first bad cell.
    return FeatureColumn(column, NumberEncoder.kind, 1)
