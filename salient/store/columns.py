"""This module defines a store's record of the table columns that one type was made from.
docs/store-format.md describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from salient.store.parsing import parse


@dataclass(frozen=True)
class Labels:
    """This records what the label column holds."""

    kind: str
    """The kind is `class`, `number`, or `several` for any number of the classes in each row."""
    class_names: list[str] | None
    num_classes: int | None = None


@dataclass(frozen=True)
class Categories:
    """This records the names that a categorical column is one-hot encoded by."""

    names: list[str]
    has_other: bool
    """This tells whether one more feature stands for all other names."""


@dataclass(frozen=True)
class Fill:
    """This records how missing values were filled in."""

    method: str
    values: list[float]
    marked: list[int]
    """Each of these columns has an extra feature that marks where its value was missing."""


@dataclass(frozen=True)
class Scale:
    """This records how the features were scaled."""

    method: str
    points: list[list[float]]
    """This holds a row to subtract and a row to divide by, or rows of evenly spaced quantiles."""


@dataclass(frozen=True)
class Recipe:
    """A recipe says how one table's columns become features."""

    columns: list[str]
    kinds: list[str]
    """Each column's kind is `number`, `vector`, `date` or `category`."""
    widths: list[int]
    """This says how many numbers a cell of each column holds."""
    categories: list[Categories] = field(default_factory=list)
    separator: str | None = None
    fill: Fill | None = None
    scale: Scale | None = None

    @property
    def is_prepared(self) -> bool:
        """Tells whether any column is one-hot encoded, filled in or scaled."""
        return bool(self.categories or self.fill or self.scale)

    @property
    def categorical(self) -> list[str]:
        return [
            name for name, kind in zip(self.columns, self.kinds, strict=True) if kind == "category"
        ]

    @property
    def output_widths(self) -> list[int]:
        counts = (len(encoding.names) + encoding.has_other for encoding in self.categories)
        pairs = zip(self.kinds, self.widths, strict=True)
        return [next(counts) if kind == "category" else width for kind, width in pairs]

    @property
    def width(self) -> int:
        markers = len(self.fill.marked) if self.fill else 0
        return sum(self.output_widths) + markers

    @property
    def feature_names(self) -> list[str]:
        """Returns the names of the features. A vector column has one name for all its values."""
        names, categories = [], iter(self.categories)
        for column, kind in zip(self.columns, self.kinds, strict=True):
            if kind == "category":
                known = next(categories)
                names += [f"{column}={name}" for name in known.names]
                if known.has_other:
                    names.append(f"{column}=(other)")
            else:
                names.append(column)
        if self.fill:
            names += [f"{self.columns[number]} is missing" for number in self.fill.marked]
        return names


@dataclass(frozen=True)
class Columns:
    """This records how the tables of one node type or edge type were converted."""

    roles: dict[str, list[str]]
    """This lists the columns that each option, such as `id` or `label`, named."""
    labels: Labels | None
    features: list[Recipe]
    splitting: dict[str, Any]
    """These options made the type's splits or held out its links."""
    dropped: int
    """This counts the edges that were dropped for an empty or unknown end."""
    settings: dict[str, Any] | None = None
    """These options said how to read the table, or changed its edges."""


def parse_columns(record: dict[str, Any], store: Path) -> Columns:
    """Parses and checks a type's record of its columns.

    A manifest leaves that record as JSON until it is needed, since a wide table's takes long to
    parse.
    """
    try:
        columns: Columns = parse(Columns, record, "columns")
        for recipe in columns.features:
            width, fill = sum(recipe.widths), recipe.fill
            rows = list(recipe.scale.points) if recipe.scale else []
            if fill:
                rows.append(fill.values)
            if not (
                len(recipe.columns) == len(recipe.kinds) == len(recipe.widths)
                and recipe.kinds.count("category") == len(recipe.categories)
                and all(len(row) == width for row in rows)
                and (recipe.scale is None or len(recipe.scale.points) > 1)
                and (fill is None or all(column < len(recipe.columns) for column in fill.marked))
            ):
                raise ValueError("the lengths in a recipe differ")
    except ValueError as error:
        raise ValueError(f"The manifest of {store} is damaged: {error}.") from None
    return columns
