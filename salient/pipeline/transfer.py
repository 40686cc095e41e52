"""This module copies batches to the device ahead of the model, on the loader's own stream."""

import contextlib
import time
from collections import deque
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor, TensorFrame

from salient._device import Upload
from salient.graph.minibatch import MiniBatch
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.traversal import is_bytes_on_host, map_leaves

_BATCHES_AHEAD = 2
# Past this many unfinished launches the link is the bottleneck, and more would only pin memory.
_MOST_UNFINISHED = _BATCHES_AHEAD + 2


class Transfer:
    """A transfer moves one epoch's batches, on the loop's thread. Three rules keep it correct:

    1. The consumer's stream waits for the batch's event before it reads the batch.
    2. `record_stream` keeps the allocator from giving a dropped batch's memory to a later launch
       while the consumer's kernels still read it.
    3. Host tensors are held until their event, or the pool would refill them in mid-copy.
    """

    def __init__(self, accelerator: Accelerator, stream: Any, constants: Container[int]) -> None:
        """`constants` has the ids of tensors that outlive the transfer, and
        are copied only once."""
        self.constants = constants
        self.batches_ahead = _BATCHES_AHEAD if accelerator.pins else 0
        self.most_unfinished = _MOST_UNFINISHED
        self.device = accelerator
        self._stream = stream
        self._constant_copies: dict[tuple[int, Any], Tensor] = {}
        self._unfinished: deque[tuple[Any, list[Tensor]]] = deque()

    @contextlib.contextmanager
    def launching(self, batch: MiniBatch) -> Iterator[Upload]:
        """Runs what the block issues on the loader's stream, and then records the batch's event.

        It yields the function that uploads a tensor.
        """
        started = time.perf_counter()
        self._drop_finished(keep=self.most_unfinished - 1)
        accelerator, costs = self.device, batch.costs
        sources: list[Tensor] = []

        def upload(value: Any) -> Any:
            is_early = is_bytes_on_host(value) and id(value) not in self.constants
            if not is_early or accelerator.holds(value):
                return value
            sources.append(value)
            costs["bytes_copied"] += value.nbytes
            return accelerator.upload(value)

        try:
            with accelerator.use(self._stream):
                yield upload
                for name, value in costs.items():
                    if isinstance(value, Tensor):
                        costs[name] = accelerator.download_later(value)
        finally:  # Even after a failure, some copies may be under way.
            batch.event = self._stream.record_event()
            self._hold(batch.event, sources)
        costs["transfer_seconds"] += time.perf_counter() - started

    def receive(self, batch: MiniBatch) -> None:
        """Makes the batch's tensors safe to use on the current stream."""
        consumer = self.device.current_stream()
        self._wait_for(batch.event, consumer)
        if self.device.pins:
            tensors = batch.subgraph, batch.metadata, batch.rows
            map_leaves(tensors, lambda value: self._record_use(value, consumer) or value)
        for name, value in batch.costs.items():
            if isinstance(value, Tensor):
                self.device.wait_for(batch.event)
                batch.costs[name] = int(value)
        self._drop_finished(keep=self.most_unfinished)

    def move_rest(self, data: Any) -> Any:
        """Moves what could not be sent ahead, on the current stream."""
        return map_leaves(data, self._move)

    def close(self) -> None:
        self._drop_finished(keep=0)

    def _wait_for(self, event: Any, consumer: Any) -> None:
        consumer.wait_event(event)

    def _record_use(self, value: Any, consumer: Any) -> Any:
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided
        if is_dense and self.device.holds(value):
            value.record_stream(consumer)

    def _hold(self, event: Any, sources: list[Tensor]) -> None:
        self._unfinished.append((event, sources))

    def _drop_finished(self, keep: int) -> None:
        """Drops the sources of finished copies, and waits until at most `keep` remain."""
        unfinished = self._unfinished
        while unfinished and (len(unfinished) > keep or unfinished[0][0].query()):
            self.device.wait_for(unfinished[0][0])
            unfinished.popleft()

    def _move(self, value: Any) -> Any:
        accelerator = self.device
        if isinstance(value, SparseTensor | TensorFrame):
            return value.to(accelerator.device)
        if not isinstance(value, Tensor) or accelerator.holds(value):
            return value
        if id(value) not in self.constants or not is_bytes_on_host(value):
            return accelerator.upload(value)
        key = id(value), accelerator.current_stream()
        if key not in self._constant_copies:
            self._constant_copies[key] = accelerator.upload(value)
        return self._constant_copies[key]
