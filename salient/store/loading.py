"""Opening a store as a `Graph`."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._checks import brief, byte_size, size_text, user_path
from salient._system import memory_share
from salient.features.store_rows import HostBudget
from salient.graph.attributes import ensure_store
from salient.graph.graph import Graph
from salient.graph.topology import Topology, ends
from salient.store.features import open_features
from salient.store.manifest import Manifest, Nodes, Record, read_manifest
from salient.store.mapping import StoredArray
from salient.store.original_ids import OriginalIds
from salient.store.publishing import read_whole
from salient.store.references import MappedGraph, map_index, map_tensor, open_tensor


def load(path: str | os.PathLike[str], *, host_cache: str | None = None) -> Graph:
    """Opens the store at `path` without reading its arrays.

    The graph's memory is the system's page cache, which all processes on the machine share. Its
    tensors may be written to: that changes them in this process, and never the store.

    Args:
        path: The store's folder.
        host_cache: A size such as `"8GB"`. With it, `x` stays on disk and is not mapped. The first
            loader keeps this much of it in memory, and workers read the other rows ahead of need.

    Raises:
        FileNotFoundError: If the store or one of its files is missing.
        ValueError: If its manifest, its version or the size of a file is wrong.
    """
    folder = as_path(path).resolve()
    budget = None if host_cache is None else _host_budget(host_cache)
    return read_whole(folder, lambda: _map_graph(folder, read_manifest(folder), budget))


def _host_budget(host_cache: Any) -> HostBudget:
    size = byte_size("host_cache", host_cache)
    if size > memory_share():
        raise MemoryError(
            f"host_cache asks for {size_text(size)}, but this process's share of the memory is "
            f"{size_text(memory_share())}."
        )
    return HostBudget(size)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise TypeError(f"path must be the path of a folder, but is {brief(path)}.")
    return user_path(path)


def _node_attributes(folder: Path, nodes: Nodes, budget: HostBudget | None) -> dict[str, Tensor]:
    entries = {} if nodes.features is None else {"x": nodes.features.values}
    attributes = {}
    for name, entry in (entries | nodes.attributes).items():
        stored = StoredArray(folder, entry)
        if name == "x" and (nodes.features is not None or budget is not None):
            attributes[name] = open_tensor(
                open_features, stored, nodes.features, nodes.count, budget
            )
        else:
            attributes[name] = map_tensor(stored)
    return attributes


def _held_out(folder: Path, manifest: Manifest) -> dict[str, Any]:
    links: dict[str, Any] = {}
    known: dict[str, Any] = {}
    for edges in manifest.edges:
        for part, held in (edges.held_out or {}).items():
            links.setdefault(part, {})[edges.type] = map_tensor(StoredArray(folder, held.links))
            known.setdefault(part, {})[edges.type] = {
                name: map_tensor(StoredArray(folder, each))
                for name, each in held.attributes.items()
            }
    if len(manifest.edges) == 1:
        only = manifest.edges[0].type
        links, known = ({part: each[only] for part, each in d.items()} for d in (links, known))
    return {"link_split": links, "link_attributes": known}


def _map_graph(folder: Path, manifest: Manifest, budget: HostBudget | None) -> Graph:
    if budget is not None and not any(n.features or "x" in n.attributes for n in manifest.nodes):
        raise ValueError(f"host_cache caches x, but {folder} has no x with a row per node.")
    counts = {nodes.type: nodes.count for nodes in manifest.nodes}
    data = Data() if None in counts else HeteroData()

    def stored(entry: Any) -> Any:
        return None if entry is None else StoredArray(folder, entry)

    split: dict[str, Any] = {}
    ids: dict[Any, OriginalIds] = {}
    for nodes in manifest.nodes:
        store = ensure_store(data, nodes.type)
        store.update(_node_attributes(folder, nodes, budget))
        if "x" not in store:
            store.num_nodes = nodes.count
        for part, entry in nodes.split.items():
            split.setdefault(part, {})[nodes.type] = map_tensor(stored(entry))
        if (files := nodes.original_ids) is not None:
            ids[nodes.type] = OriginalIds(*map(stored, (files.values, files.offsets, files.lookup)))
    indexes = {}
    for edges in manifest.edges:
        store = ensure_store(data, edges.type)
        store.update({name: map_tensor(stored(each)) for name, each in edges.attributes.items()})
        indexes[edges.type] = map_index(
            stored(edges.offsets),
            stored(edges.sources),
            stored(edges.edge_ids),
            counts[ends(edges.type)[0]],
        )
    for extra in manifest.extras:
        value = extra.value if extra.array is None else map_tensor(stored(extra.array))
        ensure_store(data, extra.owner)[extra.name] = value

    split = {part: by_type.get(None, by_type) for part, by_type in split.items()}
    others = _held_out(folder, manifest) | {"_record": Record.of(manifest)}
    return MappedGraph._from_parts(
        Topology(counts, indexes), data, split, ids.get(None, ids or None), others
    )
