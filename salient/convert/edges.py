"""From edges in any order to a store's index."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from salient._arrays import Array
from salient.convert.options import ConvertOptions
from salient.convert.sorting import KEY, Columns, ExternalSorter
from salient.convert.workspace import Workspace
from salient.graph.index import id_dtype
from salient.graph.topology import REVERSE_PREFIX, EdgeType, ends
from salient.store.manifest import Edges, HeldOut
from salient.store.writing import ArrayWriter, StoreWriter

WEIGHT, TIME, LABEL, FEATURES = "edge_weight", "edge_time", "edge_label", "edge_attr"
MOST_NODES = 2**32 - 1
"""Of one type, so that an edge's two ends make one 64-bit sort key."""

_NODES_PER_BLOCK = 1 << 19
_SHIFT = np.uint64(32)


class EdgeBlock(NamedTuple):
    """Dense ids that are in range."""

    sources: Array
    targets: Array
    attributes: Columns


class Reverses(enum.Enum):
    """Which edges stand for themselves and for their reverse."""

    NONE = enum.auto()
    ALL = enum.auto()
    ALL_BUT_LOOPS = enum.auto()


@dataclass(frozen=True)
class EdgeShape:
    """What is known of one type's edges before they are read."""

    type: EdgeType
    count: int
    num_sources: int
    num_targets: int
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    """Of the attributes' rows."""
    reverses: Reverses = Reverses.NONE

    @property
    def joins_one_type(self) -> bool:
        source, target = ends(self.type)
        return source == target

    @property
    def source_dtype(self) -> str:
        return np.dtype(id_dtype(self.num_sources)).name

    def under(self, options: ConvertOptions) -> list["EdgeShape"]:
        """The types that it becomes. As in PyG, the reverses of `rel` are `rev_rel`."""
        if not options.undirected:
            return [self]
        if self.type is None or self.joins_one_type:
            return [replace(self, reverses=Reverses.ALL_BUT_LOOPS)]
        source, relation, target = self.type
        reverse = target, REVERSE_PREFIX + relation, source
        return [
            self,
            EdgeShape(reverse, self.count, self.num_targets, self.num_sources, self.dtypes),
        ]

    def most_stored(self, options: ConvertOptions) -> int:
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
    """Orders the edges by target and then source. `e_id` is then a position in the index."""
    name = "edges" if shape.type is None else f"{' '.join(shape.type)} edges"
    reducers = {key: np.add if key == WEIGHT else np.minimum for key in shape.dtypes}
    # Merging would lose all but one of the labels and features.
    merges = options.undirected and not (
        options.keep_parallel or {LABEL, FEATURES} & reducers.keys()
    )
    sorter = ExternalSorter(
        shape.dtypes,
        shape.most_stored(options),
        workspace.sort_bytes,
        workspace.scratch,
        reducers if merges else None,
    )
    loops = _MissingLoops(shape) if options.self_loops and shape.joins_one_type else None
    added = 0
    with workspace.report.step(f"Sorting {name}", shape.count) as advance:
        for block in blocks:
            sorter.add(rows := _keyed(_with_reverses(block, shape.reverses)))
            added += len(rows[KEY])
            if loops is not None:
                loops.observe(block)
            advance(len(block.sources))
        for each in () if loops is None else loops.blocks():
            sorter.add(_keyed(each))
            added += len(each.sources)

    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(workspace.report.step(f"Indexing {name}", added))
        dtypes = {"offsets": "int64", "sources": shape.source_dtype, **shape.dtypes}
        files = _open_arrays(writer, prefix, dtypes, stack)
        offsets, sources = files.pop("offsets"), files.pop("sources")
        for rows in sorter.sorted_blocks():
            keys = rows[KEY]
            _append_offsets(offsets, int(keys[-1] >> _SHIFT), keys, sources.rows)
            sources.append(keys.view("<u4")[::2])
            for key, file in files.items():
                file.append(rows[key])
            advance(len(keys))
        _append_offsets(offsets, shape.num_targets, np.empty(0, np.uint64), sources.rows)
    if sources.rows < added:
        workspace.report.note(f"Merged {added - sources.rows:,} duplicate {name}.")
        if TIME in shape.dtypes:
            workspace.report.note(
                "Warning: --undirected merged edges that have times, and kept only the earliest of "
                "each pair of nodes. To keep every event, pass --keep-parallel."
            )
    attributes = {key: file.entry for key, file in files.items()}
    return Edges(shape.type, sources.rows, offsets.entry, sources.entry, None, attributes)


def write_held_out(
    read: ReadEdges, dtypes: Mapping[str, Any], prefix: str, writer: StoreWriter
) -> HeldOut:
    """In the order in which they come."""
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
    return HeldOut(pairs, {key: file.entry for key, file in files.items()})


def _open_arrays(
    writer: StoreWriter, prefix: str, dtypes: Mapping[str, Any], stack: contextlib.ExitStack
) -> dict[str, ArrayWriter]:
    rows = {key: np.dtype(dtype) for key, dtype in dtypes.items()}
    return {
        key: stack.enter_context(writer.open(f"{prefix}.{key}", row.base.name, row.shape))
        for key, row in rows.items()
    }


def _append_offsets(offsets: ArrayWriter, last_target: int, keys: Array, before: int) -> None:
    """Up to that of `last_target`, where `before` edges come before the sorted `keys`."""
    for start in range(offsets.rows, last_target + 1, _NODES_PER_BLOCK):
        targets = np.arange(start, min(start + _NODES_PER_BLOCK, last_target + 1), dtype=np.uint64)
        offsets.append(before + np.searchsorted(keys, targets << _SHIFT))


def _keyed(block: EdgeBlock) -> Columns:
    halves = np.empty((len(block.sources), 2), "<u4")
    halves[:, 0], halves[:, 1] = block.sources, block.targets
    return {KEY: halves.view("<u8")[:, 0], **block.attributes}


def _with_reverses(block: EdgeBlock, reverses: Reverses) -> EdgeBlock:
    sources, targets, attributes = block
    if reverses is Reverses.NONE:
        return block
    # Each follows its edge, so that the order of parallel edges does not depend on the blocks.
    sources, targets = (
        np.stack(pair, 1).ravel() for pair in ((sources, targets), (targets, sources))
    )
    attributes = {name: column.repeat(2, axis=0) for name, column in attributes.items()}
    if reverses is Reverses.ALL_BUT_LOOPS and not (kept := sources != targets).all():
        kept[::2] = True
        sources, targets = sources[kept], targets[kept]
        attributes = {name: column[kept] for name, column in attributes.items()}
    return EdgeBlock(sources, targets, attributes)


class _MissingLoops:
    """For the nodes that have none. Each weighs 1, is as old as any edge, and has no label."""

    def __init__(self, shape: EdgeShape) -> None:
        self._shape = shape
        self._has_loop = np.zeros((shape.num_targets + 7) // 8, np.uint8)
        self._least: dict[str, int] = {}

    def observe(self, block: EdgeBlock) -> None:
        nodes = block.sources[block.sources == block.targets]
        np.bitwise_or.at(self._has_loop, nodes >> 3, (1 << (nodes & 7)).astype(np.uint8))
        for name, column in block.attributes.items():
            if len(column) > 0 and name not in (LABEL, FEATURES):
                self._least[name] = min(column.min(), self._least.get(name, column[0]))

    def blocks(self) -> Iterator[EdgeBlock]:
        is_class = np.dtype(self._shape.dtypes.get(LABEL)) == np.int64
        fills = self._least | {WEIGHT: 1, LABEL: -1 if is_class else np.nan}
        for start in range(0, self._shape.num_targets, _NODES_PER_BLOCK):
            count = min(_NODES_PER_BLOCK, self._shape.num_targets - start)
            bits = np.unpackbits(self._has_loop[start // 8 :], count=count, bitorder="little")
            nodes = start + np.flatnonzero(bits == 0)
            attributes = {
                name: np.full(len(nodes), fills.get(name, 0), dtype)
                for name, dtype in self._shape.dtypes.items()
            }
            yield EdgeBlock(nodes, nodes, attributes)
