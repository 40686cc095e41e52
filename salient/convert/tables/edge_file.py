"""This module reads a table that has one row per edge."""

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
from salient.convert.holding_out import DROPPED, TEST, TRAIN, VALID
from salient.convert.plan import EdgePlan
from salient.convert.reporting import Reporter
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.numbering import Ends, Numbering
from salient.graph.overlaps import SPLITS


class EdgeFile:
    """This parses one table of edges into NumPy records. Its features are read separately."""

    def __init__(self, plan: EdgePlan, table: Table, time_factor: int) -> None:
        self.plan, self.table, self._time_factor = plan, table, time_factor
        self._labels = None if plan.labels is None else LabelReader(plan.labels)
        # A key may be empty, and a node of an adjacency list may have no targets.
        self._may_lack_target = plan.is_key or plan.files[0].format == "adjacency list"
        self.num_unknown = 0
        """This counts the rows that were dropped because an end is unknown or wrongly empty."""

    @property
    def dtypes(self) -> dict[str, Any]:
        """Returns the dtype of each attribute in the records, which excludes features."""
        plan = self.plan
        columns = {WEIGHT: plan.weight, TIME: plan.time, LABEL: plan.labels, ID: plan.edge_id}
        dtypes = {WEIGHT: "float32", TIME: "int64", ID: id_dtype(plan.edge_id_bytes)}
        dtypes[LABEL] = None if self._labels is None else self._labels.dtype
        return {name: dtypes[name] for name, column in columns.items() if column is not None}

    def rows(
        self, record: np.dtype[Any], numberings: list[Numbering], relations: IdMap, report: Reporter
    ) -> Iterator[Array]:
        """Yields blocks with a record for every row, whose ends are provisional node numbers.

        A row that makes no edge keeps its record, with the split `DROPPED`.
        """
        plan, subject, done = self.plan, f"The ids in {self.table.path}", 0
        wanted = [plan.source, plan.target, plan.weight, plan.relation, plan.split.column]
        wanted.append(plan.edge_id)
        if plan.time is not None:
            wanted.append(plan.time.column)
        if plan.labels is not None:
            wanted += plan.labels.columns
        for batch in self.table.batches([column for column in wanted if column is not None]):
            targets = batch[plan.target]
            if plan.source is None:
                rows = np.arange(done, done + len(targets))
                done += len(targets)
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
                records["split"][~is_kept] = DROPPED
                batch = {column: cells.take(kept) for column, cells in batch.items()}
                self.num_unknown += int(np.count_nonzero(~is_fine))
            if is_kept.any():
                for name, values in self._values(batch, relations, report):
                    records[name][kept] = values
            yield records

    def _values(
        self, batch: dict[int, Cells], relations: IdMap, report: Reporter
    ) -> Iterator[tuple[str, Any]]:
        """Yields the name and values of each field of the records, other than source and target."""
        plan = self.plan
        if plan.weight is not None:
            cells = batch[plan.weight]
            weights = numbers.read_numbers(cells)
            fits = np.abs(weights) <= np.finfo(np.float32).max
            cells.require(fits, "but a weight must be a finite number.")
            yield WEIGHT, weights
        if (time := plan.time) is not None and not time.is_key:
            yield TIME, read_times(batch[time.column], time.date_format, report, self._time_factor)
        if plan.relation is not None:
            cells = batch[plan.relation]
            names = cells.as_text()
            cells.require(~numbers.is_null(names), "but a relation is needed.")
            yield "relation", relations.add(names)
        if plan.split.column is not None:
            masks = splits.read_split(batch[plan.split.column])
            yield "split", np.select([masks["valid"], masks["test"]], [VALID, TEST], TRAIN)
        if plan.split.whole is not None:
            yield "split", SPLITS.index(plan.split.whole)
        if plan.edge_id is not None:
            yield ID, read_edge_ids(batch[plan.edge_id], plan.edge_id_bytes)
        if self._labels is not None:
            has_labels = plan.labels is not None and len(plan.labels.columns) > 0
            yield LABEL, self._labels.read(batch) if has_labels else self._labels.no_label
