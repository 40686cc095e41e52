"""Reading a table that has a row per node."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._checks import brief
from salient.convert.builder import Builder
from salient.convert.tables import numbers, splits
from salient.convert.tables.arrow import PANDAS_INDEX
from salient.convert.tables.features import pick_features
from salient.convert.tables.labels import LabelReader
from salient.convert.tables.names import ColumnPicker, is_named_as_ids
from salient.convert.tables.numbering import Numbering
from salient.convert.tables.options import TableOptions
from salient.convert.tables.table import Cells
from salient.convert.tables.times import TimeReader
from salient.store.columns import Labels

_FOOTERS = ("total", "totals", "grand total", "sum")


class NodeFile:
    """`read` keeps all but the features, which stream through later."""

    def __init__(self, picker: ColumnPicker, options: TableOptions, like: Labels | None) -> None:
        self.picker, self.table, self.options = picker, picker.table, options
        self.id = picker.one("--id", options.id)
        self._labels = picker.named("--label", options.label)
        self._split = picker.one("--split", options.split)
        self.time = picker.one("--time", options.time)
        self.features = []
        if options.features is not None:
            self.features = pick_features(picker, "--features", options.features, options)
        categorical = [
            c for c in picker.find("--categorical", options.categorical) if c in picker.free
        ]
        picker.take("--features", categorical)

        if options.label is None:
            label = picker.usual("--label")
            label = picker.usual("--label", {"target", "targets"}) if label is None else label
            self._labels = [] if label is None else [label]
        if options.split is None:
            self._split = picker.usual("--split")
        if options.time is None:
            self.time = picker.usual("--time")
        self._masks: dict[str, int] = {}
        for part, names in splits.PART_NAMES.items() if options.split is None else ():
            if self._split is None:
                mask = picker.usual(
                    "--split", {each for name in names for each in (f"{name}mask", f"is{name}")}
                )
                self._masks |= {} if mask is None else {part: mask}
        if options.id is None:
            self.id = picker.usual("--id")
            if self.id is None and (column := self._guess_id()) is not None:
                self.id = picker.take("--id", [column])[0]
        picker.skip_row_numbers(0)
        if self.table.index in picker.free:
            picker.take("row numbers", [self.table.index])
        if options.features is None:
            for column in categorical:
                del picker.purposes[column]
            self.features = pick_features(picker, "--features", None, options)

        self.labels = None
        if self._labels:
            self.labels = LabelReader(self.table, self._labels, options.label_kind, like)
        self.count = 0
        self.nodes: Array | None = None
        """Each row's node, unless that is the row's number."""
        self.values: dict[str, Array] = {}
        """By row: the codes of `y`, `node_time`, and a mask for each part of the split."""

    @property
    def has_split(self) -> bool:
        return self._split is not None or bool(self._masks)

    def read(self, numbering: Numbering, builder: Builder) -> None:
        report, table = builder.workspace.report, self.table
        others = self.id, self._split, self.time, *self._labels, *self._masks.values()
        wanted = [column for column in others if column is not None]
        kept: dict[str, list[Array]] = defaultdict(list)
        times, held, last = TimeReader(self.options.date_format, report), 0, None
        if not wanted and table.is_array:  # Its rows need no counting.
            self.count = table.estimated_rows
        for batch in table.batches(wanted or [0]) if wanted or not table.is_array else ():
            cells = batch[(wanted or [0])[0]]
            if self.id is None and len(table.names) == 1 == len(table.parts):
                self._refuse_gaps(cells.places, last)
            new = {part: splits.read_mask(batch[column]) for part, column in self._masks.items()}
            if self._split is not None:
                new = splits.read_split(batch[self._split])
            if self.id is not None:
                new["nodes"] = numbering.add_listed(cells).astype(np.uint32)
            if self.labels is not None:
                new["y"] = self.labels.read([batch[column] for column in self._labels])
            if self.time is not None:
                new["node_time"] = times.read(batch[self.time])
            for name, values in new.items():
                kept[name].append(values)
                held += values.nbytes
            memory = held + (self.labels.memory if self.labels else 0)
            builder.hold(self, memory, f"The ids and labels of {table.path}")
            self.count, last = self.count + len(cells), cells
        if self.count == 0:
            raise ValueError(f"{table.path} has no rows.")
        self.values = {name: np.concatenate(kept.pop(name)) for name in list(kept)}
        if self._split is not None:
            absent = [part for part in splits.PART_NAMES if not self.values[part].any()]
            self.values = {name: each for name, each in self.values.items() if name not in absent}
        if self.id is not None and last is not None:
            self._adopt(self.values.pop("nodes"), numbering)
            if str(word := last.values[-1].as_py()).casefold().rstrip(":") in _FOOTERS:
                report.note(
                    f"Warning: {table.where(int(last.places[-1]))}: {word!r} is taken for a node. "
                    "If it sums up the table, delete it."
                )
        if self.labels is not None and self.options.label is None:
            self._doubt_labels(self.labels, builder)

    def _guess_id(self) -> int | None:
        """pandas' index if it is more than row numbers, and otherwise the first column."""
        table, free = self.table, self.picker.free
        first = 0 if not table.is_array and 0 in free and table.width_of(0) == 1 else None
        if (index := table.index) is not None and index in free:
            if first is None or table.names[index] != PANDAS_INDEX:
                return index
            head = table.head([index, first])
            if not head or head[0].is_text or _has_fractions(head[1]):
                return index
        if first is None or is_named_as_ids(table.names[0]) or not table.names[0]:
            return first
        head = table.head([0, *(column for column in free if is_named_as_ids(table.names[column]))])
        rivals = [each.column for each in head[1:] if len(each.values.unique()) == len(each) > 1]
        if rivals and numbers.numeric_share(head[0]) > 0.5:
            raise ValueError(
                f"{table.path}: the ids could be in the {self.picker.listing([0, *rivals])}. "
                f"If they are in the second, pass --id {table.names[rivals[0]]!r}"
            )
        return first

    def _doubt_labels(self, labels: LabelReader, builder: Builder) -> None:
        """No option named them."""
        name, note = self.table.names[self._labels[0]], builder.workspace.report.note
        if labels.are_captions and self.options.label_kind is None:
            note(
                f"Warning: column {name!r} of {self.table.path} differs in nearly every row, so it "
                f"is not used. If these are classes, pass --label {name!r}."
            )
            self.labels = None
            del self.values["y"], self.picker.purposes[self._labels[0]]
        coordinates = [c for c in self.features if re.fullmatch("[xX]", self.table.names[c])]
        if name in ("y", "Y") and coordinates and self.table.width_of(coordinates[0]) == 1:
            note(
                f"Warning: column {name!r} of {self.table.path} is taken for the labels. If it is "
                "a coordinate, pass --label ''."
            )

    def _refuse_gaps(self, places: Array, last: Cells | None) -> None:
        """In a lone column a blank line may be an empty cell, and later nodes would shift up."""
        places = places if last is None else np.append(last.places[-1], places)
        if (gaps := np.flatnonzero(np.diff(places) > 1)).size > 0:
            raise self.table.fault(
                int(places[gaps[0]]) + 1,
                "without ids, it is unclear whether this line is a node. Delete it, or write NA.",
            )

    def _adopt(self, nodes: Array, numbering: Numbering) -> None:
        is_seen = np.zeros(numbering.count, bool)
        is_seen[nodes] = True
        if np.count_nonzero(is_seen) < len(nodes):
            raise self._repeat_in(nodes)
        numbering.check()
        if not np.array_equal(nodes, np.arange(len(nodes), dtype=np.uint32)):
            self.nodes = nodes

    def _repeat_in(self, nodes: Array) -> ValueError:
        is_first = np.zeros(len(nodes), bool)
        is_first[np.unique(nodes, return_index=True)[1]] = True
        rows, done, found = np.flatnonzero(nodes == nodes[is_first.argmin()])[:2], 0, []
        for batch in self.table.batches([self.id or 0]):
            (cells,) = batch.values()
            found += [cells.take(slice(r, r + 1)) for r in rows - done if 0 <= r < len(cells)]
            done += len(cells)
        first, second = (self.table.where(int(each.places[0])) for each in found)
        return ValueError(
            f"{second}: the id {brief(found[0].values[0].as_py())} is on "
            f"{first.removeprefix(f'{self.table.path}, ')} too. If this column is not the ids, "
            "name another with --id, or pass --id ''."
        )


def _has_fractions(cells: Cells) -> bool:
    return pa.types.is_floating(cells.values.type) and bool((numbers.read_numbers(cells) % 1).any())
