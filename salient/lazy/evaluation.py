"""This module computes rows of a deferred graph. It walks from the outputs to the inputs to find
the rows that each node must provide, and then computes those from the inputs on."""

import contextlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from salient.lazy.fusing import fuse
from salient.lazy.nodes import Node, Step
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.snapshot import InputSnapshot

# Picking rows out costs more than computing the few that would be left.
_FRACTION_WORTH_PICKING = 0.8
# A tensor whose rows are read piece by piece is computed whole after so many pieces.
_MOST_UNCOVERED_READS = 4


def evaluate(reads: Sequence[tuple[Node, Rows]], cause: str | None = None) -> list[Tensor]:
    """Returns the wanted rows of each node. If a layer has to compute all its rows, `explain`
    reports `cause` as the reason."""
    with apart_from_the_caller():
        return EvaluationPlan(reads, keeps=True).run(cause)


class EvaluationPlan:
    """A plan lists the steps that compute the wanted rows of some nodes. Each node gets one step,
    which covers the rows that all its readers need."""

    def __init__(self, reads: Sequence[tuple[Node, Rows]], *, keeps: bool) -> None:
        """Plans the reads. With `keeps`, results that may be read again stay on their nodes."""
        self._reads, self._keeps = reads, keeps
        self._blocks: dict[Node, RowBlock] = {}
        self.steps: list[tuple[Node, Node, Step]] = []
        """Each entry has a node, the fused node that computes it, and the step. The last entry runs
        first."""
        demands: dict[Node, Rows] = {}
        waiting: list[tuple[int, int, Node]] = []

        def demand(node: Node, rows: Rows) -> None:
            if node in demands:
                demands[node] |= rows
            else:
                demands[node] = rows
                heapq.heappush(waiting, (-node.depth, len(demands), node))

        for read in reads:
            demand(*read)
        while waiting:  # The deepest goes first, since all its readers' demands are known by then.
            node = heapq.heappop(waiting)[2]
            for need in self._add(node, demands[node]):
                demand(*need)

    def run(self, cause: str | None = None) -> list[Tensor]:
        blocks, modes = self._blocks, self._reads[0][0].modes
        readers = Counter(node for _, _, step in self.steps for node, _ in step.needs)
        readers.update(node for node, _ in self._reads)
        with modes.applied():
            while self.steps:
                node, fused, step = self.steps.pop()
                given = [blocks[operand] for operand, _ in step.needs]
                for operand, _ in step.needs:
                    readers[operand] -= 1
                    if readers[operand] == 0:
                        del blocks[operand]
                values = step.run(*given) if fused.modes == modes else run_step(fused, step, given)
                blocks[node] = RowBlock(step.rows, values, node.axis)
                del given, values
                _report(fused, step, cause)
                if self._keeps:
                    _keep(node, fused, blocks[node])
        with torch.enable_grad():
            return [blocks[node].take(rows) for node, rows in self._reads]

    def _add(self, node: Node, rows: Rows) -> Sequence[tuple[Node, Rows]]:
        """Plans a step for those rows unless the node has kept them, and returns the rows that the
        step needs of other nodes."""
        kept = node.kept_block()
        if kept is not None and kept.rows.covers(rows):
            self._blocks[node] = kept
            return ()
        if self._keeps and _is_better_whole(node, rows, kept):
            rows = node.all_rows
        fused = fuse(node, rows)
        step = fused.plan(rows)
        self.steps.append((node, fused, step))
        return step.needs


def run_step(node: Node, step: Step, blocks: Sequence[RowBlock]) -> Tensor:
    with node.modes.applied():
        return step.run(*blocks)


@contextlib.contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """Suspends the caller's `__torch_function__` handling, inference mode and saved-tensor hooks.
    Deferred work belongs to the call that deferred it, and not to whoever reads its result."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if are_saved_tensors_hooked():
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _unchanged))
        yield


def are_saved_tensors_hooked() -> bool:
    """Returns whether saved-tensor hooks are active, as they are within `checkpoint`, whose two
    passes must save the same tensors."""
    hooks: Any = torch._C._autograd
    if not hooks._saved_tensors_hooks_is_enabled():
        return False
    try:  # torch 2.7 has no direct way to ask.
        hooks._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        hooks._saved_tensors_hooks_enable()
    return False


def _is_better_whole(node: Node, rows: Rows, kept: RowBlock | None) -> bool:
    """Returns whether computing all of the node's rows is likely to be cheaper than `rows`."""
    if kept is None:
        return rows.spans is None and rows.count > _FRACTION_WORTH_PICKING * node.size
    node.uncovered_reads += 1
    is_much = 2 * (kept.rows.count + rows.count) > node.size
    return is_much or node.uncovered_reads >= _MOST_UNCOVERED_READS


def _keep(node: Node, fused: Node, block: RowBlock) -> None:
    is_whole = block.rows.count == node.size
    node.was_cut |= not is_whole
    if node.is_held or (is_whole and fused.is_layer_result):
        node.keep(block.rows, InputSnapshot(block.values, copies_small=False))


def _report(node: Node, step: Step, cause: str | None) -> None:
    if (layer := node.layer) is None:
        return
    layer.fused += [description for description in step.fused if description not in layer.fused]
    if node.is_layer_result:
        layer.computed_rows = min(layer.computed_rows + step.rows.count, layer.total_rows)
        if step.rows.count == node.size and layer.whole_because is None:
            layer.whole_because = cause


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor
