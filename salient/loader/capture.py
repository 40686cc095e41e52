"""This module replays sampling, gathering and the model's step as one CUDA graph."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from salient._device import download, require_same
from salient.graph.minibatch import MiniBatch, PaddedBatch
from salient.loader.source import BatchSource
from salient.pipeline.stats import are_ranges_observed, profiler_range

T = TypeVar("T")
# These are fractions of the eager result's norm. Padding changes the order of sums, and so their
# rounding.
_TOLERANCES = {torch.float32: 2e-3, torch.float16: 0.05, torch.bfloat16: 0.15}


class CapturedLoader(Generic[T]):
    """A captured loader runs `work` on each batch inside a CUDA graph.

    It iterates like its source, which must sample and gather on the device, but yields only each
    batch's plan. The caller must call `replay` after each plan, which runs `work` on that batch and
    loads the next.
    """

    batches_ahead, in_lockstep, is_stale = 1, False, False

    def __init__(
        self, source: BatchSource, work: Callable[[PaddedBatch], T], *, has_labels: bool
    ) -> None:
        from salient.loader.padding import PaddedLoading

        self._source, self._work, resources = source, work, source.resources
        assert resources.device is not None
        self._device, self._side = resources.device, resources.stream
        self._steps = source.steps(source.spec, is_epoch=True)[0]
        self._steps.allocate = resources.allocator(is_reused=False, is_seen_on_host=True)
        self._loading = PaddedLoading(self._steps, self._device, has_labels)
        self._batch = self._loading.empty_batch()
        self._device.current_stream().wait_event(self._side.record_event())
        self._waiting: deque[MiniBatch] = deque()
        """This holds the batch that `replay` works on, and the one after it."""
        self._is_loaded = False
        self._loaded: Any = None
        self._replay: Callable[[], None] | None = None
        self._result: T

    def __iter__(self) -> Iterator[MiniBatch]:
        self._waiting.clear()
        self._is_loaded = False
        return self._source.start_epoch(lambda: self)

    def __len__(self) -> int:
        return len(self._source)

    @property
    def is_captured(self) -> bool:
        return self._replay is not None

    def eager_batch(self) -> Any:
        """Makes the current batch on the host, checks the device's against it, and returns it."""
        data = self._source.make(self._source.spec, self._waiting[0].as_planned())
        loaded = self._loading.batch
        for name in ("x", "edge_index"):
            expected = download(self._device, data[name].contiguous())
            made = getattr(loaded, name)[: len(expected), : expected.size(1)].to(expected.dtype)
            require_same(download(self._device, made.contiguous()), expected, name, "capture=False")
        return data

    def capture(self) -> None:
        """Records the CUDA graph. `work` may run once meanwhile, so the
        caller undoes its effects."""
        loading, capture = self._loading, self._device.capture

        def whole() -> None:
            self._step(loading.sample, loading.gather, self._run_work)
            self._join()

        with self._on_device():
            if are_ranges_observed():  # Each stage needs its own graph to be timed.
                stages = list(map(capture, (loading.sample, loading.gather, self._run_work)))
                self._replay = lambda: self._step(*stages)
            else:
                self._replay = capture(whole)

    def release(self) -> None:
        """Frees the CUDA graph. NCCL cannot close while a graph holds its collectives."""
        self._replay = None

    def replay(self) -> T:
        """Runs `work` on the current batch and returns the result, which
        the next replay overwrites."""
        assert self._replay is not None
        self._waiting.popleft()
        self._loading.ask_for(self._waiting[0] if self._waiting else None)
        self._is_loaded = bool(self._waiting)
        self._replay()
        return self._result

    # These methods make it the `Route` of its own epochs.

    def prepare(self, batch: MiniBatch) -> None:
        self._steps.sample(batch)

    def launch(self, batch: MiniBatch) -> None:
        self._waiting.append(batch)

    def finish(self, batch: MiniBatch) -> MiniBatch:
        self._join()
        if not self._is_loaded:  # An epoch's first batch has no step before it.
            with self._on_device():
                self._loading.ask_for(batch)
                self._loading.sample()
                self._loading.gather()
            self._take_loaded()  # `capture` may run `work` without a step.
        return batch

    def end(self) -> None:
        pass

    def close(self) -> None:
        """Does nothing, since an epoch closes before its last batch has been replayed."""

    def _step(self, *stages: Callable[[], None]) -> None:
        sample, gather, work = stages
        self._take_loaded()
        self._side.wait_event(self._device.current_stream().record_event())
        with self._device.use(self._side):
            with profiler_range("salient.device_sample"):
                sample()
            with profiler_range("salient.transfer"):
                gather()
        self._loaded = self._side.record_event()
        work()

    def _on_device(self) -> AbstractContextManager[None]:
        """Makes the loader's GPU current, since Triton launches there wherever the tensors are."""
        return self._device.use(self._device.current_stream())

    def _take_loaded(self) -> None:
        for current, loaded in zip(self._batch, self._loading.batch, strict=True):
            if isinstance(current, Tensor) and isinstance(loaded, Tensor):
                current.copy_(loaded)

    def _run_work(self) -> None:
        self._result = self._work(self._batch)

    def _join(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            self._device.current_stream().wait_event(loaded)


def require_close(captured: Tensor, eager: Tensor, what: str, precision: torch.dtype) -> None:
    """Raises an error unless a captured step's result is close to an eager step's.

    It skips entries that are not finite in the eager result, such as an overflow that loss scaling
    mends.
    """
    is_finite = eager.isfinite()
    ours, theirs = (torch.where(is_finite, result.double(), 0) for result in (captured, eager))
    if not (ours - theirs).norm() <= _TOLERANCES[precision] * theirs.norm() + 1e-6:
        raise RuntimeError(
            f"The first captured step differs from an eager one in its {what}. This is a fault in "
            "Salient, Triton or the driver. Turn capture off."
        )
