"""This module holds the three samplers of GraphSAINT (Zeng et al., ICLR 2020)."""

import contextlib
import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data

from salient._atomic import replacing
from salient._checks import flag, integer, user_path
from salient.graph import values
from salient.graph.adjacency import sparse_matrix
from salient.graph.index import CscIndex
from salient.graph.source import Source
from salient.loader.layout import Layout
from salient.loader.plain import PlainLoader
from salient.loader.source import BatchSource
from salient.loader.spec import BatchSpec
from salient.loader.subgraph_layout import SaintLayout
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.induced import DegreeSampler, EdgeSampler, SaintSampler, WalkSampler

# The norms take epochs of their own, so that they leave a seed's batches alone.
_FIRST_EPOCH_OF_NORMS = 2**62
# These are PyG's values for a node or an edge that no sample had.
_UNSEEN_NODE_COUNT, _UNSEEN_EDGE_NORM, _MOST_EDGE_NORM = 0.1, 0.1, 1e4


class _SaintLoader(PlainLoader):
    _UNUSED_METHODS = ("_sample_nodes", "_collate", "_compute_norm", "__getitem__", "__len__")
    _FIXED_NAMES = ("num_steps", "walk_length", "adj")
    _filename: str

    def __init__(
        self,
        data: Any,
        batch_size: int,
        num_steps: int = 1,
        sample_coverage: int = 0,
        save_dir: str | None = None,
        log: bool = True,
        *,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        self.data, self.save_dir, self.log = data, save_dir, flag("log", log)
        self._batch_size = integer("batch_size", batch_size, least=1, most=2**31 - 1)
        values.check_seed_count("batch_size", 2 * self._batch_size)
        self.num_steps = integer("num_steps", num_steps, least=1, most=2**31 - 1)
        self.sample_coverage = integer("sample_coverage", sample_coverage, least=0)
        self._topology = self._read_topology(data)
        if "edge_index" in data and (matrices := {"adj", "adj_t"} & set(data.keys())):
            raise ValueError(f"data has both edge_index and {matrices.pop()}. Delete one of them.")
        index = self._topology.indexes[None]
        self.N, self.E = index.num_targets, index.num_edges
        if self.E == 0:
            raise ValueError(f"{type(self).__name__} needs edges, but data has none.")
        if taken := [name for name in ("node_norm", "edge_norm") if name in data]:
            raise ValueError(f"GraphSAINT gives batches {taken[0]}, but data has that already.")
        self._native_sampler, self._seeds = self._make_sampler(index), np.arange(self.num_steps)
        self._set_up(OrderOptions(seed, shard), DeviceOptions(device), kwargs | {"batch_size": 1})
        if self.sample_coverage > 0:
            self.node_norm, self.edge_norm = self._stored_or_estimated_norms()

    @functools.cached_property
    def adj(self) -> Any:
        """This is the graph with its edges' ids, like
        `NeighborSampler.adj_t` but not transposed."""
        index = self._topology.indexes[None]
        return sparse_matrix(index, torch.arange(self.E), is_transposed=False)

    def _make_sampler(self, index: CscIndex) -> SaintSampler:
        raise NotImplementedError

    def _describe(self) -> BatchSpec:
        norms: dict[str, Any] = {
            name: vars(self)[name] for name in ("node_norm", "edge_norm") if name in vars(self)
        }
        layout = functools.partial(SaintLayout, norms=norms)
        sampling = self._native_sampler, self._plain_seeding
        return BatchSpec(Source(self.data), self._topology, *sampling, layout=layout)

    def _stored_or_estimated_norms(self) -> tuple[Tensor, Tensor]:
        if self.save_dir is None:
            return self._estimate_norms()
        path: Path = user_path(self.save_dir) / self._filename
        if not path.exists():
            norms = self._estimate_norms()
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                torch.save(norms, temporary)
        node_norm, edge_norm = torch.load(path, weights_only=True)
        if (len(node_norm), len(edge_norm)) != (self.N, self.E):
            raise ValueError(
                f"{path} has the norms of a graph with {len(node_norm)} nodes and {len(edge_norm)} "
                f"edges, but data has {self.N} and {self.E}. Delete it, or choose another save_dir."
            )
        return node_norm, edge_norm

    def _estimate_norms(self) -> tuple[Tensor, Tensor]:
        if self.log:
            print("Estimating GraphSAINT's norms.", file=sys.stderr)
        bare = Source(Data(num_nodes=self.N))
        spec = dataclasses.replace(self._describe(), data=bare, layout=Layout, may_change=False)
        order = OrderOptions(self._source.order.seed, generator=self.generator)
        source = BatchSource(spec, order, self._source.workers, DeviceOptions())
        source.plan.set_epoch(_FIRST_EPOCH_OF_NORMS)
        nodes, edges = np.zeros(self.N, np.int32), np.zeros(self.E, np.int32)
        samples = sampled_nodes = 0
        with contextlib.closing(source):
            while sampled_nodes < self.N * self.sample_coverage:
                for batch in source:
                    nodes[batch.n_id.numpy()] += 1
                    edges[batch.e_id.numpy()] += 1
                    samples, sampled_nodes = samples + 1, sampled_nodes + len(batch.n_id)
        index, node_counts = self._topology.indexes[None], torch.from_numpy(nodes).float()
        source_counts = np.empty(self.E, np.float32)
        edge_ids = slice(None) if index.edge_ids is None else index.edge_ids
        source_counts[edge_ids] = nodes[index.sources]
        edge_norm = torch.from_numpy(source_counts).div_(torch.from_numpy(edges))
        edge_norm.clamp_(max=_MOST_EDGE_NORM).nan_to_num_(_UNSEEN_EDGE_NORM)
        return samples / node_counts.clamp_(min=_UNSEEN_NODE_COUNT) / self.N, edge_norm


class GraphSAINTNodeSampler(_SaintLoader, torch_geometric.loader.GraphSAINTNodeSampler):
    """This is PyG's `GraphSAINTNodeSampler`, run on a native sampler and worker threads.

    A batch is the subgraph of nodes that are drawn in proportion to their outgoing edges.

    Args:
        data: A `Data`, or a `salient.Graph` without types.
        batch_size: How many nodes each batch draws. One that is drawn twice counts once.
        num_steps: The number of batches in an epoch. `shard` divides them among the ranks.
        sample_coverage: If it is not 0, batches have `node_norm` and `edge_norm`. They are
            estimated from enough samples to hold every node so many times on average.
        save_dir: A folder in which the norms are kept, in PyG's format.
        log: Whether to say that the norms are being estimated.
        seed, shard, device, kwargs: As for `salient.NeighborLoader`.
    """

    def _make_sampler(self, index: CscIndex) -> SaintSampler:
        return DegreeSampler(index, self._batch_size)


class GraphSAINTEdgeSampler(_SaintLoader, torch_geometric.loader.GraphSAINTEdgeSampler):
    """This is PyG's `GraphSAINTEdgeSampler`, run on a native sampler and worker threads.

    A batch is the subgraph of the ends of some edges. As in PyG, an edge is drawn in proportion to
    its source's in-degree plus its target's out-degree.

    Args:
        batch_size: How many edges each batch draws.
        data, num_steps, sample_coverage, save_dir, log, seed, shard, device, kwargs: As for
            `GraphSAINTNodeSampler`.
    """

    def _make_sampler(self, index: CscIndex) -> SaintSampler:
        return EdgeSampler(index, self._batch_size)


class GraphSAINTRandomWalkSampler(_SaintLoader, torch_geometric.loader.GraphSAINTRandomWalkSampler):
    """This is PyG's `GraphSAINTRandomWalkSampler`, run on a native sampler and worker threads.

    A batch is the subgraph of the nodes on some random walks.

    Args:
        batch_size: How many walks each batch takes, from uniformly drawn nodes.
        walk_length: The number of steps in a walk. It ends early at a node that no edge leaves.
        data, num_steps, sample_coverage, save_dir, log, seed, shard, device, kwargs: As for
            `GraphSAINTNodeSampler`.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int,
        walk_length: int,
        num_steps: int = 1,
        sample_coverage: int = 0,
        save_dir: str | None = None,
        log: bool = True,
        *,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        self.walk_length = integer("walk_length", walk_length, least=0, most=2**31 - 1)
        as_in_pyg = data, batch_size, num_steps, sample_coverage, save_dir, log
        _SaintLoader.__init__(self, *as_in_pyg, seed=seed, shard=shard, device=device, **kwargs)

    def _make_sampler(self, index: CscIndex) -> SaintSampler:
        values.check_seed_count("batch_size", self._batch_size * (self.walk_length + 1))
        return WalkSampler(index, self._batch_size, self.walk_length)
