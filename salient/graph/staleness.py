"""This module notices when a user's attributes no longer fit the graph that a loader indexed."""

from typing import Any

from torch import Tensor

from salient._checks import warn
from salient.graph.attributes import extent, row_counts, stated_num_nodes, stores_of
from salient.graph.source import Source
from salient.graph.topology import Topology, store_label


def check_sizes(source: Source, topology: Topology) -> None:
    """Warns or raises if the numbers of nodes or edges have changed since the graph was indexed.

    As in PyG, a loader keeps sampling the graph that it was made with.
    """
    if source.is_remote:
        return
    for key, store in stores_of(source.attributes).items():
        counts, label = row_counts(topology, key), store_label(key)
        if "node" in counts:
            _check_nodes(source.attributes, store, label, counts["node"])
        if "edge" in counts and "adj_t" not in store and "adj" not in store:
            _check_edges(source.attributes, store, label, counts["edge"], counts.get("node"))


def _check_nodes(data: Any, store: Any, label: str, indexed: int) -> None:
    stated = stated_num_nodes(data, store)
    if stated is not None and stated < indexed:
        raise ValueError(
            f"{label} has {stated} nodes by its num_nodes or x, but the sampler's graph has "
            f"{indexed}. Restore them, or make a new loader."
        )
    rows = extent(data, store, "x", store.get("x"))
    if rows is not None and rows[1] not in (stated, indexed):
        warn(f"{label}.x has {rows[1]} rows for {stated} nodes, so every batch gets all of it.")


def _check_edges(data: Any, store: Any, label: str, indexed: int, num_nodes: int | None) -> None:
    edge_index = store.get("edge_index")
    if not isinstance(edge_index, Tensor) or (current := edge_index.size(-1)) == indexed:
        return
    change = f"{label} has {current} edges, but had {indexed} when the sampler was made"
    for name, value in store.items():
        size = extent(data, store, name, value)
        if name != "edge_index" and size is not None and size[1] == current != num_nodes:
            raise ValueError(f"{change}, so {name} no longer fits them. Make a new loader.")
    warn(f"{change}. It still samples those; make a new loader to sample the new ones.")
