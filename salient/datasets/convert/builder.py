"""What a reader of some file format fills a store through."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from salient._arrays import Array, as_array
from salient._checks import size_text
from salient._system import memory_share
from salient.datasets.convert.edges import MOST_NODES, EdgeBlock, EdgeShape, ReadEdges, write_edges
from salient.datasets.convert.options import ConvertOptions
from salient.datasets.convert.reporting import Reporter
from salient.datasets.convert.sorting import ExternalSorter
from salient.datasets.convert.workspace import Workspace, require_disk, working_memory
from salient.datasets.store.manifest import DTYPES, ArrayFile, Manifest, Nodes
from salient.datasets.store.publishing import publish
from salient.datasets.store.writing import StoreWriter, provenance
from salient.graph.topology import NodeType

# A label, a year or time, and a place in a split.
_OTHER_BYTES_PER_NODE = 24
# torch casts this many on the calling thread. Its own threads would fight the parser's for cores.
_SERIAL_VALUES = 1 << 15


@contextlib.contextmanager
def build_store(destination: Path, options: ConvertOptions, overwrite: bool) -> Iterator["Builder"]:
    """The store appears at `destination` when the block ends, unless it fails."""
    memory, report = working_memory(options.max_memory), Reporter()
    waiting = f"Waiting for another process that is writing {destination}."
    with publish(destination, overwrite, "--overwrite", lambda: report.note(waiting)) as staging:
        writer = StoreWriter(staging.store)
        builder = Builder(options, writer, Workspace(staging.scratch, memory, report))
        yield builder
        with report.step("Flushing to disk", None):
            writer.finish(builder.manifest)


class Builder:
    """A node type's attributes come first, and then `add_nodes` for it."""

    def __init__(self, options: ConvertOptions, writer: StoreWriter, workspace: Workspace) -> None:
        self.options = options
        self.workspace = workspace
        self.manifest = Manifest(provenance(options=options.outcome), [], [])
        self._writer = writer
        self._attributes: dict[str, ArrayFile] = {}

    def record(self, **details: Any) -> None:
        """Adds to the manifest's account of how the store was made."""
        self.manifest.made.update(details)

    def disk_needed(
        self, num_nodes: int, num_feature_values: int, edges: Sequence[EdgeShape]
    ) -> tuple[int, int]:
        """At most how many bytes the store takes, and the scratch for sorting."""
        store = num_nodes * _OTHER_BYTES_PER_NODE
        store += num_feature_values * DTYPES[self.options.dtype].itemsize
        scratch = 0
        for shape in (each for given in edges for each in given.under(self.options)):
            count = shape.most_stored(self.options)
            row_bytes = ExternalSorter.row_bytes(shape.dtypes)
            store += count * (row_bytes - 8 + np.dtype(shape.source_dtype).itemsize)
            store += 8 * (shape.num_targets + 1)
            if count > ExternalSorter.rows_in_memory(shape.dtypes, self.workspace.sort_bytes):
                scratch = max(scratch, count * row_bytes)
        return store, scratch

    def announce_disk(self, store: int, scratch: int, *, is_exact: bool) -> None:
        """Says what the conversion needs, and stops it if that is surely not there."""
        self.workspace.report.note(
            f"This needs {'up to' if is_exact else 'roughly'} {size_text(store + scratch)} of "
            f"disk: {size_text(store)} for the store, and {size_text(scratch)} while it runs."
        )
        if is_exact:
            require_disk(self.workspace.scratch, store + scratch, "The conversion")

    def require_memory(self, size: int, subject: str) -> None:
        """For what a reader must hold per node, which no amount of scratch can make smaller."""
        if self.options.max_memory is None:
            if size > memory_share():
                raise MemoryError(f"{subject} take more memory than this machine has.")
        elif size > self.workspace.node_bytes:
            raise MemoryError(
                f"{subject} take more than the {size_text(self.workspace.node_bytes)} that "
                f"--max-memory {self.options.max_memory} leaves for them. Raise it."
            )

    def add_features(self, origin: str, blocks: Iterable[Array], count: int | None) -> None:
        """Stores `[rows, width]` blocks as `x`. `count` only serves the progress bar."""

        def converted() -> Iterator[Array]:
            with self.workspace.report.step(f"Reading {origin}", count) as advance:
                for block in blocks:
                    yield _narrow(origin, block, self.options.dtype)
                    advance(len(block))

        self.add_attribute("x", self.options.dtype, converted())

    def add_attribute(self, name: str, dtype: str, blocks: Iterable[Array]) -> None:
        blocks = iter(blocks)
        if (first := next(blocks, None)) is not None:
            self._attributes[name] = self._writer.write(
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
    ) -> None:
        if count > MOST_NODES:
            raise ValueError(f"The graph has {count} nodes, but at most {MOST_NODES} convert.")
        prefix = self._node_prefix
        parts = {
            part: self._writer.write(f"{prefix}.split.{part}", "int64", blocks)
            for part, blocks in split.items()
        }
        ids = None if original_ids is None else self._writer.write_ids(prefix, *original_ids)
        self.manifest.nodes.append(Nodes(node_type, count, self._attributes, parts, ids))
        self._attributes = {}

    def add_edges(self, shape: EdgeShape, read: ReadEdges) -> None:
        for each in shape.under(self.options):
            blocks = read()
            if each.type != shape.type:
                blocks = (EdgeBlock(b.targets, b.sources, b.attributes) for b in blocks)
            prefix = f"edges{len(self.manifest.edges)}"
            self.manifest.edges.append(
                write_edges(each, blocks, prefix, self.options, self._writer, self.workspace)
            )

    @property
    def _node_prefix(self) -> str:
        return f"nodes{len(self.manifest.nodes)}"


def _narrow(origin: str, block: Array, dtype: str) -> Array:
    if block.dtype == np.float32 and dtype == "float32":
        return block
    wide = np.require(block, np.float32 if block.dtype == np.float32 else np.float64, ["C", "W"])
    narrow = torch.empty(wide.shape, dtype=DTYPES[dtype])
    pieces = (each.flatten().split(_SERIAL_VALUES) for each in (narrow, torch.from_numpy(wide)))
    for target, source in zip(*pieces, strict=True):
        target.copy_(source)
    largest = torch.finfo(narrow.dtype).max
    # Comparing the extremes is far cheaper than looking for infinities. NaN fails it too.
    if wide.size > 0 and not -largest <= wide.min() <= wide.max() <= largest:
        overflows = narrow.isinf().numpy() & np.isfinite(wide)
        if overflows.any():
            raise ValueError(
                f"{origin} holds the feature value {wide[overflows][0]:g}, but {dtype} ends at "
                f"{largest:g}. Scale the features, or choose another --dtype."
            )
    return as_array(narrow)
