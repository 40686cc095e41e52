"""This module makes sampled edges bidirectional, and sorts them for a sparse matrix."""

import numpy as np
import torch

from salient import _native
from salient._arrays import Allocator, Array
from salient._checks import warn
from salient._limits import BYTES_PER_SAMPLED_EDGE, require_memory
from salient.graph.attributes import StoreKey
from salient.graph.minibatch import Subgraph
from salient.graph.topology import EdgeType, Topology, ends


def bidirectional_partners(topology: Topology) -> dict[EdgeType, EdgeType]:
    """Returns, for each edge type, the one whose reversed edges it gains."""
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
    sampled = dict(subgraph)
    firsts = {key: _first_rows(subgraph, key) for key, name in sampled if name == "n_id"}
    subgraph.update({key: None for key in sampled if key[1].startswith("num_sampled")})
    for edge_type, partner in partners.items():
        forward, reverse = (sampled[key, "edge_index"].numpy() for key in (edge_type, partner))
        rows = np.concatenate([forward, reverse[::-1]], axis=1)
        # Sampled edges come first, so they keep their ids; a new reverse borrows its original's.
        ids = np.tile(sampled[None, "e_id"].numpy(), 2) if edge_type is None else None
        source, target = ends(edge_type)
        for side, first in zip(rows, (firsts[source], firsts[target]), strict=True):
            if first is not None:
                side[:] = first[side]
        order = _native.order_links(rows[0], rows[1], len(subgraph[target, "n_id"]), True)
        targets = None
        if (first := firsts[target]) is not None:
            order, targets = _repeat_for_copies(order, rows[1, order], first)
        _replace_edges(subgraph, edge_type, rows, ids, order, allocate)
        if targets is not None:
            subgraph[edge_type, "edge_index"].numpy()[1] = targets


def _first_rows(subgraph: Subgraph, node_type: StoreKey) -> Array | None:
    """Returns, for each row, the first row of the same node, or None if no seed is repeated."""
    if (node_type, "batch") in subgraph:
        return None
    nodes = subgraph[node_type, "n_id"].numpy()
    seeds = nodes[: subgraph[node_type, "num_sampled_nodes"][0]]
    _, first, inverse = np.unique(seeds, return_index=True, return_inverse=True)
    if len(first) == len(seeds):
        return None
    return np.concatenate([first[inverse], np.arange(len(seeds), len(nodes))])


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
    rows, ids = subgraph[edge_type, "edge_index"].numpy(), subgraph.get((edge_type, "e_id"))
    minor, major = rows if by_target else rows[::-1]
    num_major = len(subgraph[ends(edge_type)[by_target], "n_id"])
    order = _native.order_links(minor, major, num_major, False)
    _replace_edges(subgraph, edge_type, rows, None if ids is None else ids.numpy(), order, allocate)


def _replace_edges(
    subgraph: Subgraph,
    edge_type: EdgeType,
    rows: Array,
    ids: Array | None,
    order: Array,
    allocate: Allocator,
) -> None:
    rows_key, ids_key = (edge_type, "edge_index"), (edge_type, "e_id")
    dtype = subgraph[rows_key].dtype
    subgraph[rows_key], out = allocate((2, len(order)), dtype)
    jobs = [(_native.StridedRows(rows, 1), order, out)]
    if ids is None:
        subgraph.pop(ids_key, None)
    else:
        subgraph[ids_key], out = allocate((len(order),), torch.int64)
        jobs.append((_native.StridedRows(ids, 0), order, out))
    _native.gather(jobs, 1)
