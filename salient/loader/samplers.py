"""A loader's sampler: made from its arguments, or brought by the user."""

from collections.abc import Iterable
from typing import Any

from torch_geometric.sampler import BaseSampler

from salient._checks import brief, warn
from salient.graph.source import Source
from salient.graph.topology import NodeType, Topology
from salient.sampling.engine import Engine
from salient.sampling.options import SamplingOptions
from salient.sampling.sampler import NeighborSampler

_AS_IN_PYG = (
    *("num_neighbors", "subgraph_type", "replace", "disjoint", "temporal_strategy"),
    *("time_attr", "weight_attr", "is_sorted", "directed"),
)
_BEYOND_PYG = (
    "sampling",
    "strict_time",
    "time_window",
    "exclude_seed_edges",
    "filter_negatives",
    "sample_direction",
)
_SAMPLING_METHODS = ("sample_from_nodes", "sample_from_edges")


def choose_sampler(loader: Any) -> tuple[Any, Topology]:
    """The sampler that a loader's arguments call for, and the topology that it samples."""
    data, given = loader.data, loader.neighbor_sampler
    options = {
        name: value for name, value in vars(loader).items() if name in (*_AS_IN_PYG, *_BEYOND_PYG)
    }
    if given is None:
        sampler = NeighborSampler(data, **options)
        return sampler, sampler._engine.topology
    if not isinstance(given, BaseSampler):
        raise TypeError(f"neighbor_sampler must be a PyG BaseSampler, but is {brief(given)}.")
    for name in _BEYOND_PYG:
        value, default = options.get(name), getattr(SamplingOptions, name)
        if value is not None and (type(value), value) != (type(default), default):
            raise ValueError(f"neighbor_sampler supersedes {name}. Pass that to the sampler.")
    source = Source(data)
    if isinstance(given, NeighborSampler):
        return given, given._engine.topology
    return given, source.topology()


def engine_of(sampler: Any) -> Engine | None:
    """None for a sampler that is not ours, or that overrides how it samples."""
    is_ours = isinstance(sampler, NeighborSampler) and all(
        getattr(type(sampler), name) is getattr(NeighborSampler, name) for name in _SAMPLING_METHODS
    )
    return sampler._engine if is_ours else None


def warn_of_unreachable(engine: Engine, seed_types: Iterable[NodeType]) -> None:
    targets = {engine.relations.ends(edge_type)[1] for edge_type in engine.topology.indexes}
    for node_type in dict.fromkeys(seed_types):
        if node_type not in targets and engine.hops > 0:
            verb, kind = (
                ("starts", "outgoing") if engine.relations.is_backward else ("ends", "incoming")
            )
            warn(
                f"No edge type {verb} at {node_type!r}, so its seeds get no neighbours: sampling "
                f"follows {kind} edges. PyG's ToUndirected transform adds the reverse types."
            )
