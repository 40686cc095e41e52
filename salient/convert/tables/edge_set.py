"""The edges of one type, or of one set of relations, from their tables to a store.

An edge cannot be stored until every node is numbered, so the parsed rows wait in a spool.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.convert import casting, holding_out, preparing
from salient.convert.builder import Builder
from salient.convert.edges import FEATURES, LABEL, TIME, EdgeBlock, EdgeShape, Reverses
from salient.convert.holding_out import DROPPED, PARTS, TRAIN, HeldLinks
from salient.convert.spooling import Spool, aligned
from salient.convert.tables.edge_file import EdgeFile
from salient.convert.tables.features import FeatureReader
from salient.convert.tables.first_row import check_first_row
from salient.convert.tables.id_map import IdMap
from salient.convert.tables.labels import LabelReader
from salient.convert.tables.numbering import Numbering
from salient.convert.tables.options import flag_of, title_of
from salient.convert.tables.text import TextTable
from salient.convert.tables.times import TimeReader
from salient.graph.topology import REVERSE_PREFIX, EdgeType
from salient.store.columns import Columns, Labels, Recipe

_ROLES = "--src", "--dst", "--weight", "--time", "--relation", "--split", "--edge-label"
# These are about all of a type's edges, so its tables must agree.
_COMMON = "hold_out", "per_source", "undirected", "self_loops", "keep_parallel", "fill", "scale"
_MOST_REPORTED_TYPES = 20


class EdgeSet:
    def __init__(
        self,
        edge_type: EdgeType,
        files: list[EdgeFile],
        numberings: list[Numbering],
        like: Columns | None,
        builder: Builder,
    ) -> None:
        self.type, self.files, self.options = edge_type, files, files[0].options
        self._numberings, self._builder, self._like = numberings, builder, like
        self._workspace, first = builder.workspace, files[0]
        recipe = like.features[0] if like and like.features else None
        self.features = [
            FeatureReader(file.picker, file.features, file.options, recipe, self._workspace.report)
            for file in files
            if file.features
        ]
        self._check_agreement()
        self.labels = None
        fields = {"source": "u4", "target": "u4", "part": "u1"} | first.dtypes
        if first.labels:
            kinds = self.options.label_kind, like.labels if like else None
            self.labels = LabelReader(first.table, first.labels, *kinds)
            fields[LABEL] = np.dtype(("f8", self.labels.shape))
        if first.relation is not None:
            fields["relation"] = "u4"
        self._spool = Spool(self._workspace, np.dtype(list(fields.items())))
        self._relations, self._dropped = IdMap(), 0
        self._rows: list[range] = []
        """Each file's, in the spool."""
        self.held: HeldLinks | None = None

    @property
    def has_split(self) -> bool:
        return any(file.split is not None for file in self.files)

    @property
    def spooled_bytes(self) -> int:
        return 2 * self._spool.record.itemsize * sum(f.table.estimated_rows for f in self.files)

    def estimate(self, num_nodes: int) -> EdgeShape:
        count = sum(file.table.estimated_rows for file in self.files)
        return EdgeShape(self.type, count, num_nodes, num_nodes, self.files[0].dtypes)

    def read(self) -> None:
        report = self._workspace.report
        for file in self.files:
            table, start, dropped = file.table, self._spool.count, 0
            times = TimeReader(file.options.date_format, report)
            reading = self._spool.record, self._numberings, self._relations, self.labels, times
            with report.step(f"Reading {table.path}", table.estimated_rows) as advance:
                for records in file.rows(*reading):
                    self._spool.append(records)
                    dropped += int((records["part"] == DROPPED).sum())
                    advance(len(records))
            self._rows.append(rows := range(start, self._spool.count))
            if dropped > 0:
                report.note(
                    f"{table.path}: dropped {dropped:,} edges with an empty or unknown end."
                )
            if len(rows) == dropped and (dropped or not all(n.is_listed for n in self._numberings)):
                raise ValueError(f"{table.path} has no rows of edges{' left' * bool(dropped)}.")
            self._dropped += dropped
            for records in itertools.islice(self._spool.blocks(rows), TIME in file.dtypes):
                self._builder.note_times(str(table.path), records[TIME][records["part"] != DROPPED])
            if type(table) is TextTable and not any(table.names) and file.options.header is None:
                check_first_row(table, self._spool, rows, self._numberings[0].count)

    def hold_out(self) -> None:
        """Once the nodes have their final numbers."""
        options, is_one_type = self.options, self._numberings[0] is self._numberings[1]
        names = self._relations.ids().to_pylist()
        codes = {name: code for code, name in enumerate(names)}
        families = [
            codes.get(name.removeprefix(REVERSE_PREFIX), code) for name, code in codes.items()
        ]
        keys = holding_out.LinkKeys(is_one_type, options.seed or 0, np.array(families, np.uint64))
        if self.has_split:
            self.held = holding_out.marked(self._records(), keys, self._builder)
        elif options.hold_out:
            sources = self._numberings[0].count if options.per_source else None
            self.held = holding_out.chosen(
                self._records(), self._spool, keys, options.link_shares, sources, self._builder
            )
            for part, share in zip(PARTS[1:], options.link_shares, strict=True):
                if share > 0 and PARTS.index(part) not in self.held.links["part"]:
                    raise ValueError(
                        f"--hold-out leaves {part} none of the links in {self.files[0].table.path}."
                    )

    def count_held(self, held: HeldLinks) -> int:
        return sum(int((held.parts_of(each) != each["part"]).sum()) for each in self._records())

    def write(self) -> None:
        columns = self._describe()
        dtypes = self.files[0].dtypes
        if columns.labels is not None and self.labels is not None:
            kind = "int64" if columns.labels.kind == "class" else "float32"
            dtypes[LABEL] = np.dtype((kind, self.labels.shape))
        if columns.features:
            dtypes[FEATURES] = np.dtype(("float32", (columns.features[0].width,)))
        record = np.dtype([("source", "u4"), ("target", "u4"), *dtypes.items()])
        has_relations = self.files[0].relation is not None
        if not (has_relations or self.held or columns.labels or columns.features):
            count = self._spool.count - self._dropped
            self._add(self.type, count, [self._records], dtypes, columns)
            self._spool.delete()
            return
        spools = self._deal(record, columns)
        self._spool.delete()
        types = {0: self.type}
        if self.type is not None and has_relations:
            names = sorted(enumerate(self._relations.ids().to_pylist()), key=lambda pair: pair[1])
            types = {code: (self.type[0], name, self.type[2]) for code, name in names}
        with self._workspace.report.showing_steps(len(types) <= _MOST_REPORTED_TYPES):
            for code, edge_type in types.items():
                parts = [spools[code, part] for part in range(len(PARTS) if self.held else 1)]
                self._add(edge_type, parts[0].count, [e.blocks for e in parts], dtypes, columns)
                for spool in parts:
                    spool.delete()

    def _add(
        self,
        edge_type: EdgeType,
        count: int,
        parts: list[Callable[[], Iterator[Array]]],
        dtypes: dict[str, Any],
        columns: Columns,
    ) -> None:
        """`count` is of the first part, which becomes the edges."""
        options = dataclasses.replace(
            self._builder.options,
            undirected=bool(self.options.undirected),
            self_loops=bool(self.options.self_loops),
            keep_parallel=bool(self.options.keep_parallel),
        )
        reverses = Reverses.ALL_BUT_LOOPS if self.files[0].table.is_symmetric else Reverses.NONE
        sources, targets = (numbering.count for numbering in self._numberings)
        shape = EdgeShape(edge_type, count, sources, targets, dtypes, reverses)
        train, *held = (functools.partial(_as_blocks, part, dtypes) for part in parts)
        held_out = dict(zip(PARTS[1:], held, strict=False)) or None
        self._builder.add_edges(shape, train, options, held_out, columns)

    def _records(self) -> Iterator[Array]:
        """With final numbers and parts."""
        for block in self._spool.blocks():
            records = block[block["part"] != DROPPED] if self._dropped else block
            for end, numbering in zip(("source", "target"), self._numberings, strict=True):
                records[end] = numbering.final(records[end])
            if self.held is not None:
                records["part"] = self.held.parts_of(records)
            yield from [records] * (len(records) > 0)

    def _raw_features(self) -> Iterator[preparing.RawRows]:
        for reader, rows in zip(self.features, self._rows, strict=True):
            is_kept = (records["part"] != DROPPED for records in self._spool.blocks(rows))
            yield from reader.blocks(is_kept if self._dropped else None)

    def _describe(self) -> Columns:
        """Fits the labels and the features."""
        labels: Labels | None = None
        if self.labels is not None:
            labels = self.labels.finish(self._workspace.report.note)
        recipes: list[Recipe] = [reader.recipe for reader in self.features[:1]]
        if recipes and self._like is None:

            def rows() -> Iterator[tuple[preparing.RawRows, Array]]:
                is_training = (records["part"] == TRAIN for records in self._records())
                return aligned(self._raw_features(), is_training)

            recipes = [preparing.fit(recipes[0], rows, self.options, self._builder)]
        asked = {key: getattr(self.options, key) for key in ("hold_out", "per_source", "seed")}
        splitting = (
            {k: v for k, v in asked.items() if v} if self.held and not self.has_split else {}
        )
        roles = self.files[0].picker.names_for(*_ROLES)
        return Columns(roles, labels, recipes, splitting, self._dropped)

    def _deal(self, record: np.dtype[Any], columns: Columns) -> dict[tuple[int, int], Spool]:
        """Into a spool for each relation and part."""
        spools: dict[tuple[int, int], Spool] = defaultdict(lambda: Spool(self._workspace, record))
        for records, features in self._with_features(columns):
            final = np.empty(len(records), record)
            for name in record.names or ():
                if name == LABEL and self.labels is not None and columns.labels is not None:
                    final[name] = self.labels.encode(records[name], columns.labels)
                else:
                    final[name] = features if name == FEATURES else records[name]
            keys = records["part"].astype(np.int64)
            if self.files[0].relation is not None:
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
        if not columns.features:
            return ((records, None) for records in self._records())
        origin, recipe = str(self.files[0].table.path), columns.features[0]
        prepared = preparing.prepared(recipe, self._raw_features(), origin, self._workspace)
        narrow = (casting.narrow(origin, block, "float32") for block in prepared)
        return ((records, block) for block, records in aligned(narrow, self._records()))

    def _check_agreement(self) -> None:
        def traits(file: EdgeFile) -> dict[str, Any]:
            described = {flag_of(key): getattr(file.options, key) or None for key in _COMMON}
            return described | {
                "attributes": list(file.dtypes),
                "features": [file.table.names[column] for column in file.features],
                "columns of labels": len(file.labels),
                "relations": file.relation is not None,
                "symmetry": file.table.is_symmetric,
            }

        first = traits(self.files[0])
        for file in self.files[1:]:
            for key, value in traits(file).items():
                if value != first[key]:
                    raise ValueError(
                        f"{self.files[0].table.path} and {file.table.path} are both edges of "
                        f"{title_of(self.type)}, but differ in their {key}: {first[key]} and "
                        f"{value}. Make them agree, or give each its own --edge-type."
                    )


def _as_blocks(read: Callable[[], Iterator[Array]], dtypes: dict[str, Any]) -> Iterator[EdgeBlock]:
    for records in read():
        yield EdgeBlock(records["source"], records["target"], {k: records[k] for k in dtypes})
