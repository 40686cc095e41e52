"""Making PyG's batch from a sampled subgraph."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient._arrays import Output, allocate_fresh
from salient.features.attribute import AttributeSlicer, is_sliced_natively
from salient.features.cache import FeatureCache
from salient.features.remote import fetch_rows
from salient.features.rows import check_selectable, device_of, select_rows
from salient.features.slicing import Slicing
from salient.graph.adjacency import Matrix
from salient.graph.attributes import Attribute, StoreKey, classify, ensure_store, stores_of
from salient.graph.source import Source
from salient.graph.topology import EdgeType, NodeType, Topology, ends, store_label
from salient.loader.sizing import BatchSizeLimit
from salient.sampling.reordering import sort_edges
from salient.sampling.subgraph import SampledEdges, SampledNodes, Subgraph

SeedAttributes: TypeAlias = Callable[[Any], Iterable[tuple[StoreKey, str, Any]]]
"""From a subgraph's metadata to (store, name, value), where None deletes."""


class Assembler:
    """Makes batches from the attributes that `source` has now.

    `draft` is safe on any thread. `finish` goes through torch and a user's feature store, and sees
    trainable features as they are at that moment.
    """

    def __init__(
        self,
        source: Source,
        topology: Topology,
        seed_attributes: SeedAttributes,
        time_attr: str | None,
        custom_cls: Any,
        caches: Mapping[NodeType, FeatureCache],
        restores_on_device: bool,
    ) -> None:
        self._topology = topology
        self._seed_attributes = seed_attributes
        self._time_attr = time_attr
        self._feature_store = source.data[0] if source.is_remote else None
        if source.is_remote:
            self._template = (custom_cls or (HeteroData if topology.is_hetero else Data))()
        else:
            self._template = copy.copy(source.attributes)
        for store_key in (*topology.num_nodes, *topology.indexes):
            ensure_store(self._template, store_key)

        self._matrices: dict[EdgeType, Matrix] = {}
        self._edge_devices: dict[EdgeType, torch.device] = {}
        self._lists_edges: dict[EdgeType, bool] = {}
        stores = stores_of(self._template)
        for edge_type in topology.indexes:
            self._take_edges(edge_type, stores[edge_type])

        self._native: list[AttributeSlicer] = []
        self._deferred: list[Attribute] = []
        attributes = list(classify(self._template, topology))
        self._limit = BatchSizeLimit(attributes)
        for attribute in attributes:
            if is_sliced_natively(attribute):
                key: Any = attribute.store
                cache = caches.get(key) if attribute.name == "x" else None
                self._native.append(AttributeSlicer(attribute, cache, restores_on_device))
            else:
                check_selectable(attribute)
                self._deferred.append(attribute)
                del stores[attribute.store][attribute.name]
        self._own_ids = {
            (attribute.store, attribute.name)
            for attribute in self._deferred
            if attribute.name in ("n_id", "e_id")
        } | {
            (key, name)
            for key, store in stores.items()
            for name in ("n_id", "e_id")
            if name in store
        }

    @property
    def hands_ids_out(self) -> bool:
        """Whether `finish` gives the host's ids to torch or to a store, which may copy them."""
        return bool(self._deferred or self._matrices) or self._feature_store is not None

    @property
    def has_trainable(self) -> bool:
        values = [each.value for each in self._deferred]
        values += [matrix.entries() for matrix in self._matrices.values()]
        return any(getattr(value, "requires_grad", False) for value in values)

    @functools.cached_property
    def shared_ids(self) -> frozenset[int]:
        """The `id` of every value that batches hold unsliced, and of none that dies before this."""
        return frozenset(id(value) for store in self._template.stores for value in store.values())

    def draft(self, subgraph: Subgraph, slicing: Slicing) -> Any:
        """A batch that still lacks whatever must be sliced on the consuming thread."""
        self._complete(subgraph)
        self._limit.check(subgraph)
        for edge_type, matrix in self._matrices.items():
            sort_edges(subgraph, edge_type, matrix.grouped_by_target, slicing.allocate)
        batch = copy.copy(self._template)
        stores = stores_of(batch)
        for slicer in self._native:
            attribute = slicer.attribute
            ids = _ids(subgraph, attribute)
            sliced = None if ids is None else slicer.plan(ids, slicing)
            stores[attribute.store][attribute.name] = sliced
        self._describe(batch, stores, subgraph)
        # Last, since it flushes the caches, and Python code that runs cold holds the GIL longer.
        slicing.finish()
        return batch

    def finish(self, batch: Any, subgraph: Subgraph, uploaded: Mapping[int, Tensor]) -> Any:
        """`uploaded` has the device's copies of host tensors, by the `id` of those."""
        for attribute in self._deferred:
            store = ensure_store(batch, attribute.store)
            ids = _ids(subgraph, attribute)
            if ids is not None and not self._is_replaced(attribute, store, subgraph):
                # Copying the ids to the device once more would make the host wait for it.
                on_host = device_of(attribute.value).type == "cpu"
                index = ids.tensor if on_host else uploaded.get(id(ids.tensor), ids.tensor)
                store[attribute.name] = select_rows(attribute.value, attribute.axis, index)
        for edge_type, device in self._edge_devices.items():
            store = ensure_store(batch, edge_type)
            store["edge_index"] = store["edge_index"].to(device)
        for edge_type, matrix in self._matrices.items():
            ensure_store(batch, edge_type)[matrix.name] = _matrix_for(subgraph, edge_type, matrix)
        if self._feature_store is not None:
            nodes = {key: each.ids.tensor for key, each in subgraph.nodes.items()}
            for key, name, value in fetch_rows(self._feature_store, nodes, self._time_attr):
                ensure_store(batch, key)[name] = value
        return batch

    def _take_edges(self, edge_type: EdgeType, store: Any) -> None:
        """Notes in what form batches must hold this type's edges."""
        matrix = Matrix.of(store, store_label(edge_type))
        if matrix is not None:
            self._matrices[edge_type] = matrix
            del store[matrix.name]
        edge_index = store.get("edge_index")
        self._lists_edges[edge_type] = matrix is None or edge_index is not None
        if edge_index is not None and device_of(edge_index).type != "cpu":
            self._edge_devices[edge_type] = device_of(edge_index)

    def _complete(self, subgraph: Subgraph) -> None:
        """Another sampler may leave out the types that it did not reach."""
        for node_type in self._topology.num_nodes.keys() - subgraph.nodes.keys():
            subgraph.nodes[node_type] = SampledNodes(_empty(0), None, None)
        for edge_type in self._topology.indexes.keys() - subgraph.edges.keys():
            subgraph.edges[edge_type] = SampledEdges(_empty(2, 0), _empty(0), None)

    def _describe(self, batch: Any, stores: dict[StoreKey, Any], subgraph: Subgraph) -> None:
        for node_type, (ids, trees, hop_sizes) in subgraph.nodes.items():
            store = stores[node_type]
            if "num_nodes" in store or self._feature_store is not None:
                store["num_nodes"] = len(ids.array)
            if (node_type, "n_id") not in self._own_ids:
                store["n_id"] = ids.tensor
            if trees is not None or node_type is None:
                store["batch"] = trees
            store["num_sampled_nodes"] = hop_sizes
        for edge_type, (rows, edge_ids, hop_sizes) in subgraph.edges.items():
            store = stores[edge_type]
            if self._lists_edges[edge_type]:
                store["edge_index"] = rows.tensor
            if "num_edges" in store:
                store["num_edges"] = rows.array.shape[1]
            if edge_ids is not None and (edge_type, "e_id") not in self._own_ids:
                store["e_id"] = edge_ids.tensor
            store["num_sampled_edges"] = hop_sizes
        for key, name, value in self._seed_attributes(subgraph.metadata):
            if key in stores:
                stores[key][name] = value
            elif value is not None:  # Seed links may have a type that the graph lacks.
                batch[key][name] = value

    def _is_replaced(self, attribute: Attribute, store: Any, subgraph: Subgraph) -> bool:
        """Whether the loader has its own value, or its own absence, for this name."""
        if attribute.name in store or (attribute.store, attribute.name) == (None, "batch"):
            return True
        named = ((key, name) for key, name, _ in self._seed_attributes(subgraph.metadata))
        return (attribute.store, attribute.name) in named


def _ids(subgraph: Subgraph, attribute: Attribute) -> Output | None:
    key: Any = attribute.store
    return subgraph.nodes[key].ids if attribute.level == "node" else subgraph.edges[key].ids


def _matrix_for(subgraph: Subgraph, edge_type: EdgeType, matrix: Matrix) -> Any:
    rows, ids, _ = subgraph.edges[edge_type]
    entries = matrix.entries()
    entries = None if entries is None or ids is None else select_rows(entries, 0, ids.tensor)
    num_sources, num_targets = (len(subgraph.nodes[end].ids.array) for end in ends(edge_type))
    edges: Tensor = rows.tensor.to(device_of(matrix.value))
    return matrix.like(edges, entries, (num_sources, num_targets))


def _empty(*shape: int) -> Output:
    return allocate_fresh(None, shape, torch.int64)
