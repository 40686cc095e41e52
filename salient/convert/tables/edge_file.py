"""Reading a table that has a row per edge."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.columns import numbers, splits
from salient.convert.columns.edge_ids import id_dtype, read_edge_ids
from salient.convert.columns.labels import LabelReader
from salient.convert.columns.times import read_times
from salient.convert.edges import ID, LABEL, TIME, WEIGHT
from salient.convert.formats.table import Cells, Table
from salient.convert.holding_out import DROPPED, PARTS, TEST, TRAIN, VALID
from salient.convert.plan import EdgePlan
from salient.convert.reporting import Reporter
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.numbering import Ends, Numbering


class EdgeFile:
    def __init__(self, plan: EdgePlan, table: Table, time_factor: int) -> None:
        self.plan, self.table, self._time_factor = plan, table, time_factor
        self._labels = None if plan.labels is None else LabelReader(plan.labels)
        # A key may be empty, and a node of an adjacency list may have no targets.
        self._may_lack_target = plan.is_key or plan.files[0].format == "adjacency list"
        self.num_unknown = 0
        """So many rows were dropped for an end that is in no table, or that must not be empty."""

    @property
    def dtypes(self) -> dict[str, Any]:
        """These are the attributes that need no second reading."""
        plan = self.plan
        columns = {WEIGHT: plan.weight, TIME: plan.time, LABEL: plan.labels, ID: plan.edge_id}
        dtypes = {WEIGHT: "float32", TIME: "int64", ID: id_dtype(plan.edge_id_bytes)}
        dtypes[LABEL] = self._labels and self._labels.dtype
        return {name: dtypes[name] for name, column in columns.items() if column is not None}

    def rows(
        self, record: np.dtype[Any], numberings: list[Numbering], relations: IdMap, report: Reporter
    ) -> Iterator[Array]:
        """Yields a record for every row, with provisional numbers."""
        plan, subject, done = self.plan, f"The ids in {self.table.path}", 0
        wanted = [plan.source, plan.target, plan.weight, plan.relation, plan.split.column]
        wanted += [
            plan.edge_id,
            plan.time.column if plan.time else None,
            *(plan.labels.columns if plan.labels else ()),
        ]
        for batch in self.table.batches([column for column in wanted if column is not None]):
            targets = batch[plan.target]
            if plan.source is None:
                rows = np.arange(done, done := done + len(targets))
                source = Ends(rows, rows[:0], pa.array([], pa.int64()))
            else:
                source = numberings[0].find(batch[plan.source], plan.unknown_ends)
            target = numberings[1].find(
                targets, plan.unknown_ends, may_be_empty=self._may_lack_target
            )
            is_kept, records = source.is_valid & target.is_valid, np.zeros(len(targets), record)
            is_fine = is_kept
            if self._may_lack_target and not is_kept.all():
                is_fine = is_kept | (source.is_valid & numberings[1].is_absent(targets))
            records["source"] = numberings[0].admit(source, is_fine, subject)
            records["target"] = numberings[1].admit(target, is_kept, subject)
            kept: Any = slice(None)
            if not is_kept.all():
                records[~is_kept], kept = 0, np.flatnonzero(is_kept)
                records["part"][~is_kept] = DROPPED
                batch = {column: cells.take(kept) for column, cells in batch.items()}
                self.num_unknown += int(np.count_nonzero(~is_fine))
            if is_kept.any():
                for name, values in self._values(batch, relations, report):
                    records[name][kept] = values
            yield records

    def _values(
        self, batch: dict[int, Cells], relations: IdMap, report: Reporter
    ) -> Iterator[tuple[str, Any]]:
        plan = self.plan
        if plan.weight is not None:
            weights = numbers.read_numbers(cells := batch[plan.weight])
            fits = np.abs(weights) <= np.finfo(np.float32).max
            cells.require(fits, "but a weight must be a finite number.")
            yield WEIGHT, weights
        if (time := plan.time) is not None and not time.is_key:
            yield TIME, read_times(batch[time.column], time.date_format, report, self._time_factor)
        if plan.relation is not None:
            names = (cells := batch[plan.relation]).as_text()
            cells.require(~numbers.is_null(names), "but a relation is needed.")
            yield "relation", relations.add(names)
        if plan.split.column is not None:
            masks = splits.read_split(batch[plan.split.column])
            yield "part", np.select([masks["valid"], masks["test"]], [VALID, TEST], TRAIN)
        if plan.split.whole is not None:
            yield "part", PARTS.index(plan.split.whole)
        if plan.edge_id is not None:
            yield ID, read_edge_ids(batch[plan.edge_id], plan.edge_id_bytes)
        if self._labels is not None:
            has_labels = plan.labels is not None and plan.labels.columns
            yield LABEL, self._labels.read(batch) if has_labels else self._labels.no_label
