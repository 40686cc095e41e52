"""This module defines the frozen options that say how a loader runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from salient._checks import choice, integer
from salient._system import default_threads

_MOST_WORKERS = 1024
DEFAULT_PREFETCH = 2


@dataclass(frozen=True)
class OrderOptions:
    """These options decide which seeds and what randomness each batch gets."""

    seed: int | None = None
    shard: bool | tuple[int, int] = False
    shuffle_block: int | None = None
    batch_size: int = 1
    shuffle: bool = False
    drop_last: bool = False
    generator: Any = None
    batch_sampler: Iterable[Any] | None = None


@dataclass(frozen=True)
class DeviceOptions:
    """These options decide where a batch is made and where it arrives."""

    device: Any = None
    feature_cache: str | float | None = None
    sample_on: str = "host"
    gather_on: str | None = None
    aggregate: str | None = None
    pin_memory: bool = False

    def __post_init__(self) -> None:
        choice("sample_on", self.sample_on, ("host", "device", "auto"))
        if self.gather_on is not None:
            choice("gather_on", self.gather_on, ("host", "device"))
        if self.aggregate is not None:
            choice("aggregate", self.aggregate, ("mean", "sum"))
        if self.device is None and self.feature_cache is not None:
            raise ValueError("feature_cache needs device, to say which device holds the cache.")
        if self.device is None and self.uses_kernels:
            name = "gather_on" if self.sample_on == "host" else "sample_on"
            raise ValueError(f"{name}={getattr(self, name)!r} needs device, such as device='cuda'.")

    @property
    def uses_kernels(self) -> bool:
        return self.sample_on != "host" or self.gather_on == "device"


@dataclass(frozen=True)
class WorkerOptions:
    """These options decide how many threads make batches, and how far they work ahead."""

    num_workers: int
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    worker_init_fn: Callable[[int], None] | None = None
    timeout: float | None = None

    @property
    def batches_ahead(self) -> int:
        return self.num_workers * (self.prefetch_factor or DEFAULT_PREFETCH)


def count_workers(num_workers: Any) -> int:
    if num_workers is None:
        return default_threads()
    return integer("num_workers", num_workers, 0, _MOST_WORKERS)
