"""These kernels sample neighbours uniformly, with the same results as `csrc/sample/sampler.cpp`.

Every buffer has the size of the worst case, and the true sizes stay on the device, in slots of one
tensor `counts`. Each slot is written by one launch per batch, and only later launches read it.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from salient.kernels import ARE_INTERPRETED, tile_for

UNSEEN = 2**31 - 1
RUN_LENGTH = 4 if ARE_INTERPRETED else 256
"""One lane draws this many consecutive numbers of a random stream."""
_LANES = 1 << 13 if ARE_INTERPRETED else 32


class KernelIndex(NamedTuple):
    """This is a `CscIndex` as the kernels take it. The tensors point to their first elements, and
    strides count elements."""

    offsets: Tensor
    sources: Tensor
    source_stride: int
    edge_ids: Tensor | None
    edge_id_stride: int


class SampledNodes(NamedTuple):
    ids: Tensor
    row_of: Tensor
    """This has an int32 for every node of the type: its first row in the batch, or `UNSEEN`."""


class SampledEdges(NamedTuple):
    rows: Tensor
    """This int32 `[2, capacity]` holds the batch's rows of each edge's source and target."""
    ids: Tensor
    source_ids: Tensor | None
    """This holds each edge's source as a node of the graph, if the last hop's sources get no
    rows."""


class Scratch(NamedTuple):
    """This holds the temporary buffers of an expansion."""

    ends: Tensor
    """This has an int64 for each node of a frontier."""
    found: Tensor
    """This has an int64 for each edge of an expansion. `claims` and `ranks` each have an int32."""
    claims: Tensor
    ranks: Tensor


class Expansion(NamedTuple):
    """An expansion samples one hop along one edge type."""

    fanout: int
    most_targets: int
    most_edges: int
    first_draw: int
    is_cut: bool
    """If this is true, the sources get no rows in the batch."""
    # The rest are slots of `counts`. An `_after` is written, and the others are read.
    frontier_begin: int
    frontier_end: int
    nodes_before: int
    nodes_after: int
    edges_before: int
    edges_after: int
    self_loops: int
    """The edges whose ends get equal rows are added to this slot, which starts as zero."""


def draw(states: Tensor, draws: Tensor) -> None:
    """Fills `draws` with a run of numbers from each of the generator's states, of four words."""
    lanes = len(states) // 4
    block = min(_LANES, tile_for(lanes))
    _draw[triton.cdiv(lanes, block),](states, draws, lanes, RUN_LENGTH, block, num_warps=1)


def enter_seeds(seeds: Tensor, nodes: SampledNodes, counts: Tensor, slot: int) -> None:
    """Gives the seeds the batch's first rows. `counts[slot]` is their number."""
    block = tile_for(len(seeds))
    _enter_seeds[triton.cdiv(len(seeds), block),](seeds, *nodes, counts, slot, block)


def expand(
    step: Expansion,
    index: KernelIndex,
    targets: SampledNodes,
    sources: SampledNodes,
    edges: SampledEdges,
    draws: Tensor,
    counts: Tensor,
    scratch: Scratch,
    replace: bool,
) -> None:
    """Picks edges into the frontier, and gives their new sources rows in order of appearance."""
    ends, ranks = scratch.ends[: step.most_targets], scratch.ranks[: step.most_edges]
    frontier = targets.ids, counts, step.frontier_begin, step.frontier_end
    sizes = step.most_targets, step.fanout, replace

    block = tile_for(step.most_targets)
    _count_edges[triton.cdiv(step.most_targets, block),](
        index.offsets, *frontier, ends, *sizes, block
    )
    ends.cumsum_(0)

    width = triton.next_power_of_2(step.fanout)
    block = max(tile_for(step.most_targets * width) // width, 1)
    _pick_edges[triton.cdiv(step.most_targets, block),](
        *index, *frontier, ends, draws, step.first_draw,
        edges.rows[1], edges.ids, edges.source_ids, step.edges_before, step.edges_after,
        scratch.found, None if step.is_cut else sources.row_of, step.nodes_before,
        *sizes, block, width,
    )  # fmt: skip
    if step.is_cut:
        return

    block = tile_for(step.most_edges)
    grid = (triton.cdiv(step.most_edges, block),)
    picked = scratch.found, scratch.claims, ranks, sources.row_of, step.most_edges
    slots = counts, step.edges_before, step.edges_after, step.nodes_before
    _read_claims[grid](*picked, *slots, block)
    ranks.cumsum_(0)
    written = step.nodes_after, step.self_loops, sources.ids, edges.rows[0], edges.rows[1]
    _assign_rows[grid](*picked, *slots, *written, block)


def forget(nodes: SampledNodes, counts: Tensor, slot: int) -> None:
    """Resets the batch's entries of `row_of` to `UNSEEN`, as the next batch needs them."""
    block = tile_for(len(nodes.ids))
    _forget[triton.cdiv(len(nodes.ids), block),](*nodes, counts, slot, UNSEEN, block)


# Triton would otherwise compile again for each integer that is 1, or a multiple of 16.
_UNSPECIALISED = (
    *("lanes", "slot", "most_targets", "most_edges", "fanout", "first_draw"),
    *("frontier_begin", "frontier_end", "nodes_before", "nodes_after"),
    *("edges_before", "edges_after", "self_loops", "source_stride", "edge_id_stride"),
)
_kernel = triton.jit(do_not_specialize=_UNSPECIALISED)


@_kernel
def _draw(
    states: tl.tensor, draws: tl.tensor, lanes: int, LENGTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Runs xoshiro256++, as `csrc/random.h` does."""
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_lane = lane < lanes
    s0 = tl.load(states + lane * 4, is_lane).to(tl.uint64, bitcast=True)
    s1 = tl.load(states + lane * 4 + 1, is_lane).to(tl.uint64, bitcast=True)
    s2 = tl.load(states + lane * 4 + 2, is_lane).to(tl.uint64, bitcast=True)
    s3 = tl.load(states + lane * 4 + 3, is_lane).to(tl.uint64, bitcast=True)
    out, step = draws + lane * LENGTH, 0
    while step < LENGTH:
        total = s0 + s3
        tl.store(
            out + step, (((total << 23) | (total >> 41)) + s0).to(tl.int64, bitcast=True), is_lane
        )
        shifted = s1 << 17
        s2 ^= s0
        s3 ^= s1
        s1 ^= s2
        s0 ^= s3
        s2 ^= shifted
        s3 = (s3 << 45) | (s3 >> 19)
        step += 1


@_kernel
def _enter_seeds(
    seeds: tl.tensor,
    ids: tl.tensor,
    row_of: tl.tensor,
    counts: tl.tensor,
    slot: int,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_seed = row < tl.load(counts + slot)
    node = tl.load(seeds + row, is_seed, 0)
    tl.store(ids + row, node, is_seed)
    tl.atomic_min(row_of + node, row, is_seed, sem="relaxed")


@_kernel
def _count_edges(
    offsets: tl.tensor,
    ids: tl.tensor,
    counts: tl.tensor,
    frontier_begin: int,
    frontier_end: int,
    ends: tl.tensor,
    most_targets: int,
    fanout: tl.tensor,
    REPLACE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Packs each target's numbers of edges and of draws, so that one prefix sum places both."""
    target = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = target + tl.load(counts + frontier_begin)
    is_target = row < tl.load(counts + frontier_end)
    node = tl.load(ids + row, is_target, 0)
    degree = tl.load(offsets + node + 1, is_target, 0) - tl.load(offsets + node, is_target, 0)
    is_drawn = degree > (0 if REPLACE else fanout)
    packed = tl.where(is_drawn, (fanout.to(tl.int64) << 32) + fanout, degree)
    tl.store(ends + target, packed, target < most_targets)


@_kernel
def _pick_edges(
    offsets: tl.tensor,
    sources: tl.tensor,
    source_stride: int,
    edge_ids: tl.tensor,
    edge_id_stride: int,
    ids: tl.tensor,
    counts: tl.tensor,
    frontier_begin: int,
    frontier_end: int,
    ends: tl.tensor,
    draws: tl.tensor,
    first_draw: int,
    out_targets: tl.tensor,
    out_ids: tl.tensor,
    out_source_ids: tl.tensor,
    edges_before: int,
    edges_after: int,
    found: tl.tensor,
    row_of: tl.tensor,
    nodes_before: int,
    most_targets: int,
    fanout: int,
    REPLACE: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Picks each target's edges. A tile has a row per target and a column per pick."""
    known_edges = tl.load(counts + edges_before)
    begin, end = tl.load(counts + frontier_begin), tl.load(counts + frontier_end)
    if tl.program_id(0) == 0:
        tl.store(
            counts + edges_after, known_edges + (tl.load(ends + most_targets - 1) & 0x7FFFFFFF)
        )
    if begin + tl.program_id(0) * BLOCK < end:
        target = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
        pick = tl.arange(0, WIDTH)[None, :]
        row = begin + target
        is_target = row < end
        node = tl.load(ids + row, is_target, 0)
        first = tl.load(offsets + node, is_target, 0)
        degree = tl.load(offsets + node + 1, is_target, 0) - first
        before = tl.load(ends + target - 1, is_target & (target > 0), 0)
        is_drawn = degree > (0 if REPLACE else fanout)
        is_edge = pick < tl.where(is_drawn, fanout, degree)

        bits = tl.load(draws + first_draw + (before >> 32) + pick, is_drawn & is_edge, 0)
        if REPLACE:
            chosen = _scale_to(bits, degree)
        else:
            # Floyd's algorithm: a draw that an earlier pick has taken becomes its own top.
            top = degree - fanout + pick
            drawn = _scale_to(bits, top + 1)
            chosen, earlier = drawn, 0
            while earlier < fanout - 1:
                taken = tl.sum(tl.where(pick == earlier, chosen, 0), 1, keep_dims=True)
                chosen = tl.where((pick > earlier) & (drawn == taken), top, chosen)
                earlier += 1
        position = first + tl.where(is_drawn, chosen, pick)

        edge = (before & 0x7FFFFFFF) + pick
        source = tl.load(sources + position * source_stride, is_edge, 0).to(tl.int64)
        if edge_ids is not None:
            position = tl.load(edge_ids + position * edge_id_stride, is_edge, 0).to(tl.int64)
        tl.store(out_ids + known_edges + edge, position, is_edge)
        tl.store(out_targets + known_edges + edge, row.to(tl.int32), is_edge)
        if out_source_ids is not None:
            tl.store(out_source_ids + known_edges + edge, source, is_edge)
        if row_of is not None:
            tl.store(found + edge, source, is_edge)
            # A node's row, if it has one, is below every claim. Otherwise its first edge wins.
            claim = tl.load(counts + nodes_before) + edge
            tl.atomic_min(row_of + source, claim.to(tl.int32), is_edge, sem="relaxed")


@triton.jit
def _scale_to(bits: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """Returns the high half of the unsigned product of `bits` and `bound`, which is below `bound`.
    It avoids `umulhi`, which is slow in the interpreter."""
    bits, bound = bits.to(tl.uint64, bitcast=True), bound.to(tl.uint64, bitcast=True)
    bits_high, bits_low = bits >> 32, bits << 32 >> 32
    bound_high, bound_low = bound >> 32, bound << 32 >> 32
    middle = bits_high * bound_low + (bits_low * bound_low >> 32)
    carry = bits_low * bound_high + (middle << 32 >> 32)
    return (bits_high * bound_high + (middle >> 32) + (carry >> 32)).to(tl.int64, bitcast=True)


@_kernel
def _read_claims(
    found: tl.tensor,
    claims: tl.tensor,
    ranks: tl.tensor,
    row_of: tl.tensor,
    most_edges: int,
    counts: tl.tensor,
    edges_before: int,
    edges_after: int,
    nodes_before: int,
    BLOCK: tl.constexpr,
) -> None:
    """Notes each source's winning claim, and marks the winners for a prefix sum to rank."""
    edge = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_edge = edge < tl.load(counts + edges_after) - tl.load(counts + edges_before)
    claim = tl.load(row_of + tl.load(found + edge, is_edge, 0), is_edge, -1)
    tl.store(claims + edge, claim, is_edge)
    has_won = claim == tl.load(counts + nodes_before) + edge
    tl.store(ranks + edge, has_won.to(tl.int32), edge < most_edges)


@_kernel
def _assign_rows(
    found: tl.tensor,
    claims: tl.tensor,
    ranks: tl.tensor,
    row_of: tl.tensor,
    most_edges: int,
    counts: tl.tensor,
    edges_before: int,
    edges_after: int,
    nodes_before: int,
    nodes_after: int,
    self_loops: int,
    ids: tl.tensor,
    out_sources: tl.tensor,
    targets: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    known_nodes, known_edges = tl.load(counts + nodes_before), tl.load(counts + edges_before)
    if tl.program_id(0) == 0:
        tl.store(counts + nodes_after, known_nodes + tl.load(ranks + most_edges - 1))
    edge = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_edge = edge < tl.load(counts + edges_after) - known_edges
    claim = tl.load(claims + edge, is_edge, -1)
    winner = claim - known_nodes
    rank = tl.load(ranks + winner, winner >= 0, 0)
    row = tl.where(winner >= 0, known_nodes + rank - 1, claim).to(tl.int32)
    tl.store(out_sources + known_edges + edge, row, is_edge)
    loops = tl.sum(
        (is_edge & (row == tl.load(targets + known_edges + edge, is_edge, -1))).to(tl.int64)
    )
    tl.atomic_add(counts + self_loops, loops, loops > 0, sem="relaxed")
    has_won = winner == edge
    node = tl.load(found + edge, has_won, 0)
    tl.store(ids + row, node, has_won)
    tl.store(row_of + node, row, has_won)


@_kernel
def _forget(
    ids: tl.tensor,
    row_of: tl.tensor,
    counts: tl.tensor,
    slot: int,
    UNSEEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_node = row < tl.load(counts + slot)
    tl.store(row_of + tl.load(ids + row, is_node, 0), UNSEEN, is_node)
