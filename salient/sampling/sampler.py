"""This module offers the native sampler as a PyG `BaseSampler`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch_geometric.sampler import BaseSampler, NumNeighbors
from torch_geometric.typing import SparseTensor

from salient._arrays import allocate_fresh
from salient._checks import INT64_MAX, flag, warn
from salient.graph.minibatch import MiniBatch
from salient.graph.sharing import Snapshot
from salient.sampling.engine import Engine, SubgraphSampler
from salient.sampling.link_sampling import LinkSampling
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import each_type
from salient.sampling.negatives import read_neg_sampling
from salient.sampling.nodes import NodeSampling, NodeSeeds
from salient.sampling.options import SamplingOptions
from salient.sampling.subgraph import to_pyg

_Init = TypeVar("_Init", bound=Callable[..., None])
_OPTION_NAMES = frozenset(field.name for field in dataclasses.fields(SamplingOptions))
_FIXED_NAMES = ("data", "time_attr", "weight_attr", "is_sorted", "directed", "sample_direction")


def draw_key(generator: torch.Generator | None = None) -> int:
    """Draws a random key from `generator`, or from torch's global one."""
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(INT64_MAX, (), generator=generator, device=device))


def _pointing_to_the_older_loader(init: _Init) -> _Init:
    """Wraps `init` to refuse the arguments of PyG's other class named `NeighborSampler`."""

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        has_edges_first = bool(args) and isinstance(args[0], torch.Tensor | SparseTensor)
        if has_edges_first or kwargs.keys() & {"edge_index", "sizes"}:
            raise TypeError(
                "These are the arguments of PyG's older loader, which is "
                "salient.loader.NeighborSampler. salient.NeighborSampler stands for "
                "torch_geometric.sampler.NeighborSampler, and takes data and num_neighbors."
            )
        init(self, *args, **kwargs)

    return cast(_Init, checked)


class NeighborSampler(BaseSampler):
    """This samples neighbours for PyG's `NodeLoader`, `LinkLoader` and Lightning data modules.

    Randomness comes from torch's global generator. Options other than the attribute names and the
    direction may be assigned to later, as `LightningNodeData` does for evaluation.

    Args:
        data, num_neighbors, subgraph_type, replace, disjoint, temporal_strategy, time_attr,
            weight_attr, is_sorted, directed, sample_direction, sampling, strict_time, time_window:
            As for `salient.NeighborLoader`.
        exclude_seed_edges, filter_negatives: As for `salient.LinkNeighborLoader`.
        share_memory: No effect. Forked workers share the index in any case.
    """

    _engine: Engine

    @_pointing_to_the_older_loader
    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        subgraph_type: Any = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        sampling: str = "neighbor",
        strict_time: bool = False,
        time_window: int | None = None,
        exclude_seed_edges: bool = False,
        filter_negatives: bool = False,
    ) -> None:
        flag("share_memory", share_memory)
        if not flag("directed", directed):
            warn("directed=False is deprecated. Use subgraph_type='induced', which it means.")
            subgraph_type = "induced"
        options = SamplingOptions(
            num_neighbors=num_neighbors,
            subgraph_type=subgraph_type,
            replace=replace,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
            sampling=sampling,
            strict_time=strict_time,
            time_window=time_window,
            exclude_seed_edges=exclude_seed_edges,
            filter_negatives=filter_negatives,
            sample_direction=sample_direction,
        )
        self._engine = Engine.of(data, options, flag("is_sorted", is_sorted))
        self._last_link_sampling: tuple[Any, Snapshot, LinkSampling] | None = None

    def sample_from_nodes(self, inputs: Any) -> Any:
        """Returns a `SamplerOutput` or `HeteroSamplerOutput` for `inputs`, a `NodeSamplerInput`."""
        seeds = NodeSeeds.from_pyg(self._engine.topology, inputs)
        return self._sample(NodeSampling(self._engine, seeds), len(seeds))

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        """Returns a `SamplerOutput` or `HeteroSamplerOutput` for `inputs`, an `EdgeSamplerInput`.

        It includes the negatives that `neg_sampling` asks for.
        """
        seeds = LinkSeeds.from_pyg(self._engine.topology, inputs)
        sampling = self._link_sampling(seeds, read_neg_sampling(neg_sampling))
        return self._sample(functools.partial(sampling, seeds), len(seeds))

    @property
    def num_neighbors(self) -> Any:
        fanouts = self._engine.fanouts
        by_type = {key: list(hops) for key, hops in fanouts.items()}
        given = self._engine.options.num_neighbors
        if isinstance(getattr(given, "values", None), dict) or isinstance(given, dict):
            return NumNeighbors(by_type)
        return NumNeighbors(next(iter(by_type.values()), []))

    @property
    def disjoint(self) -> bool:
        return self._engine.options.is_disjoint

    @property
    def is_temporal(self) -> bool:
        return self._engine.options.is_temporal

    @property
    def is_hetero(self) -> bool:
        return self._engine.topology.is_hetero

    @property
    def num_nodes(self) -> Any:
        """Returns the number of nodes, as a dict by node type if the graph is heterogeneous."""
        counts = self._engine.topology.num_nodes
        return counts.get(None, dict(counts))

    @property
    def edge_permutation(self) -> Any:
        """Sampled edges have their ids in `data`, so no type needs a permutation."""
        return dict.fromkeys(self.edge_types) if self.is_hetero else None

    @property
    def node_types(self) -> list[Any]:
        return list(self._engine.topology.num_nodes)

    @property
    def edge_types(self) -> list[Any]:
        return list(self._engine.topology.indexes)

    def __getattr__(self, name: str) -> Any:
        if name in _OPTION_NAMES:
            return getattr(self._engine.options, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_NAMES and type(self).__module__.startswith("salient."):
            raise AttributeError(f"A sampler's {name} cannot be changed. Make a new sampler.")
        if name in _OPTION_NAMES and name not in _FIXED_NAMES:
            options = dataclasses.replace(self._engine.options, **{name: value})
            name, value = "_engine", Engine(self._engine.relations, options)
        super().__setattr__(name, value)

    def _sample(self, choose_seeds: Callable[[MiniBatch], None], count: int) -> Any:
        batch = MiniBatch(np.arange(count), draw_key())
        choose_seeds(batch)
        self._engine.prepare(batch, allocate_fresh)
        return to_pyg(batch)

    def _link_sampling(self, seeds: Any, neg_sampling: Any) -> LinkSampling:
        """Reuses the last call's `LinkSampling` if it can, since making one reads all nodes."""
        settings = [] if neg_sampling is None else list(vars(neg_sampling).values())
        kind = [of_type.kind for of_type in each_type(seeds)]
        inputs, last = [self._engine, *settings], self._last_link_sampling
        if last is None or last[0] != kind or not last[1].matches(inputs):
            last = kind, Snapshot(inputs), LinkSampling(self._engine, seeds, neg_sampling)
            self._last_link_sampling = last
        return last[2]


def native_sampler_of(sampler: Any) -> SubgraphSampler | None:
    """Returns the sampler's engine, or None if it is not Salient's or overrides how it samples."""
    is_ours = isinstance(sampler, NeighborSampler) and all(
        getattr(type(sampler), name) is getattr(NeighborSampler, name)
        for name in ("sample_from_nodes", "sample_from_edges")
    )
    return sampler._engine if is_ours else None
