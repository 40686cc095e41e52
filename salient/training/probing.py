"""This module finds out whether a user's model identifies nodes by their numbers."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from salient.inference.calling import Inputs
from salient.inference.job import evaluating
from salient.training.network import Network, model_of


def reads_node_numbers(
    network: torch.nn.Module, inputs: Inputs, first_batch: Callable[[], Any]
) -> bool:
    """Tells whether the model reads `n_id`, by its signature or by watching a forward pass.

    Such a model fits only a store that numbers its nodes as the training graph does.
    """
    model = model_of(network)
    if not inputs.takes_batch:
        return any(name.startswith("n_id") for name in (*inputs.positional, *inputs.keywords))
    if type(model).__module__.startswith("salient.nn"):
        return False
    with evaluating(network), torch.no_grad(), torch.random.fork_rng([]):
        batch = first_batch()
        batch = network.prepared_batch(batch) if isinstance(network, Network) else copy.copy(batch)
        reads: list[bool] = []

        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(
                cls, function: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                with torch._C.DisableTorchFunctionSubclass():
                    result = function(*args, **(kwargs or {}))
                name = function.__name__
                reads.append(
                    isinstance(result, torch.Tensor) or name in ("tolist", "numpy", "item")
                )
                return result

        for store in batch.node_stores:
            store.n_id = store.n_id.as_subclass(Watched)
        inputs.seed_rows(model, batch)
    return any(reads)
