"""This module defines the `Builder`, through which the reader of each format fills a store."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from salient._arrays import Array
from salient._checks import size_text
from salient._system import memory_share
from salient.convert import casting, dividing, encoding, ordering, quantising
from salient.convert.edges import (
    MOST_NODES,
    EdgeBlock,
    EdgeShape,
    ReadEdges,
    write_edges,
    write_held_out,
)
from salient.convert.options import ConvertOptions
from salient.convert.reporting import Reporter
from salient.convert.sorting import ExternalSorter
from salient.convert.workspace import Workspace, require_disk, working_memory
from salient.graph.topology import EdgeType, NodeType
from salient.store.columns import Columns
from salient.store.manifest import DTYPES, ArrayFile, Manifest, Nodes, StoredSeeds
from salient.store.publishing import publish
from salient.store.scanning import FeatureScan
from salient.store.writing import StoreWriter, provenance

# A node may also have a label, a year or time, and an entry in a split.
_OTHER_BYTES_PER_NODE = 24


@contextlib.contextmanager
def build_store(
    destination: Path, options: ConvertOptions, overwrite: bool, report: Reporter | None = None
) -> Iterator["Builder"]:
    """Yields a `Builder`, whose store appears at `destination` if the block ends without error."""
    memory, report = working_memory(options.max_memory), report or Reporter()
    waiting = f"Waiting for another process that is writing {destination}."
    with publish(destination, overwrite, "--overwrite", lambda: report.note(waiting)) as staging:
        writer = StoreWriter(staging.scratch / "whole" if options.parts else staging.store)
        writer.folder.mkdir(exist_ok=True)
        builder = Builder(options, writer, Workspace(staging.scratch, memory, report))
        yield builder
        builder.encode_features()
        if options.parts is not None:
            manifest = builder.manifest
            has_features = any(FeatureScan.of(writer.folder, nodes) for nodes in manifest.nodes)
            builder.expect(sum(nodes.count for nodes in manifest.nodes), has_features=has_features)
            dividing.divide(writer.folder, manifest, staging.store, options, builder.workspace)
            return
        with report.step("Flushing to disk", None):
            writer.finish(builder.manifest)


class Builder:
    """A builder writes the arrays of a store and collects its manifest.

    For each node type, call `add_features` and `add_attribute` first, and `add_nodes` last.
    """

    def __init__(self, options: ConvertOptions, writer: StoreWriter, workspace: Workspace) -> None:
        self.options = options
        self.workspace = workspace
        self.manifest = Manifest(provenance(options=options.outcome), [], [])
        self.writer = writer
        self._attributes: dict[str, ArrayFile] = {}
        self._dtype = options.dtype or "float32"
        self._read_dtype = quantising.ROUNDED_DTYPE if self._dtype == "int8" else self._dtype
        self._unencoded: dict[NodeType, FeatureScan] = {}
        self._edge_types: set[EdgeType] = set()
        self._held: dict[object, int] = {}

    def record(self, **details: Any) -> None:
        """Adds `details` to the manifest's account of how the store was made."""
        self.manifest.made.update(details)

    def disk_needed(
        self, num_nodes: int, num_feature_values: int, edges: Sequence[EdgeShape]
    ) -> tuple[int, int]:
        """Returns upper bounds on the bytes of the store and of its scratch files."""
        size, options = num_feature_values * DTYPES[self._dtype].itemsize, self.options
        store, scratch = encoding.disk_needed(
            num_nodes, size, options, self.workspace, moves_rows=options.reorder
        )
        store += num_nodes * _OTHER_BYTES_PER_NODE
        for shape in (stored for given in edges for stored in given.stored_shapes(self.options)):
            count = shape.most_stored(self.options)
            row_bytes = ExternalSorter.row_bytes(shape.dtypes)
            store += count * (row_bytes - 8 + np.dtype(shape.source_dtype).itemsize)
            store += 8 * (shape.num_targets + 1)
            if count > ExternalSorter.rows_in_memory(shape.dtypes, self.workspace.sort_bytes):
                scratch = max(scratch, count * row_bytes)
        if options.encodes:
            scratch += num_feature_values * DTYPES[self._read_dtype].itemsize
        return store, scratch

    def expect(self, num_nodes: int, *, has_features: bool) -> None:
        """Refuses options that would fail at the end of the conversion.

        `num_nodes` is a lower bound, since more nodes may turn up later.
        """
        if (flags := self.options.feature_flags()) and not has_features:
            raise ValueError(f"{flags[0]} says how to store the features, but there are none.")
        if self.options.reorder or self.options.parts:
            ordering.require_memory(num_nodes, self.options, self.workspace)

    def announce_disk(self, store: int, scratch: int, *, is_exact: bool) -> None:
        """Reports how much disk is needed.

        If the figures are exact, it also checks the free space.
        """
        self.workspace.report.note(
            f"This needs {'up to' if is_exact else 'roughly'} {size_text(store + scratch)} of "
            f"disk: {size_text(store)} for the store, and {size_text(scratch)} while it runs."
        )
        if is_exact:
            require_disk(self.workspace.scratch, store + scratch, "The conversion")

    def require_memory(self, size: int, subject: str) -> None:
        """Raises a MemoryError if `size` bytes of per-node data do not fit in memory.

        It is for data that cannot be spilled to disk. `subject` is the message's plural subject.
        """
        if self.options.max_memory is None:
            if size > memory_share():
                raise MemoryError(f"{subject} take more memory than this machine has.")
        elif size > self.workspace.node_bytes:
            raise MemoryError(
                f"{subject} take more than the {size_text(self.workspace.node_bytes)} that "
                f"--max-memory {self.options.max_memory} leaves for them. Raise it."
            )

    def hold(self, holder: object, size: int, subject: str) -> None:
        """Records that `holder` now keeps `size` bytes, and checks that the total fits."""
        self._held[holder] = size
        self.require_memory(sum(self._held.values()), subject)

    def add_features(self, origin: str, blocks: Iterable[Array], count: int | None) -> None:
        """Stores `[rows, width]` blocks as `x`. `count` only serves the progress bar."""

        def converted() -> Iterator[Array]:
            with self.workspace.report.step(f"Reading {origin}", count) as advance:
                done = 0
                for block in blocks:
                    if self._dtype == "int8":
                        yield quantising.rounded(origin, block, done.__add__)
                    else:
                        yield casting.narrow(origin, block, self._dtype)
                    done += len(block)
                    advance(len(block))

        self.add_attribute("x", self._read_dtype, converted())

    def add_attribute(self, name: str, dtype: str, blocks: Iterable[Array]) -> None:
        """Writes the blocks as an attribute of the node type that `add_nodes` will add next."""
        blocks = iter(blocks)
        if (first := next(blocks, None)) is not None:
            is_encoded_later = name == "x" and self.options.encodes
            writer = StoreWriter(self.workspace.scratch) if is_encoded_later else self.writer
            self._attributes[name] = writer.write(
                f"{self._node_prefix}.{name}",
                dtype,
                itertools.chain([first], blocks),
                first.shape[1:],
            )

    def add_nodes(
        self,
        node_type: NodeType,
        count: int,
        split: Mapping[str, Iterable[Array]],
        original_ids: tuple[Array, Array | None] | None = None,
        columns: Columns | None = None,
        split_attributes: Mapping[str, Mapping[str, Array]] | None = None,
    ) -> None:
        """Adds a node type with its splits and the attributes written since the previous type."""
        if count > MOST_NODES:
            raise ValueError(
                f"The graph has {count} nodes, but at most {MOST_NODES} can be converted."
            )
        prefix = self._node_prefix
        seeds = {}
        for split_name, blocks in split.items():
            name = f"{prefix}.split.{split_name}"
            known = (split_attributes or {}).get(split_name, {})
            attributes = {
                key: self.writer.write(f"{name}.{key}", rows.dtype.name, [rows], rows.shape[1:])
                for key, rows in known.items()
            }
            seeds[split_name] = StoredSeeds(self.writer.write(name, "int64", blocks), attributes)
        ids = None if original_ids is None else self.writer.write_ids(prefix, *original_ids)
        if self.options.encodes and (x := self._attributes.pop("x", None)) is not None:
            self._unencoded[node_type] = FeatureScan.of_plain(self.workspace.scratch, x)
        record = None if columns is None else dataclasses.asdict(columns)
        self.manifest.nodes.append(
            Nodes(node_type, count, self._attributes, seeds, ids, None, record)
        )
        self._attributes = {}

    def add_edges(
        self,
        shape: EdgeShape,
        read: ReadEdges,
        options: ConvertOptions | None = None,
        held_out: Mapping[str, ReadEdges] | None = None,
        columns: Columns | None = None,
    ) -> None:
        """Writes an edge type, and its reverse type if the options call for one.

        `options` replace the builder's for this type alone. A reverse type gets neither `held_out`
        nor `columns`.
        """
        options, edges = options or self.options, self.manifest.edges
        for stored in shape.stored_shapes(options):
            if stored.type in self._edge_types:
                raise ValueError(
                    f"There would be two edge types {stored.type}. If one is the other's reverse, "
                    "leave out either that table or --undirected."
                )
            self._edge_types.add(stored.type)
            blocks, prefix, extras = read(), f"edges{len(edges)}", dict[str, Any]()
            if stored.type != shape.type:
                blocks = (
                    EdgeBlock(block.targets, block.sources, block.attributes) for block in blocks
                )
            else:
                extras["columns"] = None if columns is None else dataclasses.asdict(columns)
                extras["seeds"] = {
                    split: write_held_out(links, shape.dtypes, f"{prefix}.{split}", self.writer)
                    for split, links in (held_out or {}).items()
                }
            written = write_edges(stored, blocks, prefix, options, self.writer, self.workspace)
            edges.append(dataclasses.replace(written, **extras))

    def encode_features(self) -> None:
        """Encodes the features that were left in scratch files.

        This comes last, since int8 scales depend on every row, and reordering on every edge.
        """
        if self._unencoded:
            self.expect(sum(nodes.count for nodes in self.manifest.nodes), has_features=True)
            encoding.encode_features(
                self.manifest, self._unencoded, self.options, self.writer, self.workspace
            )

    @property
    def _node_prefix(self) -> str:
        return f"nodes{len(self.manifest.nodes)}"
