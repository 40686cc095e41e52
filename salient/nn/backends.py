"""This module puts the layers' kernels behind one interface. They are native code on a CPU, and
Triton on a GPU."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array, as_array
from salient.features.aggregation import DTYPES
from salient.nn.neighbors import bounds_of
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.buffers import BufferPool

_interprets = ContextVar("salient_interprets", default=False)
_LEVELS = 2**24


class Dropout(NamedTuple):
    """This describes one dropout mask by its seed and its probability `p`."""

    seed: Tensor | None
    """This random int64 decides the mask. If it is None, nothing is dropped."""
    p: float

    def for_kernel(self) -> tuple[Any, int, float]:
        """Returns the seed, the hash value below which an entry is dropped, and the factor for the
        entries that are kept."""
        if self.seed is None:
            return None, 0, 1.0
        scale = 1 / (1 - self.p) if self.p < 1 else 0.0
        return self.seed, round(self.p * _LEVELS), scale


class Activation(NamedTuple):
    """An activation is a ReLU, which is leaky if `slope` is not 0, followed by dropout."""

    slope: float
    dropout: Dropout
    row_ids: Tensor | None = None
    """This holds each row's number in the dropout mask, if that is not its position."""


class Memory(BufferPool):
    """This pool holds large results on a CPU, where fresh pages cost more than the arithmetic.
    Every model refers to the one instance, so its memory is freed with the last model."""

    _shared = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory.shared, ()


class Native:
    """This backend runs the C++ kernels on a CPU."""

    def empty(self, like: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
        return Memory.shared()(shape, dtype).tensor

    def aggregate(
        self,
        x: Tensor,
        neighbors: tuple[Tensor, Tensor] | None,
        out: Tensor,
        *,
        mean: bool = False,
        activation: Activation | None = None,
        **tensors: Tensor | None,
    ) -> None:
        _native.aggregate(
            _array(x),
            None if neighbors is None else (_array(neighbors[0]), _array(neighbors[1])),
            _array(out),
            torch.get_num_threads(),
            mean=mean,
            activation=None if activation is None else _activation(activation),
            **{name: _array(tensor) for name, tensor in tensors.items() if tensor is not None},
        )

    def attend(self, job: tuple[Any, ...], out: Tensor, log_totals: Tensor) -> None:
        _native.attend(_attention(*job), _array(out), _flat(log_totals), torch.get_num_threads())

    def attend_backward(
        self,
        job: tuple[Any, ...],
        out: Tensor,
        log_totals: Tensor,
        grad_output: Tensor,
        *results: Tensor,
    ) -> None:
        weights, grad_scores, grad_targets = map(_flat, results)
        given = _attention(*job), _array(out), _flat(log_totals), _array(grad_output)
        _native.attend_backward(*given, weights, grad_scores, grad_targets, torch.get_num_threads())

    def sum_by_head(
        self,
        x: Tensor,
        neighbors: tuple[Tensor, Tensor],
        weights: Tensor,
        order: Tensor | None,
        out: Tensor,
    ) -> None:
        sources, bounds = map(_array, neighbors)
        by_edge = weights.size(1), _flat(weights), None if order is None else _array(order)
        threads = torch.get_num_threads()
        _native.sum_by_head(_array(x), sources, bounds, *by_edge, _array(out), threads)

    def dot_by_head(
        self, x: Tensor, sources: Tensor, y: Tensor, targets: Tensor, out: Tensor
    ) -> None:
        ends = _array(x), _array(sources), _array(y), _array(targets)
        _native.dot_by_head(*ends, out.size(1), _flat(out), torch.get_num_threads())

    def group_by(self, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Returns the stable order that sorts `keys`, and the bounds in that order of each key
        below `count`. A key may equal `count`, and then belongs to no group."""
        array = _array(keys)
        bounds, (unused, order) = np.empty(count + 2, np.int64), np.empty((2, len(array)), np.int64)
        _native.group_by_target(array, array, bounds, unused, order, 1)
        return torch.from_numpy(order), torch.from_numpy(bounds[:-1])


class Triton:
    """This backend runs the Triton kernels, on a GPU or in Triton's interpreter."""

    def __init__(self) -> None:
        from salient.kernels import aggregate, attention, heads

        self._aggregate, self._attention, self._heads = aggregate.aggregate, attention, heads

    def empty(self, like: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
        return like.new_empty(shape, dtype=dtype)

    def aggregate(
        self, x: Tensor, *given: Any, activation: Activation | None = None, **options: Any
    ) -> None:
        for_kernel: Any = None
        if activation is not None:
            for_kernel = activation.slope, activation.dropout.for_kernel(), activation.row_ids
        with torch.cuda.device_of(x):
            self._aggregate(x, *given, activation=for_kernel, **options)

    def attend(self, job: tuple[Any, ...], *given: Tensor) -> None:
        with torch.cuda.device_of(job[0]):
            self._attention.attend(self._job(*job), *given)

    def attend_backward(self, job: tuple[Any, ...], *given: Tensor) -> None:
        with torch.cuda.device_of(job[0]):
            self._attention.attend_backward(self._job(*job), *given)

    def sum_by_head(self, x: Tensor, *given: Any) -> None:
        with torch.cuda.device_of(x):
            self._heads.sum_by_head(x, *given)

    def dot_by_head(self, x: Tensor, *given: Tensor) -> None:
        with torch.cuda.device_of(x):
            self._heads.dot_by_head(x, *given)

    def group_by(self, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
        # A radix sort takes a launch for each byte of its keys.
        ascending, order = (keys.int() if count < 2**31 else keys).sort(stable=True)
        return order, bounds_of(ascending, count)

    def _job(self, *fields: Any) -> Any:
        return self._attention.Attention._make((*fields[:-1], fields[-1].for_kernel()))


def backend_for(x: Tensor) -> Native | Triton:
    return Native() if x.is_cpu and not _interprets.get() else Triton()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def has_kernels(device: torch.device) -> bool:
    # `torch.func` refuses custom operators, and forward-mode autograd drops their tangents.
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return device.type == "cpu" or (device.type == "cuda" and _runs_triton(device))


def has_kernels_for(x: Tensor, dtype: torch.dtype | None = None) -> bool:
    """Returns whether the kernels can read `x` on its device, and write a result in `dtype`, which
    defaults to that of `x`."""
    return x.dtype in DTYPES and (dtype is None or dtype in DTYPES) and has_kernels(x.device)


@contextlib.contextmanager
def triton_on_cpu() -> Iterator[None]:
    """Makes a CPU run the GPU's kernels within the block, in Triton's interpreter."""
    token = _interprets.set(True)
    try:
        yield
    finally:
        _interprets.reset(token)


@functools.cache
def _runs_triton(device: torch.device) -> bool:
    try:
        from salient.kernels import ARE_INTERPRETED
    except ImportError:
        return False
    return Accelerator(device).why_no_kernels(ARE_INTERPRETED) is None


def _array(tensor: Tensor) -> Array:
    return as_array(tensor.detach())


def _flat(tensor: Tensor) -> Array:
    return _array(tensor).reshape(-1)


def _mask(dropout: Dropout) -> tuple[int, int, float]:
    seed, threshold, scale = dropout.for_kernel()
    return 0 if seed is None else int(seed), threshold, scale


def _activation(activation: Activation) -> tuple[float, tuple[int, int, float], Array | None]:
    slope, dropout, row_ids = activation
    return slope, _mask(dropout), None if row_ids is None else _array(row_ids)


def _attention(
    x: Tensor,
    sources: Tensor,
    bounds: Tensor,
    as_source: Tensor,
    as_target: Tensor,
    slope: float,
    dropout: Dropout,
) -> Any:
    graph, scores = map(_array, (x, sources, bounds)), map(_flat, (as_source, as_target))
    return *graph, as_source.size(1), *scores, slope, _mask(dropout)
