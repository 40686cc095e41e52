"""A store's record of the table columns that one type was made from. See docs/store-format.md."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from salient.store.parsing import parse


@dataclass(frozen=True)
class Labels:
    kind: str
    """It is `class`, `number`, or `several` for any number of the classes in each row."""
    class_names: list[str] | None
    num_classes: int | None = None


@dataclass(frozen=True)
class Categories:
    names: list[str]
    has_other: bool
    """Whether one more feature stands for all other names."""


@dataclass(frozen=True)
class Fill:
    method: str
    values: list[float]
    marked: list[int]
    """The columns that have a feature which says where they had a gap."""


@dataclass(frozen=True)
class Scale:
    method: str
    points: list[list[float]]
    """A row to subtract and a row to divide by, or rows of evenly spaced quantiles."""


@dataclass(frozen=True)
class Recipe:
    """How one table's columns become features."""

    columns: list[str]
    kinds: list[str]
    """`number`, `vector`, `date` or `category`."""
    widths: list[int]
    """How many numbers each cell holds."""
    categories: list[Categories] = field(default_factory=list)
    separator: str | None = None
    fill: Fill | None = None
    scale: Scale | None = None

    @property
    def is_prepared(self) -> bool:
        return bool(self.categories or self.fill or self.scale)

    @property
    def categorical(self) -> list[str]:
        return [
            name for name, kind in zip(self.columns, self.kinds, strict=True) if kind == "category"
        ]

    @property
    def output_widths(self) -> list[int]:
        counts = (len(each.names) + each.has_other for each in self.categories)
        pairs = zip(self.kinds, self.widths, strict=True)
        return [next(counts) if kind == "category" else width for kind, width in pairs]

    @property
    def width(self) -> int:
        return sum(self.output_widths) + len(self.fill.marked if self.fill else ())

    @property
    def feature_names(self) -> list[str]:
        """A vector has one for all its values."""
        names, categories = [], iter(self.categories)
        for column, kind in zip(self.columns, self.kinds, strict=True):
            if kind == "category":
                known = next(categories)
                names += [
                    f"{column}={name}" for name in known.names + ["(other)"] * known.has_other
                ]
            else:
                names.append(column)
        return names + [
            f"{self.columns[c]} is missing" for c in (self.fill.marked if self.fill else ())
        ]


@dataclass(frozen=True)
class Columns:
    roles: dict[str, list[str]]
    """The columns that each option, such as `id` or `label`, got."""
    labels: Labels | None
    features: list[Recipe]
    splitting: dict[str, Any]
    """The options that made its split or held out its links."""
    dropped: int
    """How many edges had an empty or unknown end."""
    settings: dict[str, Any] | None = None
    """These options said how to read the table, or changed its edges."""


def parse_columns(record: dict[str, Any], store: Path) -> Columns:
    """A manifest keeps the record as JSON, since a wide table's takes long to parse."""
    try:
        columns: Columns = parse(Columns, record, "columns")
        for each in columns.features:
            width, fill = sum(each.widths), each.fill
            rows = [*(each.scale.points if each.scale else ()), *([fill.values] if fill else ())]
            if not (
                len(each.columns) == len(each.kinds) == len(each.widths)
                and each.kinds.count("category") == len(each.categories)
                and all(len(row) == width for row in rows)
                and (each.scale is None or len(each.scale.points) > 1)
                and (fill is None or all(column < len(each.columns) for column in fill.marked))
            ):
                raise ValueError("the lengths in a recipe differ")
    except ValueError as error:
        raise ValueError(f"The manifest of {store} is damaged: {error}.") from None
    return columns
