"""NCCL's groups, which are gloo's that refuse CPU tensors. Their work finishes at once."""

import functools
import weakref

import torch.distributed as dist

from tests.standin.memory import tensors_in
from tests.standin.order import FaultError

_nccl_groups = weakref.WeakSet()


def _new_group(ranks=None, timeout=None, backend=None, _original=dist.new_group):
    group = _original(ranks, timeout, "gloo" if backend == "nccl" else backend)
    if backend == "nccl":
        _nccl_groups.add(group)
    return group


def _refusing_the_host(collective):
    def checked(*args, **kwargs):
        groups = [each for each in (*args, *kwargs.values()) if isinstance(each, dist.ProcessGroup)]
        if {*groups} & {*_nccl_groups} and any(e.is_cpu for e in tensors_in([args, kwargs])):
            raise FaultError(f"{collective.__name__}: NCCL has no backend for a CPU tensor.")
        return collective(*args, **kwargs)

    return functools.wraps(collective)(checked)


def install():
    dist.new_group = _new_group
    dist.Logger.set_runtime_stats_and_log = lambda _: None  # DDP's timer is in libtorch_cuda.
    for name in ("all_gather", "all_reduce", "all_to_all_single", "broadcast"):
        setattr(dist, name, _refusing_the_host(getattr(dist, name)))
