"""This module computes a deferred graph for all nodes in bounded memory, one table of rows after
another.

A tensor whose rows are gathered along edges gets a table, and so a pass, of its own. Everything
else, and above all whatever has a row for each edge, exists for one batch of nodes at a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.features.stored import StoredFeatures, take_together
from salient.inference.job import Job
from salient.lazy.evaluation import EvaluationPlan, apart_from_the_caller
from salient.lazy.fused_nodes import Aggregation
from salient.lazy.fusing import fuse
from salient.lazy.indexes import Index
from salient.lazy.nodes import Gather, Node, Scatter, Step
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.snapshot import InputSnapshot, shares_memory
from salient.lazy.trace import Trace

# No tensor of a batch is larger than this many bytes for each node of batch_size.
_BYTES_PER_NODE = 32 << 10


class NodeTable(Node):
    """This node's rows may lie on the host or on disk. The device gets only those that are
    needed."""

    def __init__(self, values: Tensor, device: torch.device, order: Array | None = None) -> None:
        """Row `i` of the node is row `order[i]` of `values`, or row `i` without an `order`."""
        sample = torch.empty((0, *values.shape[1:]), dtype=values.dtype, device=device)
        super().__init__(sample, 0, len(values), ())
        self.values, self._order = values, order
        if order is None and not isinstance(values, StoredFeatures) and values.device == device:
            self.keep(self.all_rows, InputSnapshot(values.detach(), copies_small=False))

    def plan(self, rows: Rows) -> Step:
        def run() -> Tensor:
            if self._order is None and not isinstance(self.values, StoredFeatures):
                return RowBlock.whole(self.values.detach()).take(rows).to(self.sample.device)
            ids = rows.ids(torch.device("cpu")).numpy()
            ids = ids if self._order is None else self._order[ids].astype(np.int64)
            return take_together(self.values, ids).detach().to(self.sample.device)

        return Step(rows, (), run)


class LayerwiseTrace(Trace):
    """This trace computes whole tensors in passes over batches of rows. All ranks must make the
    same calls. They divide each pass among them, and all get its table."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job, self._passes = job, 0
        self._budget = job.batch_size * _BYTES_PER_NODE
        self._inputs: list[Tensor] = []

    def input(self, table: NodeTable) -> NodeTable:
        """Notes that the table holds the user's data, which the model must not write to."""
        if not isinstance(table.values, StoredFeatures):
            self._inputs.append(table.values)
        return table

    def compute_whole(self, nodes: Sequence[Node], cause: str | None) -> list[Tensor]:
        results = []
        with apart_from_the_caller(), torch.no_grad():
            for node in nodes:
                is_small = not (node.follows_scatter or node.follows_gather) and (
                    _bytes_of(node, node.size) <= self._budget
                )
                if is_small or node.is_computed or node.axis != 0 or node.size == 0:
                    self._tabulate_below(node)
                    values = EvaluationPlan([(node, node.all_rows)], keeps=False).run()[0]
                else:
                    values = self._compute(node, None, stays=True).to(node.sample.device)
                # The model may write to it, which must not reach the user's graph.
                is_input = any(shares_memory(values, given) for given in self._inputs)
                results.append(values.clone() if is_input else values)
        return results

    def result(self, node: Node, rows: Array) -> Tensor:
        """Returns the node's `rows`, which must be distinct and ascending, on the host."""
        with apart_from_the_caller():
            return self._compute(node, None if len(rows) == node.size else rows, stays=False)

    def _compute(self, node: Node, rows: Array | None, *, stays: bool) -> Tensor:
        tables = self._tabulate_below(node)
        values = self._sweep(node, rows, stays=stays)
        for table in tables:
            _release(table)
        return values

    def _tabulate_below(self, root: Node) -> list[Node]:
        """Makes the tables that the root's own pass reads, and returns them."""
        readers = _assign_passes(root)
        for node in sorted(readers, key=lambda node: node.depth):
            values = self._sweep(node, None, stays=True)
            node.fused = table = NodeTable(values, node.sample.device)
            if table.is_computed:
                node.keep(node.all_rows, InputSnapshot(values, copies_small=False))
            for earlier, waiting in readers.items():
                if node in waiting:
                    waiting.remove(node)
                    if not waiting:
                        _release(earlier)
        return [node for node, waiting in readers.items() if waiting]

    def _sweep(self, node: Node, rows: Array | None, *, stays: bool) -> Tensor:
        self._passes += 1
        bounds = self._job.rank_bounds(node.size if rows is None else len(rows))
        batches = self._batches(node, rows, self._job.rank_slice(bounds))
        return self._job.fill(f"Pass {self._passes}", batches, bounds, stays=stays)

    def _batches(self, node: Node, rows: Array | None, rank_rows: slice) -> Iterator[Tensor]:
        """Yields this rank's rows in batches. Each is as large as the memory budget allows, judging
        by the batch before it."""
        start, count = rank_rows.start, self._job.batch_size
        while start < rank_rows.stop:
            count = min(count, rank_rows.stop - start)
            wanted = Rows.between(start, start + count)
            if rows is not None:
                wanted = Rows.of_ascending(torch.tensor(rows[start : start + count], device="cpu"))
            plan = EvaluationPlan([(node, wanted)], keeps=False)
            largest = max((_bytes_in(fused, step) for _, fused, step in plan.steps), default=1)
            if largest <= self._budget or count == 1:
                yield plan.run()[0]
                start += count
            count = max(1, min(2 * count, count * self._budget * 3 // (4 * max(largest, 1))))


def _assign_passes(root: Node) -> dict[Node, set[Node]]:
    """Returns the nodes below the root that get a table, each with the nodes whose passes read it.

    It also settles how each node is fused, by what that costs for the whole graph.
    """
    passes: defaultdict[Node, set[Node]] = defaultdict(set, {root: {root}})
    # For each node, the indexes of the scatters whose messages it helps to compute.
    scatters: defaultdict[Node, set[Index | None]] = defaultdict(set, {root: {None}})
    gathered: set[Node] = set()
    readers: dict[Node, set[Node]] = {}
    waiting = {root}
    while waiting:
        waiting.remove(node := max(waiting, key=lambda node: node.depth))
        if node.is_computed or isinstance(node.fused, NodeTable) or node.is_constant:
            continue
        has_node_rows, is_reused = scatters[node] == {None}, len(passes[node]) > 1 or node.is_held
        is_wanted = node in gathered or (has_node_rows and is_reused and node.follows_scatter)
        is_in_memory = isinstance(node, NodeTable) and not isinstance(node.values, StoredFeatures)
        if is_wanted and node is not root and node.axis == 0 and node.size > 0 and not is_in_memory:
            readers[node], passes[node], scatters[node] = passes[node], {node}, {None}
        node.fused = fused = fuse(node, node.all_rows)
        for operand, within, is_gathered in _operands_of(fused, scatters[node]):
            passes[operand] |= passes[node]
            scatters[operand] |= within
            waiting.add(operand)
            if is_gathered:
                gathered.add(operand)
    return readers


def _operands_of(node: Node, within: set[Any]) -> Iterator[tuple[Node, set[Any], bool]]:
    """Yields each operand, the indexes of the scatters that it serves, and whether its rows are
    gathered from neighbours."""
    if isinstance(node, Aggregation):
        yield node.messages.x, {None}, True
        if node.messages.weights is not None:
            yield node.messages.weights, {node.messages.targets}, False
    elif isinstance(node, Scatter):
        yield node.operands[0], within, False
        yield node.operands[1], {node.index}, False
    elif isinstance(node, Gather) and node.mask is None:
        yield node.operands[0], {None}, within != {node.index}
    else:
        for operand in node.operands:
            yield operand, within, False


def _release(node: Node) -> None:
    if not node.is_held:
        node.forget()
        node.fused = None


def _bytes_in(node: Node, step: Step) -> int:
    """Returns the bytes of the step's result or, for a fused sum, of its edges' ids if those are
    more."""
    size = _bytes_of(node, step.rows.count)
    if isinstance(node, Aggregation):
        return max(size, 16 * node.messages.targets.select(step.rows, node.size).edges.count)
    return size


def _bytes_of(node: Node, count: int) -> int:
    return math.prod(node.shape_with(count)) * node.sample.element_size()
