"""This module numbers the nodes of one type, as the node tables and then the edges name them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.builder import Builder
from salient.convert.columns.ids import IdReader
from salient.convert.columns.lookalikes import find_lookalikes
from salient.convert.edges import MOST_NODES
from salient.convert.formats.table import Cells
from salient.convert.tables.id_map import IdMap, sort_from, text_buffers

_BYTES_PER_COUNTED_NODE = 48
_DROP = "To leave such rows out, pass --unknown-ends drop"


class Ends(NamedTuple):
    """This holds the sources, or the targets, of a block of edges."""

    nodes: Array
    """This has each row's provisional node number, or -1 if it has none yet."""
    new_rows: Array
    new_ids: pa.Array
    """These are the ids in `new_rows`, which become nodes unless their edges are dropped."""

    @property
    def is_valid(self) -> Array:
        is_valid: Array = self.nodes >= 0
        is_valid[self.new_rows] = True
        return is_valid


class Numbering:
    """A numbering maps the ids of one node type to node numbers.

    Nodes that a node table lists keep its order. Nodes that only edges name get provisional
    numbers, until `finish` sorts them by id.
    """

    def __init__(self, as_text: bool, builder: Builder) -> None:
        self._builder, self._reader, self._map = builder, IdReader(as_text), IdMap()
        self._origin: str | None = None
        """If the nodes are listed before edges are read, this sentence explains an unknown id."""
        self._listed = self.count = 0
        self._final: Array | None = None

    @property
    def is_listed(self) -> bool:
        return self._origin is not None

    @property
    def as_text(self) -> bool:
        return self._reader.as_text

    def count_from(self, first: int, count: int, whose: str) -> None:
        """Lists `count` nodes with consecutive ids from `first`, for a table without ids.

        `whose` is a possessive that names the table in messages.
        """
        if count > MOST_NODES:
            raise ValueError(
                f"{whose} {count} nodes are too many: at most {MOST_NODES} can be converted."
            )
        self._builder.require_memory(_BYTES_PER_COUNTED_NODE * count, f"{count:,} nodes")
        self._add(pa.array(np.arange(first, first + count)), whose)
        self._origin = f"{whose} ids run from {first} to {first + count - 1}."
        self._listed = self.count

    def add_listed(self, cells: Cells) -> Array:
        """Adds the ids in a table of nodes, and returns the node of each row."""
        cells.require(~self._reader.is_absent(cells, allows_na=True), "but an id is needed.")
        nodes = self._add(self._reader.read(cells), f"The ids of {cells.table.path}")
        self._origin = self._origin or f"{cells.table.path} has no node with that id. See --id."
        self._listed = self.count
        return nodes

    def find(self, cells: Cells, unknown_ends: str | None, *, may_be_empty: bool = False) -> Ends:
        """Looks up the node that each cell names, leaving any new ids for `admit` to add.

        `unknown_ends` is "add", "drop", or None to refuse ids that are empty or not listed.
        """
        nodes, rows = np.full(len(cells), -1), np.arange(len(cells))
        if cells.is_text and self._map.keeps_text:  # An id that is known needs no checks.
            nodes = self._map.find(cells.values)
            rows = np.flatnonzero(nodes < 0)
            cells = cells.take(rows)
        is_absent = self._reader.is_absent(cells, allows_na=False)
        if is_absent.any():
            if unknown_ends is None and not may_be_empty:
                row = int(is_absent.argmax())
                is_word = cells.is_text and bool(cells.values[row].as_py())
                other = " If that is an id, pass --text-ids." if is_word else ""
                raise cells.fault(row, f"but an id is needed. {_DROP}.{other}")
            rows, cells = rows[~is_absent], cells.take(np.flatnonzero(~is_absent))
        ids = self._reader.read(cells) if len(cells) > 0 else pa.array([], pa.int64())
        if not self.is_listed or unknown_ends == "add":
            return Ends(nodes, rows, ids)
        nodes[rows] = found = self._map.find(ids)
        if unknown_ends is None:
            advice = f"{_DROP}, or to make nodes of such ids, --unknown-ends add."
            cells.require(found >= 0, f"but {self._origin} {advice}")
        return Ends(nodes, rows[:0], ids[:0])

    def is_absent(self, cells: Cells) -> Array:
        return self._reader.is_absent(cells, allows_na=False)

    def admit(self, ends: Ends, is_kept: Array, subject: str) -> Array:
        """Adds the new ids of the kept rows, and returns every row's provisional number."""
        rows, ids = ends.new_rows, ends.new_ids
        is_new = is_kept[rows]
        if not is_new.all():
            rows, ids = rows[is_new], ids.filter(is_new)
        ends.nodes[rows] = self._add(ids, subject)
        return ends.nodes

    def finish(self) -> tuple[Array, Array | None] | None:
        """Sorts the nodes that only edges named, and returns the ids for the store to keep.

        They are integers with None, or the bytes of text with their offsets. If the ids are simply
        0 to N - 1, it returns None.
        """
        ids, self._map = self._map.ids(), IdMap()
        self._builder.hold(self, 0, "")

        if self._listed < self.count:
            self._reader.check(ids)
            ids, self._final = sort_from(ids, self._listed)
        if ids.type != pa.int64():
            if pair := find_lookalikes(ids):
                self._builder.workspace.report.note(
                    f"The ids {pair[0]!r} and {pair[1]!r} are kept apart."
                )
            return text_buffers(ids)
        numbers = np.asarray(ids)
        return None if np.array_equal(numbers, np.arange(len(numbers))) else (numbers, None)

    def check(self) -> None:
        """Refuses text ids that look like mistakes, such as a stray word among numbers."""
        if self._map.keeps_text:
            self._reader.check(self._map.ids())

    def final(self, nodes: Array) -> Array:
        """Maps provisional node numbers to final ones. It must be called after `finish`."""
        return nodes if self._final is None else self._final[nodes]

    def _add(self, ids: pa.Array, subject: str) -> Array:
        nodes = self._map.add(ids)
        self.count = len(self._map)
        self._builder.hold(self, self._map.memory, subject)
        return nodes
