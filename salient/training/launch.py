"""This module sets up a process within a job: its rank, its device and its cores."""

import contextlib
import hashlib
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from salient._ranks import Ranks, agree
from salient._system import default_threads
from salient.pipeline.accelerator import open_device


@contextlib.contextmanager
def join_job() -> Iterator[Ranks]:
    """Joins the process group of torchrun, if there is one, and yields the job's ranks."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        yield Ranks()
        return
    _set_thread_count()
    store, rank, count = next(rendezvous("env://"))
    # Torchrun's store outlives a restart, so ranks would read the addresses of dead ones in it.
    attempt = agree(store, "attempt", rank, count, uuid.uuid4().hex)
    store = dist.PrefixStore(attempt, store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=count)
    try:
        yield Ranks.of_default_group()
    except BaseException:
        # Closing NCCL waits for the other ranks, which may be what failed.
        if not torch.cuda.is_initialized():
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def choose_device(name: str) -> torch.device:
    """Returns this rank's device, and makes it current. Each rank gets its own accelerator."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = open_device(name).device
    if device.type == "cpu":
        return device
    if ":" not in name and "LOCAL_RANK" in os.environ:
        device = open_device(f"{name}:{os.environ['LOCAL_RANK']}").device
    elif os.environ.get("LOCAL_WORLD_SIZE", "1") != "1":
        raise ValueError(f"device is {name}, which ranks cannot share. Set it to {device.type}.")
    torch.accelerator.set_device_index(device.index)
    return device


def launcher_id() -> str | None:
    """Returns an id for the torchrun that started this process, or None if none did.

    The id survives a restart of the process. Torchrun's run id may be the same for every job, and
    its count of restarts misses those that another machine caused. But each launcher makes itself a
    new log folder, so the id is derived from that.
    """
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    attempts = [folder for folder in error_file.parents if folder.name.startswith("attempt_")]
    if not attempts:
        return None
    return hashlib.sha256(f"{socket.gethostname()}:{attempts[0].parent}".encode()).hexdigest()[:16]


def _set_thread_count() -> None:
    """Raises torchrun's default of one thread per rank, unless the user set OMP_NUM_THREADS."""
    with contextlib.suppress(psutil.Error):
        launcher = psutil.Process().parent()
        if launcher is not None and "OMP_NUM_THREADS" in launcher.environ():
            return
    if os.environ.get("OMP_NUM_THREADS", "1") == "1":
        torch.set_num_threads(default_threads())
