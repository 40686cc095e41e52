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


class Learner:
    def __init__(
        self, model: torch.nn.Module, options: TrainConfig, device: torch.device, ranks: Ranks
    ) -> None:
        self.model = model.to(device)
        self._options = options
        self.device = device
        self._group = None
        self._replica: Any = self.model
        if ranks.count > 1:
            self._group = dist.new_group(backend=dist.get_default_backend_for_device(device))
        if self._group is not None and options.capture:  # DDP's hooks are Python, between kernels.
            for tensor in self.model.state_dict().values():
                dist.broadcast(tensor, 0, self._group)
        elif self._group is not None:
            # A heterogeneous model's last layer has weights that reach no seed.
            may_skip_weights = not isinstance(model, LayeredModel)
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
        if options.compile:
            self._replica = torch.compile(self._replica, dynamic=True)
        # Fused, it can skip a step that overflowed in float16 without the host waiting to know.
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            lr=options.learning_rate,
            weight_decay=options.weight_decay,
            fused=True,
        )
        self._scaler = torch.GradScaler(device.type, enabled=options.precision == "float16")
        self._suit_capture()

    @property
    def precision(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self._options.precision)
        return dtype

    def forward(self, batch: Any) -> Any:
        """For a training step, which all ranks take together."""
        with autocast(self._options, self.device):
            return self._replica(batch)

    def predict(self, batch: Any) -> Any:
        with torch.no_grad(), autocast(self._options, self.device):
            return self.model(batch)

    def step(self, loss: Tensor) -> None:
        """Descends along the mean of the ranks' gradients."""
        self.optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        if self._group is not None and self._options.capture:
            self._average_gradients()
        self._scaler.step(self.optimizer)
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
        optimizer, scaler = _copy_to_host(self.optimizer.state_dict()), self._scaler.state_dict()
        for group in optimizer["param_groups"]:  # As an eager run has them.
            group.update(lr=float(group["lr"]), capturable=False)
        return {"model": self.weights(), "optimizer": optimizer, "scaler": scaler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.model, state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        self._suit_capture()

    def _suit_capture(self) -> None:
        """A graph reads the learning rate on the device, where a scheduler changes it."""
        for group in self.optimizer.param_groups if self._options.capture else ():
            group["lr"] = torch.tensor(group["lr"], device=self.device)
            group["capturable"] = self.device.type != "cpu"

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


def _copy_to_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy_to_host(each) for key, each in value.items()}
    return value
