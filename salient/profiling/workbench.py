"""This module runs one config after another, and reuses what they have in common."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from salient._ranks import Ranks
from salient.catalogue.named import open_together
from salient.graph.graph import Graph
from salient.pipeline.accelerator import Host
from salient.profiling.running import Recording, record
from salient.profiling.situation import Situation
from salient.training.config import Config
from salient.training.trainer import Trainer


class Workbench:
    """A workbench holds one graph and one trainer at a time, since two sets of
    caches may not fit."""

    def __init__(self, ranks: Ranks | None = None) -> None:
        self._ranks = ranks or Ranks()
        self._opened: tuple[Hashable, Graph] | None = None
        self._built: tuple[Config, Trainer] | None = None
        self._runs = 0

    def graph(self, config: Config) -> Graph:
        # A graph's host cache is filled once, with rows that the device's cache lacks.
        key = config.data, config.loader.feature_cache
        if self._opened is None or self._opened[0] != key:
            self.close()
            self._opened = key, open_together(config.data, self._ranks)
        return self._opened[1]

    def trainer(self, config: Config) -> Trainer:
        graph = self.graph(config)
        if self._built is None or self._built[0] != config:
            # The old trainer lives until the new one has taken over its device cache.
            self._built = config, Trainer(graph, config, self._ranks)
        return self._built[1]

    def record(
        self, config: Config, seconds: float, on_step: Callable[[], None] = lambda: None
    ) -> Recording:
        trainer = self.trainer(config)
        trainer.learner.model.train()
        # Each run gets new batches, or the page cache would favour whichever run came later.
        trainer.training_loader.plan.set_epoch(self._runs << 32)
        self._runs += 1

        def step(batch: Any) -> int:
            seeds = trainer.count_seeds(batch)
            trainer.step(batch, max(seeds, 1) * self._ranks.count)
            return seeds

        batches = trainer.training_batches
        return record(trainer.training_loader, step, seconds, on_step, batches, self._ranks)

    def situation(self, config: Config, memory_bytes: int) -> Situation:
        device, free = self.trainer(config).training_loader.resources.device, None
        if device is not None and not isinstance(device, Host):
            free = device.free_bytes() + self.device_cache_bytes(config)
        situation = Situation.of(
            self.trainer(config).config, self.graph(config), free, memory_bytes
        )
        return replace(situation, coverage=self.trainer(config).coverage)

    def device_cache_bytes(self, config: Config) -> int:
        loader = self.trainer(config).training_loader
        return sum(cache.rows.nbytes for cache in loader.caches(loader.spec).values())

    def close(self) -> None:
        if self._opened is not None:
            self._opened = self._built = None
            gc.collect()  # The next graph needs the memory at once.
