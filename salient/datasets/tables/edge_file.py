"""Reading the table that has a row per edge.

An edge cannot be numbered until every id is known, so the parsed rows wait in a scratch file.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient._checks import brief
from salient.datasets.convert.edges import WEIGHT, EdgeBlock
from salient.datasets.tables import numbers
from salient.datasets.tables.ids import IdMap, IdReader, join_ids
from salient.datasets.tables.names import ColumnPicker, simplify
from salient.datasets.tables.options import ColumnOptions
from salient.datasets.tables.table import Table
from salient.datasets.tables.times import TimeReader

TIME = "edge_time"
ENDS = ("source", "target")
_PLACE = "place"


class EdgeFile:
    def __init__(
        self, table: Table, options: ColumnOptions, time: str | None, scratch: Path
    ) -> None:
        """`time` names its column of times, as in `ColumnOptions`."""
        self.table, self._spool = table, scratch / "edges.arrow"
        self.picker = picker = ColumnPicker(table)
        given = {
            "--src": options.src,
            "--dst": options.dst,
            "--weight": options.weight,
            "--time": time,
        }
        found = {option: picker.one(option, name) for option, name in given.items()}
        found |= {option: picker.usual(option) for option, name in given.items() if name is None}
        picker.skip_row_numbers()
        if len(picker.free) > 2:
            picker.usual("edge ids", {"edgeid"})
        _refuse_to_guess(picker, table, given, found)
        self._ends = []
        for option in ("--src", "--dst"):
            column = picker.first_free(option) if found[option] is None else found[option]
            if column is None:
                raise ValueError(
                    f"{table.path} needs a column of sources and one of destinations, but has only "
                    f"{picker.listing(range(len(table.names)))}. See --delimiter, --src and --dst."
                )
            self._ends.append(column)
        self._weight, self._time = found["--weight"], found["--time"]
        self.dtypes = {WEIGHT: "float32"} if self._weight is not None else {}
        self.dtypes |= {TIME: "int64"} if self._time is not None else {}

    @property
    def spooled_row_bytes(self) -> int:
        """With integer ids."""
        return 24 + sum(np.dtype(dtype).itemsize for dtype in self.dtypes.values())

    def spool(self, readers: list[IdReader], times: TimeReader) -> Iterator[list[pa.Array]]:
        """Parses the file, and yields each block's ids by end."""
        wanted = [
            column for column in (*self._ends, self._weight, self._time) if column is not None
        ]
        with self._spool.open("wb") as file:
            for batch in self.table.batches(wanted):
                ids = [r.read(batch[c]) for r, c in zip(readers, self._ends, strict=True)]
                columns = dict(zip(ENDS, ids, strict=True))
                columns[_PLACE] = batch[self._ends[0]].places
                if self._weight is not None:
                    weights = numbers.read_numbers(cells := batch[self._weight])
                    fits = np.abs(weights) <= np.finfo(np.float32).max
                    cells.require(fits, "but a weight must be a finite number.")
                    columns[WEIGHT] = weights.astype(np.float32)
                if self._time is not None:
                    columns[TIME] = times.read(batch[self._time])
                rows = pa.record_batch(columns)
                # A stream per block, since one block's ids may be integers and the next one's text.
                with pa.ipc.new_stream(file, rows.schema) as stream:
                    stream.write_batch(rows)
                yield ids

    def numbered(self, maps: list[IdMap], explain: Callable[[int], str]) -> Iterator[EdgeBlock]:
        """The spooled edges. `explain` says of an end where its ids should have been."""
        for batches in self._spooled(max(each.best_batch for each in maps)):

            def joined(name: str, batches: list[pa.Table] = batches) -> pa.Array:
                return join_ids([batch[name].chunk(0) for batch in batches])

            nodes: list[Array] = []
            for end, id_map in enumerate(maps):
                nodes.append(id_map.find(ids := joined(ENDS[end])))
                if nodes[end].min() < 0:
                    row = int(nodes[end].argmin())
                    raise self.table.fault(
                        joined(_PLACE)[row].as_py(),
                        f"column {self.table.title(self._ends[end])} holds "
                        f"{brief(ids[row].as_py())}, but {explain(end)}",
                    )
            yield EdgeBlock(nodes[0], nodes[1], {k: np.asarray(joined(k)) for k in self.dtypes})

    def _spooled(self, least_rows: int) -> Iterator[list[pa.Table]]:
        with pa.OSFile(str(self._spool)) as file:
            batches, rows, size = [], 0, file.size()
            while file.tell() < size:
                batches.append(pa.ipc.open_stream(file).read_all())
                rows += batches[-1].num_rows
                if rows >= least_rows or file.tell() == size:
                    yield batches
                    batches, rows = [], 0


def _refuse_to_guess(
    picker: ColumnPicker, table: Table, given: dict[str, str | None], found: dict[str, int | None]
) -> None:
    """The first free columns are the ends, unless a name suggests that they may not be."""
    unnamed = [option for option in ("--src", "--dst") if found[option] is None]
    if not unnamed or len(picker.free) <= len(unnamed):
        return
    # `id` may number the edges or their sources, and `target` may be a label.
    has_id = simplify(table.names[picker.free[0]]) == "id"
    if has_id or (len(unnamed) == 1 and given["--src"] is given["--dst"] is None):
        raise ValueError(
            f"{table.path}: {' and '.join(unnamed)} could be among the "
            f"{picker.listing(picker.free)}. Pass --src and --dst."
        )
