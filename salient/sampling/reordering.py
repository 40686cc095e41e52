"""Rearranging sampled edges: making them bidirectional, and sorting them for a sparse matrix."""

import numpy as np
import torch

from salient import _native
from salient._arrays import Allocator, Array, Output
from salient._checks import warn
from salient._limits import BYTES_PER_SAMPLED_EDGE, require_memory
from salient.graph.topology import EdgeType, Topology, ends
from salient.sampling.subgraph import SampledEdges, SampledNodes, Subgraph


def bidirectional_partners(topology: Topology) -> dict[EdgeType, EdgeType]:
    """For each edge type, the one whose reversed edges it gains."""
    partners: dict[EdgeType, EdgeType] = {}
    for edge_type in topology.indexes:
        source, target = ends(edge_type)
        opposites = topology.opposites(edge_type)
        if (named := topology.named_reverse(edge_type)) is not None:
            partners[edge_type] = named
        elif source == target:
            partners[edge_type] = edge_type
        elif len(opposites) == 1:
            partners[edge_type] = opposites[0]
        else:
            warn(
                f"subgraph_type='bidirectional' leaves {edge_type} as sampled, since no single "
                "edge type is its reverse."
            )
    return partners


def make_bidirectional(
    subgraph: Subgraph, partners: dict[EdgeType, EdgeType], allocate: Allocator
) -> None:
    sampled = subgraph.edges
    firsts = {key: _first_rows(each) for key, each in subgraph.nodes.items()}
    subgraph.nodes = {key: each._replace(hop_sizes=None) for key, each in subgraph.nodes.items()}
    subgraph.edges = {key: each._replace(hop_sizes=None) for key, each in sampled.items()}
    for edge_type, partner in partners.items():
        own = sampled[edge_type]
        rows = np.concatenate([own.rows.array, sampled[partner].rows.array[::-1]], axis=1)
        # Own edges come first, so they keep their ids; a new reverse borrows its original's.
        ids = np.tile(own.ids.array, 2) if edge_type is None and own.ids is not None else None
        source, target = ends(edge_type)
        for side, first in zip(rows, (firsts[source], firsts[target]), strict=True):
            if first is not None:
                side[:] = first[side]
        order = _native.order_links(rows[0], rows[1], len(subgraph.nodes[target].ids.array), True)
        targets = None
        if (first := firsts[target]) is not None:
            order, targets = _repeat_for_copies(order, rows[1, order], first)
        taken, taken_ids = _take(edge_type, rows, own.rows.tensor.dtype, ids, order, allocate)
        if targets is not None:
            taken.array[1] = targets
        subgraph.edges[edge_type] = SampledEdges(taken, taken_ids, None)


def _first_rows(nodes: SampledNodes) -> Array | None:
    """For each row, the first row of the same node. None unless a seed is repeated."""
    if nodes.trees is not None or not nodes.hop_sizes:
        return None
    seeds = nodes.ids.array[: nodes.hop_sizes[0]]
    _, first, inverse = np.unique(seeds, return_index=True, return_inverse=True)
    if len(first) == len(seeds):
        return None
    return np.concatenate([first[inverse], np.arange(len(seeds), len(nodes.ids.array))])


def _repeat_for_copies(order: Array, targets: Array, first: Array) -> tuple[Array, Array]:
    """Gives every copy of a seed the edges into its first row. `targets` ascend."""
    starts = np.searchsorted(targets, first, "left")
    counts = np.searchsorted(targets, first, "right") - starts
    require_memory(
        int(counts.sum()) * BYTES_PER_SAMPLED_EDGE,
        "Giving every copy of a repeated seed its bidirectional edges",
        "Lower batch_size, or repeat fewer seeds.",
    )
    shifts = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return order[np.arange(len(shifts)) + shifts], np.repeat(np.arange(len(first)), counts)


def sort_edges(
    subgraph: Subgraph, edge_type: EdgeType, by_target: bool, allocate: Allocator
) -> None:
    """Sorts by target and then source, which keeps the hops in order, or the other way round."""
    rows, ids, hop_sizes = subgraph.edges[edge_type]
    minor, major = rows.array if by_target else rows.array[::-1]
    num_major = len(subgraph.nodes[ends(edge_type)[by_target]].ids.array)
    order = _native.order_links(minor, major, num_major, False)
    id_array = None if ids is None else ids.array
    subgraph.edges[edge_type] = SampledEdges(
        *_take(edge_type, rows.array, rows.tensor.dtype, id_array, order, allocate), hop_sizes
    )


def _take(
    edge_type: EdgeType,
    rows: Array,
    dtype: torch.dtype,
    ids: Array | None,
    order: Array,
    allocate: Allocator,
) -> tuple[Output, Output | None]:
    taken_rows = allocate((edge_type, "reordered rows"), (2, len(order)), dtype)
    jobs = [(_native.RowSource(rows, 1), order, taken_rows.array)]
    taken_ids = None
    if ids is not None:
        taken_ids = allocate((edge_type, "reordered ids"), (len(order),), torch.int64)
        jobs.append((_native.RowSource(ids, 0), order, taken_ids.array))
    _native.gather(jobs, 1)
    return taken_rows, taken_ids
