"""This module reads a table that has one row per node, or one row per labelled example."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from salient._arrays import Array
from salient._checks import brief
from salient.convert.builder import Builder
from salient.convert.columns import splits
from salient.convert.columns.labels import LabelReader
from salient.convert.columns.times import read_times
from salient.convert.formats.table import Cells, Table
from salient.convert.plan import NodePlan
from salient.convert.tables.numbering import Numbering


class NodeFile:
    """This reads one table's ids, labels, times and splits into memory. Features stream later."""

    def __init__(self, plan: NodePlan, table: Table, time_factor: int) -> None:
        self.plan, self.table, self._time_factor = plan, table, time_factor
        self.labels = None if plan.labels is None else LabelReader(plan.labels)
        self.count = 0
        self.nodes: Array | None = None
        """This has each row's node, or is None if every row's number is its node."""
        self.values: dict[str, Array] = {}
        """These are `y`, `time` and a mask for each split, by row."""

    def read_nodes(self, numbering: Numbering, builder: Builder) -> None:
        """Reads a table with one row per node, and adds its ids to `numbering`."""
        self._read(numbering.add_listed, builder)
        if self.plan.id is not None:
            self._adopt(self.values.pop("nodes"), numbering)

    def read_examples(self, numbering: Numbering, builder: Builder) -> None:
        """Reads a table of labels, in which any number of rows may name the same node."""

        def find(cells: Cells) -> Array:
            found = numbering.find(cells, self.plan.unknown_ends)
            return numbering.admit(found, found.is_valid, f"The ids in {self.table.path}")

        self._read(find, builder)
        is_kept = self.values["nodes"] != np.iinfo(np.uint32).max
        if not is_kept.all():
            self.values = {name: column[is_kept] for name, column in self.values.items()}
            dropped = np.count_nonzero(~is_kept)
            builder.workspace.report.note(
                f"{self.table.path}: dropped {dropped:,} rows with an unknown id."
            )
        self.nodes = self.values.pop("nodes")

    def times_by_key(self, column: int, numbering: Numbering, times: Array) -> Array:
        """Returns the time of the node that each row names."""
        blocks = []
        for batch in self.table.batches([column]):
            nodes = numbering.find(batch[column], "drop").nodes
            batch[column].require(nodes >= 0, "but time_from needs every row to name a known node.")
            blocks.append(times[nodes])
        return np.concatenate(blocks)

    def _read(self, number: Callable[[Cells], Array], builder: Builder) -> None:
        """Fills `values` and `count` from the table. `number` maps cells of ids to their nodes."""
        plan, table, split = self.plan, self.table, self.plan.split
        time = None if plan.time is None or plan.time.is_key else plan.time
        used = [plan.id, split.column]
        if time is not None:
            used.append(time.column)
        used += [column for _, column in split.masks]
        if plan.labels is not None:
            used += plan.labels.columns
        wanted = [column for column in used if column is not None]
        if not wanted and table.is_array and table.estimated_rows > 0:
            self.count = table.estimated_rows
            return
        kept: dict[str, list[Array]] = defaultdict(list)
        wanted, held, last = wanted or [0], 0, None
        for batch in table.batches(wanted):
            cells = batch[wanted[0]]
            if plan.id is None and len(table.names) == 1 == len(table.parts):
                self._refuse_gaps(cells.places, last)
            new = {name: splits.read_mask(batch[column]) for name, column in split.masks}
            if split.column is not None:
                new = splits.read_split(batch[split.column])
            if plan.id is not None:
                new["nodes"] = number(cells).astype(np.uint32)
            if self.labels is not None:
                new["y"] = self.labels.read(batch)
            if time is not None:
                reading = time.date_format, builder.workspace.report, self._time_factor
                new["time"] = read_times(batch[time.column], *reading)
            for name, values in new.items():
                kept[name].append(values)
                held += values.nbytes
            builder.hold(self, held, f"The ids and labels of {table.path}")
            self.count, last = self.count + len(cells), cells
        if self.count == 0:
            raise ValueError(f"{table.path} has no rows.")
        self.values = {name: np.concatenate(kept.pop(name)) for name in list(kept)}
        for name in splits.SPLIT_NAMES:
            if split.column is not None and not self.values[name].any():
                del self.values[name]

    def _refuse_gaps(self, places: Array, last: Cells | None) -> None:
        """Refuses a skipped line in a table that has one column and no ids.

        Such a line may be a node with an empty cell, and skipping it would renumber all later
        nodes.
        """
        places = places if last is None else np.append(last.places[-1], places)
        gaps = np.flatnonzero(np.diff(places) > 1)
        if gaps.size > 0:
            raise self.table.fault(
                int(places[gaps[0]]) + 1,
                "without ids, it is unclear whether this line is a node. Delete it, or write NA.",
            )

    def _adopt(self, nodes: Array, numbering: Numbering) -> None:
        """Records the node of each row, and refuses an id that is repeated."""
        is_seen = np.zeros(numbering.count, bool)
        is_seen[nodes] = True
        if np.count_nonzero(is_seen) < len(nodes):
            raise self._repeat_in(nodes)
        numbering.check()
        if not np.array_equal(nodes, np.arange(len(nodes), dtype=np.uint32)):
            self.nodes = nodes

    def _repeat_in(self, nodes: Array) -> ValueError:
        """Returns the error for the first repeated id, rereading the table to find its lines."""
        is_first = np.zeros(len(nodes), bool)
        is_first[np.unique(nodes, return_index=True)[1]] = True
        rows, done, found = np.flatnonzero(nodes == nodes[is_first.argmin()])[:2], 0, []
        for batch in self.table.batches([self.plan.id or 0]):
            (cells,) = batch.values()
            found += [
                cells.take(slice(row, row + 1)) for row in rows - done if 0 <= row < len(cells)
            ]
            done += len(cells)
        first, second = (self.table.where(int(cell.places[0])) for cell in found)
        return ValueError(
            f"{second}: the id {brief(found[0].values[0].as_py())} is on "
            f"{first.removeprefix(f'{self.table.path}, ')} too. If this column is not the ids, "
            "name another with --id, or pass --id ''."
        )
