"""A model with its optimiser, on one rank of a data-parallel job."""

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
    def __init__(
        self, model: torch.nn.Module, options: TrainConfig, device: torch.device, ranks: Ranks
    ) -> None:
        """Any lazy layers have their weights."""
        self.model = model.to(device)
        self._options = options
        self.device = device
        self._group = None
        self._replica: Any = self.model
        self._schedule = RateSchedule(options, device)
        self._sparse = sparse = _sparse_weights(self.model)
        dense = [each for each in self.model.parameters() if each not in sparse]
        if ranks.count > 1:
            self._group = dist.new_group(backend=dist.get_default_backend_for_device(device))
        if self._group is not None and options.capture:  # DDP's hooks are Python, between kernels.
            for tensor in self.model.state_dict().values():
                dist.broadcast(tensor, 0, self._group)
        elif self._group is not None and dense:
            # NCCL cannot add sparse tensors, so those are exchanged apart.
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
                self.model, [name for name, each in model.named_parameters() if each in sparse]
            )
            # A heterogeneous model's last layer has weights that reach no seed.
            may_skip_weights = not isinstance(model_of(model), LayeredModel)
            # Unless it looks for those, DDP rearranges its buckets after the first step. A sum of
            # three or more ranks then rounds differently in the step after a resume.
            must_keep_buckets = device.type == "cpu" and ranks.count > 2
            self._replica = DistributedDataParallel(
                self.model,
                device_ids=None if device.type == "cpu" else [device.index],
                process_group=self._group,
                gradient_as_bucket_view=True,
                find_unused_parameters=may_skip_weights or must_keep_buckets,
            )
        for weight in () if self._group is None else sparse:
            dist.broadcast(weight.detach(), 0, self._group)
        if options.compile:
            self._replica = torch.compile(self._replica, dynamic=True)
        self._optimizers: dict[str, torch.optim.Optimizer] = {}
        if dense:
            # Fused, it can skip a step that overflowed in float16 without the host waiting to know.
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
        """For a training step, which all ranks take together."""
        with autocast(self._options, self.device):
            return self._replica(*inputs)

    def set_rate(self, total_steps: int) -> None:
        """Before each step, and outside any capture."""
        if not self._schedule.is_constant:
            rate = self._schedule.next_rate(total_steps)
            for group in self._groups():
                group["lr"].copy_(rate)

    def observe(self, loss: Tensor) -> None:
        """After each step: this rank's part of its mean loss."""
        if self._schedule.follows_loss:
            if self._group is not None:
                dist.all_reduce(loss, group=self._group)
            self._schedule.observe(loss)

    def step(self, loss: Tensor) -> None:
        """Descends along the mean of the ranks' gradients."""
        self.model.zero_grad()
        self._scaler.scale(loss).backward()
        if self._group is not None and self._options.capture:
            self._average_gradients()
        for weight in () if self._group is None else self._sparse:
            weight.grad = _mean_of_sparse(weight, self._group)
        if self._options.clip_norm is not None:
            self._clip(self._options.clip_norm)
        for optimizer in self._reached_optimizers():
            self._scaler.step(optimizer)
        self._scaler.update()

    def flat_gradients(self) -> Tensor:
        return torch.cat([each.flatten() for each in self._gradients()])

    def state_tensors(self) -> list[Tensor]:
        """All that a step changes."""
        self._scaler.scale(torch.zeros((), device=self.device))  # Which makes its own.
        scaler = [each for each in vars(self._scaler).values() if isinstance(each, Tensor)]
        moments = [each for state in self.optimizer.state.values() for each in state.values()]
        return [*self.model.parameters(), *self.model.buffers(), *moments, *scaler]

    def take_first_ranks_buffers(self) -> None:
        """Batch norm's statistics differ by the last batch, and it is these that are saved."""
        if self._group is not None:
            for buffer in self.model.buffers():
                dist.broadcast(buffer, 0, self._group)

    def weights(self) -> dict[str, Any]:
        """A copy on the CPU."""
        state: dict[str, Any] = _copy_to_host(self.model.state_dict())
        return state

    def state_dict(self) -> dict[str, Any]:
        states = {key: _copy_to_host(each.state_dict()) for key, each in self._optimizers.items()}
        for group in (group for state in states.values() for group in state["param_groups"]):
            group.update(lr=float(group["lr"]), capturable=False)  # As an eager run has them.
        others = {"scaler": self._scaler.state_dict(), "schedule": self._schedule.state_dict()}
        return {"model": self.weights()} | states | others

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.model, state["model"])
        for key, optimizer in self._optimizers.items():
            optimizer.load_state_dict(state[key])
        self._scaler.load_state_dict(state["scaler"])
        if "schedule" in state:  # Early runs have none, and a constant rate.
            self._schedule.load_state_dict(state["schedule"])
        self._keep_rate_on_device()

    def _keep_rate_on_device(self) -> None:
        """A graph reads it there, and a schedule changes it there."""
        for group in (
            self._groups() if self._options.capture or not self._schedule.is_constant else ()
        ):
            group["lr"] = torch.tensor(group["lr"], device=self.device)
            group["capturable"] = self._options.capture and self.device.type != "cpu"

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._optimizers.values() for group in each.param_groups]

    def _reached_optimizers(self) -> list[torch.optim.Optimizer]:
        """A batch may have no embedded node, and the scaler refuses a step without gradients."""
        return [
            optimizer
            for optimizer in self._optimizers.values()
            if any(each.grad is not None for each in optimizer.param_groups[0]["params"])
        ]

    def _clip(self, limit: float) -> None:
        for optimizer in self._reached_optimizers():
            self._scaler.unscale_(optimizer)
        for each in self.model.parameters():
            if each.grad is not None and each.grad.is_sparse:
                each.grad = each.grad.coalesce()
        values = [each._values() if each.is_sparse else each for each in self._gradients()]
        norm = torch.nn.utils.get_total_norm(values)
        # One optimiser's overflow must not spoil the other's gradients, which passed their check.
        torch._foreach_mul_(values, (limit / (norm + 1e-6)).clamp(max=1).nan_to_num(0))

    def _gradients(self) -> list[Tensor]:
        return [each.grad for each in self.model.parameters() if each.grad is not None]

    def _average_gradients(self) -> None:
        gradients, flat = self._gradients(), self.flat_gradients()
        dist.all_reduce(flat.div_(dist.get_world_size(self._group)), group=self._group)
        parts = flat.split([each.numel() for each in gradients])
        torch._foreach_copy_(gradients, list(map(Tensor.view_as, parts, gradients)))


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
    """As an ordered set."""
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    return {
        each.weight: None for each in model.modules() if isinstance(each, kinds) and each.sparse
    }


def _mean_of_sparse(weight: Tensor, group: Any) -> Tensor | None:
    """Of the ranks' gradients. Only the rows that some rank touched travel."""
    ids, rows = weight.new_empty(0, dtype=torch.int64), weight.new_empty((0, weight.size(1)))
    if weight.grad is not None:
        own = weight.grad.coalesce()
        ids, rows = own.indices()[0], own.values()

    def gathered(tensor: Tensor, length: int) -> list[Tensor]:
        parts = list(tensor.new_zeros((dist.get_world_size(group) + 1, length, *tensor.shape[1:])))
        parts[0][: len(tensor)] = tensor
        dist.all_gather(parts[1:], parts[0], group)
        return parts[1:]

    counts = torch.cat(gathered(ids.new_tensor([len(ids)]), 1)).tolist()
    if max(counts) == 0:
        return None
    ids, rows = (
        torch.cat([part[:n] for part, n in zip(gathered(each, max(counts)), counts, strict=True)])
        for each in (ids, rows)
    )
    return torch.sparse_coo_tensor(
        ids[None], rows / len(counts), weight.shape, check_invariants=False
    )


def _copy_to_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy_to_host(each) for key, each in value.items()}
    return value
