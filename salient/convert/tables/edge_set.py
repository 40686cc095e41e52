"""This module takes the edges of one type, or one set of relations, from tables to a store.

An edge cannot be stored until every node is numbered, so the parsed rows wait in a spool.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert import casting
from salient.convert.builder import Builder
from salient.convert.columns import preparing
from salient.convert.columns.features import FeatureReader
from salient.convert.edges import FEATURES, TIME, EdgeBlock, EdgeShape, Reverses
from salient.convert.formats.records import SPACE
from salient.convert.holding_out import DROPPED, TRAIN, Cut, HeldLinks
from salient.convert.spooling import Spool, aligned
from salient.convert.tables.edge_file import EdgeFile
from salient.convert.tables.first_row import check_first_row
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.node_set import NodeSet
from salient.graph.overlaps import SPLITS
from salient.graph.topology import EdgeType
from salient.store.columns import Columns

_MOST_REPORTED_TYPES = 20
_ENDS = "source", "target"


class EdgeSet:
    """An edge set holds the edges of all tables of one edge type.

    Between `read` and `write`, `link_splits` may set `cut`, `held` and `one_way`, which decide the
    split of each row.
    """

    def __init__(self, files: list[EdgeFile], ends: list[NodeSet], builder: Builder) -> None:
        self.files, self.ends = files, ends
        self._builder, self._workspace = builder, builder.workspace
        self.plan, self.type, self.origin = files[0].plan, files[0].plan.type, files[0].table.path
        self.joins_one_type = ends[0] is ends[1]
        self.has_given_split = any(file.plan.split.is_given for file in files)
        self._features = [
            FeatureReader(file.table, plan, self._workspace.report)
            for file in files
            for plan in file.plan.features
        ]
        fields = {"source": "u4", "target": "u4", "split": "u1"} | files[0].dtypes
        if self.plan.relation is not None:
            fields["relation"] = "u4"
        self.dtypes = files[0].dtypes | ({FEATURES: None} if self._features else {})
        self.spool = Spool(self._workspace, np.dtype(list(fields.items())))
        self._relations, self._dropped = IdMap(), 0
        self._rows: list[range] = []
        """These are each file's rows in the spool."""
        self.cut: Cut | None = None
        self.held: HeldLinks | None = None
        self.one_way: HeldLinks | None = None
        """The reverses of these edges are held out, and so must not be added."""

    @property
    def is_split(self) -> bool:
        return self.has_given_split or self.cut is not None or self.held is not None

    @property
    def has_times(self) -> bool:
        return TIME in self.dtypes or any(nodes.times is not None for nodes in self.ends)

    @property
    def spooled_bytes(self) -> int:
        """Estimates the scratch space that the spooled rows take."""
        return (
            2 * self.spool.record.itemsize * sum(file.table.estimated_rows for file in self.files)
        )

    def estimate(self, num_nodes: int) -> EdgeShape:
        """Estimates the shape of the edges before they are read."""
        count = sum(file.table.estimated_rows for file in self.files)
        return EdgeShape(self.type, count, num_nodes, num_nodes, self.files[0].dtypes)

    def read(self) -> None:
        """Parses every table into the spool."""
        report, numberings = self._workspace.report, [nodes.numbering for nodes in self.ends]
        for file in self.files:
            table, start, dropped = file.table, self.spool.count, 0
            with report.step(f"Reading {table.path}", table.estimated_rows) as advance:
                for records in file.rows(self.spool.record, numberings, self._relations, report):
                    self.spool.append(records)
                    dropped += int((records["split"] == DROPPED).sum())
                    advance(len(records))
            rows = range(start, self.spool.count)
            self._rows.append(rows)
            self._dropped += dropped
            if unknown := file.num_unknown:
                report.note(
                    f"{table.path}: dropped {unknown:,} edges with an empty or unknown end."
                )
            if len(rows) == dropped and (
                unknown or not all(numbering.is_listed for numbering in numberings)
            ):
                raise ValueError(f"{table.path} has no rows of edges{' left' if unknown else ''}.")
            dialect = file.plan.files[0].dialect
            if len(file.plan.files) == 1 and dialect is not None and dialect.may_have_header:
                is_spaced = dialect.delimiter == SPACE
                check_first_row(table, is_spaced, self.spool, rows, numberings[0].count)

    def records(self) -> Iterator[Array]:
        """Yields the rows that were kept, with their final node numbers, times and splits."""
        for block in self.spool.blocks():
            records = block[block["split"] != DROPPED] if self._dropped else block
            for end, nodes in zip(_ENDS, self.ends, strict=True):
                records[end] = nodes.numbering.final(records[end])
            if (time := self.plan.time) is not None and time.is_key:
                side = int(time.column == self.plan.target)
                records[TIME] = self.ends[side].lend_times(self.origin)[records[_ENDS[side]]]
            if self.held is not None:
                records["split"] = self.held.splits_of(records)
            if self.cut is not None:
                splits = self.cut.splits_of(records, self.times_of(records))
                records["split"] = np.maximum(records["split"], splits)
            if len(records) > 0:
                yield records

    def times_of(self, records: Array) -> Array:
        """Returns each record's time, which without a time column is that of its later end."""
        if TIME in self.dtypes:
            return records[TIME]
        pairs = zip(_ENDS, self.ends, strict=True)
        times = [nodes.times[records[end]] for end, nodes in pairs if nodes.times is not None]
        return np.asarray(np.max(times, 0))

    def write(self, horizon: int | None) -> None:
        """Adds the edges to the store, with one edge type for each relation.

        Feature statistics come from the training rows, or without a split, from the rows that are
        earlier than `horizon`.
        """
        columns, dtypes = self._describe(horizon), self.files[0].dtypes
        if columns.features:
            dtypes[FEATURES] = np.dtype(("float32", (columns.features[0].width,)))
        has_relations = self.plan.relation is not None
        if not (has_relations or self.is_split or columns.features):
            self._add(self.type, self.spool.count - self._dropped, [self.records], dtypes, columns)
            self.spool.delete()
            return
        fields = [("source", "u4"), ("target", "u4"), *dtypes.items()]
        if self.one_way is not None:
            fields.append(("one_way", "?"))
        spools = self._distribute(np.dtype(fields), columns)
        self.spool.delete()
        types = {0: self.type}
        if self.type is not None and has_relations:
            names = sorted(enumerate(self._relations.ids().to_pylist()), key=lambda pair: pair[1])
            types = {code: (self.type[0], name, self.type[2]) for code, name in names}
        num_splits = len(SPLITS) if self.is_split else 1
        with self._workspace.report.showing_steps(len(types) <= _MOST_REPORTED_TYPES):
            for code, edge_type in types.items():
                splits = [spools[code, split] for split in range(num_splits)]
                readers = [spool.blocks for spool in splits]
                self._add(edge_type, splits[0].count, readers, dtypes, columns)
                for spool in splits:
                    spool.delete()

    def _add(
        self,
        edge_type: EdgeType,
        count: int,
        readers: Sequence[Callable[[], Iterator[Array]]],
        dtypes: dict[str, Any],
        columns: Columns,
    ) -> None:
        """Adds one edge type, given a function that reads the records of each split.

        The first split has `count` rows and becomes the edges. The others become held-out links.
        """
        plan = self.plan
        options = dataclasses.replace(
            self._builder.options,
            undirected=plan.undirected or plan.is_key,
            self_loops=plan.self_loops,
            keep_parallel=plan.keep_parallel,
        )
        reverses = Reverses.ALL_BUT_LOOPS if self.files[0].table.is_symmetric else Reverses.NONE
        sources, targets = (nodes.numbering.count for nodes in self.ends)
        shape = EdgeShape(edge_type, count, sources, targets, dtypes, reverses, plan.is_key)
        train, *held = (functools.partial(_as_blocks, read, dtypes) for read in readers)
        self._builder.add_edges(
            shape, train, options, dict(zip(SPLITS[1:], held, strict=False)), columns
        )

    def _raw_features(self) -> Iterator[preparing.RawRows]:
        """Reads the tables again, and yields the unprepared features of the rows that were kept."""
        for reader, rows in zip(self._features, self._rows, strict=True):
            is_kept = (records["split"] != DROPPED for records in self.spool.blocks(rows))
            yield from reader.blocks(is_kept if self._dropped else None)

    def _describe(self, horizon: int | None) -> Columns:
        """Fits the features, and returns the store's record of how the columns were read."""
        plan, recipes = self.plan, [reader.recipe for reader in self._features[:1]]

        def is_training(records: Array) -> Array:
            if self.is_split or horizon is None or not self.has_times:
                return np.asarray(records["split"] == TRAIN)
            return self.times_of(records) < horizon

        def rows() -> Iterator[tuple[preparing.RawRows, Array]]:
            return aligned(self._raw_features(), map(is_training, self.records()))

        if recipes and plan.features[0].fitted is None:
            recipes = [preparing.fit(recipes[0], rows, plan.features[0], self._builder)]
        splitting = plan.split.record
        if self.cut is not None and self.held is None:
            splitting["moments"] = self.cut.valid, self.cut.test
        unknown = sum(file.num_unknown for file in self.files)
        settings = plan.settings | {"undirected": True} if plan.undirected else plan.settings
        labels = None if plan.labels is None else plan.labels.labels
        return Columns(plan.roles, labels, recipes, splitting, int(unknown), settings)

    def _distribute(self, record: np.dtype[Any], columns: Columns) -> dict[tuple[int, int], Spool]:
        """Copies the rows, with prepared features, into a spool for each relation and split."""
        spools: dict[tuple[int, int], Spool] = defaultdict(lambda: Spool(self._workspace, record))
        for records, features in self._with_features(columns):
            final = np.empty(len(records), record)
            for name in record.names or ():
                if name == "one_way" and self.one_way is not None:
                    final[name] = self.one_way.splits_of(records) != records["split"]
                else:
                    final[name] = features if name == FEATURES else records[name]
            keys = records["split"].astype(np.int64)
            if self.plan.relation is not None:
                keys += records["relation"].astype(np.int64) << 8
            starts = np.zeros(1, np.int64)
            if keys.any():
                order = keys.argsort(kind="stable")
                final, keys = final[order], keys[order]
                starts = np.flatnonzero(np.diff(keys, prepend=-1))
            for key, piece in zip(keys[starts].tolist(), np.split(final, starts[1:]), strict=True):
                spools[divmod(key, 1 << 8)].append(piece)
        return spools

    def _with_features(self, columns: Columns) -> Iterator[tuple[Array, Array | None]]:
        """Returns blocks of records, each with its prepared features if the edges have any."""
        if not columns.features:
            return ((records, None) for records in self.records())
        origin, recipe = str(self.files[0].table.path), columns.features[0]
        prepared = preparing.prepared(recipe, self._raw_features(), origin, self._workspace)
        narrow = (casting.narrow(origin, block, "float32") for block in prepared)
        return ((records, block) for block, records in aligned(narrow, self.records()))


def _as_blocks(read: Callable[[], Iterator[Array]], dtypes: dict[str, Any]) -> Iterator[EdgeBlock]:
    for records in read():
        one_way = records["one_way"] if "one_way" in (records.dtype.names or ()) else None
        attributes = {name: records[name] for name in dtypes}
        yield EdgeBlock(records["source"], records["target"], attributes, one_way)
