"""This module turns edges in any order into a store's CSC index."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from salient._arrays import Array
from salient.convert.mirrors import IS_ADDED, without_mirrored
from salient.convert.options import ConvertOptions
from salient.convert.sorting import KEY, ColumnArrays, ExternalSorter
from salient.convert.workspace import Workspace
from salient.graph.index import id_dtype
from salient.graph.topology import REVERSE_PREFIX, EdgeType, ends
from salient.store.manifest import Edges, StoredSeeds
from salient.store.writing import ArrayWriter, StoreWriter

WEIGHT, TIME, LABEL, FEATURES, ID = "edge_weight", "edge_time", "edge_label", "edge_attr", "edge_id"
MOST_NODES = 2**32 - 1
"""A node type has at most this many nodes, so that an edge's ends fit one 64-bit sort key."""

_NODES_PER_BLOCK = 1 << 19
_SHIFT = np.uint64(32)


class EdgeBlock(NamedTuple):
    """A block holds some edges, whose ends are dense node numbers already known to be in range."""

    sources: Array
    targets: Array
    attributes: ColumnArrays
    is_one_way: Array | None = None
    """This mask marks the edges that get no reverse."""


class Reverses(enum.Enum):
    """This says which edges are stored in both directions."""

    NONE = enum.auto()
    ALL = enum.auto()
    ALL_BUT_LOOPS = enum.auto()


@dataclass(frozen=True)
class EdgeShape:
    """A shape is what is known of one type's edges before they are read."""

    type: EdgeType
    count: int
    num_sources: int
    num_targets: int
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    """This has the dtype of one row of each attribute."""
    reverses: Reverses = Reverses.NONE
    has_reverse_type: bool = False
    """If this is set, reverses form their own edge type even when both ends have one node type."""

    @property
    def joins_one_type(self) -> bool:
        source, target = ends(self.type)
        return source == target

    @property
    def source_dtype(self) -> str:
        return np.dtype(id_dtype(self.num_sources)).name

    def stored_shapes(self, options: ConvertOptions) -> list["EdgeShape"]:
        """Returns the shapes of the edge types that are stored for this one under `options`.

        As in PyG, the reverse type of `rel` is `rev_rel`.
        """
        if not options.undirected:
            return [self]
        if self.type is None or (self.joins_one_type and not self.has_reverse_type):
            return [replace(self, reverses=Reverses.ALL_BUT_LOOPS)]
        source, relation, target = self.type
        reverse = target, REVERSE_PREFIX + relation, source
        # A reverse carries messages, and is never a labelled example.
        dtypes = {name: dtype for name, dtype in self.dtypes.items() if name != LABEL}
        return [self, EdgeShape(reverse, self.count, self.num_targets, self.num_sources, dtypes)]

    def most_stored(self, options: ConvertOptions) -> int:
        """Returns an upper bound on the stored edges, counting added reverses and self-loops."""
        loops = self.num_targets if options.self_loops and self.joins_one_type else 0
        return self.count * (1 if self.reverses is Reverses.NONE else 2) + loops


ReadEdges = Callable[[], Iterator[EdgeBlock]]


def write_edges(
    shape: EdgeShape,
    blocks: Iterator[EdgeBlock],
    prefix: str,
    options: ConvertOptions,
    writer: StoreWriter,
    workspace: Workspace,
) -> Edges:
    """Sorts the edges by target and then source, and writes their index and attributes.

    An edge's `e_id` is then its position in the index.
    """
    name = "edges" if shape.type is None else f"{' '.join(shape.type)} edges"
    removes_duplicates = options.undirected and not options.keep_parallel
    # Edges with these attributes are distinct events, and are never merged. An event that is
    # already listed in both directions gets no added reverse.
    are_events = bool({WEIGHT, TIME, LABEL, FEATURES, ID} & shape.dtypes.keys())
    drops_mirrored = removes_duplicates and are_events and shape.reverses is not Reverses.NONE
    sorter = ExternalSorter(
        {**shape.dtypes, IS_ADDED: "bool"} if drops_mirrored else shape.dtypes,
        shape.most_stored(options),
        workspace.sort_bytes,
        workspace.scratch,
        dict.fromkeys(shape.dtypes, np.minimum) if removes_duplicates and not are_events else None,
    )
    loops = _MissingLoops(shape) if options.self_loops and shape.joins_one_type else None
    added = 0
    with workspace.report.step(f"Sorting {name}", shape.count) as advance:
        for block in blocks:
            rows = _keyed(_with_reverses(block, shape.reverses))
            sorter.add(rows)
            added += len(rows[KEY])
            if loops is not None:
                loops.observe(block)
            advance(len(block.sources))
        if loops is not None:
            for block in loops.blocks():
                sorter.add(_keyed(block))
                added += len(block.sources)

    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(workspace.report.step(f"Indexing {name}", added))
        dtypes = {"offsets": "int64", "sources": shape.source_dtype, **shape.dtypes}
        files = _open_arrays(writer, prefix, dtypes, stack)
        offsets, sources = files.pop("offsets"), files.pop("sources")
        ordered = sorter.sorted_blocks()
        if drops_mirrored:
            ordered = without_mirrored(ordered, ignored=(LABEL, ID))
        for rows in ordered:
            keys = rows[KEY]
            _append_offsets(offsets, int(keys[-1] >> _SHIFT), keys, sources.rows)
            sources.append(keys.view("<u4")[::2])
            for key, file in files.items():
                file.append(rows[key])
            advance(len(keys))
        _append_offsets(offsets, shape.num_targets, np.empty(0, np.uint64), sources.rows)
    if sources.rows < added:
        count = added - sources.rows
        workspace.report.note(
            f"{count:,} {name} have their reverses listed already."
            if drops_mirrored
            else f"Merged {count:,} duplicate {name}."
        )
    attributes = {key: file.entry for key, file in files.items()}
    return Edges(shape.type, sources.rows, offsets.entry, sources.entry, None, attributes)


def write_held_out(
    read: ReadEdges, dtypes: Mapping[str, Any], prefix: str, writer: StoreWriter
) -> StoredSeeds:
    """Writes held-out links as a `[2, links]` array, in the order in which they are read."""
    with contextlib.ExitStack() as stack:
        files = _open_arrays(writer, prefix, {"links": "int64", **dtypes}, stack)
        links = files.pop("links")
        for block in read():
            links.append(block.sources)
            for key, file in files.items():
                file.append(block.attributes[key])
        for block in read():
            links.append(block.targets)
    pairs = replace(links.entry, shape=[2, links.rows // 2])
    return StoredSeeds(pairs, {key: file.entry for key, file in files.items()})


def _open_arrays(
    writer: StoreWriter, prefix: str, dtypes: Mapping[str, Any], stack: contextlib.ExitStack
) -> dict[str, ArrayWriter]:
    rows = {key: np.dtype(dtype) for key, dtype in dtypes.items()}
    return {
        key: stack.enter_context(writer.open(f"{prefix}.{key}", row.base.name, row.shape))
        for key, row in rows.items()
    }


def _append_offsets(offsets: ArrayWriter, last_target: int, keys: Array, before: int) -> None:
    """Extends the offsets up to and including that of `last_target`.

    `keys` are the sorted keys of the current block, and `before` edges come before them.
    """
    for start in range(offsets.rows, last_target + 1, _NODES_PER_BLOCK):
        targets = np.arange(start, min(start + _NODES_PER_BLOCK, last_target + 1), dtype=np.uint64)
        offsets.append(before + np.searchsorted(keys, targets << _SHIFT))


def _keyed(block: EdgeBlock) -> ColumnArrays:
    """Returns the block's attributes and a sort key with the target in its high 32 bits."""
    halves = np.empty((len(block.sources), 2), "<u4")
    halves[:, 0], halves[:, 1] = block.sources, block.targets
    return {KEY: halves.view("<u8")[:, 0], **block.attributes}


def _with_reverses(block: EdgeBlock, reverses: Reverses) -> EdgeBlock:
    """Returns the block with the reverse edges that `reverses` asks for."""
    if reverses is Reverses.NONE:
        return block
    # A reverse follows its edge, so that the order of parallel edges does not depend on the blocks.
    pairs = (block.sources, block.targets), (block.targets, block.sources)
    sources, targets = (np.stack(pair, 1).ravel() for pair in pairs)
    attributes = {name: column.repeat(2, axis=0) for name, column in block.attributes.items()}
    if attributes:
        attributes[IS_ADDED] = np.tile([False, True], len(block.sources))
    if LABEL in attributes:
        attributes[LABEL][1::2] = _no_label(attributes[LABEL].dtype)
    kept = (sources != targets) | (reverses is Reverses.ALL)
    if block.is_one_way is not None:
        kept[1::2] &= ~block.is_one_way
    kept[::2] = True
    if kept.all():
        return EdgeBlock(sources, targets, attributes)
    return EdgeBlock(
        sources[kept], targets[kept], {name: column[kept] for name, column in attributes.items()}
    )


def _no_label(dtype: Any) -> float:
    return -1 if np.dtype(dtype) == np.int64 else np.nan


class _MissingLoops:
    """This makes a self-loop for each node that has none among the observed edges.

    An added loop has the weight 1, the earliest time of any edge, and no label.
    """

    def __init__(self, shape: EdgeShape) -> None:
        self._shape = shape
        self._has_loop = np.zeros((shape.num_targets + 7) // 8, np.uint8)
        self._least: dict[str, int] = {}

    def observe(self, block: EdgeBlock) -> None:
        nodes = block.sources[block.sources == block.targets]
        np.bitwise_or.at(self._has_loop, nodes >> 3, (1 << (nodes & 7)).astype(np.uint8))
        for name, column in block.attributes.items():
            if len(column) > 0 and name not in (LABEL, FEATURES, ID):
                self._least[name] = min(column.min(), self._least.get(name, column[0]))

    def blocks(self) -> Iterator[EdgeBlock]:
        dtypes = {**self._shape.dtypes, IS_ADDED: "bool"}
        fills = self._least | {WEIGHT: 1, LABEL: _no_label(dtypes.get(LABEL))}
        fills[ID] = -1 if np.dtype(dtypes.get(ID)) == np.int64 else 0
        for start in range(0, self._shape.num_targets, _NODES_PER_BLOCK):
            count = min(_NODES_PER_BLOCK, self._shape.num_targets - start)
            bits = np.unpackbits(self._has_loop[start // 8 :], count=count, bitorder="little")
            nodes = start + np.flatnonzero(bits == 0)
            attributes = {
                name: np.full(len(nodes), fills.get(name, 0), dtype)
                for name, dtype in dtypes.items()
            }
            yield EdgeBlock(nodes, nodes, attributes)
