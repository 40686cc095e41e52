"""This module defines sets of rows, and tensors that hold only some rows of a larger one."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

Span = tuple[int, int]
# Marking ids in a mask beats sorting them, unless the mask is this many times as long as they are.
_MOST_ROWS_PER_MARKED_ID = 32


class Rows:
    """This is a set of row numbers in ascending order.

    It is either a few spans, which the host knows without asking a device, or a tensor of ids.
    """

    __slots__ = ("_ids", "_position_of", "count", "spans", "stop")

    def __init__(
        self, spans: tuple[Span, ...] | None, ids: Tensor | None, stop: int, count: int
    ) -> None:
        self.spans, self._ids, self.count = spans, ids, count
        self.stop = stop
        """Every row of the set is below this number."""
        self._position_of: Tensor | None = None

    @classmethod
    def between(cls, start: int, stop: int) -> "Rows":
        return cls(((start, stop),), None, stop, stop - start) if start < stop else cls.first(0)

    @classmethod
    def first(cls, count: int) -> "Rows":
        return cls(((0, count),), None, count, count)

    @classmethod
    def of_spans(cls, spans: Iterable[Span]) -> "Rows":
        merged: list[Span] = []
        for start, stop in sorted(span for span in spans if span[0] < span[1]):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            else:
                merged.append((start, stop))
        count = sum(stop - start for start, stop in merged)
        return cls(tuple(merged), None, merged[-1][1], count) if merged else cls.first(0)

    @classmethod
    def of_ascending(cls, ids: Tensor) -> "Rows":
        """Makes a set from distinct, ascending int64 `ids`. On a GPU, the host waits for them."""
        if len(ids) == 0:
            return cls.first(0)
        start, stop = int(ids[0]), int(ids[-1]) + 1
        if stop - start == len(ids):
            return cls.between(start, stop)
        return cls(None, ids, stop, len(ids))

    @classmethod
    def among(cls, ids: Tensor, size: int) -> "Rows":
        """Makes a set from `ids` below `size`, which may repeat and need not be sorted. On a GPU,
        the host waits for them."""
        if len(ids) * _MOST_ROWS_PER_MARKED_ID < size:
            return cls.of_ascending(ids.unique().long())
        mask = torch.zeros(size, dtype=torch.bool, device=ids.device)
        return cls.of_ascending(mask.index_fill_(0, ids.long(), True).nonzero().squeeze(1))

    @property
    def span(self) -> Span | None:
        """Returns the start and the stop if the rows are consecutive, and otherwise None."""
        return self.spans[0] if self.spans is not None and len(self.spans) == 1 else None

    @property
    def is_prefix(self) -> bool:
        return self.count == self.stop

    def ids(self, device: torch.device) -> Tensor:
        if self._ids is None:
            ranges = [torch.arange(*span, device=device) for span in self.spans or ()]
            self._ids = ranges[0] if len(ranges) == 1 else torch.cat(ranges)
        return self._ids.to(device)

    def __or__(self, other: "Rows") -> "Rows":
        """Returns the union, which is the very object of the two that covers the other, if one
        does."""
        if self._plainly_covers(other):
            return self
        if other._plainly_covers(self):
            return other
        if self.spans is not None and other.spans is not None:
            union = Rows.of_spans(self.spans + other.spans)
        else:
            listed = self._ids if self.spans is None else other._ids
            assert listed is not None
            both = torch.cat([self.ids(listed.device), other.ids(listed.device)])
            union = Rows.among(both, max(self.stop, other.stop))
        return next((rows for rows in (self, other) if rows.count == union.count), union)

    def covers(self, other: "Rows") -> bool:
        return other.count <= self.count and (self | other) is self

    def within(self, start: int, stop: int) -> "Rows":
        """Returns the rows from `start` up to `stop`, counted from `start`."""
        if start == 0 and self.stop <= stop:
            return self
        if self.spans is not None:
            clipped = (
                (max(low, start) - start, min(high, stop) - start) for low, high in self.spans
            )
            return Rows.of_spans(clipped)
        assert self._ids is not None
        first, last = torch.searchsorted(self._ids, self._ids.new_tensor([start, stop])).tolist()
        return Rows.of_ascending(self._ids[first:last] - start)

    def shifted(self, offset: int) -> "Rows":
        if offset == 0:
            return self
        if self.spans is not None:
            return Rows.of_spans((start + offset, stop + offset) for start, stop in self.spans)
        assert self._ids is not None
        return Rows(None, self._ids + offset, self.stop + offset, self.count)

    def positions_of(self, ids: Tensor) -> Tensor:
        """Returns the position of each of `ids` among these rows, which must include them all."""
        if (span := self.span) is not None:
            return ids if span[0] == 0 else ids - span[0]
        if self._position_of is None:
            self._position_of = torch.empty(self.stop, dtype=torch.int64, device=ids.device)
            positions = torch.arange(self.count, device=ids.device)
            self._position_of.index_copy_(0, self.ids(ids.device), positions)
        return self._position_of.index_select(0, ids)

    def _plainly_covers(self, other: "Rows") -> bool:
        return other is self or other.count == 0 or (self.is_prefix and other.stop <= self.stop)


class RowBlock(NamedTuple):
    """A block holds some rows of a tensor, which lie along `axis` of `values`."""

    rows: Rows
    values: Tensor
    axis: int = 0

    @classmethod
    def whole(cls, values: Tensor, axis: int = 0) -> "RowBlock":
        return cls(Rows.first(values.size(axis) if values.dim() > 0 else 1), values, axis)

    def take(self, rows: Rows) -> Tensor:
        """Returns the values of `rows`, all of which the block must have. Consecutive rows come as
        a view."""
        if rows.count == self.rows.count:
            return self.values
        if rows.count == 0:
            return self.values.narrow(self.axis, 0, 0)
        if rows.spans is not None and (held := self.rows.span) is not None:
            views = [
                self.values.narrow(self.axis, start - held[0], stop - start)
                for start, stop in rows.spans
            ]
            return views[0] if len(views) == 1 else torch.cat(views, self.axis)
        return self.gather(rows.ids(self.values.device))

    def gather(self, ids: Tensor) -> Tensor:
        """Returns a copy of the row that each of `ids` names."""
        return self.values.index_select(self.axis, self.rows.positions_of(ids))
