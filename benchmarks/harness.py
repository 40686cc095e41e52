"""Timing contestants in turn, and printing tables."""

import contextlib
import ctypes
import gc
import itertools
import json
import multiprocessing
import os
import platform
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
import torch_geometric

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Settings:
    scale: float
    batches: int
    rounds: int
    work: Path
    data: Path | None


class Timing(NamedTuple):
    """Per batch."""

    milliseconds: float
    nodes: float
    edges: float
    rounds: tuple[float, ...] = ()
    """The milliseconds of each pass, if this is their median."""


@dataclass(frozen=True)
class Start:
    """The first batches of each epoch. What the loader has prefetched beyond them is lost work."""

    loader: Any
    batches: int

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.loader, self.batches)


def describe_machine() -> str:
    processor = platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(": ")[2]
    peer = "no pyg-lib"
    if torch_geometric.typing.WITH_PYG_LIB:
        peer = f"pyg-lib {torch_geometric.typing.pyg_lib.__version__}"
    return (
        f"{processor}, {os.cpu_count()} cores; torch {torch.__version__}, "
        f"PyG {torch_geometric.__version__}, {peer}"
    )


def require_peer() -> None:
    if not torch_geometric.typing.WITH_PYG_LIB:
        raise SystemExit("This suite needs pyg-lib. `make bench` sets it up.")


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def torchrun(ranks: int) -> list[Any]:
    """The start of a command for ranks on this machine. It needs the environment `LOOPBACK`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks),
        *("--master-addr", "127.0.0.1", "--master-port", port),
    ]


def on_ranks(count: int, module: str, *arguments: Any, **variables: str) -> Any:
    """Runs a module under torchrun, and returns the JSON that it prints as its last line.

    Each rank has one thread, and `variables` are added to its environment.
    """
    command = list(map(str, (*torchrun(count), "-m", module, *arguments)))
    environment = LOOPBACK | {"OMP_NUM_THREADS": "1"} | variables
    output = subprocess.check_output(command, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that malloc merely holds on to would count.
    return psutil.Process().memory_info().rss


def time_epoch(loader: Iterable[Any]) -> Timing:
    """From `iter()` to the last batch, so that prefetched work counts."""
    batches = nodes = edges = 0
    started = time.perf_counter()
    for batch in loader:
        batches += 1
        nodes += sum(store["n_id"].shape[0] for store in batch.node_stores)
        edges += sum(store["edge_index"].shape[1] for store in batch.edge_stores)
    seconds = time.perf_counter() - started
    return Timing(1000 * seconds / batches, nodes / batches, edges / batches)


def race(
    loaders: Mapping[Any, Iterable[Any]],
    rounds: int,
    mapped: Container[Any] = (),
    timer: Callable[[Iterable[Any]], Timing] = time_epoch,
) -> dict[Any, Timing]:
    """The median epoch of each. They take turns, so that a noisy minute falls on all of them.

    Those that are `mapped` run once more before each turn, in case their pages were evicted.
    """
    timings: dict[Any, list[Timing]] = {name: [] for name in loaders}
    for _ in range(rounds):
        for name, loader in loaders.items():
            if name in mapped:
                timer(loader)
            timings[name].append(timer(loader))
    return {
        name: statistics.median_low(each)._replace(rounds=tuple(one.milliseconds for one in each))
        for name, each in timings.items()
    }


def ratio(peer: Sequence[float], ours: Sequence[float], digits: int = 1) -> str:
    """The median of the rounds' own ratios, with the least and the greatest."""
    ratios = [theirs / own for theirs, own in zip(peer, ours, strict=True)]
    middle, least, most = (f"{pick(ratios):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle}x ({least} to {most})"


COMPARISON = ("Work", "Peer, ms", "SALIENT, ms", "Ratio", "Nodes per batch", "Edges per batch")


def comparison(work: str, peer: Timing, ours: Timing) -> list[str]:
    """A row under COMPARISON. The counts, the peer's first, show that the work is equal."""
    return [
        work,
        *(f"{each.milliseconds:.{2 if each.milliseconds < 10 else 1}f}" for each in (peer, ours)),
        ratio(peer.rounds, ours.rounds),
        f"{peer.nodes:,.0f} / {ours.nodes:,.0f}",
        f"{peer.edges:,.0f} / {ours.edges:,.0f}",
    ]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, each row as soon as it is known."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
