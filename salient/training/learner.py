"""This module pairs a model with its optimisers, on one rank of a data-parallel job."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from salient._ranks import Ranks
from salient.nn.layered import LayeredModel
from salient.training.config import TrainConfig
from salient.training.network import model_of
from salient.training.schedule import RateSchedule


class Learner:
    """This takes optimiser steps, and keeps the model's weights equal on all ranks."""

    def __init__(
        self, model: torch.nn.Module, options: TrainConfig, device: torch.device, ranks: Ranks
    ) -> None:
        """Sets up training for `model`, whose lazy layers must already have their weights."""
        self.model = model.to(device)
        self._options = options
        self.device = device
        self._group = None
        self._replica: Any = self.model
        self._schedule = RateSchedule(options, device)
        self._sparse = sparse = _sparse_weights(self.model)
        dense = [weight for weight in self.model.parameters() if weight not in sparse]
        if ranks.count > 1:
            self._group = dist.new_group(backend=dist.get_default_backend_for_device(device))
        if self._group is not None and options.capture:
            # DDP's hooks run Python between kernels, so a captured step does without DDP.
            for tensor in self.model.state_dict().values():
                dist.broadcast(tensor, 0, self._group)
        elif self._group is not None and dense:
            # NCCL cannot add sparse tensors, so those are exchanged separately.
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
                self.model, [name for name, weight in model.named_parameters() if weight in sparse]
            )
            # A heterogeneous model's last layer has weights that reach no seed.
            may_skip_weights = not isinstance(model_of(model), LayeredModel)
            # Without find_unused_parameters, DDP rearranges its buckets after the first step. A sum
            # over three or more ranks then rounds differently in the step after a resume.
            must_keep_buckets = device.type == "cpu" and ranks.count > 2
            self._replica = DistributedDataParallel(
                self.model,
                device_ids=None if device.type == "cpu" else [device.index],
                process_group=self._group,
                gradient_as_bucket_view=True,
                find_unused_parameters=may_skip_weights or must_keep_buckets,
            )
        if self._group is not None:
            for weight in sparse:
                dist.broadcast(weight.detach(), 0, self._group)
        if options.compile:
            self._replica = torch.compile(self._replica, dynamic=True)
        self._optimizers: dict[str, torch.optim.Optimizer] = {}
        if dense:
            # Fused Adam can skip a step that overflowed in float16 without a host sync.
            self._optimizers["optimizer"] = torch.optim.Adam(
                dense, lr=options.learning_rate, weight_decay=options.weight_decay, fused=True
            )
        if sparse:
            rate = options.learning_rate
            self._optimizers["sparse_optimizer"] = torch.optim.SparseAdam(list(sparse), lr=rate)
        if not self._optimizers:
            raise ValueError(f"{type(model).__name__} has no weights to train.")
        self._scaler = torch.GradScaler(device.type, enabled=options.precision == "float16")
        self._keep_rate_on_device()

    @property
    def precision(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self._options.precision)
        return dtype

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return next(iter(self._optimizers.values()))

    def forward(self, *inputs: Any) -> Any:
        """Runs the model for a training step, which all ranks must take together."""
        with autocast(self._options, self.device):
            return self._replica(*inputs)

    def set_rate(self, total_steps: int) -> None:
        """Sets the learning rate of the next step. Call it outside any capture."""
        if not self._schedule.is_constant:
            rate = self._schedule.next_rate(total_steps)
            for group in self._groups():
                group["lr"].copy_(rate)

    def observe(self, loss: Tensor) -> None:
        """Tells the schedule the last step's loss, given this rank's term of the mean."""
        if self._schedule.follows_loss:
            if self._group is not None:
                dist.all_reduce(loss, group=self._group)
            self._schedule.observe(loss)

    def step(self, loss: Tensor) -> None:
        """Takes an optimiser step along the mean of the ranks' gradients of `loss`."""
        self.model.zero_grad()
        self._scaler.scale(loss).backward()
        if self._group is not None and self._options.capture:
            self._average_gradients()
        if self._group is not None:
            for weight in self._sparse:
                weight.grad = _mean_of_sparse(weight, self._group)
        if self._options.clip_norm is not None:
            self._clip(self._options.clip_norm)
        for optimizer in self._reached_optimizers():
            self._scaler.step(optimizer)
        self._scaler.update()

    def flat_gradients(self) -> Tensor:
        return torch.cat([gradient.flatten() for gradient in self._gradients()])

    def state_tensors(self) -> list[Tensor]:
        """Returns every tensor that a step changes."""
        # The scaler creates its tensors on first use.
        self._scaler.scale(torch.zeros((), device=self.device))
        scaler = [value for value in vars(self._scaler).values() if isinstance(value, Tensor)]
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [*self.model.parameters(), *self.model.buffers(), *moments, *scaler]

    def take_first_ranks_buffers(self) -> None:
        """Copies the first rank's buffers, which are the ones that are saved, to all ranks.

        Batch norm's statistics differ between ranks by their last batch.
        """
        if self._group is not None:
            for buffer in self.model.buffers():
                dist.broadcast(buffer, 0, self._group)

    def weights(self) -> dict[str, Any]:
        """Returns a copy of the model's state dict on the CPU."""
        state: dict[str, Any] = _copy_to_host(self.model.state_dict())
        return state

    def state_dict(self) -> dict[str, Any]:
        states = {
            key: _copy_to_host(optimizer.state_dict())
            for key, optimizer in self._optimizers.items()
        }
        for group in (group for state in states.values() for group in state["param_groups"]):
            # These are an eager run's values, so that a run can resume with or without capture.
            group.update(lr=float(group["lr"]), capturable=False)
        others = {"scaler": self._scaler.state_dict(), "schedule": self._schedule.state_dict()}
        return {"model": self.weights()} | states | others

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.model, state["model"])
        for key, optimizer in self._optimizers.items():
            optimizer.load_state_dict(state[key])
        self._scaler.load_state_dict(state["scaler"])
        if "schedule" in state:  # A checkpoint without a schedule had a constant rate.
            self._schedule.load_state_dict(state["schedule"])
        self._keep_rate_on_device()

    def _keep_rate_on_device(self) -> None:
        """Moves the learning rate to the device if a captured graph or a schedule needs that."""
        if self._schedule.is_constant and not self._options.capture:
            return
        for group in self._groups():
            group["lr"] = torch.tensor(group["lr"], device=self.device)
            group["capturable"] = self._options.capture and self.device.type != "cpu"

    def _groups(self) -> list[dict[str, Any]]:
        return [
            group for optimizer in self._optimizers.values() for group in optimizer.param_groups
        ]

    def _reached_optimizers(self) -> list[torch.optim.Optimizer]:
        """Returns the optimisers whose weights have gradients.

        A batch may have no embedded node, and the scaler refuses a step without gradients.
        """
        return [
            optimizer
            for optimizer in self._optimizers.values()
            if any(weight.grad is not None for weight in optimizer.param_groups[0]["params"])
        ]

    def _clip(self, limit: float) -> None:
        """Scales the dense and sparse gradients so that their total norm is at most `limit`."""
        for optimizer in self._reached_optimizers():
            self._scaler.unscale_(optimizer)
        for weight in self.model.parameters():
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = weight.grad.coalesce()
        values = [grad._values() if grad.is_sparse else grad for grad in self._gradients()]
        norm = torch.nn.utils.get_total_norm(values)
        # One optimiser's overflow must not spoil the other's gradients, which passed their check.
        torch._foreach_mul_(values, (limit / (norm + 1e-6)).clamp(max=1).nan_to_num(0))

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.model.parameters() if weight.grad is not None]

    def _average_gradients(self) -> None:
        """Averages the gradients over the ranks in one all-reduce, which can be captured."""
        gradients, flat = self._gradients(), self.flat_gradients()
        dist.all_reduce(flat.div_(dist.get_world_size(self._group)), group=self._group)
        chunks = flat.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, list(map(Tensor.view_as, chunks, gradients)))


def autocast(options: TrainConfig, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if options.precision == "float32":
        return contextlib.nullcontext()
    return torch.autocast(device.type, getattr(torch, options.precision))


def load_weights(model: torch.nn.Module, weights: dict[str, Any]) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"The checkpoint does not fit this model and data. {error}") from None


def _sparse_weights(model: torch.nn.Module) -> dict[Tensor, None]:
    """Returns the weights that have sparse gradients, as an ordered set."""
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    return {
        module.weight: None
        for module in model.modules()
        if isinstance(module, kinds) and module.sparse
    }


def _mean_of_sparse(weight: Tensor, group: Any) -> Tensor | None:
    """Returns the mean of the ranks' sparse gradients, or None if no rank has any.

    Only the rows that some rank touched are sent.
    """
    ids, rows = weight.new_empty(0, dtype=torch.int64), weight.new_empty((0, weight.size(1)))
    if weight.grad is not None:
        gradient = weight.grad.coalesce()
        ids, rows = gradient.indices()[0], gradient.values()

    def gathered(tensor: Tensor, length: int) -> list[Tensor]:
        """Returns every rank's `tensor`, padded with zeros to `length` rows."""
        buffers = list(
            tensor.new_zeros((dist.get_world_size(group) + 1, length, *tensor.shape[1:]))
        )
        buffers[0][: len(tensor)] = tensor
        dist.all_gather(buffers[1:], buffers[0], group)
        return buffers[1:]

    counts = torch.cat(gathered(ids.new_tensor([len(ids)]), 1)).tolist()
    if max(counts) == 0:
        return None

    def concatenated(tensor: Tensor) -> Tensor:
        by_rank = zip(gathered(tensor, max(counts)), counts, strict=True)
        return torch.cat([padded[:count] for padded, count in by_rank])

    ids, rows = concatenated(ids), concatenated(rows)
    return torch.sparse_coo_tensor(
        ids[None], rows / len(counts), weight.shape, check_invariants=False
    )


def _copy_to_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy_to_host(item) for key, item in value.items()}
    return value
