"""Reading a table that has a row per edge."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from salient._arrays import Array
from salient.convert.edges import LABEL, TIME, WEIGHT
from salient.convert.holding_out import DROPPED, TEST, TRAIN, VALID
from salient.convert.reporting import Reporter
from salient.convert.tables import numbers, splits
from salient.convert.tables.ends import RELATION_NAMES, find_ends
from salient.convert.tables.features import pick_features
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.labels import LabelReader
from salient.convert.tables.layout import refuse_lists
from salient.convert.tables.names import ColumnPicker
from salient.convert.tables.numbering import Numbering
from salient.convert.tables.options import TableOptions
from salient.convert.tables.times import TimeReader
from salient.graph.topology import EdgeType


class EdgeFile:
    def __init__(self, picker: ColumnPicker, options: TableOptions, edge_type: EdgeType) -> None:
        self.picker, self.table, self.options = picker, picker.table, options
        given = {"--src": options.src, "--dst": options.dst}
        given |= {"--weight": options.weight, "--time": options.time}
        found = {option: picker.one(option, name) for option, name in given.items()}
        self.relation = picker.one("--relation", options.relation)
        self.split = picker.one("--split", options.split)
        self.labels = picker.named("--edge-label", options.edge_label)
        found |= {option: picker.usual(option) for option, name in given.items() if name is None}
        self.features = pick_features(
            picker, "--edge-features", options.edge_features or (), options
        )
        if options.split is None and any(map(splits.names_parts, self._head({"split"}))):
            self.split = picker.usual("--split")
        unnamed = [option for option in ("--src", "--dst") if found[option] is None]
        picker.skip_row_numbers(len(unnamed))
        if len(picker.free) > 2:
            picker.usual("edge ids", {"edgeid"})
        if len(unnamed) == 1 < len(picker.free) and options.src is options.dst is None:
            raise ValueError(  # `target` may be a label, and `source` where a row came from.
                f"{self.table.path}: {unnamed[0]} could be among the "
                f"{picker.listing(picker.free)}. Pass --src and --dst."
            )
        are_given = options.src is not None or options.dst is not None
        self._ends = find_ends(
            picker, [found["--src"], found["--dst"]], edge_type, are_given=are_given
        )
        self._weight, self._time = found["--weight"], found["--time"]
        if not (options.text_ids or self.table.is_array) and (head := self.table.head(self._ends)):
            refuse_lists(*head)

    @property
    def dtypes(self) -> dict[str, Any]:
        """Of the attributes that need no second reading."""
        columns = {(WEIGHT, "float32"): self._weight, (TIME, "int64"): self._time}
        return dict(key for key, column in columns.items() if column is not None)

    @property
    def end_names(self) -> list[str]:
        return [self.table.names[column] for column in self._ends]

    def advise(self, report: Reporter) -> None:
        """Of columns that say something that no option asked for."""
        for cells in self._head(RELATION_NAMES):
            values = set(pc.utf8_lower(cells.values).to_pylist()) if cells.is_text else set()
            start = f"column {self.table.title(cells.column)} of {self.table.path}"
            if "undirected" in values and not self.options.undirected:
                report.note(
                    f"Warning: {start} says Undirected, but each row makes an edge one way. "
                    "Pass --undirected."
                )
            elif self.relation is None and values - {"directed", "undirected"}:
                report.note(f"To make an edge type of each value in {start}, pass --relation.")

    def rows(
        self,
        record: np.dtype[Any],
        numberings: list[Numbering],
        relations: IdMap,
        labels: LabelReader | None,
        times: TimeReader,
    ) -> Iterator[Array]:
        """A record for every row, with provisional numbers and the codes of labels."""
        others = self._weight, self._time, self.relation, self.split
        wanted = [*self._ends, *self.labels, *(column for column in others if column is not None)]
        subject = f"The ids in {self.table.path}"
        for batch in self.table.batches(wanted):
            ends = [
                numbering.find(batch[column], self.options.unknown_ends)
                for numbering, column in zip(numberings, self._ends, strict=True)
            ]
            is_kept = ends[0].is_valid & ends[1].is_valid
            records = np.zeros(len(is_kept), record)
            for name, numbering, end in zip(("source", "target"), numberings, ends, strict=True):
                records[name] = numbering.admit(end, is_kept, subject)
            kept: Any = slice(None)
            if not is_kept.all():
                records[~is_kept], kept = 0, np.flatnonzero(is_kept)
                records["part"][~is_kept] = DROPPED
                batch = {column: cells.take(kept) for column, cells in batch.items()}
            if is_kept.any():
                for name, values in self._values(batch, relations, labels, times):
                    records[name][kept] = values
            yield records

    def _values(
        self, batch: dict[int, Any], relations: IdMap, labels: LabelReader | None, times: TimeReader
    ) -> Iterator[tuple[str, Array]]:
        if self._weight is not None:
            weights = numbers.read_numbers(cells := batch[self._weight])
            fits = np.abs(weights) <= np.finfo(np.float32).max
            cells.require(fits, "but a weight must be a finite number.")
            yield WEIGHT, weights
        if self._time is not None:
            yield TIME, times.read(batch[self._time])
        if self.relation is not None:
            names = (cells := batch[self.relation]).as_text()
            cells.require(~numbers.is_null(names), "but a relation is needed.")
            yield "relation", relations.add(names)
        if self.split is not None:
            masks = splits.read_split(batch[self.split])
            yield "part", np.select([masks["valid"], masks["test"]], [VALID, TEST], TRAIN)
        if labels is not None:
            yield LABEL, labels.read([batch[column] for column in self.labels])

    def _head(self, names: set[str]) -> list[Any]:
        return self.table.head(self.picker.called(names))
