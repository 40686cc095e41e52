"""This module one-hot encodes categories, fills gaps (missing values) and scales numbers.

`fit` takes the statistics from the training rows, and `prepared` applies them to any rows.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.builder import Builder
from salient.convert.columns import category
from salient.convert.columns.lookalikes import find_lookalikes
from salient.convert.columns.statistics import Statistics
from salient.convert.plan import FeaturePlan
from salient.convert.workspace import Workspace
from salient.store.columns import Fill, Recipe, Scale

# A wide table gets fewer quantiles, since the manifest holds them all.
_QUANTILES, _MOST_POINTS = range(9, 257), 1 << 17
_BYTES_PER_CATEGORY = 200


@dataclass(frozen=True)
class RawRows:
    """This is a block of feature rows as they were read, before any preprocessing."""

    numbers: Array
    """The numbers have the shape `[rows, values]`, with NaN for a missing value."""
    categories: list[pa.Array]
    """Each categorical column has an array here, with a list of names per row."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Array | slice) -> "RawRows":
        lists = [
            column[rows] if isinstance(rows, slice) else column.take(rows)
            for column in self.categories
        ]
        return RawRows(self.numbers[rows], lists)


ReadRows = Callable[[], Iterable[tuple[RawRows, Array]]]
"""Such a function yields all the rows in blocks, each with a mask of its training rows."""


def fit(recipe: Recipe, rows: ReadRows, plan: FeaturePlan, builder: Builder) -> Recipe:
    """Returns the recipe with the categories, fill values and scale of the training rows."""
    width, report = sum(recipe.widths), builder.workspace.report
    if "category" in recipe.kinds or plan.fill:
        with report.step("Counting categories and gaps", None):
            recipe = _fit_gaps_and_categories(recipe, rows, plan, builder)
    if plan.scale and width > 0:
        statistics = Statistics(width, keeps_sample=plan.scale == "quantile")
        with report.step("Measuring the features", None):
            for block, is_training in rows():
                statistics.add(_filled(recipe, block.numbers[is_training]))
        if plan.scale == "quantile":
            count = max(_QUANTILES.start, min(_MOST_POINTS // width, _QUANTILES.stop))
            points = statistics.quantiles(np.linspace(0, 1, count))
        elif plan.scale == "minmax":
            points = np.stack([statistics.least, statistics.most - statistics.least])
        else:
            points = np.stack([statistics.mean, statistics.deviation])
        recipe = dataclasses.replace(recipe, scale=Scale(plan.scale, points.tolist()))
    return recipe


def prepared(
    recipe: Recipe, blocks: Iterable[RawRows], origin: str, workspace: Workspace
) -> Iterator[Array]:
    """Yields the final features in `[rows, recipe.width]` blocks.

    The columns come in their order, followed by the indicators of missing values. `origin` names
    the table in messages.
    """
    if not recipe.is_prepared:
        yield from (block.numbers for block in blocks)
        return
    starts = np.cumsum([0, *recipe.output_widths])
    is_number = np.repeat([kind != "category" for kind in recipe.kinds], recipe.output_widths)
    numeric = np.flatnonzero(is_number)
    categorical = np.flatnonzero(np.array(recipe.kinds) == "category")
    marked = recipe.fill.marked if recipe.fill else []
    points = None if recipe.scale is None else np.array(recipe.scale.points)
    step = workspace.rows_per_block(8 * recipe.width, len(recipe.columns))
    for whole in blocks:
        for block in (whole[first : first + step] for first in range(0, len(whole), step)):
            out = np.zeros((len(block), recipe.width))
            out[:, numeric] = _scaled(recipe.scale, points, _filled(recipe, block.numbers))
            if recipe.fill is not None:
                out[:, starts[-1] :] = _gaps(recipe, block.numbers)[:, marked]
            for column, known, lists in zip(
                categorical, recipe.categories, block.categories, strict=True
            ):
                if not category.encode(lists, known, out[:, starts[column] : starts[column + 1]]):
                    workspace.report.note(
                        f"{origin} has new categories in {recipe.columns[column]!r}, which set no "
                        "feature."
                    )
            yield out


def gaps(recipe: Recipe, count: int, workspace: Workspace) -> Iterator[RawRows]:
    """Yields blocks of `count` rows in all, in which every value is missing."""
    width = sum(recipe.widths)
    step = workspace.rows_per_block(8 * width + 8)
    for first in range(0, count, step):
        rows = min(step, count - first)
        empty = pa.nulls(rows, pa.list_(pa.string()))
        yield RawRows(np.full((rows, width), np.nan), [empty] * recipe.kinds.count("category"))


def _fit_gaps_and_categories(
    recipe: Recipe, rows: ReadRows, plan: FeaturePlan, builder: Builder
) -> Recipe:
    """Returns the recipe with its categories and fill values, found in one pass."""
    statistics = Statistics(sum(recipe.widths), keeps_sample=plan.fill == "median")
    has_gaps = np.zeros(len(recipe.columns), bool)
    counters: list[Counter[str]] = [Counter() for _ in range(recipe.kinds.count("category"))]
    for block, is_training in rows():
        if plan.fill:
            statistics.add(block.numbers[is_training])
            has_gaps |= _gaps(recipe, block.numbers).any(0)
        for counter, lists in zip(counters, block.categories, strict=True):
            category.count(lists, is_training, counter)
        builder.require_memory(_BYTES_PER_CATEGORY * sum(map(len, counters)), "The categories")
    limit = plan.max_categories or category.USUAL_MAX_CATEGORIES
    note = builder.workspace.report.note
    categories = [category.fit(counter, limit) for counter in counters]
    for column, counter in zip(recipe.categorical, counters, strict=True):
        if not counter:
            raise ValueError(f"--categorical names {column!r}, but that column is empty.")
        if pair := find_lookalikes(pa.array(list(counter))):
            note(f"In {column!r}, the categories {pair[0]!r} and {pair[1]!r} are kept apart.")
        num_in_training = sum(count > 0 for count in counter.values())
        if num_in_training > limit:
            note(
                f"{column!r} has {num_in_training:,} categories. All but the {limit:,} most common "
                "share one feature. See --max-categories."
            )
    fill = None
    if plan.fill and sum(recipe.widths) > 0:
        values = statistics.quantiles([0.5])[0] if plan.fill == "median" else statistics.mean
        values = np.zeros_like(values) if plan.fill == "zero" else values
        fill = Fill(plan.fill, values.tolist(), np.flatnonzero(has_gaps).tolist())
    return dataclasses.replace(recipe, categories=categories, fill=fill)


def _gaps(recipe: Recipe, numbers: Array) -> Array:
    """Returns a `[rows, columns]` mask of the cells in which any value is missing."""
    counts = np.pad(np.isnan(numbers).cumsum(1), ((0, 0), (1, 0)))
    return np.asarray(np.diff(counts[:, np.cumsum([0, *recipe.widths])]) > 0)


def _filled(recipe: Recipe, numbers: Array) -> Array:
    return (
        numbers if recipe.fill is None else np.where(np.isnan(numbers), recipe.fill.values, numbers)
    )


def _scaled(scale: Scale | None, points: Array | None, numbers: Array) -> Array:
    """Returns the scaled numbers. `points` is `scale.points` as an array."""
    if scale is None or points is None:
        return numbers
    if scale.method != "quantile":
        return np.asarray((numbers - points[0]) / np.where(points[1] > 0, points[1], 1))
    ranks, scaled = np.linspace(0, 1, len(points)), np.empty(numbers.shape)
    for column, (values, knots) in enumerate(zip(numbers.T, points.T, strict=True)):
        # Interpolating from both sides gives equal values the middle of their ranks.
        rising = np.interp(values, knots, ranks)
        falling = np.interp(-values, -knots[::-1], ranks[::-1])
        scaled[:, column] = (rising + falling) / 2
    return scaled
