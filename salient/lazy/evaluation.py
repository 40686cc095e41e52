"""Computing rows of a deferred graph: the demand goes back from the reader, and the values forth."""

import contextlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from salient.lazy.fusing import fuse
from salient.lazy.nodes import Node, Step
from salient.lazy.rows import Block, Rows
from salient.lazy.snapshot import Snapshot

# Picking rows out costs more than computing the few that would be left.
_FRACTION_WORTH_PICKING = 0.8
# A tensor whose rows are read piece by piece is computed whole after so many pieces.
_MOST_UNCOVERED_READS = 4


def evaluate(
    reads: Sequence[tuple[Node, Rows]], cause: str | None = None, *, keeps: bool = True
) -> list[Tensor]:
    """The rows of each node. Every node is computed once, for all that the reads need of it.

    Args:
        reads: The nodes, each with the rows that are wanted.
        cause: What `explain` blames, if a layer has to compute all its rows.
        keeps: Whether results that the program may ask for again are kept on their nodes.
    """
    with apart_from_the_caller(), reads[0][0].modes.applied():
        blocks, steps = _plan(reads, keeps)
        readers = Counter(node for _, _, step in steps for node, _ in step.needs)
        readers.update(node for node, _ in reads)
        modes = reads[0][0].modes
        while steps:
            node, fused, step = steps.pop()
            given = [blocks[operand] for operand, _ in step.needs]
            for operand, _ in step.needs:
                readers[operand] -= 1
                if readers[operand] == 0:
                    del blocks[operand]
            values = step.run(*given) if fused.modes == modes else run_step(fused, step, given)
            del given
            blocks[node] = Block(step.rows, values, node.axis)
            _report(fused, step, cause)
            if keeps:
                _keep(node, fused, blocks[node])
        with torch.enable_grad():
            return [blocks[node].take(rows) for node, rows in reads]


def run_step(node: Node, step: Step, blocks: Sequence[Block]) -> Tensor:
    with node.modes.applied():
        return step.run(*blocks)


@contextlib.contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """Deferred work belongs to the call that deferred it, and not to whoever reads its result."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if are_saved_tensors_hooked():
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _unchanged))
        yield


def are_saved_tensors_hooked() -> bool:
    """They are within `checkpoint`, whose two passes must save the same tensors."""
    hooks = torch._C._autograd
    if not hooks._saved_tensors_hooks_is_enabled():
        return False
    try:  # torch 2.7 has no direct way to ask.
        hooks._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        hooks._saved_tensors_hooks_enable()
    return False


def _plan(
    reads: Sequence[tuple[Node, Rows]], keeps: bool
) -> tuple[dict[Node, Block], list[tuple[Node, Node, Step]]]:
    """The blocks that exist already, and the steps for the others, with the last to run first."""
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
    blocks, steps = {}, []
    while waiting:  # The deepest goes first, since all its readers have then been heard.
        node = heapq.heappop(waiting)[2]
        rows, kept = demands[node], node.kept_block()
        if kept is not None and kept.rows.covers(rows):
            blocks[node] = kept
            continue
        if keeps and _is_better_whole(node, rows, kept):
            rows = node.all_rows
        fused = fuse(node, rows)
        steps.append((node, fused, step := fused.plan(rows)))
        for need in step.needs:
            demand(*need)
    return blocks, steps


def _is_better_whole(node: Node, rows: Rows, kept: Block | None) -> bool:
    if kept is None:
        return rows.spans is None and rows.count > _FRACTION_WORTH_PICKING * node.size
    node.uncovered_reads += 1
    is_much = 2 * (kept.rows.count + rows.count) > node.size
    return is_much or node.uncovered_reads >= _MOST_UNCOVERED_READS


def _keep(node: Node, fused: Node, block: Block) -> None:
    is_whole = block.rows.count == node.size
    node.was_cut |= not is_whole
    if node.is_held or (is_whole and fused.is_layer_result):
        node.keep(block.rows, Snapshot(block.values, copies_small=False))


def _report(node: Node, step: Step, cause: str | None) -> None:
    if (layer := node.layer) is None:
        return
    layer.fused += [part for part in step.fused if part not in layer.fused]
    if node.is_layer_result:
        layer.computed_rows = min(layer.computed_rows + step.rows.count, layer.total_rows)
        if step.rows.count == node.size and layer.whole_because is None:
            layer.whole_because = cause


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor
