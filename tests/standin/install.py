"""Importing this gives the process its two cards, and `torch.cuda.standin` to ask about them."""

from tests.standin import order  # The backend must be there before torch is imported.

# isort: split
import atexit
import functools
import os
import sys
import types
import warnings

import torch

from tests.standin import collectives, counting, kernels, operators, torch_cuda

_libraries = {name: torch.library.Library(name, "IMPL") for name in ("_", "aten", "c10d")}


def _register_operators():
    for key in ("CUDA", "SparseCUDA", "SparseCsrCUDA"):
        _libraries["_"].fallback(operators.run, key)
        _libraries["aten"].impl("copy_", operators.copy, key)
    for name in operators.SPARSE_ACCESSORS:  # Their default kernels would come before a fallback.
        run = functools.partial(operators.run, getattr(torch.ops.aten, name).default)
        for key in ("SparseCUDA", "SparseCsrCUDA"):
            _libraries["aten"].impl(name, run, key)
    for name in ("allgather_", "allreduce_", "alltoall_base_", "broadcast_"):
        run = functools.partial(operators.run, getattr(torch.ops.c10d, name).default)
        _libraries["c10d"].impl(name, run, "CUDA")


@atexit.register
def _report():
    """A fault fails the process even if it was swallowed."""
    if order.faults:
        print("The stand-in found:", *dict.fromkeys(order.faults), sep="\n  ", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(3)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # torch warns when a kernel is overridden.
    _register_operators()
torch_cuda.install()
collectives.install()
kernels.install()
torch.cuda.standin = types.SimpleNamespace(faults=order.faults, counts=counting)
