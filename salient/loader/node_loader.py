"""The loader for seed nodes."""

import dataclasses
from collections.abc import Callable, Iterable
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
from salient.sampling.mixing import read_seeds
from salient.sampling.nodes import NodeSampling, NodeSeeds


class NeighborLoader(ThreadedLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, on a native sampler and worker threads.

    It takes PyG's arguments and gives PyG's batches; docs/pyg.md lists the differences. Each batch
    has some seeds, first among its nodes, and the edges that were sampled around them.

    Args:
        data: A `Data`, a `HeteroData`, a `salient.Graph`, or `(FeatureStore, GraphStore)`.
        num_neighbors: How many edges each node draws in each hop, such as `[15, 10]`, or a dict of
            such lists by edge type. -1 takes all.
        input_nodes: The seeds, as ids or a mask. By default, all nodes. In a heterogeneous graph,
            a node type, `(type, nodes)`, or a dict from several types to their nodes.
        input_time: Each seed's time, in place of its node's. A dict if `input_nodes` is one.
        replace: Whether a node may draw one edge several times.
        subgraph_type: `"directional"` gives the sampled edges, `"bidirectional"` their reverses
            too, and `"induced"` every edge among the sampled nodes.
        disjoint: Gives each seed a subgraph of its own, which `batch.batch` numbers.
        temporal_strategy: Among the edges that are not too late, `"uniform"` draws at random and
            `"last"` takes the newest.
        time_attr: The nodes' or the edges' integer times. Nothing later than a seed is sampled
            for it, and batches are disjoint.
        weight_attr: The edges' weights, in proportion to which they are drawn.
        transform: Takes each batch, and returns what the loop gets.
        transform_sampler_output: Takes and returns each `SamplerOutput`, before it is sliced.
        is_sorted: Promises that edges are sorted by target. It is checked, and never needed.
        filter_per_worker: True runs the two transforms on the workers, so they must be
            thread-safe. False slices on the loop's thread.
        neighbor_sampler: A PyG `BaseSampler` that takes the place of the sampling arguments.
        directed: False is a deprecated name for `subgraph_type="induced"`.
        input_id: What `batch.input_id` calls each seed. By default, its position.
        custom_cls: The class of the batches, for a `(FeatureStore, GraphStore)`.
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
        sample_direction: `"backward"` follows the edges that leave each node, and not those that
            enter it. They keep their direction in the batch.
        kwargs: Those of torch's `DataLoader`, such as `batch_size` and `shuffle`. `num_workers`
            counts threads, and defaults to the usable cores.
    """

    _seeds: Any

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
        sample_direction: str = "forward",
        **kwargs: Any,
    ) -> None:
        self._keep_arguments(locals())
        self.node_sampler, self._topology = choose_sampler(self)

        def read(given: Any, times: Any, ids: Any) -> NodeSeeds:
            node_type, nodes, mask_ids = read_input_nodes(self._topology, given)
            ids = mask_ids if ids is None else ids
            return NodeSeeds.read(self._topology, node_type, nodes, times, ids)

        beside = {"input_time": input_time, "input_id": input_id}
        self._set_up(read_seeds("input_nodes", input_nodes, read, beside), kwargs)

    @property
    def _sampler(self) -> Any:
        return self.node_sampler

    def _read_seeds(self, inputs: Any, earlier: NodeSeeds) -> NodeSeeds:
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

    def _sample_with_foreign(self, positions: Array) -> Any:
        return self.node_sampler.sample_from_nodes(self.input_data[torch.from_numpy(positions)])

    def _most_nodes(self, seeds: NodeSeeds, count: int) -> Iterable[tuple[NodeType, int]]:
        yield seeds.type, count

    def _node_counts(self, seeds: NodeSeeds, positions: Array) -> Iterable[tuple[NodeType, Array]]:
        size = self._topology.num_nodes[seeds.type]
        yield seeds.type, np.bincount(seeds.nodes[positions], minlength=size)

    def _attributes_of(
        self, seeds: NodeSeeds, metadata: Any
    ) -> Iterable[tuple[StoreKey, str, Any]]:
        key = seeds.type
        input_id, seed_time = metadata[:2]
        return (
            (key, "input_id", input_id),
            (key, "seed_time", seed_time),
            (key, "batch_size", input_id.shape[0]),
        )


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
        expected = (
            "a node type or (node type, nodes), or a dict"
            if topology.is_hetero
            else "ids or a mask"
        )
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
