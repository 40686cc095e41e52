"""Calling a model on a batch, whether it takes the batch or, as PyG's do, its tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from salient.graph.topology import NodeType

_TENSOR_ARGUMENTS = ["x", "edge_index"], ["x_dict", "edge_index_dict"]


def on_batches(model: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward` runs the model, and takes the same arguments. The result takes a batch."""
    inner = getattr(model, "_orig_mod", model)  # Of torch.compile.
    takes_tensors = list(inspect.signature(inner.forward).parameters)[:2] in _TENSOR_ARGUMENTS
    return functools.partial(_call_with_tensors, forward) if takes_tensors else forward


def _call_with_tensors(model: Any, batch: Any) -> Any:
    """The rows of the seeds."""
    if isinstance(batch, Data):
        out = model(batch.x, batch.edge_index)
    else:
        out = model(batch.x_dict, batch.edge_index_dict)
    if isinstance(out, dict):
        return {key: _first_rows(rows, batch[key]) for key, rows in out.items()}
    return _first_rows(out, *batch.node_stores)


def rows_of(out: Any, node_type: NodeType) -> Any:
    """A model for several types may give a dict by type."""
    return out.get(node_type) if isinstance(out, dict) and node_type is not None else out


def _first_rows(out: Any, *stores: Any) -> Any:
    count = max(store.get("batch_size", 0) for store in stores)
    return out[:count] if isinstance(out, Tensor) and out.dim() > 0 else out
