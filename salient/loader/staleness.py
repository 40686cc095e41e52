"""Noticing that a user has changed the edges after a loader indexed them."""

from torch import Tensor

from salient._checks import warn
from salient.graph.attributes import extent, row_counts, stores_of
from salient.graph.source import Source
from salient.graph.topology import Topology, store_label


def check_edges_unchanged(source: Source, topology: Topology) -> None:
    """As in PyG, a loader keeps sampling the edges that it was made with. Here it says so."""
    if source.is_remote:
        return
    for key, store in stores_of(source.attributes).items():
        edge_index = store.get("edge_index")
        counts = row_counts(topology, key)
        if "edge" not in counts or not isinstance(edge_index, Tensor):
            continue
        indexed, current = counts["edge"], edge_index.size(-1)
        if current == indexed or "adj_t" in store or "adj" in store:
            continue
        change = (
            f"{store_label(key)} has {current} edges, but had {indexed} when the loader was made"
        )
        for name, value in store.items():
            size = extent(source.attributes, store, name, value)
            is_per_edge = size is not None and size[1] == current != counts.get("node")
            if is_per_edge and name != "edge_index":
                raise ValueError(f"{change}, so {name} no longer fits them. Make a new loader.")
        warn(f"{change}. It still samples those; make a new loader to sample the new ones.")
