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

from tests.standin import collectives, counting, kernels, operators, recurrent, torch_cuda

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
    _libraries["aten"].impl("_thnn_fused_lstm_cell", recurrent.lstm_cell, "AutogradCUDA")
    _libraries["aten"].impl("_thnn_fused_gru_cell", recurrent.gru_cell, "AutogradCUDA")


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
# The CPU builds of these refuse every tensor on a card, so PyG must do without them.
sys.modules.update(dict.fromkeys(("pyg_lib", "torch_scatter", "torch_sparse")))
torch_cuda.install()
collectives.install()
kernels.install()
torch.cuda.standin = types.SimpleNamespace(faults=order.faults, counts=counting)
