"""This module seeds, saves and restores torch's generators, which decide dropout."""

import numpy as np
import torch
from torch import Tensor


def seed_epoch(seed: int, epoch: int, rank: int) -> None:
    """Seeds torch for one epoch on one rank.

    The epoch then depends on no earlier draw, so it can start on any number of ranks.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(epoch, rank))
    torch.manual_seed(int(sequence.generate_state(1, np.uint64)[0]))


def generator_states(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_generators(states: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)
