"""Copying batches to the device on a stream of their own, ahead of the model."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric.typing import SparseTensor, TensorFrame

from salient.features.slicing import DeviceRows
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.traversal import is_bytes_on_host, map_leaves

BATCHES_AHEAD = 2
# Past this many unfinished copies the link is the bottleneck, and more would only pin more memory.
_MOST_UNFINISHED = BATCHES_AHEAD + 2


@dataclass(slots=True)
class Shipment:
    """A batch whose device tensors must not be read before `event`."""

    batch: Any
    event: Any
    tensors: list[Tensor]
    uploaded: dict[int, Tensor]
    """By the `id` of their host tensors."""
    bytes_copied: int


class Transfer:
    """Serves one epoch, on the consuming thread. Three rules keep it correct:

    1. The consumer's stream waits for the batch's event before it reads the batch.
    2. `record_stream` keeps the allocator from giving a dropped batch's memory to a later copy
       while the consumer's kernels still read it.
    3. Host tensors are held until their event, or the pool would refill them in mid-copy.
    """

    def __init__(self, accelerator: Accelerator, stream: Any, shared: Container[int]) -> None:
        """`shared` has the ids of tensors that outlive this, which are copied only once."""
        self._accelerator = accelerator
        self._stream = stream
        self._shared = shared
        self._shared_copies: dict[int, Tensor] = {}
        self._unfinished: deque[tuple[Any, list[Tensor]]] = deque()

    def send(self, batch: Any) -> Shipment:
        self._let_go(keep=_MOST_UNFINISHED - 1)
        shipment = Shipment(None, None, [], {}, 0)
        sources: list[Tensor] = []

        def upload(value: Any) -> Any:
            if not is_bytes_on_host(value) or self._accelerator.holds(value):
                return value
            copies = self._shared_copies if id(value) in self._shared else shipment.uploaded
            if id(value) not in copies:
                sources.append(value)
                copies[id(value)] = self._accelerator.upload(value)
                shipment.bytes_copied += value.nbytes
            shipment.tensors.append(copies[id(value)])
            return shipment.tensors[-1]

        def upload_or_assemble(value: Any) -> Any:
            if not isinstance(value, DeviceRows):
                return upload(value)
            shipment.tensors.append(value.assemble(upload))
            return shipment.tensors[-1]

        try:
            with self._accelerator.use(self._stream):
                shipment.batch = map_leaves(batch, upload_or_assemble)
        finally:  # Even after a failure, some copies may be under way.
            shipment.event = self._stream.record_event()
            self._hold(shipment.event, sources)
        return shipment

    def receive(self, shipment: Shipment) -> Any:
        """The batch, for use on the current stream."""
        consumer = self._accelerator.current_stream()
        self._await(consumer, shipment.event)
        self._lend(consumer, shipment.tensors)
        self._let_go(keep=_MOST_UNFINISHED)
        return shipment.batch

    def move_rest(self, batch: Any) -> Any:
        """Moves what could not be sent ahead, on the current stream."""
        return map_leaves(batch, self._move)

    def close(self) -> None:
        self._let_go(keep=0)

    def _await(self, consumer: Any, event: Any) -> None:
        consumer.wait_event(event)

    def _lend(self, consumer: Any, tensors: list[Tensor]) -> None:
        if self._accelerator.pins:
            for tensor in tensors:
                tensor.record_stream(consumer)

    def _hold(self, event: Any, sources: list[Tensor]) -> None:
        self._unfinished.append((event, sources))

    def _let_go(self, keep: int) -> None:
        """Drops the sources of finished copies, and waits until at most `keep` remain."""
        while self._unfinished:
            event = self._unfinished[0][0]
            if not event.query():
                if len(self._unfinished) <= keep:
                    return
                event.synchronize()
            self._unfinished.popleft()

    def _move(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value if self._accelerator.holds(value) else self._accelerator.upload(value)
        if isinstance(value, SparseTensor | TensorFrame):
            return value.to(self._accelerator.device)
        return value
