"""This module records the ranges of the ids in a batch's `edge_index` and in its seed links.

A loader notes this on the tensor, so that `accelerate` can cut a layer on a GPU without reading a
value back. The note follows the tensor through `to`, `cuda` and `pin_memory`, and a write voids it.
"""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array

_MOVES = ("to", "cuda", "pin_memory")


class Segment(NamedTuple):
    """The ids at the positions from `start` up to `stop` lie from `low` up to `high`."""

    start: int
    stop: int
    low: int
    high: int


class Ranges(NamedTuple):
    """This describes a vector of ids as a series of segments."""

    segments: tuple[Segment, ...]
    is_ascending: bool = False

    def within(self, start: int, stop: int) -> "Ranges":
        """Returns the ranges of the slice from `start` up to `stop` of the vector."""
        clipped = (
            Segment(max(first, start) - start, min(last, stop) - start, low, high)
            for first, last, low, high in self.segments
            if first < stop and start < last
        )
        return Ranges(tuple(clipped), self.is_ascending)

    def describe(self, ids: Array) -> bool:
        """Tells whether these ranges are true of `ids`."""
        if self.is_ascending and (ids[1:] < ids[:-1]).any():
            return False
        pieces = ((ids[start:stop], low, high) for start, stop, low, high in self.segments)
        return all(
            low <= piece.min() and piece.max() < high for piece, low, high in pieces if piece.size
        )


@dataclass(frozen=True)
class IndexRanges:
    """This holds the ranges of equally long runs of a tensor, such as its sources and its
    targets."""

    runs: tuple[Ranges, ...]
    self_loops: tuple[int, ...] | None = None
    """For an `edge_index`, this counts the edges of each segment whose two ends have the same
    id."""

    @classmethod
    def of_edges(
        cls,
        source_counts: Sequence[int],
        target_counts: Sequence[int],
        edge_counts: Sequence[int],
        self_loops: Sequence[int] | None,
    ) -> "IndexRanges":
        """Returns the ranges of a sampled `edge_index`, given the node and edge counts per hop.

        Each hop's edges end at the nodes that the hop before found, in ascending order.
        """
        source_ends, target_ends = list(accumulate(source_counts)), [0, *accumulate(target_counts)]
        edge_ends, sources, targets = [0, *accumulate(edge_counts)], [], []
        for hop in range(len(edge_counts)):
            edges = edge_ends[hop], edge_ends[hop + 1]
            sources.append(Segment(*edges, 0, source_ends[hop + 1]))
            targets.append(Segment(*edges, target_ends[hop], target_ends[hop + 1]))
        runs = Ranges(tuple(sources)), Ranges(tuple(targets), is_ascending=True)
        return cls(runs, None if self_loops is None else tuple(self_loops))

    @classmethod
    def of_seeds(cls, ids: Tensor, seed_counts: Sequence[int]) -> "IndexRanges":
        """Returns the ranges of `ids` that refer to seeds, which are the first nodes of their
        type."""
        length = ids.numel() // len(seed_counts)
        return cls(tuple(Ranges((Segment(0, length, 0, count),)) for count in seed_counts))

    def checked_against(self, ids: Array) -> "IndexRanges | None":
        """Returns these ranges with the self-loops counted, or None if they are untrue of `ids`."""
        runs = ids.reshape(len(self.runs), ids.size // len(self.runs))
        if not all(map(Ranges.describe, self.runs, runs)):
            return None
        if not self.runs[-1].is_ascending:
            return self
        hop_sizes = [stop - start for start, stop, _, _ in self.runs[-1].segments]
        return replace(self, self_loops=count_self_loops(runs, hop_sizes))


def count_self_loops(edges: Array, hop_sizes: Sequence[int]) -> tuple[int, ...]:
    is_loop, ends = edges[0] == edges[1], list(accumulate(hop_sizes))
    hops = (is_loop[end - size : end] for end, size in zip(ends, hop_sizes, strict=True))
    return tuple(map(np.count_nonzero, hops))


def note_ranges(ids: Tensor, ranges: IndexRanges) -> None:
    """Attaches `ranges` to the tensor.

    It stays a plain tensor, since users would see a subclass.
    """
    if not ids.is_inference():  # Inference tensors do not count their writes.
        note = _Note(ids, ranges)
        moves = {name: functools.partial(note.move, name) for name in _MOVES}
        # Copies and pickles take a tensor's attributes along, but must not take these.
        copying = {"__getstate__": dict, "__deepcopy__": note.deep_copy}
        vars(ids).update(moves | copying, _salient_note=note)


def noted_ranges(ids: Tensor) -> IndexRanges | None:
    """Returns the ranges attached to `ids`, or None if it has none or was written to since."""
    note = vars(ids).get("_salient_note")
    return None if note is None else note.ranges_of(ids)


class _Note:
    def __init__(self, ids: Tensor, ranges: IndexRanges) -> None:
        self._ranges, self._state = ranges, _state_of(ids)
        # A strong reference would be a cycle. The alias serves once a temporary tensor has died.
        self._ids, self._alias = weakref.ref(ids), ids.detach()

    def ranges_of(self, ids: Tensor) -> IndexRanges | None:
        return self._ranges if _state_of(ids) == self._state else None

    def move(self, method: str, *args: Any, **kwargs: Any) -> Tensor:
        ids = self._tensor()
        if torch.compiler.is_compiling() or (ranges := self.ranges_of(ids)) is None:
            return getattr(Tensor, method)(ids, *args, **kwargs)  # type: ignore[no-any-return]
        with torch.inference_mode(False):
            moved: Tensor = getattr(Tensor, method)(ids, *args, **kwargs)
        if moved is self._ids() or moved.dtype not in (torch.int32, torch.int64):
            return moved
        if ids.is_cpu and not moved.is_cpu:  # A write through NumPy leaves no other trace.
            ranges = ranges.checked_against(ids.numpy())
        if ranges is not None:
            note_ranges(moved, ranges)
        return moved

    def deep_copy(self, memo: dict[int, Any]) -> Tensor:
        return self.move("to", copy=True)

    def _tensor(self) -> Tensor:
        ids = self._ids()
        return self._alias if ids is None else ids


def _state_of(ids: Tensor) -> tuple[Any, ...]:
    return ids._version, ids.data_ptr(), ids.shape
