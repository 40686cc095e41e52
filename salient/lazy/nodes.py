"""This module defines the deferred graph, which has a node for each tensor that has not been
computed yet.

Every node has one axis of rows. Asked for some of them, it plans a step: the rows that it needs of
its operands, and how to compute its own from those.
"""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.lazy import operators
from salient.lazy.indexes import Index, Mask, Selection
from salient.lazy.report import LayerReport
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.snapshot import InputSnapshot
from salient.nn.backends import Activation, Dropout


class Modes(NamedTuple):
    """This records the state of `no_grad` and autocast under which an operation was called."""

    device_type: str
    has_grad: bool
    autocast_dtype: torch.dtype | None

    @classmethod
    def current(cls, device_type: str) -> "Modes":
        is_cast = torch.is_autocast_enabled(device_type)
        dtype = torch.get_autocast_dtype(device_type) if is_cast else None
        return cls(device_type, torch.is_grad_enabled(), dtype)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        kind, has_grad, dtype = self.device_type, self.has_grad, self.autocast_dtype
        with torch.set_grad_enabled(has_grad):
            if Modes.current(kind) == self:
                yield
            else:
                with torch.autocast(kind, dtype, enabled=dtype is not None):
                    yield


class Step(NamedTuple):
    """A step says how to compute some rows of a node from rows of its operands."""

    rows: Rows
    """The step computes these rows, which include those that were asked for."""
    needs: Sequence[tuple["Node", Rows]]
    run: Callable[..., Tensor]
    """This function takes a `RowBlock` for each of `needs`, which may have more rows than were
    needed."""
    fused: Sequence[str] = ()
    """`explain` lists these descriptions of what the step fuses."""


class Node:
    """A node stands for a tensor whose `size` rows lie along `axis`, and can compute any of
    them."""

    name = ""
    """This names the operation, so that fusing can recognise patterns."""
    options: tuple[Any, ...] = ()
    """These are the operation's arguments that are not tensors."""
    is_constant = False
    """A constant has no rows, so its readers need all of it. It may be a trainable weight."""
    layer: LayerReport | None = None
    """This is the report of the layer in whose call the node was made."""
    is_layer_result = False
    """This is true if `explain` counts the node's rows as those of its layer."""
    indexes: tuple[Index, ...] | None = None
    """A tensor of ids has one index, which all its columns repeat. If its shape is `[2, E]`, it has
    one for each of the two rows."""
    fused: "Node | None" = None
    """This is a faster node with the same values, if one was chosen for all reads."""
    depth: int
    follows_gather: bool
    follows_scatter: bool
    uses = 0
    uncovered_reads = 0
    was_cut = False
    """This is true if some of the node's rows were computed without the rest."""
    _kept: tuple[Rows, InputSnapshot] | None = None
    _holder: "weakref.ref[Tensor] | None" = None

    def __init__(self, sample: Tensor, axis: int, size: int, operands: Sequence["Node"]) -> None:
        self.sample = sample
        """This is the tensor with zero rows, which shows its dtype, device and other sizes."""
        self.axis, self.size, self.operands = axis, size, operands
        self.modes = Modes.current(sample.device.type)
        self.all_rows = Rows.first(size)
        self.depth, self.follows_gather, self.follows_scatter = 1, False, False
        for operand in operands:
            self.depth = max(self.depth, operand.depth + 1)
            self.follows_gather |= operand.follows_gather
            self.follows_scatter |= operand.follows_scatter

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_with(self.size)

    @property
    def is_held(self) -> bool:
        """Returns whether the program still has the tensor, and so may read it or hook it."""
        return self._holder is not None and self._holder() is not None

    @property
    def is_computed(self) -> bool:
        kept = self._kept
        return kept is not None and kept[0].count == self.size and kept[1].is_intact

    def shape_with(self, count: int) -> tuple[int, ...]:
        shape = self.sample.shape
        return (*shape[: self.axis], count, *shape[self.axis + 1 :])

    def set_holder(self, tensor: Tensor | None) -> None:
        self._holder = None if tensor is None else weakref.ref(tensor)

    def kept_block(self) -> RowBlock | None:
        if self._kept is None or not self._kept[1].is_intact:
            return None
        return RowBlock(self._kept[0], self._kept[1].get(), self.axis)

    def keep(self, rows: Rows, values: InputSnapshot) -> None:
        self._kept = rows, values

    def forget(self) -> None:
        self._kept = None

    def rows_for(self, index: Index, edges: Rows) -> Rows:
        """Returns the rows that a gather by `index` needs of this node. If all rows are computed
        already, it returns them all, which spares the search."""
        return self.all_rows if self.is_computed else index.rows_at(edges, self.size)

    def plan(self, rows: Rows) -> Step:
        """Returns the step that computes at least `rows`."""
        raise NotImplementedError


class Known(Node):
    """This node holds a plain tensor. Without an axis it is a constant, which is always read
    whole."""

    def __init__(self, values: InputSnapshot, axis: int | None) -> None:
        tensor = values.get()
        self.is_constant = axis is None
        if axis is None:
            super().__init__(tensor, 0, 1, ())
        else:
            super().__init__(tensor.narrow(axis, 0, 0), axis, tensor.size(axis), ())
        self._values = values
        self.keep(self.all_rows, values)

    def plan(self, rows: Rows) -> Step:
        return Step(self.all_rows, (), self._values.get)


class Filled(Node):
    """This node has one value throughout, as the result of `zeros` does."""

    def __init__(self, sample: Tensor, axis: int, size: int, value: Any) -> None:
        super().__init__(sample, axis, size, ())
        self.value = value

    def along(self, axis: int) -> "Filled":
        """Returns a node for the same tensor whose rows lie along `axis`."""
        shape = self.shape
        sample = self.sample.new_empty((*shape[:axis], 0, *shape[axis + 1 :]))
        return Filled(sample, axis, shape[axis], self.value)

    def plan(self, rows: Rows) -> Step:
        return Step(rows, (), lambda: self.sample.new_full(self.shape_with(rows.count), self.value))


class Ids(Node):
    """This node holds the entries of an index as int64."""

    def __init__(self, index: Index) -> None:
        sample = torch.empty(0, dtype=torch.int64, device=index.device)
        super().__init__(sample, 0, index.length, ())
        self.indexes, self._index = (index,), index

    def plan(self, rows: Rows) -> Step:
        return Step(rows, (), lambda: self._index.take(rows).to(torch.int64, copy=True))


class Rowwise(Node):
    """This node computes each row from the same row of its operands, and from constants."""

    description: Sequence[str] = ()
    """`explain` lists these descriptions of what the node fuses."""

    def __init__(
        self,
        name: str,
        sample: Tensor,
        axis: int,
        size: int,
        operands: Sequence[Node],
        compute: Callable[..., Tensor],
        options: tuple[Any, ...] = (),
    ) -> None:
        """`compute` takes a tensor for each operand."""
        super().__init__(sample, axis, size, operands)
        self.name, self.options, self._compute = name, options, compute

    def plan(self, rows: Rows) -> Step:
        needs = [(node, node.all_rows if node.is_constant else rows) for node in self.operands]

        def run(*blocks: RowBlock) -> Tensor:
            pairs = zip(blocks, needs, strict=True)
            return self._compute(*(operators.take(block, need) for block, (_, need) in pairs))

        return Step(rows, needs, run, self.description)


class Slice(Node):
    """This node holds consecutive rows of its operand."""

    def __init__(self, source: Node, start: int, size: int) -> None:
        super().__init__(source.sample.narrow(source.axis, 0, 0), source.axis, size, (source,))
        self._start = start

    def plan(self, rows: Rows) -> Step:
        wanted = rows.shifted(self._start)
        # A view of its own, so that a hook on a slice of all rows is not a hook on the operand.
        return Step(rows, [(self.operands[0], wanted)], lambda block: block.take(wanted)[...])


class MergedRows(Node):
    """This node is a reshape that makes several rows of each of its operand's, as from `[heads, N,
    C]` to `[heads * N, C]`."""

    def __init__(self, source: Node, shape: Sequence[int]) -> None:
        super().__init__(source.sample.reshape(0, *shape[1:]), 0, shape[0], (source,))
        self._inner = shape[0] // math.prod(source.shape[: source.axis + 1])
        """Each row of the source becomes this many consecutive rows."""

    def plan(self, rows: Rows) -> Step:
        (source,), shape = self.operands, self.shape_with(-1)
        if rows.count == self.size:
            return Step(
                rows, [(source, source.all_rows)], lambda block: block.values.reshape(shape)
            )
        ids, inner = rows.ids(self.sample.device), self._inner
        outer, source_rows = ids // inner // source.size, ids // inner % source.size

        def run(block: RowBlock) -> Tensor:
            positions = outer * block.rows.count + block.rows.positions_of(source_rows)
            places = positions * inner + ids % inner
            return block.values.reshape(shape).index_select(0, places)

        return Step(rows, [(source, Rows.among(source_rows, source.size))], run)


class SplitRows(Node):
    """This node is a reshape that makes one row of several of its operand's, as from `[heads * N,
    C]` to `[heads, N, C]`."""

    def __init__(self, source: Node, shape: Sequence[int], axis: int) -> None:
        sample = source.sample.reshape(*shape[:axis], 0, *shape[axis + 1 :])
        super().__init__(sample, axis, shape[axis], (source,))

    def plan(self, rows: Rows) -> Step:
        (source,), outer = self.operands, math.prod(self.shape[: self.axis])
        inner, wanted = source.size // outer // self.size, source.all_rows
        if rows.count < self.size:
            ids = rows.ids(self.sample.device)
            ids = torch.arange(outer, device=ids.device).unsqueeze(1) * self.size + ids
            ids = ids.unsqueeze(2) * inner + torch.arange(inner, device=ids.device)
            wanted = Rows.of_ascending(ids.flatten())
        shape = self.shape_with(rows.count)
        return Step(rows, [(source, wanted)], lambda block: block.take(wanted).reshape(shape))


class Concatenation(Node):
    """This node holds the rows of its operands, one operand after another."""

    def __init__(self, sample: Tensor, operands: Sequence[Node]) -> None:
        self._ends = [0, *accumulate(operand.size for operand in operands)]
        super().__init__(sample, operands[0].axis, self._ends[-1], operands)

    def plan(self, rows: Rows) -> Step:
        wanted = [rows.within(start, stop) for start, stop in pairwise(self._ends)]

        def run(*blocks: RowBlock) -> Tensor:
            return torch.cat(list(map(RowBlock.take, blocks, wanted)), self.axis)

        return Step(rows, list(zip(self.operands, wanted, strict=True)), run)


class Gather(Node):
    """This node has a row of its operand for each entry of an index, as `x_j` has for each edge."""

    def __init__(self, source: Node, rows: Index | Mask) -> None:
        self.mask = rows if isinstance(rows, Mask) else None
        size = rows.count if isinstance(rows, Mask) else rows.length
        super().__init__(source.sample.clone(), source.axis, size, (source,))
        self._rows, self.follows_gather = rows, True

    @functools.cached_property
    def index(self) -> Index:
        return (
            self._rows.as_index(self.sample.device) if isinstance(self._rows, Mask) else self._rows
        )

    def plan(self, rows: Rows) -> Step:
        source, index = self.operands[0], self.index
        needs = [(source, source.rows_for(index, rows))]
        return Step(rows, needs, lambda block: block.gather(index.take(rows)))


Combine = Callable[[Tensor, Tensor, Selection], Tensor]
"""This is a scatter's reduction. It takes the selected targets' starting values, their edges'
messages and the selection."""


class Scatter(Node):
    """This node reduces each message into the row of `start` that its index entry names."""

    def __init__(
        self, name: str, start: Node, messages: Node, index: Index, combine: Combine
    ) -> None:
        """`name` may be "scatter_sum" only if `combine` adds the messages, since fusing relies on
        that."""
        sample = start.sample.new_empty(start.sample.shape)
        if torch.is_grad_enabled() and (
            start.sample.requires_grad or messages.sample.requires_grad
        ):
            sample.requires_grad_()
        super().__init__(sample, start.axis, start.size, (start, messages))
        self.name, self.index, self._combine, self.follows_scatter = name, index, combine, True

    def plan(self, rows: Rows) -> Step:
        selection = self.index.select(rows, self.size)
        targets, edges = selection.targets, selection.edges

        def run(start: RowBlock, messages: RowBlock) -> Tensor:
            return self._combine(start.take(targets), messages.take(edges), selection)

        return Step(targets, list(zip(self.operands, (targets, edges), strict=True)), run)


class Dropped(Node):
    """This node applies dropout. Its mask is a hash of each value's position, so a row is the same
    in every read."""

    name = "dropout"

    def __init__(self, source: Node, dropout: Dropout, slope: float = 1.0) -> None:
        """A `slope` other than 1 applies a ReLU first, which is leaky unless the slope is 0."""
        super().__init__(source.sample.clone(), 0, source.size, (source,))
        self.dropout, self.slope = dropout, slope

    def plan(self, rows: Rows) -> Step:
        def run(block: RowBlock) -> Tensor:
            x = operators.take(block, rows)
            return operators.activate(x, activation_of(rows, self.slope, self.dropout))

        return Step(rows, [(self.operands[0], rows)], run)


def activation_of(rows: Rows, slope: float, dropout: Dropout) -> Activation:
    """Returns the activation for a block of `rows`, which gives each row the dropout mask that it
    has in the whole tensor."""
    if dropout.seed is None or rows.is_prefix:
        return Activation(slope, dropout)
    return Activation(slope, dropout, rows.ids(dropout.seed.device))


class TrimmedBatchNorm(Node):
    """This node applies batch norm in training, with the statistics of the rows that are read
    first."""

    def __init__(
        self,
        sample: Tensor,
        operands: Sequence[Node],
        running: tuple[Tensor | None, Tensor | None],
        momentum: float,
        eps: float,
    ) -> None:
        """The operands are the input, and then the weight and the bias if it has them."""
        super().__init__(sample, 0, operands[0].size, operands)
        self._running, self._momentum, self._eps = running, momentum, eps
        self._seen: Rows | None = None

    def plan(self, rows: Rows) -> Step:
        seen = self._seen
        if seen is None and rows.count < 2:  # One row has no variance.
            rows = rows | Rows.first(2)
        x, *affine = self.operands
        needs = [(x, rows if seen is None else rows | seen)]
        needs += [(parameter, parameter.all_rows) for parameter in affine]

        def run(block: RowBlock, *constants: RowBlock) -> Tensor:
            values, weights = block.take(rows), [constant.values for constant in constants]
            if seen is not None:
                return self._normalise_like(block.take(seen), values, weights)
            self._seen = rows
            options = {"training": True, "momentum": self._momentum, "eps": self._eps}
            return F.batch_norm(values, *self._running, *weights, **options)  # type: ignore[arg-type]

        return Step(rows, needs, run)

    def _normalise_like(self, seen: Tensor, x: Tensor, weights: list[Tensor]) -> Tensor:
        others = [0, *range(2, x.dim())]
        variance, mean = torch.var_mean(seen.float(), others, correction=0, keepdim=True)
        out = (x - mean) * (variance + self._eps).rsqrt()
        if weights:
            out = out * weights[0].view(mean.shape)
        if len(weights) > 1:
            out = out + weights[1].view(mean.shape)
        return out.to(x.dtype)
