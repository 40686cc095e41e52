"""Every way of making batches, for tests that ask the same of each."""

import functools

import torch

import salient
from salient import LinkNeighborLoader, NeighborLoader
from tests.support import WRITES, random_hetero


def nodes(data, folder, **options):
    return NeighborLoader(data, **{"num_neighbors": [4, 3]} | options)


def links(data, folder, **options):
    seeds = data.edge_index[:, : data.num_nodes]
    return LinkNeighborLoader(data, [3, 2], seeds, **options)


def hetero_nodes(data, folder, **options):
    return NeighborLoader(random_hetero(), [3, 2], "paper", time_attr="node_time", **options)


def hetero_links(data, folder, **options):
    return LinkNeighborLoader(random_hetero(), [3, 2], WRITES, neg_sampling="triplet", **options)


def matrix(data, folder, **options):
    size = data.num_nodes, data.num_nodes
    ones = torch.ones(data.num_edges)
    adj_t = torch.sparse_coo_tensor(data.edge_index.flip(0), ones, size, check_invariants=True)
    return nodes(type(data)(x=data.x, adj_t=adj_t.coalesce()), folder, **options)


def stored(data, folder, **options):
    if not (folder / "plain").exists():
        salient.save(data, folder / "plain")
    return nodes(salient.load(folder / "plain"), folder, **options)


mode = functools.partial
MODES = {
    "uniform": nodes,
    "replace": mode(nodes, replace=True),
    "whole": mode(nodes, num_neighbors=[-1]),
    "disjoint": mode(nodes, disjoint=True),
    "induced": mode(nodes, subgraph_type="induced"),
    "bidirectional": mode(nodes, subgraph_type="bidirectional"),
    "weighted": mode(nodes, weight_attr="edge_weight"),
    "window": mode(nodes, time_attr="node_time", time_window=9, weight_attr="edge_weight"),
    "newest": mode(nodes, time_attr="node_time", temporal_strategy="last"),
    "cached": mode(nodes, device="cpu", feature_cache=0.3),
    "links": mode(links, neg_sampling="binary", exclude_seed_edges=True, filter_negatives=True),
    "hetero_nodes": hetero_nodes,
    "hetero_links": hetero_links,
    "matrix": matrix,
    "stored": stored,
}
"""Each makes a loader from a `random_graph`, a folder for stores, and more of its arguments."""
