"""This module holds the loader whose seeds are nodes."""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.loader

from salient._arrays import Array
from salient.loader.hooked import HookedLoader
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.engine import Engine
from salient.sampling.mixing import read_seeds
from salient.sampling.nodes import NodeSeeds, read_input_nodes
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import NodeSeeding


class HookedNodeLoader(HookedLoader):
    """This is the base class of the hooked loaders whose seeds are nodes."""

    node_sampler: Any

    @property
    def _sampler(self) -> Any:
        return self.node_sampler

    def _take_seeds(self, input_nodes: Any, input_time: Any, input_id: Any) -> None:
        def read(given: Any, times: Any, ids: Any) -> NodeSeeds:
            node_type, nodes, mask_ids = read_input_nodes(self._topology, given)
            ids = mask_ids if ids is None else ids
            return NodeSeeds.read(self._topology, node_type, nodes, times, ids)

        self.input_nodes, self.input_time, self.input_id = input_nodes, input_time, input_id
        per_seed = {"input_time": input_time, "input_id": input_id}
        self._seeds = read_seeds("input_nodes", input_nodes, read, per_seed)

    def _read_seeds(self, inputs: Any, _: NodeSeeds) -> NodeSeeds:
        return NodeSeeds.from_pyg(self._topology, inputs)

    def _make_seeding(self, engine: Engine | None) -> NodeSeeding:
        return NodeSeeding(self._seeds, engine)

    def _sample_with_custom_sampler(self, positions: Array) -> Any:
        return self.node_sampler.sample_from_nodes(self.input_data[torch.from_numpy(positions)])


class NeighborLoader(HookedNodeLoader, torch_geometric.loader.NeighborLoader):
    """This is PyG's `NeighborLoader`, run on a native sampler and worker threads.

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
        aggregate: `"mean"` or `"sum"` cuts each batch before its last hop, and adds `x_neighbors`,
            which is the mean or the sum of `x` over each node's sampled sources.
        sample_direction: `"backward"` follows the edges that leave each node, and not those that
            enter it. They keep their direction in the batch.
        kwargs: Those of torch's `DataLoader`, such as `batch_size` and `shuffle`. `num_workers`
            counts threads, and defaults to the usable cores.
    """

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
        self.data, self.custom_cls, self.filter_per_worker = data, custom_cls, filter_per_worker
        self.transform, self.transform_sampler_output = transform, transform_sampler_output
        options = SamplingOptions(
            num_neighbors,
            subgraph_type,
            replace,
            disjoint,
            temporal_strategy,
            time_attr,
            weight_attr,
            sampling=sampling,
            strict_time=strict_time,
            time_window=time_window,
            sample_direction=sample_direction,
        )
        on_device = DeviceOptions(device, feature_cache, sample_on, gather_on, aggregate)
        self.node_sampler = self._choose_sampler(options, neighbor_sampler, is_sorted, directed)
        self._take_seeds(input_nodes, input_time, input_id)
        self._set_up(OrderOptions(seed, shard, shuffle_block), on_device, kwargs)
