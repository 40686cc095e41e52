"""The loader for seed nodes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torch_geometric.loader

from salient._arrays import Array
from salient._checks import brief
from salient.graph import values
from salient.graph.attributes import StoreKey
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import NodeType, Topology
from salient.loader.base import ThreadedLoader
from salient.loader.samplers import choose_sampler
from salient.sampling.engine import Engine
from salient.sampling.nodes import NodeSampling, NodeSeeds


class NeighborLoader(ThreadedLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, on a native sampler and worker threads.

    It takes PyG's arguments and gives PyG's batches; docs/pyg.md lists the differences. `data` may
    also be a `salient.Graph`. `num_workers` counts threads, and defaults to the usable cores.

    Args:
        seed: Makes the batches depend only on this, the epoch and the distributed rank. Without
            it they follow `generator`, or `torch.manual_seed`.
        shard: Divides the seeds among the ranks of the `torch.distributed` group, or as
            `(rank, world_size)` says. Every rank takes the same number of steps; where seeds are
            too few for that, a filler batch has `is_padding` set.
        device: Where batches arrive. Copies to a GPU run ahead of the model, on their own stream.
        feature_cache: How much of `x` stays on `device`: a size such as `"4GB"`, a fraction, or
            `"auto"`.
        shuffle_block: Keeps runs of this many seeds close together in the shuffle, for locality.
        sampling: `"labor"` makes the nodes of a hop prefer the same neighbours, so that a batch has
            fewer nodes. Each node's own sample stays uniform.
        strict_time: Take only what is earlier than the seed's time, not equal to it.
        time_window: Take nothing older than the seed's time by more than this.
        sample_on: `"device"` samples on `device`, with the same batches as `"host"`. `"auto"` does
            so where it can, and `stats.sampled_on` says which it was.
        gather_on: Whether `"host"` or `"device"` gathers the rows of attributes. By default, the
            side that samples.
        aggregate: `"mean"` or `"sum"` cuts each batch before its last hop, and adds `x_neighbors`:
            that of `x` over each node's sampled sources.
    """

    _seeds: NodeSeeds

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        custom_cls: Any = None,
        seed: int | None = None,
        shard: bool | tuple[int, int] = False,
        device: torch.device | str | int | None = None,
        feature_cache: str | float | None = None,
        shuffle_block: int | None = None,
        sampling: str = "neighbor",
        strict_time: bool = False,
        time_window: int | None = None,
        sample_on: str = "host",
        gather_on: str | None = None,
        aggregate: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._keep_arguments(locals())
        self.node_sampler, self._topology = choose_sampler(self)
        node_type, nodes, mask_ids = read_input_nodes(self._topology, input_nodes)
        seeds = NodeSeeds.read(
            self._topology, node_type, nodes, input_time, mask_ids if input_id is None else input_id
        )
        self._set_up(seeds, [node_type], kwargs)

    @property
    def _sampler(self) -> Any:
        return self.node_sampler

    def _read_seeds(self, inputs: Any) -> NodeSeeds:
        return NodeSeeds.from_pyg(self._topology, inputs)

    def _seed_chooser(self, engine: Engine) -> Callable[[MiniBatch], None]:
        return NodeSampling(engine, self._seeds)

    def _first_batch_of_any(self) -> Callable[[Array, Array | None], Any]:
        """From other seeds and times to the batch with which an epoch over those would start."""
        steps, engine = self._steps(is_epoch=False)[0], self.node_sampler._engine
        node_type, key = self._seeds.type, next(self._plan.start_epoch()[0]).random_key

        def batch_of(nodes: Array, times: Array | None) -> Any:
            seeds = NodeSeeds.read(engine.topology, node_type, nodes, times, None)
            own = dataclasses.replace(steps, choose_seeds=NodeSampling(engine, seeds))
            own.prepare(batch := MiniBatch(np.arange(len(nodes)), key))
            own.launch(batch)
            return own.finish(batch)

        return batch_of

    def _most_seeds(self, batch_size: int) -> Mapping[NodeType, int]:
        return {self._seeds.type: batch_size}

    def _sample_with_foreign(self, positions: Array) -> Any:
        return self.node_sampler.sample_from_nodes(self.input_data[torch.from_numpy(positions)])

    def _seed_attributes(self, metadata: Any) -> Iterable[tuple[StoreKey, str, Any]]:
        key = self._seeds.type
        input_id, seed_time = metadata[:2]
        return (
            (key, "input_id", input_id),
            (key, "seed_time", seed_time),
            (key, "batch_size", input_id.shape[0]),
        )

    def _seed_nodes(self) -> tuple[NodeType, Array]:
        return self._seeds.type, self._seeds.nodes

    def _seed_counts(self, positions: Array | slice) -> Mapping[NodeType, Array]:
        key, nodes = self._seeds.type, self._seeds.nodes[positions]
        return {key: np.bincount(nodes, minlength=self._topology.num_nodes[key])}


def read_input_nodes(topology: Topology, input_nodes: Any) -> tuple[NodeType, Any, Array | None]:
    """The seeds' type and ids, and the ids again if they came as a mask."""
    node_type, nodes = None, input_nodes
    if isinstance(input_nodes, str):
        node_type, nodes = input_nodes, None
    elif (
        isinstance(input_nodes, tuple | list)
        and len(input_nodes) == 2
        and isinstance(input_nodes[0], str)
    ):
        node_type, nodes = input_nodes
    if topology.is_hetero != (node_type is not None):
        expected = "a node type or (node type, nodes)" if topology.is_hetero else "ids or a mask"
        raise ValueError(
            f"input_nodes must be {expected} for this graph, but is {brief(input_nodes)}."
        )
    if node_type is not None:
        topology.node_type("input_nodes", node_type)

    count = topology.num_nodes[node_type]
    if nodes is None:
        values.check_seed_count("input_nodes", count)
        return node_type, np.arange(count), None
    array = values.to_numpy("input_nodes", nodes)
    if array.ndim == 2 and array.shape[1] == 1:  # As from nonzero(), or from OGB's labels.
        array = array[:, 0]
    if array.dtype != bool:
        values.check_seed_count("input_nodes", array.size)
        return node_type, array, None
    values.check_vector("A mask as input_nodes", array, count, "node")
    ids = np.flatnonzero(array)
    return node_type, ids, ids
