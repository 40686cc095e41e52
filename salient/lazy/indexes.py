"""This module represents vectors of node ids, such as the sources or the targets of edges.

An index answers the two questions that carry a demand for rows through a layer: which edges end at
these nodes, and which nodes do those edges start from?
"""

import abc
import functools
import weakref
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from salient.graph.index_ranges import Ranges, Segment
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.snapshot import InputSnapshot
from salient.nn.backends import backend_for
from salient.nn.neighbors import bounds_of

ID_DTYPES = (torch.int32, torch.int64)
_KEPT_SELECTIONS = 8
# After so many scans for some targets' edges, sorting all edges once is the cheaper way.
_SCANS_BEFORE_SORTING = 16


class Selection:
    """A selection holds some target rows, and the edges whose entry in an index is among them."""

    def __init__(self, index: "Index", targets: Rows, edges: Rows) -> None:
        self.targets, self.edges = targets, edges
        self.positions = targets.positions_of(index.take(edges)).contiguous()
        """This holds the position of each edge's target among `targets`."""
        self._index = weakref.proxy(index)

    @functools.cached_property
    def grouping(self) -> tuple[Tensor | None, Tensor]:
        """Returns the permutation that sorts the edges by target, or None if they are sorted
        already, and the bounds of each target's edges in that order."""
        if self._index.is_ascending:
            return None, bounds_of(self.positions, self.targets.count)
        return backend_for(self.positions).group_by(self.positions, self.targets.count)


class Index(abc.ABC):
    """An index is a vector of ids. Its positions are called edges, even where they are the rows
    that a caller picks from an output."""

    def __init__(self, length: int, device: torch.device) -> None:
        self.length, self.device = length, device
        self._selections: list[tuple[Rows, Selection]] = []

    @property
    @abc.abstractmethod
    def is_ascending(self) -> bool:
        """Returns whether the ids are known to be sorted."""

    @abc.abstractmethod
    def fits(self, size: int) -> bool:
        """Returns whether every id is at least 0 and below `size`."""

    @abc.abstractmethod
    def take(self, edges: Rows) -> Tensor:
        """Returns the ids at the positions `edges`."""

    @abc.abstractmethod
    def edges_into(self, targets: Rows) -> Rows:
        """Returns the positions whose id is among `targets`, which must come from `widen`."""

    def widen(self, targets: Rows) -> Rows:
        """Extends `targets` to whole hops, if that spares reading the ids back from a GPU."""
        return targets

    def select(self, targets: Rows, size: int) -> Selection:
        """Selects the edges into `targets`, which it may widen to more of the `size` rows."""
        for asked, selection in self._selections:
            for known in (asked, selection.targets):
                if known is targets or (known.spans is not None and known.spans == targets.spans):
                    return selection
        if targets.count == size:
            selection = Selection(self, targets, Rows.first(self.length))
        else:
            self._require_fit(size)
            widened = self.widen(targets).within(0, size) if targets.spans else targets
            selection = Selection(self, widened, self.edges_into(widened))
        self._selections = [(targets, selection), *self._selections[: _KEPT_SELECTIONS - 1]]
        return selection

    def rows_at(self, edges: Rows, size: int) -> Rows:
        """Returns a set of rows below `size` that includes the ids at the positions `edges`."""
        for _, selection in self._selections:
            is_same = selection.edges is edges or (
                edges.spans is not None and edges.spans == selection.edges.spans
            )
            if is_same and selection.targets.stop <= size:
                return selection.targets
        self._require_fit(size)
        return self._find_rows_at(edges, size)

    def masked(self, mask: "Mask") -> "Index":
        """Returns the index without the positions that the mask drops."""
        ids = self.take(Rows.first(self.length))
        return TensorIndex(InputSnapshot(mask.apply(ids)), self.device)

    def _find_rows_at(self, edges: Rows, size: int) -> Rows:
        return Rows.among(self.take(edges), size)

    def _require_fit(self, size: int) -> None:
        if not self.fits(size):
            raise IndexError(
                f"An index, such as edge_index, has ids outside the {size} rows that it refers to."
            )


class TensorIndex(Index):
    """This index knows nothing of its ids until it reads them, which on a GPU makes the host
    wait."""

    def __init__(self, ids: InputSnapshot, device: torch.device, likely_rows: int = 0) -> None:
        """Wraps the ids. `likely_rows` is a hint that a reader of any of that many first rows will
        probably read them all."""
        super().__init__(len(ids.get()), device)
        self._ids, self._likely_rows, self._scans = ids, likely_rows, 0

    @functools.cached_property
    def is_ascending(self) -> bool:
        ids = self._ids.get()
        return bool((ids[1:] >= ids[:-1]).all())

    def fits(self, size: int) -> bool:
        return self.length == 0 or (self._extremes[0] >= 0 and self._extremes[1] < size)

    def take(self, edges: Rows) -> Tensor:
        return RowBlock.whole(self._ids.get()).take(edges).to(self.device)

    def edges_into(self, targets: Rows) -> Rows:
        ids = self._ids.get()
        if (span := targets.span) is not None and self.is_ascending:
            return Rows.between(
                *torch.searchsorted(ids.contiguous(), ids.new_tensor(span)).tolist()
            )
        if self.length == 0:
            return Rows.first(0)
        self._scans += 1
        if self._scans > _SCANS_BEFORE_SORTING:
            order, sorted_ids = self._sorted
            edges = RowBlock.whole(order).take(sorted_ids.edges_into(targets))
            return Rows.of_ascending(edges.sort().values)
        if span is not None:
            is_into = (ids >= span[0]) & (ids < span[1])
        else:
            is_target = ids.new_zeros(max(targets.stop, self._extremes[1] + 1), dtype=torch.bool)
            is_into = is_target.index_fill_(0, targets.ids(ids.device), True).index_select(0, ids)
        return Rows.of_ascending(is_into.nonzero().squeeze(1))

    def masked(self, mask: "Mask") -> Index:
        return TensorIndex(InputSnapshot(mask.apply(self._ids.get())), self.device)

    def _find_rows_at(self, edges: Rows, size: int) -> Rows:
        if edges.count == self.length > 0 and self._extremes[1] < self._likely_rows:
            return Rows.first(min(self._likely_rows, size))
        return super()._find_rows_at(edges, size)

    @functools.cached_property
    def _extremes(self) -> tuple[int, int]:
        least, most = torch.stack(self._ids.get().aminmax()).tolist()
        return least, most

    @functools.cached_property
    def _sorted(self) -> tuple[Tensor, "CompressedIndex"]:
        ids = self._ids.get().contiguous()
        order, offsets = backend_for(ids).group_by(ids, self._extremes[1] + 1)
        return order, CompressedIndex(offsets, self.length, ids.device)


class RangedIndex(TensorIndex):
    """This index has its ids on a device, but the host knows their ranges from a loader's hop
    counts."""

    def __init__(self, ids: InputSnapshot, ranges: Ranges) -> None:
        super().__init__(ids, ids.get().device)
        self.segments = tuple(
            segment for segment in ranges.segments if segment.start < segment.stop
        )
        self.is_ascending = ranges.is_ascending

    def fits(self, size: int) -> bool:
        # The ranges may be wider than the ids, as after `trim_to_layer`.
        return all(segment.high <= size for segment in self.segments) or super().fits(size)

    def widen(self, targets: Rows) -> Rows:
        if targets.spans is None:
            return targets
        touched = [(segment.low, segment.high) for segment in self._touching(targets)]
        widened = Rows.of_spans([*targets.spans, *touched])
        return targets if widened.count == targets.count else self.widen(widened)

    def edges_into(self, targets: Rows) -> Rows:
        if targets.spans is None:
            return super().edges_into(targets)
        return Rows.of_spans((segment.start, segment.stop) for segment in self._touching(targets))

    def masked(self, mask: "Mask") -> Index:
        if (segments := mask.shrink(self.segments)) is None:
            return super().masked(mask)
        ids = InputSnapshot(mask.apply(self._ids.get()))
        return RangedIndex(ids, Ranges(segments, self.is_ascending))

    def _find_rows_at(self, edges: Rows, size: int) -> Rows:
        if edges.spans is None:
            return super()._find_rows_at(edges, size)
        return Rows.of_spans(
            (low, min(high, size))
            for start, stop, low, high in self.segments
            if any(first < stop and start < last for first, last in edges.spans)
        )

    def _touching(self, targets: Rows) -> list[Segment]:
        return [
            segment
            for segment in self.segments
            if any(
                start < segment.high and segment.low < stop for start, stop in targets.spans or ()
            )
        ]


class CountingIndex(Index):
    """This index holds 0, 1, 2 and so on, as both ends of the self-loops that a layer adds do."""

    is_ascending = True

    def fits(self, size: int) -> bool:
        return self.length <= size

    def take(self, edges: Rows) -> Tensor:
        return edges.ids(self.device)

    def edges_into(self, targets: Rows) -> Rows:
        return targets if targets.stop <= self.length else targets.within(0, self.length)

    def _find_rows_at(self, edges: Rows, size: int) -> Rows:
        return edges


class CompressedIndex(Index):
    """This index holds ascending ids in CSR form: the id `t` fills the positions from `offsets[t]`
    up to `offsets[t + 1]`."""

    is_ascending = True

    def __init__(self, offsets: Tensor, length: int, device: torch.device) -> None:
        super().__init__(length, device)
        self.offsets = offsets

    def fits(self, size: int) -> bool:
        return len(self.offsets) - 1 <= size

    def take(self, edges: Rows) -> Tensor:
        offsets, span = self.offsets, edges.span
        if span is None or edges.count == 0:
            ids = torch.searchsorted(offsets, edges.ids(offsets.device), right=True) - 1
            return ids.to(self.device)
        ends = offsets.new_tensor([span[0], span[1] - 1])
        first, last = (torch.searchsorted(offsets, ends, right=True) - 1).tolist()
        counts = offsets[first : last + 2].clamp(*span).diff().to(self.device)
        ids = torch.arange(first, last + 1, device=self.device)
        return ids.repeat_interleave(counts, output_size=edges.count)

    def edges_into(self, targets: Rows) -> Rows:
        offsets, targets = self.offsets, targets.within(0, len(self.offsets) - 1)
        if targets.spans is not None:
            return Rows.of_spans(
                (int(offsets[start]), int(offsets[stop])) for start, stop in targets.spans
            )
        ids = targets.ids(offsets.device)
        starts, counts = offsets[ids], offsets[ids + 1] - offsets[ids]
        edges = (starts - counts.cumsum(0) + counts).repeat_interleave(counts)
        return Rows.of_ascending(edges + torch.arange(len(edges), device=edges.device))

    def masked(self, mask: "Mask") -> Index:
        return CompressedIndex(mask.count_before(self.offsets), mask.count, self.device)


class JoinedIndex(Index):
    """This index is the concatenation of several others."""

    is_ascending = False

    def __init__(self, indexes: Sequence[Index]) -> None:
        ends = [0, *accumulate(index.length for index in indexes)]
        super().__init__(ends[-1], indexes[0].device)
        self._parts = list(zip(indexes, ends, ends[1:], strict=False))

    def fits(self, size: int) -> bool:
        return all(index.fits(size) for index, _, _ in self._parts)

    def take(self, edges: Rows) -> Tensor:
        return torch.cat(
            [index.take(edges.within(start, stop)) for index, start, stop in self._parts]
        )

    def widen(self, targets: Rows) -> Rows:
        widened = targets
        for index, _, _ in self._parts:
            widened = index.widen(widened)
        return targets if widened is targets else self.widen(widened)

    def edges_into(self, targets: Rows) -> Rows:
        found = (index.edges_into(targets).shifted(start) for index, start, _ in self._parts)
        return functools.reduce(Rows.__or__, found)

    def _find_rows_at(self, edges: Rows, size: int) -> Rows:
        found = (
            index.rows_at(edges.within(start, stop), size) for index, start, stop in self._parts
        )
        return functools.reduce(Rows.__or__, found)


class Mask:
    """A mask is a boolean vector that keeps some edges, such as those that are not self-loops."""

    def __init__(self, is_kept: Tensor, kept_before: dict[int, int]) -> None:
        """Wraps `is_kept`. `kept_before` maps some positions, which must include the vector's
        length, to the number of kept edges before them."""
        self._is_kept, self._kept_before = is_kept, kept_before
        self.count = kept_before[len(is_kept)]
        self.keeps_all = self.count == len(is_kept)
        self._masked: dict[Index, Index] = {}

    @classmethod
    def counted(cls, is_kept: Tensor, positions: Sequence[int] = ()) -> "Mask":
        """Makes a mask by counting the kept edges before each of `positions`. On a GPU the host
        waits once, as it does for any boolean indexing."""
        ends = sorted({0, *positions, len(is_kept)})
        counts = [is_kept[start:stop].count_nonzero() for start, stop in pairwise(ends)]
        totals = accumulate(torch.stack(counts).tolist() if counts else [], initial=0)
        return cls(is_kept, dict(zip(ends, totals, strict=True)))

    def inverted(self) -> "Mask":
        return Mask(~self._is_kept, {end: end - kept for end, kept in self._kept_before.items()})

    def of(self, index: Index) -> Index:
        """Returns the index without the dropped edges. Every layer that asks gets the same
        object."""
        if index not in self._masked:
            self._masked[index] = index if self.keeps_all else index.masked(self)
        return self._masked[index]

    def apply(self, ids: Tensor) -> Tensor:
        if ids.is_cpu:  # NumPy needs no list of the positions.
            return torch.from_numpy(ids.numpy()[self._is_kept.cpu().numpy()])
        return ids.index_select(0, self._positions)

    def count_before(self, positions: Tensor) -> Tensor:
        """Returns the number of kept edges before each of `positions`."""
        dropped = (~self._is_kept).nonzero().squeeze(1).to(positions.device)
        return positions - torch.searchsorted(dropped, positions)

    def shrink(self, segments: Sequence[Segment]) -> tuple[Segment, ...] | None:
        """Returns the segments without the dropped edges, or None if the host does not know how
        many each of them has."""
        before = self._kept_before
        if not all(start in before and stop in before for start, stop, _, _ in segments):
            return None
        return tuple(
            Segment(before[start], before[stop], low, high) for start, stop, low, high in segments
        )

    def as_index(self, device: torch.device) -> Index:
        """Returns the positions of the kept edges as an index."""
        if self.keeps_all:
            return CountingIndex(self.count, device)
        if self._is_kept.is_cpu:
            return TensorIndex(InputSnapshot(self._positions), device)
        ends = sorted(self._kept_before)
        segments = self.shrink(
            [Segment(start, stop, start, stop) for start, stop in pairwise(ends)]
        )
        return RangedIndex(
            InputSnapshot(self._positions), Ranges(segments or (), is_ascending=True)
        )

    @functools.cached_property
    def _positions(self) -> Tensor:
        return torch.nonzero_static(self._is_kept, size=self.count).squeeze(1)
