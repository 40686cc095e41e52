"""The unit of a loader's work."""

from dataclasses import dataclass, field

from salient._arrays import Array
from salient.pipeline.stats import LoaderStats


@dataclass(slots=True)
class Task:
    """One batch to make. Its result depends on nothing else, whichever thread makes it."""

    positions: Array
    """Among the loader's seeds."""
    random_key: int
    is_padding: bool | None = None
    """None unless the loader is sharded."""
    stats: LoaderStats = field(default_factory=LoaderStats)
    bytes_held: int = 0
    """By the batch while it waits to be delivered."""
