"""This module defines the value in which a loader describes its batches to its `BatchSource`."""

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
    """A spec says what a loader's batches hold, and how they are sampled and laid out."""

    data: Source
    topology: Topology
    sampler: SubgraphSampler | None
    """The sampler is None if the user's hooks do the sampling."""
    seeding: Seeding
    transform: Callable[[Any], Any] | None = None
    layout: Callable[[Source, Topology, Seeding], Layout] = Layout
    hooks: Callable[[bool], HookUse | None] | None = None
    """This finds the user's code that takes part, given whether any features are trainable."""
    filter_per_worker: bool = False
    may_change: bool = True
    """Whether a user's code may write to the data while the batches are made."""
