"""Calling a model on a batch, whether it takes the batch or, as PyG's do, its tensors."""

import inspect
from typing import Any

from torch import Tensor

from salient.graph.topology import NodeType

_TENSOR_ARGUMENTS = ["x", "edge_index"], ["x_dict", "edge_index_dict"]


def takes_tensors(model: Any) -> bool:
    inner = getattr(model, "_orig_mod", model)  # Of torch.compile.
    return list(inspect.signature(inner.forward).parameters)[:2] in _TENSOR_ARGUMENTS


def call_with_tensors(model: Any, node_type: NodeType, batch: Any) -> Any:
    """The rows of the seeds, which have that type."""
    if node_type is None:
        out, seeds = model(batch.x, batch.edge_index), batch
    else:
        out, seeds = model(batch.x_dict, batch.edge_index_dict), batch[node_type]
        out = out.get(node_type) if isinstance(out, dict) else out
    return out[: seeds.batch_size] if isinstance(out, Tensor) and out.dim() > 0 else out
