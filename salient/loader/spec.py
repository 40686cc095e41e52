"""What a loader's batches hold, as a value that its facade hands to the `BatchSource`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.hooks import HookUse
from salient.loader.layout import Layout
from salient.sampling.engine import SubgraphSampler
from salient.sampling.seeding import Seeding


@dataclass(frozen=True)
class BatchSpec:
    data: Source
    topology: Topology
    sampler: SubgraphSampler | None
    """It is None if the hooks sample."""
    seeding: Seeding
    transform: Callable[[Any], Any] | None = None
    layout: Callable[[Source, Topology, Seeding], Layout] = Layout
    hooks: Callable[[bool], HookUse | None] | None = None
    """It is told whether some features are trainable, and finds the user's code that takes part."""
    filter_per_worker: bool = False
    may_change: bool = True
    """Whether a user's code may write to the data while the batches are made."""
