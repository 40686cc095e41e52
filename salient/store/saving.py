"""This module writes a graph that is in memory as a store."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._arrays import Array, as_array
from salient._checks import brief, flag
from salient.graph import overlaps, values
from salient.graph.attributes import classify, stores_of
from salient.graph.graph import Graph
from salient.graph.index import CscIndex
from salient.graph.topology import EdgeType, NodeType, Topology, ends, store_label, title_of
from salient.store.loading import as_path
from salient.store.manifest import (
    DTYPES,
    ArrayFile,
    Edges,
    Extra,
    Manifest,
    Nodes,
    Record,
    StoredSeeds,
)
from salient.store.original_ids import encode_ids
from salient.store.publishing import publish
from salient.store.references import is_as_stored
from salient.store.writing import StoreWriter, provenance

_BLOCK_BYTES = 1 << 26
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def save(
    data: Data | HeteroData | Graph, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Writes `data` as a store, which `salient.load` opens at once.

    Every attribute is kept, and so is the order of the edges. The store appears whole or not at
    all.

    Args:
        data: The graph. Its attributes must be dense arrays of numbers, or plain JSON values.
        path: A folder that is empty or does not exist yet.
        overwrite: Whether to replace a store at `path`. Nothing else is ever replaced.
    """
    if not isinstance(data, Data | HeteroData | Graph):
        raise TypeError(
            f"data must be a Data, a HeteroData or a salient.Graph, but is {brief(data)}."
        )
    with publish(as_path(path), flag("overwrite", overwrite), "overwrite=True") as staging:
        writer = StoreWriter(staging.store)
        graph = data if isinstance(data, Graph) else Graph.from_pyg(data)
        writer.finish(_write_graph(writer, graph))


def _write_graph(writer: StoreWriter, graph: Graph) -> Manifest:
    topology = graph._topology
    record = _still_true(graph)
    manifest = Manifest(record.made | provenance(source="salient.save"), [], [])
    splits = {
        split_name: _by_node_type(f"split[{split_name!r}]", ids, topology)
        for split_name, ids in graph.split.items()
    }
    original_ids = _by_node_type("original_ids", graph.original_ids, topology)
    examples = {
        split_name: _by_node_type(f"split_attributes[{split_name!r}]", by_name, topology)
        for split_name, by_name in graph.split_attributes.items()
    }
    held_links = {split_name: _held_links(graph, split_name) for split_name in graph.link_split}
    sections: dict[tuple[str, Any], tuple[str, dict[str, ArrayFile]]] = {}

    for number, (node_type, count) in enumerate(topology.num_nodes.items()):
        prefix, ids = f"nodes{number}", None
        members = {
            split_name: (
                _split_ids(f"split[{split_name!r}]", by_type[node_type], count),
                examples.get(split_name, {}).get(node_type, {}),
            )
            for split_name, by_type in splits.items()
            if node_type in by_type
        }
        overlaps.refuse_shared_nodes(title_of(node_type), members)
        split = {
            split_name: _write_seeds(writer, f"{prefix}.split.{split_name}", "", *seeds)
            for split_name, seeds in members.items()
        }
        if node_type in original_ids:
            encoded = encode_ids("original_ids", original_ids[node_type], count)
            ids = writer.write_ids(prefix, *encoded)
        manifest.nodes.append(
            Nodes(node_type, count, {}, split, ids, None, record.nodes.get(node_type))
        )
        sections["node", node_type] = prefix, manifest.nodes[-1].attributes

    for number, (edge_type, index) in enumerate(topology.indexes.items()):
        prefix = f"edges{number}"
        edges = _write_index(writer, prefix, edge_type, index)
        links = {
            split_name: by_type[edge_type]
            for split_name, by_type in held_links.items()
            if edge_type in by_type
        }
        times = stores_of(graph._attributes)[edge_type].get("edge_time")
        overlaps.refuse_shared_links(title_of(edge_type), links, index, times)
        held_out = {
            split_name: _write_seeds(writer, f"{prefix}.{split_name}", ".links", *seeds)
            for split_name, seeds in links.items()
        }
        manifest.edges.append(
            dataclasses.replace(edges, seeds=held_out, columns=record.edges.get(edge_type))
        )
        sections["edge", edge_type] = prefix, manifest.edges[-1].attributes

    levels = {
        (attribute.store, attribute.name): attribute.level
        for attribute in classify(graph._attributes, topology)
        if not attribute.axis
    }
    for key, store in ({None: graph._own_store()} | stores_of(graph._attributes)).items():
        if key is not None and ("node", key) not in sections and ("edge", key) not in sections:
            raise ValueError(
                f"{store_label(key)} was added after the graph was indexed. "
                "Build a new Graph that includes it, and save that."
            )
        for name, value in store.items():
            label = f"{store_label(key)}.{name}"
            if name == "num_nodes":
                continue
            if not isinstance(value, Tensor | np.ndarray):
                manifest.extras.append(Extra(key, name, None, _as_json(label, value)))
            elif (key, name) in levels:
                prefix, attributes = sections[levels[key, name], key]
                attributes[name] = _write_array(writer, f"{prefix}.{name}", label, value)
            else:
                array = _write_array(writer, f"extra.{name}", label, value)
                manifest.extras.append(Extra(key, name, array, None))
    return manifest


def _still_true(graph: Graph) -> Record:
    """Returns the record of the graph's store, less what it says of features that have changed."""
    record = graph._record or Record({}, {}, {})
    stores = stores_of(graph._attributes)

    def kept(records: dict[Any, Any], name: str) -> dict[Any, Any]:
        return {
            key: columns if is_as_stored(stores[key].get(name)) else columns | {"features": []}
            for key, columns in records.items()
            if columns is not None
        }

    made = dict(record.made)
    # The options that encoded x are dropped, since it is saved plain.
    if isinstance(options := made.pop("options", None), dict):
        edge_options = ("undirected", "self_loops", "keep_parallel")
        made["options"] = {name: options[name] for name in edge_options if name in options}
    return Record(made, kept(record.nodes, "x"), kept(record.edges, "edge_attr"))


def _held_links(graph: Graph, split_name: str) -> dict[EdgeType, tuple[Array, dict[str, Any]]]:
    """Checks one split's held-out links, and returns them with their attributes by edge type."""
    topology, label, held = graph._topology, f"link_split[{split_name!r}]", {}
    given, known = graph.link_split[split_name], graph.link_attributes.get(split_name, {})
    if not isinstance(given, dict):
        if len(topology.indexes) != 1:
            raise TypeError(f"{label} must be a dict by edge type, but is {brief(given)}.")
        given, known = (
            dict.fromkeys(topology.indexes, given),
            dict.fromkeys(topology.indexes, known),
        )
    for key, value in given.items():
        edge_type = key if key in topology.indexes else topology.edge_type(label, key)
        if (links := values.to_numpy(label, value)).ndim != 2 or len(links) != 2:
            raise ValueError(f"{label} must have the shape [2, n], but has {list(links.shape)}.")
        for row, end in zip(links, ends(edge_type), strict=True):
            values.node_ids(label, row, topology.num_nodes[end])
        held[edge_type] = links, known.get(key, {})
    return held


def _write_seeds(
    writer: StoreWriter, name: str, suffix: str, ids: Array, known: dict[str, Any]
) -> StoredSeeds:
    for key, rows in known.items():
        if key != "negative_links" and len(rows) != ids.shape[-1]:
            raise ValueError(
                f"{key} must have a row per link or node of its split, but has {len(rows)}."
            )
    attributes = {
        key: _write_array(writer, f"{name}.{key}", key, rows) for key, rows in known.items()
    }
    return StoredSeeds(writer.write(name + suffix, "int64", [ids], ids.shape[1:]), attributes)


def _write_index(writer: StoreWriter, prefix: str, edge_type: EdgeType, index: CscIndex) -> Edges:
    def write(name: str, array: Array) -> ArrayFile:
        return _write_array(writer, f"{prefix}.{name}", name, array)

    offsets, sources = write("offsets", index.offsets), write("sources", index.sources)
    edge_ids = None if index.edge_ids is None else write("edge_ids", index.edge_ids)
    return Edges(edge_type, index.num_edges, offsets, sources, edge_ids, {})


def _by_node_type(name: str, value: Any, topology: Topology) -> dict[NodeType, Any]:
    if value is None:
        return {}
    if not topology.is_hetero:
        return {None: value}
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a dict by node type, but is {brief(value)}.")
    return {topology.node_type(name, key): item for key, item in value.items() if item is not None}


def _split_ids(name: str, value: Any, count: int) -> Array:
    array = values.to_numpy(name, value)
    if array.dtype != bool:
        return values.node_ids(name, array, count)
    values.check_vector(name, array, count, "node")
    return np.flatnonzero(array)


def _write_array(writer: StoreWriter, name: str, label: str, value: Tensor | Array) -> ArrayFile:
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided and not (value.is_nested or value.is_meta)
        dtype = _DTYPE_NAMES.get(value.dtype) if is_dense else None
    else:
        dtype = value.dtype.name
    if dtype is None or dtype not in DTYPES:
        raise TypeError(
            f"{label} cannot be stored: it must be a dense array of one of {list(DTYPES)}, or a "
            "list. Convert it or delete it."
        )
    rows = value.reshape(1) if value.ndim == 0 else value
    entry = writer.write(name, dtype, _blocks(rows), rows.shape[1:])
    return dataclasses.replace(entry, shape=list(value.shape))


def _blocks(value: Tensor | Array) -> Iterator[Array]:
    """Yields the rows in blocks, so that a value that is strided or on a device is not copied
    whole."""
    value = value.as_tensor() if hasattr(value, "as_tensor") else value
    step = max(1, _BLOCK_BYTES * len(value) // max(value.nbytes, 1))
    for start in range(0, len(value), step):
        block = value[start : start + step]
        if isinstance(block, Tensor):
            block = as_array(block.detach().cpu().resolve_conj().resolve_neg())
        yield block


def _as_json(label: str, value: Any) -> Any:
    plain = value.item() if isinstance(value, np.generic) else value
    plain = list(plain) if isinstance(plain, tuple) else plain
    try:
        if json.loads(json.dumps(plain, allow_nan=False)) == plain:
            return plain
    except (TypeError, ValueError):
        pass
    raise TypeError(
        f"{label} cannot be stored: it must be a dense array or a plain JSON value, but is "
        f"{brief(value)}. Convert it or delete it."
    )
