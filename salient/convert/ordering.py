"""This module orders a store's feature rows by popularity tier, then cluster, then popularity.

The tiers put the rows that every batch needs on few pages, and the clusters put the rarer rows of
one batch close enough together for their reads to merge.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from salient._arrays import Array
from salient._checks import size_text
from salient._limits import BYTES_PER_PARTITIONED_NODE, BYTES_PER_RANKED_NODE
from salient._system import memory_share
from salient.convert import clustering
from salient.convert.options import ConvertOptions
from salient.convert.workspace import Workspace
from salient.graph import values
from salient.graph.index import CscIndex, id_dtype
from salient.graph.topology import NodeType, Topology, ends
from salient.sampling.popularity import USUAL_FANOUT, propagate
from salient.store.manifest import Manifest
from salient.store.mapping import StoredArray
from salient.store.writing import HUGE_PAGE

_USUAL_BATCH = 1024
# These are the fractions of the nodes that are in each tier or a more popular one.
_TIER_FRACTIONS = np.array([1 / 64, 1 / 16, 1 / 4, 1 / 2])


def require_memory(num_nodes: int, options: ConvertOptions, workspace: Workspace) -> None:
    """Raises a MemoryError if clustering the nodes for --reorder or --parts would not fit."""
    size = num_nodes * BYTES_PER_RANKED_NODE
    if options.parts is not None:
        size = num_nodes * BYTES_PER_PARTITIONED_NODE + options.parts * HUGE_PAGE
    flag = "--reorder" if options.parts is None else "--parts"
    need = f"{flag} takes {size_text(size)} of memory for {num_nodes:,} nodes"
    if options.max_memory is None:
        if size > memory_share():
            raise MemoryError(f"{need}, which is more than this machine has.")
    elif size > workspace.memory:
        raise MemoryError(
            f"{need}, but --max-memory {options.max_memory} leaves {size_text(workspace.memory)}. "
            "Raise it."
        )


def order_rows(
    folder: Path, manifest: Manifest, wanted: Collection[NodeType], workspace: Workspace
) -> dict[NodeType, Array]:
    """Returns each node's new row, for the `wanted` types.

    The manifest's edges and splits must already be in `folder`.
    """
    topology = map_topology(folder, manifest)
    with workspace.report.step("Ranking the nodes", None):
        fanouts = dict.fromkeys(topology.indexes, USUAL_FANOUT)
        chances = propagate(topology, fanouts, _seed_rates(folder, manifest))
        chances = {key: chances[key].astype(np.float32) for key in wanted}
    total = clustering.SWEEPS * sum(topology.num_nodes.values())
    with workspace.report.step("Clustering the nodes", total) as advance:
        clusters = clustering.find_clusters(topology, advance)
        return {
            key: inverse(np.lexsort((-chance, clusters[key], _tiers(chance))))
            for key, chance in chances.items()
        }


def inverse(order: Array) -> Array:
    """Returns the inverse of the permutation `order`."""
    places = np.empty(len(order), id_dtype(len(order)))
    places[order] = np.arange(len(order), dtype=places.dtype)
    return places


def map_topology(folder: Path, manifest: Manifest) -> Topology:
    """Returns the topology of the store in `folder`, with its indexes memory-mapped."""
    counts = {nodes.type: nodes.count for nodes in manifest.nodes}
    indexes = {}
    for edges in manifest.edges:
        offsets, sources = (
            StoredArray(folder, file).array() for file in (edges.offsets, edges.sources)
        )
        indexes[edges.type] = CscIndex(offsets, sources, None, counts[ends(edges.type)[0]])
    return Topology(counts, indexes)


def seed_masks(folder: Path, manifest: Manifest) -> dict[NodeType, Array]:
    """Returns each type's mask of training nodes, or masks of all nodes if no type has any."""
    is_seed = {nodes.type: np.zeros(nodes.count, bool) for nodes in manifest.nodes}
    for nodes in manifest.nodes:
        if "train" in nodes.seeds:
            train = StoredArray(folder, nodes.seeds["train"].ids)
            is_seed[nodes.type][values.node_ids(str(train.path), train.array(), nodes.count)] = True
    if not any(mask.any() for mask in is_seed.values()):
        return {key: ~mask for key, mask in is_seed.items()}
    return is_seed


def _seed_rates(folder: Path, manifest: Manifest) -> dict[NodeType, Array]:
    """Returns each node's chance of being a seed of a training batch."""
    is_seed = seed_masks(folder, manifest)
    rate = _USUAL_BATCH / max(_USUAL_BATCH, sum(map(np.count_nonzero, is_seed.values())))
    return {key: mask * rate for key, mask in is_seed.items()}


def _tiers(chances: Array) -> Array:
    """Returns each node's popularity tier, from 0 for the most popular.

    Equally popular nodes have the same tier, and nodes that are never sampled have the last.
    """
    tiers: Array = (chances == 0).astype(np.uint8)
    if len(chances) > 0:
        for least in np.quantile(chances, 1 - _TIER_FRACTIONS):
            tiers += chances < least
    return tiers
