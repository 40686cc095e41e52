"""This module opens a store as a `Graph`."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._checks import brief, byte_size, fraction_or_size, size_text, user_path
from salient._ranks import Ranks
from salient._system import memory_share
from salient.features.budgeting import bytes_of
from salient.features.part_rows import Partition
from salient.features.store_rows import HostBudget
from salient.graph.attributes import ensure_store
from salient.graph.graph import Graph
from salient.graph.topology import Topology, ends
from salient.store.features import open_features, open_part_features
from salient.store.manifest import MOST_PARTS, Edges, Manifest, Nodes, Record, read_manifest
from salient.store.mapping import StoredArray
from salient.store.original_ids import OriginalIds
from salient.store.parts import choose_parts, is_in_parts, list_parts
from salient.store.publishing import read_whole
from salient.store.references import MappedGraph, map_index, map_tensor, open_tensor


def load(
    path: str | os.PathLike[str],
    *,
    host_cache: str | None = None,
    remote_cache: str | float | None = None,
) -> Graph:
    """Opens the store at `path` without reading its arrays.

    The graph's memory is the system's page cache, which all processes on the machine share. Its
    tensors may be written to: that changes them in this process, and never the store.

    Args:
        path: The store's folder, or a folder of parts. All ranks of `torch.distributed` open
            parts together, and each gets its own.
        host_cache: A size such as `"8GB"`. With it, `x` stays on disk and is not mapped. The first
            loader keeps this much of it in memory, and workers read the other rows ahead of need.
        remote_cache: For parts: a fraction of a part such as `0.3`, or a size. The first loader
            copies this much of the other parts' rows, those that its seeds need most.

    Raises:
        FileNotFoundError: If the store or one of its files is missing.
        ValueError: If its manifest, its version or the size of a file is wrong.
    """
    folder = as_path(path).resolve()
    if is_in_parts(folder):
        if host_cache is not None:
            raise ValueError(f"host_cache needs a whole store, but {folder} is in parts.")
        return _load_part(folder, read_remote_cache("remote_cache", remote_cache))
    if remote_cache is not None:
        raise ValueError(
            f"remote_cache needs parts from `convert --parts`, but {folder} has none. Leave it "
            "out, or in a command pass --set data.remote_cache=null."
        )
    budget = None
    if host_cache is not None:
        budget = HostBudget(_affordable("host_cache", byte_size("host_cache", host_cache)))
    return read_whole(folder, lambda: _load_whole(folder, read_manifest(folder), budget))


def read_remote_cache(name: str, value: Any) -> float | int:
    """Returns a float for a fraction of a part, and an int for a size in bytes."""
    return fraction_or_size(
        name, 0 if value is None else value, MOST_PARTS, "or a fraction of a part such as 0.3"
    )


def _load_whole(folder: Path, manifest: Manifest, budget: HostBudget | None) -> Graph:
    has_x = any(nodes.features or "x" in nodes.attributes for nodes in manifest.nodes)
    if budget is not None and not has_x:
        raise ValueError(f"host_cache caches x, but {folder} has no x with a row per node.")

    def open_x(nodes: Nodes) -> Tensor | None:
        plain = None if budget is None else nodes.attributes.get("x")
        if (entry := plain if nodes.features is None else nodes.features.values) is None:
            return None
        stored = StoredArray(folder, entry)
        return open_tensor(open_features, stored, nodes.features, nodes.count, budget)

    return map_graph(folder, manifest, open_x)


def _load_part(folder: Path, remote_cache: float | int) -> Graph:
    """Opens this rank's part, on all ranks together. An error on one rank is raised on all."""
    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError(
            f"{folder} is in parts, which need a rank each. Start under torchrun, and in your own "
            "script call torch.distributed.init_process_group before salient.load. One process, as "
            "with salient.load_run(run, data=...), needs the whole store."
        )
    opened = []

    def open_part(path: Path, partition: Partition) -> bool:
        """Opens the part at `path`, and tells whether it has a remote cache."""
        open_x = functools.partial(open_part_features, path, partition=partition)
        opened.append(map_graph(path, read_manifest(path), open_x))
        whole, count = sum(map(bytes_of, partition.features.values())), max(partition.parts) + 1
        size = remote_cache if isinstance(remote_cache, int) else remote_cache * whole / count
        partition.cache_bytes = _affordable("remote_cache", min(math.ceil(size), whole))
        return partition.cache_bytes > 0

    with Ranks.meeting(f"open the parts in {folder}") as ranks:
        seen = ranks.from_each(lambda: list_parts(folder))
        parts = choose_parts(seen)
        partition = Partition(parts[0].whole, ranks.rank, tuple(part.number for part in parts), 0)
        path = seen[ranks.rank][parts[ranks.rank]]
        if len(set(ranks.from_each(lambda: open_part(path, partition)))) > 1:
            raise ValueError("Either all ranks or none must pass a remote_cache.")
    return opened[0]


def _affordable(name: str, size: int) -> int:
    if size > memory_share():
        raise MemoryError(
            f"{name} asks for {size_text(size)}, but this process's share of the memory is "
            f"{size_text(memory_share())}."
        )
    return size


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise TypeError(f"path must be the path of a folder, but is {brief(path)}.")
    return user_path(path)


def _map_seeds(folder: Path, sections: Sequence[Nodes | Edges]) -> tuple[Any, Any]:
    """Returns the ids and the attributes of the seeds, by split and then by type, if any."""
    ids: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    for section in sections:
        for split, seeds in section.seeds.items():
            ids.setdefault(split, {})[section.type] = map_tensor(StoredArray(folder, seeds.ids))
            if seeds.attributes or isinstance(section, Edges):
                attributes.setdefault(split, {})[section.type] = {
                    name: map_tensor(StoredArray(folder, array))
                    for name, array in seeds.attributes.items()
                }
    if len(sections) == 1 and (isinstance(only := sections[0], Edges) or only.type is None):
        ids = {split: by_type[only.type] for split, by_type in ids.items()}
        attributes = {split: by_type[only.type] for split, by_type in attributes.items()}
    return ids, attributes


def map_graph(folder: Path, manifest: Manifest, open_x: Callable[[Nodes], Tensor | None]) -> Graph:
    """Maps a store's files into a graph.

    `open_x` returns a node type's `x`, or None if `x` is to be mapped like any other attribute.
    """
    counts = {nodes.type: nodes.count for nodes in manifest.nodes}
    data = Data() if None in counts else HeteroData()

    def stored(entry: Any) -> Any:
        return None if entry is None else StoredArray(folder, entry)

    ids: dict[Any, OriginalIds] = {}
    for nodes in manifest.nodes:
        store = ensure_store(data, nodes.type)
        opened = {} if (x := open_x(nodes)) is None else {"x": x}
        for name, entry in (dict.fromkeys(opened) | nodes.attributes).items():
            store[name] = opened[name] if name in opened else map_tensor(stored(entry))
        if "x" not in store:
            store.num_nodes = nodes.count
        if (files := nodes.original_ids) is not None:
            ids[nodes.type] = OriginalIds(*map(stored, (files.values, files.offsets, files.lookup)))
    indexes = {}
    for edges in manifest.edges:
        store = ensure_store(data, edges.type)
        store.update({name: map_tensor(stored(entry)) for name, entry in edges.attributes.items()})
        indexes[edges.type] = map_index(
            stored(edges.offsets),
            stored(edges.sources),
            stored(edges.edge_ids),
            counts[ends(edges.type)[0]],
        )
    for extra in manifest.extras:
        value = extra.value if extra.array is None else map_tensor(stored(extra.array))
        ensure_store(data, extra.owner)[extra.name] = value

    split, split_attributes = _map_seeds(folder, manifest.nodes)
    link_split, link_attributes = _map_seeds(folder, manifest.edges)
    others = {"split_attributes": split_attributes, "_record": Record.of(manifest)}
    others |= {"link_split": link_split, "link_attributes": link_attributes}
    return MappedGraph._from_parts(
        Topology(counts, indexes), data, split, ids.get(None, ids or None), others
    )
