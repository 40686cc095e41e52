"""This module makes batches from an `x` in parts, and fetches remote rows within `launch`."""

import contextlib
import functools
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from salient._device import Upload
from salient._system import default_threads
from salient.features.exchange import Exchange, RowRequest
from salient.features.part_rows import Partition
from salient.graph.minibatch import Costs, MiniBatch
from salient.pipeline.stats import profiler_range
from salient.pipeline.steps import Steps
from salient.pipeline.transfer import Transfer

# The ids travel during one step of the model, and the rows during two.
_BATCHES_AHEAD = 3


@dataclass(eq=False, kw_only=True)
class FetchingSteps(Steps):
    """These steps also fetch the rows of `x` that other ranks hold.

    Rows go straight from one device to the other, unless the host has work to do with them.
    """

    partition: Partition
    timeout: float | None
    in_lockstep: bool = True
    _fetching: deque[MiniBatch] = field(default_factory=deque)

    def __post_init__(self) -> None:
        transfer = self.transfer
        on_device: Any = ()
        self._lands_on_device, self._threads, self._finished = False, default_threads(), 0
        if transfer is not None and transfer.device.pins and self.slicer.aggregator is None:
            on_device = (
                dist.get_default_backend_for_device(transfer.device.device),
                functools.partial(_sending, transfer),
            )
            transfer.most_unfinished *= 3  # A batch's rows are sent, received and merged.
            self._lands_on_device = True
        self._exchange = Exchange(self.partition, self.timeout, self.allocate, *on_device)

    @property
    def batches_ahead(self) -> int:
        return _BATCHES_AHEAD + super().batches_ahead

    def slice(self, batch: MiniBatch) -> None:
        super().slice(batch)
        batch.remote_request = RowRequest(self.partition, batch.gaps)

    def launch(self, batch: MiniBatch) -> None:
        with profiler_range("salient.exchange"):
            self._exchange.advance(batch.remote_request, batch.costs)
        self._fetching.append(batch)
        if len(self._fetching) > _BATCHES_AHEAD:
            self._land(self._fetching.popleft())

    def finish(self, batch: MiniBatch) -> Any:
        # A rank with more batches has taken this many rounds, and DDP would otherwise wait for it.
        self._finished += 1
        with profiler_range("salient.exchange"):
            while self._exchange.rounds < self._finished + self.batches_ahead:
                self._exchange.advance(None, batch.costs)
        while batch in self._fetching:
            self._land(self._fetching.popleft())
        return super().finish(batch)

    def end(self) -> None:
        self._exchange.serve_the_rest()

    def close(self) -> None:
        try:
            self._exchange.close()
        finally:
            super().close()

    def _land(self, batch: MiniBatch) -> None:
        """Receives a batch's remote rows, and then launches the batch as usual."""
        request, transfer = batch.remote_request, self.transfer
        on_stream: Any = contextlib.nullcontext()
        if transfer is not None and self._lands_on_device:
            on_stream = transfer.launching(batch)
        with profiler_range("salient.exchange"), on_stream:
            self._exchange.receive(request, batch.costs)
        if not self._lands_on_device:
            started = time.perf_counter()
            request.fill(self._threads)
            for work in batch.when_filled:
                work()
            batch.costs["slice_seconds"] += time.perf_counter() - started
        super().launch(batch)
        batch.remote_request, batch.gaps, batch.when_filled = None, [], []

    def _launch_rows(self, batch: MiniBatch, upload: Upload) -> None:
        request = batch.remote_request
        gaps = {id(gap.out.tensor): (gap, places) for gap, places in request.places}

        def upload_and_fill(value: Any) -> Any:
            rows = upload(value)
            if id(value) in gaps:
                gap, places = gaps.pop(id(value))
                places = upload(self._pinned_copy(places))
                positions = upload(self._pinned_copy(gap.positions))
                arrived = request.rows[gap.node_type].index_select(0, places)
                rows.view(torch.uint8).index_copy_(0, positions, arrived)
            return rows

        super()._launch_rows(batch, upload_and_fill if self._lands_on_device else upload)
        assert not (gaps and self._lands_on_device), "A row source must upload what has gaps."

    def _pinned_copy(self, indices: Any) -> torch.Tensor:
        out = self.allocate(indices.shape, torch.int64)
        out.array[:] = indices
        return out.tensor


def _sending(transfer: Transfer, costs: Costs) -> contextlib.AbstractContextManager[Upload]:
    return transfer.launching(MiniBatch(np.empty(0, np.int64), 0, costs=costs))
