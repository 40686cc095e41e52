"""Every way of making batches, for tests that ask the same of each."""

import contextlib
import functools
import io

import torch
from torch_geometric.utils import coalesce

import salient
from salient import LinkNeighborLoader, NeighborLoader
from tests.convert.support import run
from tests.support import WRITES, random_hetero

ENCODINGS = {
    "int8": ["--dtype", "int8"],
    "zstd": ["--compress", "zstd"],
    "both": ["--dtype", "int8", "--compress", "zstd"],
    "reordered": ["--dtype", "int8", "--reorder"],
}


def nodes(data, folder, **options):
    return NeighborLoader(data, **{"num_neighbors": [4, 3]} | options)


def links(data, folder, **options):
    seeds = data.edge_index[:, : data.num_nodes]
    return LinkNeighborLoader(data, [3, 2], seeds, **options)


def hetero_nodes(data, folder, **options):
    return NeighborLoader(random_hetero(), [3, 2], "paper", time_attr="node_time", **options)


def hetero_uniform(data, folder, **options):
    return NeighborLoader(random_hetero(), [3, 0, 2], "paper", **options)


def hetero_links(data, folder, **options):
    options = {"neg_sampling": "triplet"} | options
    return LinkNeighborLoader(random_hetero(), [3, 2], WRITES, **options)


def timed_links(data, folder, **options):
    times = data.edge_time[: data.num_nodes]
    return links(data, folder, time_attr="edge_time", edge_label_time=times, **options)


def matrix(data, folder, **options):
    size = data.num_nodes, data.num_nodes
    ones = torch.ones(data.num_edges)
    adj_t = torch.sparse_coo_tensor(data.edge_index.flip(0), ones, size, check_invariants=True)
    return nodes(type(data)(x=data.x, adj_t=adj_t.coalesce()), folder, **options)


def sorted_edges(data, folder, **options):
    """Distinct and in order, as after a conversion, which LABOR has a vector path for."""
    edges = coalesce(data.edge_index, sort_by_row=False)
    return nodes(type(data)(x=data.x, edge_index=edges), folder, **options)


def stored(data, folder, encoding="plain", host_cache=None, **options):
    if not (folder / "plain").exists():
        salient.save(data, folder / "plain")
    if not (folder / encoding).exists():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run("convert", folder / "plain", folder / encoding, *ENCODINGS[encoding])
    return nodes(salient.load(folder / encoding, host_cache=host_cache), folder, **options)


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
    "plain_links": links,
    "binary_links": mode(links, neg_sampling=("binary", 1.5), replace=True),
    "disjoint_links": mode(links, neg_sampling=("triplet", 2), disjoint=True),
    "timed_links": mode(timed_links, neg_sampling="binary", strict_time=True),
    "hetero_nodes": hetero_nodes,
    "hetero_uniform": hetero_uniform,
    "hetero_links": hetero_links,
    "hetero_binary_links": mode(hetero_links, neg_sampling="binary"),
    "matrix": matrix,
    "labor": mode(nodes, sampling="labor"),
    "labor_sorted": mode(sorted_edges, sampling="labor", num_neighbors=[1, 2]),
    "labor_weighted": mode(nodes, sampling="labor", weight_attr="edge_weight"),
    "labor_links": mode(links, sampling="labor", exclude_seed_edges=True),
    "weighted_replace": mode(nodes, weight_attr="edge_weight", replace=True),
    "aggregated": mode(nodes, aggregate="mean"),
    "aggregated_on_disk": mode(stored, encoding="int8", host_cache="2KB", aggregate="sum"),
    "sharded": mode(nodes, shard=(1, 3)),
    "blocks": mode(nodes, shuffle_block=16),
    "stored": stored,
    "int8": mode(stored, encoding="int8"),
    "zstd": mode(stored, encoding="zstd"),
    "on_disk": mode(stored, host_cache="10KB"),
    "two_caches": mode(stored, encoding="both", host_cache="2KB", device="cpu", feature_cache=0.1),
    "reordered": mode(stored, encoding="reordered"),
    "reordered_on_disk": mode(stored, encoding="reordered", host_cache="0B"),
}
"""Each makes a loader from a `random_graph`, a folder for stores, and more of its arguments."""


def layers(data, folder, **options):
    def as_data(count, n_id, adjs):
        edges = torch.cat([adj.edge_index for adj in adjs], 1)
        return type(data)(edge_index=edges, n_id=n_id, batch_size=count, num_nodes=len(n_id))

    options = {"batch_size": 16, "transform": as_data, "num_nodes": data.num_nodes} | options
    return salient.loader.NeighborSampler(data.edge_index, [4, 3], **options)


def saint(kind, data, folder, batch_size=12, **options):
    return kind(data, batch_size, num_steps=6, **options)


def clusters(data, folder, **options):
    class InTurn(salient.loader.ClusterData):
        def _metis(self, edge_index, num_nodes):
            return torch.arange(num_nodes) % self.num_parts

    parts = InTurn(data, data.num_nodes // 2, log=False)
    parts.__class__ = salient.loader.ClusterData
    return salient.loader.ClusterLoader(parts, **{"batch_size": 8, "shuffle": True} | options)


def shadow(data, folder, **options):
    return salient.loader.ShaDowKHopSampler(data, 2, 3, **{"batch_size": 16} | options)


def hgt(data, folder, **options):
    return salient.loader.HGTLoader(random_hetero(), [5, 4], "paper", **{"batch_size": 9} | options)


OTHER_LOADERS = {
    "layers": layers,
    "walks": mode(saint, salient.loader.GraphSAINTRandomWalkSampler, walk_length=2),
    "saint_nodes": mode(saint, salient.loader.GraphSAINTNodeSampler),
    "saint_edges": mode(saint, salient.loader.GraphSAINTEdgeSampler),
    "clusters": clusters,
    "shadow": shadow,
    "hgt": hgt,
}
"""These are made likewise, but take none of `NeighborLoader`'s own options."""
