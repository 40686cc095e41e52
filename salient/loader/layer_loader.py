"""This module holds PyG's older `NeighborSampler`, which gives `(batch_size, n_id, adjs)`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader.neighbor_sampler import Adj, EdgeIndex
from torch_geometric.typing import SparseTensor

from salient._checks import brief, flag, integer, optional_callable
from salient.graph import values
from salient.graph.adjacency import Adjacency, index_edges, sparse_matrix
from salient.graph.graph import Graph
from salient.graph.minibatch import MiniBatch
from salient.graph.source import Source
from salient.graph.topology import Topology, checked_node_count
from salient.loader.hooks import HookUse, WorkerRole, joining
from salient.loader.layout import Layout
from salient.loader.plain import PlainLoader
from salient.loader.source import run_alone
from salient.loader.spec import BatchSpec
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.layerwise import LayerwiseEngine, SampledBlock
from salient.sampling.options import SamplingOptions, read_hops


class NeighborSampler(PlainLoader, torch_geometric.loader.NeighborSampler):
    """This is PyG's older loader of that name, run on a native sampler and worker threads.

    A batch is `(batch_size, n_id, adjs)`, with a bipartite block for each layer, the input layer's
    first. Every node so far draws its neighbours afresh in each hop. With one hop, `adjs` is that
    block and not a list.

    Args:
        edge_index: The `[2, E]` edges, or a transposed adjacency matrix, torch's or torch-sparse's.
            Blocks are then `(edge_index, e_id, size)` or `(adj_t, e_id, size)`.
        sizes: How many edges each node draws in each hop. -1 takes all.
        node_idx: The seeds, as ids or a mask. By default, all nodes. If a subclass overrides
            `sample`, they may be any numbers that it can read.
        num_nodes: By default, one more than the largest id.
        return_e_id: Whether blocks have their edges' positions in the graph.
        transform: A function of `batch_size`, `n_id` and `adjs` that returns what the loop gets.
        seed, shard, device, kwargs: As for `salient.NeighborLoader`.
    """

    _FIXED_NAMES = ("adj_t",)

    def __init__(
        self,
        edge_index: Any,
        sizes: Any,
        node_idx: Any = None,
        num_nodes: int | None = None,
        return_e_id: bool = True,
        transform: Callable[..., Any] | None = None,
        *,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        optional_callable("transform", transform)
        self.edge_index, self.sizes, self.node_idx = edge_index, sizes, node_idx
        self.num_nodes, self.return_e_id = num_nodes, flag("return_e_id", return_e_id)
        self.transform, self._matrix = transform, _read_matrix(edge_index)
        self.is_sparse_tensor = self._matrix is not None
        mask_size, seeds = _read_seeds(node_idx)
        edges: Any
        if self._matrix is not None:
            edges, count = self._matrix.edges(), max(edge_index.size(0), edge_index.size(1))
        elif (count := mask_size if num_nodes is None else num_nodes) is not None:
            edges = edge_index
        else:
            edges = values.integers("edge_index", edge_index, "node ids")
            count = max(int(ids.max(initial=-1)) for ids in (edges, seeds) if ids is not None) + 1
        count = checked_node_count(None, integer("num_nodes", count, least=0))
        index = index_edges("edge_index", edges, (count, count), edge_index)
        self._topology = Topology({None: count}, {None: index})
        num_targets = count if self._matrix is None else edge_index.size(0)
        self._seeds = np.arange(num_targets) if seeds is None else seeds
        if not self._overrides_sample:
            values.check_range("node_idx", self._seeds, count)
        self._engine: LayerwiseEngine | None = None
        self._set_up(OrderOptions(seed, shard), DeviceOptions(device), kwargs)

    def sample(self, batch: Any) -> Any:
        """Makes the batch of the seed nodes `batch`.

        A subclass may override this, to turn the entries of `node_idx` into nodes. It then runs on
        the loop's thread.
        """
        nodes = values.seed_ids("The batch", batch)
        nodes = values.node_ids("The batch", nodes, self._topology.num_nodes[None])
        with joining(self) as (steps, planned):
            fresh = planned.as_planned()
            fresh.costs, fresh.seeds = planned.costs, {None: nodes}
            # A second call for the same batch, as for its negatives, draws other neighbours.
            planned.random_key = int(np.random.default_rng(fresh.random_key).integers(2**63))
            return run_alone(dataclasses.replace(steps, choose_seeds=lambda _: None), fresh)

    @functools.cached_property
    def adj_t(self) -> Any:
        """This is the graph as a transposed `SparseTensor`.

        Without torch-sparse it is a stand-in with `coo`, `csr` and the methods that give its sizes.
        """
        matrix, index = self._matrix, self._topology.indexes[None]
        entries = None if matrix is None else matrix.entries()
        entries = torch.arange(index.num_edges) if self.return_e_id else entries
        return sparse_matrix(index, entries, is_transposed=True)

    def collate_fn(self, index: Any) -> Any:
        """Makes the batch of `index`, which holds entries of `node_idx`."""
        return super().collate_fn(index) if hasattr(index, "planned") else self.sample(index)

    @property
    def _overrides_sample(self) -> bool:
        return getattr(self.sample, "__func__", None) is not NeighborSampler.sample

    def _describe(self) -> BatchSpec:
        sizes = read_hops("sizes", self.sizes)  # As in PyG, they may be assigned between epochs.
        data = Data(num_nodes=self._topology.num_nodes[None])
        if self._engine is None or self._engine.fanouts[None] != sizes:
            graph = Graph._from_parts(self._topology, data, {})
            self._engine = LayerwiseEngine.of(graph, SamplingOptions(sizes))
        layout = functools.partial(_BlockLayout, matrix=self._matrix, has_ids=self.return_e_id)
        transform = None
        if self.transform is not None:
            transform = functools.partial(_unpacking, self.transform)
        hooks = self._use_of_sample if self._overrides_sample else None
        sampling = self._engine, self._plain_seeding
        return BatchSpec(Source(data), self._topology, *sampling, transform, layout, hooks)

    def _use_of_sample(self, _: bool) -> HookUse:
        def call(batch: MiniBatch) -> Any:
            return self.sample(self._seeds[batch.positions].tolist())

        return HookUse(self, WorkerRole.NOTHING, "an overridden sample", call, True)


class _BlockLayout(Layout):
    """This layout builds a batch as `(batch_size, n_id, adjs)`."""

    def __init__(self, *given: Any, matrix: Adjacency | None, has_ids: bool) -> None:
        super().__init__(*given)
        self._matrix, self._has_ids = matrix, has_ids

    def build(self, batch: MiniBatch) -> Any:
        count, blocks = batch.metadata
        adjs = [self._as_in_pyg(block) for block in reversed(blocks)]
        return count, batch.subgraph[None, "n_id"], adjs[0] if len(adjs) == 1 else adjs

    def _as_in_pyg(self, block: SampledBlock) -> Any:
        edges, e_id, size = block
        if self._matrix is None:
            return EdgeIndex(edges, e_id if self._has_ids else None, size)
        entries = self._matrix.entries()
        entries = None if entries is None else entries[e_id.to(entries.device)].to(e_id.device)
        # As in PyG, the ids and the values each stand in for the other if that is missing.
        stored = e_id if entries is None and self._has_ids else entries
        return Adj(self._matrix.like(edges, stored, size), e_id if self._has_ids else entries, size)


def _read_matrix(edges: Any) -> Adjacency | None:
    if isinstance(edges, Tensor) and edges.layout != torch.strided:
        return Adjacency("adj_t", edges.to_sparse_csr())
    if isinstance(edges, Data | Graph):
        raise TypeError(f"edge_index must be the graph's edges, but is {brief(edges)}.")
    return Adjacency("adj_t", edges) if isinstance(edges, SparseTensor) else None


def _read_seeds(node_idx: Any) -> tuple[int | None, Any]:
    """Returns the length of `node_idx` if it is a mask, or else None, and the seeds' ids."""
    if node_idx is None:
        return None, None
    if (array := values.to_numpy("node_idx", node_idx)).dtype == bool:
        return len(array), np.flatnonzero(array)
    return None, values.seed_ids("node_idx", node_idx).astype(np.int64).ravel()


def _unpacking(transform: Callable[..., Any], batch: Any) -> Any:
    return transform(*batch)
