"""This module defines the `Plan`, which holds every decision made before tables are converted.

`guess/` makes it, and `tables/` follows it. A column is named by its position, from 0. None means
that there is no such thing, and never that it remains to be guessed.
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
    """A dialect says how to parse a text file."""

    encoding: str
    delimiter: str = " "
    comment: str | None = None
    """With None, the usual markers start a comment, unless the line could also be a row."""
    decimal: str | None = None
    names: tuple[str, ...] = ()
    """Each column has a name here, which is empty if the file gives it none."""
    title_lines: int = 0
    first_line: int = 1
    footer_line: int | None = None
    may_have_header: bool = False
    """This is set if the first row was guessed to be data, and so might be a header."""


@dataclass(frozen=True)
class FilePlan:
    """This says how to read one file of a table."""

    path: Path
    format: Format
    rows: RowKind
    dialect: Dialect | None = None
    partition: tuple[tuple[str, str], ...] = ()
    """These are the column names and values that the file's folders give, as `year=2024/` does."""
    column_name: str | None = None
    """A `.npy` file among several is one column of this name."""


@dataclass(frozen=True)
class TimePlan:
    """This says where a table's times come from, and how to read them."""

    column: int
    date_format: str | None = None
    """This is one of `times.DATE_ORDERS` or a format of `strptime`, or None for numbers."""
    unit: str | None = None
    """This is the unit of what is read, which for dates is seconds."""
    is_key: bool = False
    """If this is set, the column names a node, and the row takes that node's time."""


@dataclass(frozen=True)
class LabelPlan:
    """This says which columns hold a table's labels, and how to read them."""

    columns: tuple[int, ...]
    labels: Labels
    shape: tuple[int, ...] = ()
    markers: tuple[str, ...] = ()
    """These cells mean that a row has no label, as do the usual spellings of a missing value."""
    separator: str | None = None
    """Any of these characters stands between the labels of one row."""


@dataclass(frozen=True)
class FeatureColumn:
    """This says how one column of a table becomes `width` features."""

    column: int
    kind: str
    """This is the name of the column's encoder."""
    width: int
    date_format: str | None = None


@dataclass(frozen=True)
class FeaturePlan:
    """This says how to prepare a group of feature columns."""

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
    """This says how a table's rows are split into train, valid and test.

    The split is given by `column`, by `masks`, or by `whole`, which names one split for all rows.
    Otherwise it may be made from `fractions` or `moments`.
    """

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
    """This holds the decisions that tables of nodes and of edges have in common."""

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
    """The store records `roles` and `settings` for `--like`."""


@dataclass(frozen=True, kw_only=True)
class NodePlan(TablePlan):
    """This plans a table with one row per node, or a table of labels with any number per node."""

    type: NodeType
    id: int | None
    keys: tuple[tuple[int, str], ...] = ()
    """Each foreign key is a column, paired with the type of the nodes that it names."""


@dataclass(frozen=True, kw_only=True)
class EdgePlan(TablePlan):
    """This plans a table with one row per edge."""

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
    """This marks a foreign key, which also makes a reverse type, and no edge where it is empty."""


@dataclass(frozen=True)
class Plan:
    """A plan says how to convert all the tables of a graph."""

    node_types: dict[NodeType, bool]
    """This says for each type, in the store's order, whether even numeric ids are read as text."""
    nodes: tuple[NodePlan, ...]
    edges: tuple[EdgePlan, ...]
    labels: NodePlan | None = None
    time_unit: str | None = None
    """All times are stored in this unit. None stands for numbers whose unit is not known."""
    version: int = VERSION

    def time_factor(self, time: TimePlan) -> int:
        """Returns the factor that converts the column's times to the store's unit."""
        if time.unit is None or self.time_unit is None:
            return 1
        return TICKS_PER_DAY[self.time_unit] // TICKS_PER_DAY[time.unit]
