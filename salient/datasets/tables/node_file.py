"""Reading the table that has a row per node."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._checks import brief
from salient.datasets.convert.builder import Builder
from salient.datasets.tables import labels, numbers
from salient.datasets.tables.ids import IdMap, IdReader, join_ids, memory_for
from salient.datasets.tables.names import ColumnPicker
from salient.datasets.tables.options import ColumnOptions
from salient.datasets.tables.table import Cells, Table, join_cells
from salient.datasets.tables.times import TimeReader

# Each row's place, and what is derived from the columns that are kept whole.
_BYTES_PER_ROW = 48
_FOOTERS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class NodeRows:
    count: int
    ids: IdMap | None
    """None if the file has no column of ids."""
    split: dict[str, Array]


class NodeFile:
    def __init__(self, table: Table, options: ColumnOptions, time: str | None) -> None:
        """`time` names its column of times, as in `ColumnOptions`."""
        self.table = table
        self.picker = picker = ColumnPicker(table)
        self._id = picker.one("--id", options.id)
        self._labels = picker.named("--label", options.label)
        self._split = picker.one("--split", options.split)
        self._time = picker.one("--time", time)
        self._features = picker.named("--features", options.features)

        if options.label is None and (label := picker.usual("--label")) is not None:
            self._labels = [label]
        if options.split is None:
            self._split = picker.usual("--split")
        if time is None:
            self._time = picker.usual("--time")
        self._masks: dict[str, int] = {}
        for part, names in labels.PART_NAMES.items() if options.split is None else ():
            if self._split is None:
                mask = picker.usual("--split", {f"{name}mask" for name in names})
                self._masks |= {} if mask is None else {part: mask}
        if options.id is None:
            self._id = picker.usual("--id")
            may_be_first = table.starts_with_ids and 0 in picker.free and table.width_of(0) == 1
            if self._id is None and may_be_first:
                self._id = picker.first_free("--id")
        picker.skip_row_numbers()
        if options.features is None:
            self._features = picker.take("--features", self._numeric_columns())

    @property
    def num_features(self) -> int:
        return sum(map(self.table.width_of, self._features))

    @property
    def has_times(self) -> bool:
        return self._time is not None

    def read(self, builder: Builder, id_reader: IdReader, times: TimeReader) -> NodeRows:
        """Gives `builder` the attributes. Features stream through, and the rest is kept whole."""
        others = self._split, self._time, *self._labels, *self._masks.values()
        kept: dict[int, list[Cells]] = {column: [] for column in others if column is not None}
        ids: list[pa.Array] = []
        places: list[Array] = []

        def features() -> Iterator[Array]:
            held = 0
            wanted = [*self._features, *kept, *([] if self._id is None else [self._id])]
            for batch in self.table.batches(wanted or [0]):
                places.append(next(iter(batch.values())).places)
                held += _BYTES_PER_ROW * len(places[-1])
                for column, stretches in kept.items():
                    stretches.append(batch[column])
                    held += 4 * batch[column].values.nbytes
                if self._id is not None:
                    ids.append(id_reader.read(batch[self._id]))
                    held += memory_for(ids[-1])
                builder.require_memory(held, f"The ids and labels of {self.table.path}")
                if self._features:
                    yield numbers.read_finite([batch[c] for c in self._features], "features")

        builder.add_features(str(self.table.path), features(), self.table.estimated_rows)
        if self._features and all(names := [self.table.names[c] for c in self._features]):
            builder.record(feature_names=names)
        if not places:
            raise ValueError(f"{self.table.path} has no rows.")
        if self._id is None and len(self.table.names) == 1:
            self._refuse_gaps(np.concatenate(places))
        whole = {column: join_cells(stretches) for column, stretches in kept.items()}
        if self._labels:
            self._add_labels(builder, [whole[column] for column in self._labels])
        if self._time is not None:
            builder.add_attribute("node_time", "int64", [times.read(whole[self._time])])
        split = {part: labels.read_mask(whole[column]) for part, column in self._masks.items()}
        if self._split is not None:
            split = labels.read_split(whole[self._split])
        if ids and str(last := ids[-1][-1].as_py()).casefold().rstrip(":") in _FOOTERS:
            builder.workspace.report.note(
                f"Warning: {self.table.path}, {self.table.unit} {places[-1][-1]}: {last!r} is "
                "taken for a node. If it sums up the table, delete it."
            )
        id_map = self._map(join_ids(ids), np.concatenate(places), id_reader) if ids else None
        return NodeRows(sum(map(len, places)), id_map, split)

    def _add_labels(self, builder: Builder, columns: list[Cells]) -> None:
        path, note = self.table.path, builder.workspace.report.note
        y, class_names, unlabelled_words = labels.read_labels(columns)
        builder.add_attribute("y", y.dtype.name, [y])
        note(f"{path}: {_describe_labels(y)}.")
        for word in unlabelled_words:
            note(
                f"Warning: {path} has {word!r} among its labels, which is taken to mean no label. "
                "If it is a class, rename it."
            )
        if class_names is not None:
            builder.record(class_names=class_names)
            if alike := labels.lookalikes(class_names):
                note(
                    f"Warning: {path} has both {alike[0]!r} and {alike[1]!r} as labels, which are "
                    "taken for two classes."
                )

    def _refuse_gaps(self, places: Array) -> None:
        """In a lone column a blank line may be an empty cell, and later nodes would shift up."""
        if (gaps := np.flatnonzero(np.diff(places) > 1)).size > 0:
            raise self.table.fault(
                int(places[gaps[0]]) + 1,
                "without ids, it is unclear whether this line is a node. Delete it, or write NA.",
            )

    def _numeric_columns(self) -> list[int]:
        """Those that are free, but for any whose first rows hold no number at all."""
        free = self.picker.free
        first = next(self.table.batches(free), {}) if free else {}
        return [column for column, cells in first.items() if numbers.looks_numeric(cells).any()]

    def _map(self, ids: pa.Array, places: Array, id_reader: IdReader) -> IdMap:
        id_map = IdMap(ids)
        rows = id_map.find(ids)
        if (repeats := np.flatnonzero(rows != np.arange(len(ids)))).size > 0:
            first, second = np.flatnonzero(rows == rows[repeats[0]])[:2]
            raise self.table.fault(
                int(places[second]),
                f"the id {brief(ids[first].as_py())} is on {self.table.unit} {places[first]} too. "
                "If this column is not the ids, name another with --id, or pass --id ''.",
            )
        id_reader.check(ids)
        return id_map


def _describe_labels(y: Array) -> str:
    if y.dtype != np.int64:
        return "the labels are not classes from 0 up, so they are stored as float32 targets"
    unlabelled = np.count_nonzero(y == labels.UNLABELLED)
    return f"{y.max() + 1:,} classes; {unlabelled:,} nodes have no label, or the label -1"
