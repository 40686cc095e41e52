"""This module loads a `PaddedBatch`, whose shapes are fixed so that a CUDA graph can hold it."""

from typing import Any

import torch
from torch import Tensor

from salient.features.device import DeviceAggregator, DeviceRows
from salient.graph.minibatch import MiniBatch, PaddedBatch
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.steps import Steps


class PaddedLoading:
    """This samples and gathers into one `PaddedBatch`, with the same launches for every batch.

    The host never learns a batch's size, so it never waits for the device.
    """

    def __init__(self, steps: Steps, device: Accelerator, has_labels: bool) -> None:
        """`steps` must sample a homogeneous graph on the device."""
        sampler: Any = steps.sampler
        self._device, self._arena = device, sampler.arena
        self._x = _gathered_by_device(steps, "x")
        self._y = _gathered_by_device(steps, "y") if has_labels else None
        aggregator = steps.slicer.aggregator
        self._aggregator = aggregator if isinstance(aggregator, DeviceAggregator) else None
        schedule = self._arena.schedule
        self._capacities: list[tuple[int, int]] = schedule.capacities
        (nodes, edges), hops = self._capacities[-1], len(self._capacities) - 1
        node_slots = schedule.node_slots[None][1:]
        node_slots += node_slots[-1:] * (hops + 1 - len(node_slots))  # A cut hop adds none.
        self._slots = self._constant(torch.tensor([*node_slots, *schedule.edge_slots[None]]))
        self._positions = self._constant(torch.arange(max(nodes + 1, edges), dtype=torch.int32))
        self.batch = self.empty_batch()

    def empty_batch(self) -> PaddedBatch:
        (seeds, _), (nodes, _) = self._capacities[0], self._capacities[-1]
        edges = self._capacities[-1 if self._aggregator is None else -2][1]
        return PaddedBatch(
            self._x.empty(nodes),
            None if self._aggregator is None else self._aggregator.empty(nodes),
            None if self._y is None else self._y.empty(seeds),
            self._device.empty((2, edges), torch.int32),
            self._device.empty((nodes + 1,), torch.int32),
            self._device.empty((2, len(self._capacities)), torch.int32),
            self._capacities,
        )

    def ask_for(self, batch: MiniBatch | None) -> None:
        """Sets the seeds that the next `sample` starts from. None asks for
        a batch without seeds."""
        if batch is None:
            self._arena.counts.zero_()
        else:  # torch's allocator keeps the pinned source until the copy is done.
            self._arena.request.copy_(self._device.upload(batch.request[1]))

    def sample(self) -> None:
        arena, batch = self._arena, self.batch
        arena.launch()
        batch.counts.view(-1).copy_(arena.counts.index_select(0, self._slots))
        rows, count = arena.edges[None].rows, len(batch.bounds)
        batch.edge_index.copy_(rows[:, : batch.edge_index.size(1)])
        is_real = self._positions[: rows.size(1)] < batch.counts[1, -1]
        targets = rows[1].masked_fill(~is_real, count)
        batch.bounds.copy_(torch.searchsorted(targets, self._positions[:count], out_int32=True))

    def gather(self) -> None:
        batch, ids = self.batch, self._arena.nodes[None].ids
        self._x.fill(batch.x, ids, limit=batch.counts[0, -1])
        if self._y is not None and batch.y is not None:
            self._y.fill(batch.y, ids[: len(batch.y)], limit=batch.counts[0, 0])
        if self._aggregator is not None and batch.x_neighbors is not None:
            neighborhood = self._arena.edges[None].source_ids, batch.bounds
            self._aggregator.fill(batch.x_neighbors, neighborhood)

    def _constant(self, value: Tensor) -> Tensor:
        return self._device.empty(tuple(value.shape), value.dtype).copy_(value)


def _gathered_by_device(steps: Steps, name: str) -> DeviceRows:
    source = steps.slicer.sources.get((None, name))
    if not isinstance(source, DeviceRows):
        raise ValueError(
            f"Capture needs {name} in the host's memory or a mapped store, or whole in "
            "feature_cache. It cannot be on disk (host_cache), trainable, sparse, or on a GPU "
            "already."
        )
    return source
