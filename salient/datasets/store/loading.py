"""Opening a store as a `Graph`."""

import copy
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.data import Data, HeteroData

from salient._checks import brief, byte_size, size_text, user_path
from salient._system import memory_share
from salient.datasets.store.features import open_features
from salient.datasets.store.manifest import Manifest, Nodes, read_manifest
from salient.datasets.store.mapping import StoredArray
from salient.datasets.store.original_ids import OriginalIds
from salient.datasets.store.publishing import identity
from salient.features.store_rows import HostBudget
from salient.graph.attributes import ensure_store
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.graph.sharing import fingerprint
from salient.graph.topology import Topology, ends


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
    while True:  # Again if the store was replaced meanwhile, so as not to mix two of them.
        opened = identity(folder)
        try:
            graph = _map_graph(folder, read_manifest(folder), budget)
        except (OSError, ValueError):
            if identity(folder) == opened:
                raise
        else:
            if identity(folder) == opened:
                return graph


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


class MappedGraph(Graph):
    """Pickles as references to its files, and the values of only what has changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = copy.copy(self._attributes)
        for store in attributes.stores:
            for name, value in list(store.items()):
                store[name] = _by_reference(value)
        parts = self._topology, attributes, _by_reference(self.split), self.original_ids
        return self._from_parts, parts


@dataclass(frozen=True, eq=False)
class _MappedIndex(CscIndex):
    files: tuple[StoredArray, StoredArray, StoredArray | None]

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_index, (*self.files, self.num_sources)


@dataclass(frozen=True)
class _TensorOrigin:
    """Unpickles as the tensor itself."""

    opener: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    fingerprint: Hashable

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_tensor, (self.opener, *self.arguments)


_origins = WeakIdKeyDictionary()


def _by_reference(value: Any) -> Any:
    if type(value) is dict:
        return {key: _by_reference(each) for key, each in value.items()}
    origin = _origins.get(value) if isinstance(value, Tensor) else None
    if origin is None or origin.fingerprint is None or value.requires_grad:
        return value
    return origin if origin.fingerprint == fingerprint(value) else value


def _open_tensor(opener: Callable[..., Tensor], *arguments: Any) -> Tensor:
    tensor = opener(*arguments)
    _origins[tensor] = _TensorOrigin(opener, arguments, fingerprint(tensor))
    return tensor


def _map_tensor(stored: StoredArray) -> Tensor:
    return _open_tensor(StoredArray.tensor, stored)


def _node_attributes(folder: Path, nodes: Nodes, budget: HostBudget | None) -> dict[str, Tensor]:
    entries = {} if nodes.features is None else {"x": nodes.features.values}
    attributes = {}
    for name, entry in (entries | nodes.attributes).items():
        stored = StoredArray(folder, entry)
        if name == "x" and (nodes.features is not None or budget is not None):
            attributes[name] = _open_tensor(
                open_features, stored, nodes.features, nodes.count, budget
            )
        else:
            attributes[name] = _map_tensor(stored)
    return attributes


def _map_index(
    offsets: StoredArray, sources: StoredArray, edge_ids: StoredArray | None, num_sources: int
) -> CscIndex:
    arrays = offsets.array(), sources.array(), None if edge_ids is None else edge_ids.array()
    index = _MappedIndex(*arrays, num_sources, (offsets, sources, edge_ids))
    if index.offsets[0] != 0 or index.offsets[-1] != index.num_edges:
        raise ValueError(f"{offsets.path} is damaged: it must run from 0 to {index.num_edges}.")
    return index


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
            split.setdefault(part, {})[nodes.type] = _map_tensor(stored(entry))
        if (files := nodes.original_ids) is not None:
            ids[nodes.type] = OriginalIds(stored(files.values), stored(files.offsets))
    indexes = {}
    for edges in manifest.edges:
        store = ensure_store(data, edges.type)
        store.update({name: _map_tensor(stored(each)) for name, each in edges.attributes.items()})
        indexes[edges.type] = _map_index(
            stored(edges.offsets),
            stored(edges.sources),
            stored(edges.edge_ids),
            counts[ends(edges.type)[0]],
        )
    for extra in manifest.extras:
        value = extra.value if extra.array is None else _map_tensor(stored(extra.array))
        ensure_store(data, extra.owner)[extra.name] = value

    split = {part: by_type.get(None, by_type) for part, by_type in split.items()}
    return MappedGraph._from_parts(
        Topology(counts, indexes), data, split, ids.get(None, ids or None)
    )
