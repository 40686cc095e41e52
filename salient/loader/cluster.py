"""This module holds the loader of Cluster-GCN (Chiang et al., KDD 2019) and its clustering."""

from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import WITH_METIS, WITH_TORCH_SPARSE

from salient import _native
from salient._checks import brief, choice, integer
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.plain import PlainLoader
from salient.loader.spec import BatchSpec
from salient.loader.subgraph_layout import ClusterLayout
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.induced import ClusterSampler


class ClusterData(torch_geometric.loader.ClusterData):
    """This is PyG's `ClusterData`, which with pymetis needs neither torch-sparse nor pyg-lib.

    Args:
        data: A `Data` with an `edge_index`.
        num_parts: The number of clusters.
        recursive: Whether METIS bisects recursively, in place of making all clusters at once.
        save_dir, filename: A folder in which the partition is kept, in PyG's format, and its file.
        log: Whether to say that the partition is being computed.
        keep_inter_cluster_edges: Whether a single cluster keeps its edges to other clusters.
        sparse_format: `"csr"` groups a batch's edges by source, and `"csc"` by target.
    """

    def __init__(
        self,
        data: Any,
        num_parts: int,
        recursive: bool = False,
        save_dir: str | None = None,
        filename: str | None = None,
        log: bool = True,
        keep_inter_cluster_edges: bool = False,
        sparse_format: str = "csr",
    ) -> None:
        if not isinstance(data, Data) or data.edge_index is None:
            raise TypeError(f"data must be a Data with an edge_index, but is {brief(data)}.")
        num_parts = integer("num_parts", num_parts, least=1, most=2**31 - 1)
        choice("sparse_format", sparse_format, ("csr", "csc"))
        stored = save_dir, filename, log
        super().__init__(
            data, num_parts, recursive, *stored, keep_inter_cluster_edges, sparse_format
        )

    def _permute_data(self, data: Any, partition: Any) -> Any:
        sizes = len(partition.node_perm), len(partition.edge_perm)
        if sizes != (data.num_nodes, data.num_edges):
            raise ValueError(
                f"save_dir has the partition of a graph with {sizes[0]} nodes and {sizes[1]} "
                f"edges, but data has {data.num_nodes} and {data.num_edges}. Delete it, or choose "
                "another save_dir."
            )
        return super()._permute_data(data, partition)

    def _metis(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        edges = values.link_ids("data.edge_index", edge_index, num_nodes, num_nodes)
        try:
            import pymetis
        except ImportError:
            if WITH_METIS or WITH_TORCH_SPARSE:
                return super()._metis(edge_index, num_nodes)  # type: ignore[no-any-return]
            raise ImportError(
                "ClusterData needs METIS. Install it with `pip install 'salient-gnn[metis]'`."
            ) from None
        if self.num_parts >= num_nodes:  # METIS would complain, and put them all together.
            return torch.arange(num_nodes, device=edge_index.device)
        # METIS may crash unless every edge has its reverse, and none is a loop or a repeat.
        edges = edges[:, edges[0] != edges[1]]
        sources, targets = np.concatenate([edges, edges[::-1]], axis=1)
        order = _native.order_links(sources, targets, num_nodes, True)
        offsets = np.searchsorted(targets[order], np.arange(num_nodes + 1))
        adjacency = pymetis.CSRAdjacency(offsets, sources[order].astype(np.int64, copy=False))
        del edges, sources, targets, order
        clusters = pymetis.part_graph(self.num_parts, adjacency, recursive=bool(self.recursive))[1]
        return torch.tensor(np.asarray(clusters), dtype=torch.int64, device=edge_index.device)


class ClusterLoader(PlainLoader, torch_geometric.loader.ClusterLoader):
    """This is PyG's `ClusterLoader`, run on a native sampler and worker threads.

    A batch has the nodes of `batch_size` clusters, and every edge among them.

    Args:
        cluster_data: A `ClusterData`, ours or PyG's.
        seed, shard, device, kwargs: As for `salient.NeighborLoader`.
    """

    _UNUSED_METHODS = ("_collate",)

    def __init__(
        self,
        cluster_data: Any,
        *,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(cluster_data, torch_geometric.loader.ClusterData):
            raise TypeError(f"cluster_data must be a ClusterData, but is {brief(cluster_data)}.")
        self.cluster_data, partition = cluster_data, cluster_data.partition
        offsets, ends, bounds = (
            tensor.numpy(force=True)
            for tensor in (partition.indptr, partition.index, partition.partptr)
        )
        index = CscIndex.from_grouped(offsets, ends, None, len(offsets) - 1)
        self._topology = Topology({None: index.num_targets}, {None: index})
        is_by_source = partition.sparse_format == "csr"
        self._native_sampler = ClusterSampler(index, bounds.copy(), is_by_source=is_by_source)
        self._seeds = np.arange(len(bounds) - 1)
        self._set_up(OrderOptions(seed, shard), DeviceOptions(device), kwargs)

    def _describe(self) -> BatchSpec:
        data, sampling = Source(self.cluster_data.data), (self._native_sampler, self._plain_seeding)
        return BatchSpec(data, self._topology, *sampling, layout=ClusterLayout)
