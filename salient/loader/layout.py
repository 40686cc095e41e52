"""This module lays a finished batch out as PyG's `Data` or `HeteroData`."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from salient.features.feature_store import fetch_rows
from salient.features.rows import check_selectable, device_of, select_rows
from salient.features.slicer import has_row_source
from salient.graph.adjacency import Adjacency
from salient.graph.attributes import Extent, Key, classify, ensure_store, extent, stores_of
from salient.graph.index_ranges import IndexRanges, note_ranges
from salient.graph.minibatch import MiniBatch
from salient.graph.source import Source
from salient.graph.topology import EdgeType, Topology, ends, store_label
from salient.sampling.seeding import Seeding

# These attributes hold rows of a batch's nodes, which are sources (0) or targets (1).
_ENDS_NAMED = {
    "edge_index": (0, 1),
    "edge_label_index": (0, 1),
    "src_index": (0,),
    "dst_pos_index": (1,),
    "dst_neg_index": (1,),
}


class Layout:
    """A layout builds PyG's object for each batch, with the attributes that `source` had when the
    layout was made.

    Attributes that the native code cannot gather are sliced within `build`, by torch or by a user's
    feature store. A batch therefore has trainable features as they are at that moment.
    """

    _describes_seeds = True
    _extent: Extent = staticmethod(extent)

    def __init__(
        self,
        source: Source,
        topology: Topology,
        seeding: Seeding,
        time_attr: str | None = None,
        custom_cls: Any = None,
    ) -> None:
        self._node_types = list(topology.num_nodes)
        self._seed_attributes = seeding.attributes
        self._time_attr = time_attr
        is_backward = seeding.engine is not None and seeding.engine.relations.is_backward
        self.is_in_hop_order = seeding.engine is not None and not is_backward
        """This is true if a batch's nodes and edges are known to be ordered hop by hop."""
        self._has_accelerator = torch.accelerator.is_available()
        self._feature_store = source.data[0] if source.is_remote else None
        if source.is_remote:
            self._template = (custom_cls or (HeteroData if topology.is_hetero else Data))()
        else:
            self._template = copy.copy(source.attributes)
        if is_backward:  # `blocks` would otherwise cut the wrong ends.
            self._template._is_backward = True
        stores = {
            key: ensure_store(self._template, key)
            for key in (*topology.num_nodes, *topology.indexes)
        }

        # Batches leave out these results of sampling, since the user's own ids take precedence.
        self._omitted: set[Key] = {
            (key, name) for key in stores for name in ("n_id", "e_id") if name in stores[key]
        }
        self._matrices: dict[EdgeType, Adjacency] = {}
        self._edge_devices: dict[EdgeType, torch.device] = {}
        for edge_type in topology.indexes:
            self._take_edges(edge_type, stores[edge_type])
        self._stated_nodes = [
            key for key in topology.num_nodes if source.is_remote or "num_nodes" in stores[key]
        ]
        self._stated_edges = [key for key in topology.indexes if "num_edges" in stores[key]]

        self.attributes = list(classify(self._template, topology, self._extent))
        self._blanks: dict[Key, Any] = dict.fromkeys(attribute.key for attribute in self.attributes)
        self._deferred = [
            attribute for attribute in self.attributes if not has_row_source(attribute)
        ]
        for attribute in self._deferred:
            check_selectable(attribute)
        self.sorted_edges = {
            key: matrix.grouped_by_target for key, matrix in self._matrices.items()
        }
        self.constants = {id(value) for store in self._template.stores for value in store.values()}
        """This holds the `id` of every value that batches carry unsliced.

        The template keeps those values alive, so no other object can take one of the ids.
        """

    @property
    def hands_ids_out(self) -> bool:
        """This is true if `build` gives ids to torch or to a feature store, which may copy them."""
        return bool(self._deferred) or self.needs_host_ids

    @property
    def needs_host_ids(self) -> bool:
        on_host = any(_is_on_host(attribute.value) for attribute in self._deferred)
        return on_host or bool(self._matrices) or self._feature_store is not None

    @property
    def has_trainable(self) -> bool:
        values = [attribute.value for attribute in self._deferred]
        values += [matrix.entries() for matrix in self._matrices.values()]
        return any(getattr(value, "requires_grad", False) for value in values)

    def mark_aggregated(self, kind: str) -> None:
        """Notes on every batch whether its `x_neighbors` is a mean or a sum, for the models.

        The note is private, so it is not among a batch's keys.
        """
        if "x_neighbors" in self._template:
            raise ValueError("aggregate gives each batch x_neighbors, but data has that already.")
        self._template._aggregate = kind

    def build(self, batch: MiniBatch) -> Any:
        # Edges that have lost their ids have lost their attributes too.
        values = self._blanks | batch.rows
        for attribute in self._deferred:
            if (ids := _subgraph_field_near(attribute.value, batch, attribute.ids_key)) is not None:
                values[attribute.key] = select_rows(attribute.value, attribute.axis, ids)
        if self._describes_seeds:
            values[None, "batch"] = None  # In a `Data`, only a disjoint batch has one.
        for key, value in batch.subgraph.items():
            if key not in self._omitted:
                values[key] = value
        for node_type in self._stated_nodes:
            values[node_type, "num_nodes"] = batch.subgraph[node_type, "n_id"].shape[0]
        for edge_type in self._stated_edges:
            values[edge_type, "num_edges"] = batch.subgraph[edge_type, "edge_index"].shape[1]
        for edge_type, device in self._edge_devices.items():
            values[edge_type, "edge_index"] = values[edge_type, "edge_index"].to(device)
        for edge_type, matrix in self._matrices.items():
            values[edge_type, matrix.name] = _sampled_matrix(batch, edge_type, matrix)
        if self._describes_seeds:
            for store_key, name, value in self._seed_attributes(batch.metadata):
                values[store_key, name] = value
        if self.is_in_hop_order:
            self._note_ranges(batch, values)
        if batch.is_padding is not None:
            values[None, "is_padding"] = batch.is_padding
        if self._feature_store is not None:
            nodes = {key: batch.on_host[key, "n_id"] for key in self._node_types}
            for node_type, name, value in fetch_rows(self._feature_store, nodes, self._time_attr):
                values[node_type, name] = value

        data = copy.copy(self._template)
        stores = stores_of(data)
        for (store_key, name), value in values.items():
            if store_key in stores:
                # This bypasses the storage's methods, which raise and catch two exceptions a call.
                held = stores[store_key]._mapping
                held[name] = value
                if value is None:
                    del held[name]
            elif value is not None:  # Seed links may have a type that the graph lacks.
                ensure_store(data, store_key)[name] = value
        return data

    def _note_ranges(self, batch: MiniBatch, values: dict[Key, Any]) -> None:
        """Records which edges and seeds belong to which hop, for `salient.accelerate`."""
        for (key, name), ids in values.items():
            if name not in _ENDS_NAMED or ids is None:
                continue
            types = (key, key) if isinstance(key, str) else ends(key)
            sources, targets = (batch.subgraph.get((end, "num_sampled_nodes")) for end in types)
            if sources is None or targets is None:
                continue
            if name != "edge_index":
                seed_counts = [(sources, targets)[end][0] for end in _ENDS_NAMED[name]]
                note_ranges(ids, IndexRanges.of_seeds(ids, seed_counts))
            elif self._has_accelerator and key not in self._matrices:
                edges, loops = batch.subgraph[key, "num_sampled_edges"], batch.self_loops.get(key)
                note_ranges(ids, IndexRanges.of_edges(sources, targets, edges, loops))

    def _take_edges(self, edge_type: EdgeType, store: Any) -> None:
        """Notes in what form batches must hold this type's edges."""
        matrix, edge_index = Adjacency.of(store, store_label(edge_type)), store.get("edge_index")
        if matrix is not None:
            self._matrices[edge_type] = matrix
            del store[matrix.name]
            if edge_index is None:
                self._omitted.add((edge_type, "edge_index"))
        if not _is_on_host(edge_index):
            self._edge_devices[edge_type] = device_of(edge_index)


def _is_on_host(value: Any) -> bool:
    return device_of(value).type == "cpu"


def _subgraph_field_near(value: Any, batch: MiniBatch, key: Key) -> Any:
    """Returns the subgraph's field `key` from the host or the device, wherever `value` lies.

    Copying it from one to the other would mean a wait.
    """
    return (batch.on_host if _is_on_host(value) else batch.subgraph).get(key)


def _sampled_matrix(batch: MiniBatch, edge_type: EdgeType, matrix: Adjacency) -> Any:
    entries, ids = matrix.entries(), _subgraph_field_near(matrix.value, batch, (edge_type, "e_id"))
    entries = None if entries is None or ids is None else select_rows(entries, 0, ids)
    edges: Tensor = _subgraph_field_near(matrix.value, batch, (edge_type, "edge_index"))
    num_sources, num_targets = (len(batch.subgraph[end, "n_id"]) for end in ends(edge_type))
    return matrix.like(edges.to(device_of(matrix.value)), entries, (num_sources, num_targets))
