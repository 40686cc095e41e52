"""Stores in parts, and running a test's function on every rank of a job."""

import importlib
import shutil
import sys
from pathlib import Path

import torch.distributed as dist

import salient
from tests.training.ranks import run_ranks
from tests.training.runs import cli


def divided(data, count, *flags, name=""):
    """Writes `whole` and `parts`, with the same encoding."""
    salient.save(data, f"{name}plain")
    cli("convert", f"{name}plain", f"{name}whole", *flags)
    return cli("convert", f"{name}plain", f"{name}parts", "--parts", count, *flags)


def hand_out(*numbers):
    """Gives each machine a folder of parts with only those."""
    for machine, own in enumerate(numbers):
        for number in own:
            shutil.copytree(f"parts/part-{number}", f"machine-{machine}/parts/part-{number}")
        Path(f"machine-{machine}").mkdir(exist_ok=True)


def on_ranks(machines, function, *words, **options):
    return run_ranks(
        machines, "-m", __name__, function.__module__, function.__name__, *words, **options
    )


def from_all(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


if __name__ == "__main__":
    dist.init_process_group("gloo")
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
    dist.destroy_process_group()
