"""This module follows `edge_index` through what layers do to it, such as removing and adding
self-loops."""

from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor

from salient.graph.index_ranges import IndexRanges, Ranges, Segment, noted_ranges
from salient.lazy.indexes import (
    ID_DTYPES,
    CountingIndex,
    Index,
    JoinedIndex,
    Mask,
    RangedIndex,
    TensorIndex,
)
from salient.lazy.nodes import Concatenation, Gather, Node, Slice
from salient.lazy.tensor import OperationRecorder

_KEEP_EVERY_ID = ("clone", "contiguous", "long")
_REPEAT_IDS = ("reshape", "expand", "repeat", *_KEEP_EVERY_ID)


class _Place(NamedTuple):
    """A place says where a vector of ids lies within a tensor whose ranges a loader noted."""

    noted: IndexRanges
    run: int
    start: int


class IndexTracing:
    """This gives equal vectors of ids one `Index`, so that layers reuse what is known about it."""

    def __init__(self, trace: OperationRecorder) -> None:
        self._trace = trace
        self._vectors: dict[Any, tuple[Tensor, Index]] = {}
        self._places: dict[Index, _Place] = {}
        self._without_loops: dict[frozenset[Index], Mask] = {}

    def forget(self) -> None:
        """Forgets the vectors that it has seen, since they may be written to afterwards."""
        self._vectors.clear()

    def of_tensor(self, ids: Tensor, axis: int) -> tuple[Index, ...] | None:
        """Returns `Node.indexes` for a plain tensor, or None if the tensor is neither one vector of
        ids, perhaps expanded, nor a `[2, E]` pair of them."""
        if ids.dtype not in ID_DTYPES:
            return None
        others = [dim for dim in range(ids.dim()) if dim != axis]
        if all(ids.size(dim) == 1 or (ids.stride(dim) == 0 and ids.size(dim)) for dim in others):
            first = tuple(slice(None) if dim == axis else 0 for dim in range(ids.dim()))
            return (self._of_vector(ids[first] if others else ids, ids),)
        if axis == 1 and ids.shape[:-1] == (2,):
            return self._of_vector(ids[0], ids), self._of_vector(ids[1], ids)
        return None

    def of_node(self, node: Node) -> tuple[Index, ...] | None:
        """Returns the node's indexes, which it derives from those of the operands if it can."""
        if node.indexes is None and node.operands and node.sample.dtype in ID_DTYPES:
            node.indexes = self._derive(node)
        return node.indexes

    def mask_of(self, node: Node, source: Node) -> Mask:
        """Returns the boolean vector `node` as a mask over the rows of `source`."""
        if node.name == "__invert__":
            return self.mask_of(node.operands[0], source).inverted()
        ends = [self.of_node(operand) or () for operand in node.operands]
        if node.name != "ne" or [len(indexes) for indexes in ends] != [1, 1]:
            return self._counted(node, self.of_node(source) or ())
        pair = frozenset((ends[0][0], ends[1][0]))
        if node.size == 0:
            return Mask(self._values(node), {0: 0})
        if pair not in self._without_loops:
            self._without_loops[pair] = self._noted_loops(node, pair) or self._counted(node, pair)
        return self._without_loops[pair]

    def _of_vector(self, ids: Tensor, given: Tensor) -> Index:
        version = None if ids.is_inference() else ids._version
        key = ids.data_ptr(), len(ids), ids.stride(0), ids.dtype, ids.device, version
        if key not in self._vectors:
            base = given if given._base is None else given._base
            # The entry keeps the tensor alive, so that no other tensor gets its address.
            self._vectors[key] = ids, self._new_index(ids, base)
        return self._vectors[key][1]

    def _new_index(self, ids: Tensor, base: Tensor) -> Index:
        if len(ids) == 0:
            return CountingIndex(0, ids.device)
        snapshot, noted = self._trace.snapshot(ids), noted_ranges(base)
        if noted is None or not base.is_contiguous() or base.dtype != ids.dtype:
            return TensorIndex(snapshot, ids.device, _likely_rows(ids, base))
        length = base.numel() // len(noted.runs)
        run, start = divmod(int(ids.storage_offset() - base.storage_offset()), length)
        if ids.stride(0) == 1 and start + len(ids) <= length:
            ranges = noted.runs[run].within(start, start + len(ids))
        else:
            high = max(segment.high for ranges in noted.runs for segment in ranges.segments)
            ranges, run = Ranges((Segment(0, len(ids), 0, high),)), -1
        if ids.is_cpu:  # Reading the ids costs the host little, and sees writes through NumPy.
            is_seeds = not noted.runs[-1].is_ascending
            return TensorIndex(snapshot, ids.device, ranges.segments[0].high if is_seeds else 0)
        index = RangedIndex(snapshot, ranges)
        self._places[index] = _Place(noted, run, start)
        return index

    def _derive(self, node: Node) -> tuple[Index, ...] | None:
        by_operand = [self.of_node(operand) or () for operand in node.operands]
        if not all(by_operand):
            return None
        first, is_pair = by_operand[0], node.shape[:-1] == (2,) and node.axis == 1
        if isinstance(node, Gather):
            return None if node.mask is None else tuple(map(node.mask.of, first))
        if isinstance(node, Concatenation):
            count = max(map(len, by_operand))
            return tuple(
                JoinedIndex([indexes[row % len(indexes)] for indexes in by_operand])
                for row in range(count)
            )
        if isinstance(node, Slice):
            return first if node.size == node.operands[0].size else None
        if node.name in (_REPEAT_IDS if len(first) == 1 else _KEEP_EVERY_ID):
            return first
        if node.name in ("select", "unbind") and node.options[:-1] == (0,):
            return (first[node.options[-1] % len(first)],)
        if node.name == "stack" and is_pair:
            return first[0], by_operand[1][0]
        return first[::-1] if node.name == "flip" and is_pair else None

    def _noted_loops(self, node: Node, pair: frozenset[Index]) -> Mask | None:
        """Returns the mask that drops self-loops, if the loader has counted those of each hop. The
        host then need not wait for the device to count them."""
        places = [self._places[index] for index in pair if index in self._places]
        if sorted((place.run, place.start) for place in places) != [(0, 0), (1, 0)]:
            return None
        noted = places[0].noted
        if noted is not places[1].noted or noted.self_loops is None:
            return None
        ends = [0, *(segment.stop for segment in noted.runs[0].segments)]
        loops = accumulate(noted.self_loops, initial=0)
        counts = {
            end: end - count for end, count in zip(ends, loops, strict=True) if end <= node.size
        }
        return Mask(self._values(node), counts) if node.size in counts else None

    def _counted(self, node: Node, indexes: Any) -> Mask:
        ranged = (index for index in indexes if isinstance(index, RangedIndex))
        ends = [segment.stop for index in ranged for segment in index.segments]
        return Mask.counted(self._values(node), ends)

    def _values(self, node: Node) -> Tensor:
        """Computes the node and returns a copy, since the program may later write to its mask."""
        return self._trace.compute_whole([node], None)[0].clone()


def _likely_rows(ids: Tensor, base: Tensor) -> int:
    """Guesses how many of the first rows will be read, and returns 0 if it cannot tell.

    A link decoder reads `z[edge_label_index[0]]` and then `z[edge_label_index[1]]`. Both are views
    of one tensor of small ids, so computing the rows of all its ids at once saves a second pass.
    """
    if not ids.is_cpu or base.dtype != ids.dtype or not len(ids) < base.numel() <= 1 << 17:
        return 0
    most = int(base.max())
    return most + 1 if most < base.numel() else 0
