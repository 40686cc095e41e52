"""The `Plan`: everything that was decided about a user's tables before any of them is converted.

`guess/` makes it, and `tables/` follows it. A column is named by its position, from 0, and None
always means that there is no such thing.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from salient.graph.moments import TICKS_PER_DAY
from salient.graph.topology import EdgeType, NodeType
from salient.store.columns import Labels, Recipe

VERSION = 1

RowKind: TypeAlias = Literal["nodes", "edges"]
Format: TypeAlias = Literal[
    "text",
    "adjacency list",
    "attribute list",
    "Matrix Market",
    "Parquet",
    "Feather",
    "JSON lines",
    "arrays",
    "columns of an array",
]


@dataclass(frozen=True)
class Dialect:
    """How a text file is laid out."""

    encoding: str
    delimiter: str = " "
    comment: str | None = None
    """With None, the usual markers start a comment, unless the line could also be a row."""
    decimal: str | None = None
    names: tuple[str, ...] = ()
    """There is one for each column, which is empty if the column has none."""
    title_lines: int = 0
    first_line: int = 1
    footer_line: int | None = None
    may_have_header: bool = False
    """Whether the first row was taken for data without the user's saying so."""


@dataclass(frozen=True)
class FilePlan:
    path: Path
    format: Format
    rows: RowKind
    dialect: Dialect | None = None
    partition: tuple[tuple[str, str], ...] = ()
    """These are the columns that its folders stand for, as `year=2024/` does."""
    column_name: str | None = None
    """A `.npy` file among several is one column of this name."""


@dataclass(frozen=True)
class TimePlan:
    column: int
    date_format: str | None = None
    """It is one of `times.DATE_ORDERS` or a format of `strptime`, or None for numbers."""
    unit: str | None = None
    """This is the unit of what is read, which for dates is seconds."""
    is_key: bool = False
    """Whether the column names a node, whose time the row takes."""


@dataclass(frozen=True)
class LabelPlan:
    columns: tuple[int, ...]
    labels: Labels
    shape: tuple[int, ...] = ()
    markers: tuple[str, ...] = ()
    """These cells mean that a row has no label, as do the usual spellings of a missing value."""
    separator: str | None = None
    """Any of these characters stands between the labels of one row."""


@dataclass(frozen=True)
class FeatureColumn:
    column: int
    kind: str
    """This is the name of its encoder."""
    width: int
    date_format: str | None = None


@dataclass(frozen=True)
class FeaturePlan:
    columns: tuple[FeatureColumn, ...]
    fill: str | None = None
    scale: str | None = None
    max_categories: int | None = None
    separator: str | None = None
    fitted: Recipe | None = None
    """These are the statistics of the store of `--like`."""
    position: int = 0
    """A type's features stand side by side in this order."""


@dataclass(frozen=True)
class SplitPlan:
    """The split is given by one of the first three fields, or made by one of the next two."""

    column: int | None = None
    masks: tuple[tuple[str, int], ...] = ()
    whole: str | None = None
    fractions: tuple[float, float] | None = None
    """These are the fractions for validation and for test."""
    moments: tuple[int, int] | None = None
    """Validation and test begin at these times, in the store's unit."""
    per_source: bool = False
    seed: int = 0

    @property
    def is_given(self) -> bool:
        return self.column is not None or bool(self.masks) or self.whole is not None

    @property
    def is_made(self) -> bool:
        return self.fractions is not None or self.moments is not None

    @property
    def record(self) -> dict[str, Any]:
        """Returns what the store records of a split that was made."""
        made = {key: getattr(self, key) for key in ("fractions", "moments", "per_source", "seed")}
        return {key: value for key, value in made.items() if value}


@dataclass(frozen=True, kw_only=True)
class TablePlan:
    sources: tuple[Path, ...]
    """These are the files, folders and patterns that the user gave."""
    files: tuple[FilePlan, ...]
    names: tuple[str, ...]
    time: TimePlan | None = None
    labels: LabelPlan | None = None
    features: tuple[FeaturePlan, ...] = ()
    split: SplitPlan = field(default_factory=SplitPlan)
    unknown_ends: str | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The store records these two for `--like`."""


@dataclass(frozen=True, kw_only=True)
class NodePlan(TablePlan):
    """A table with a row for each node, or one of labels with any number of rows for a node."""

    type: NodeType
    id: int | None
    keys: tuple[tuple[int, str], ...] = ()
    """Each of these columns names a node of that type."""


@dataclass(frozen=True, kw_only=True)
class EdgePlan(TablePlan):
    type: EdgeType
    source: int | None
    """With None, a row's number is its source."""
    target: int
    weight: int | None = None
    relation: int | None = None
    edge_id: int | None = None
    edge_id_bytes: int | None = None
    """This is the length of the longest id, or None if the ids are integers."""
    undirected: bool = False
    self_loops: bool = False
    keep_parallel: bool = False
    is_key: bool = False
    """A foreign key makes a reverse type too, and no edge where it is empty."""


@dataclass(frozen=True)
class Plan:
    node_types: dict[NodeType, bool]
    """For each type, in the store's order, whether its ids are text whatever they look like."""
    nodes: tuple[NodePlan, ...]
    edges: tuple[EdgePlan, ...]
    labels: NodePlan | None = None
    time_unit: str | None = None
    """All times are stored in this unit. None stands for numbers whose unit is not known."""
    version: int = VERSION

    def time_factor(self, time: TimePlan) -> int:
        if time.unit is None or self.time_unit is None:
            return 1
        return TICKS_PER_DAY[self.time_unit] // TICKS_PER_DAY[time.unit]
