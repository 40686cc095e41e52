"""Converting a hundredth and a tenth of ogbn-papers100M under a memory cap, and training on it."""

import contextlib
import itertools
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
import torch.nn.functional as F

import salient
from benchmarks import graphs
from benchmarks.convert import time_first_batch
from benchmarks.convert_inputs import papers_like
from benchmarks.harness import Settings, in_new_process, print_table
from salient._atomic import leftovers
from salient._checks import size_text
from salient.convert.ogb.conversion import convert_ogb
from salient.convert.options import ConvertOptions

_OPTIONS = ConvertOptions(undirected=True, dtype="float16", max_memory="2GB")
_SECONDS_PER_SAMPLE = 0.05
_HEADER = (
    *("Share", "Nodes", "Stored edges", "Time, s", "Growth", "Peak memory", "Peak disk", "Store"),
    *("Load to first batch, s", "Loss, first and last step"),
)


def run(settings: Settings) -> None:
    """Linux only, since memory is read from /proc."""
    print_table(f"salient convert {' '.join(_OPTIONS.as_flags())}", _HEADER, list(_rows(settings)))


def _rows(settings: Settings) -> Iterator[list[str]]:
    store, times = settings.work / "papers-store", []
    for share in (0.01 * settings.scale, 0.1 * settings.scale):
        source = papers_like(settings.work, share)
        shutil.rmtree(store, ignore_errors=True)
        seconds, memory, disk = watch_conversion(_convert, source, store)
        times.append(seconds)
        first_batch = in_new_process(time_first_batch, store)
        graph = salient.load(store)
        losses = _train(graph, settings.batches)
        yield [
            f"{share:g}",
            f"{graph.num_nodes:,}",
            f"{graph.num_edges:,}",
            f"{seconds:.1f}",
            f"{seconds / times[0]:.1f}x",
            *map(size_text, (memory, disk, _size_of(store))),
            f"{first_batch:.2f}",
            f"{losses[0]:.2f}, {losses[-1]:.2f}",
        ]
    shutil.rmtree(store)


def watch_conversion(
    convert: Callable[[Path, Path], float], source: Path, store: Path
) -> tuple[float, int, int]:
    """Its seconds, and its peaks of memory and of disk."""
    memory = disk = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = pool.submit(os.getpid).result()
        conversion = pool.submit(convert, source, store)
        while not conversion.done():
            memory = max(memory, _anonymous_and_writable(process))
            disk = max(disk, sum(map(_size_of, leftovers(store))))
            time.sleep(_SECONDS_PER_SAMPLE)
        return conversion.result(), memory, max(disk, _size_of(store))


def _convert(source: Path, store: Path) -> float:
    """Without the imports, whose fixed cost would flatter the growth."""
    started = time.perf_counter()
    convert_ogb(str(source), store, _OPTIONS)
    return time.perf_counter() - started


def _anonymous_and_writable(process: int) -> int:
    """Resident anonymous memory, and the full size of every writable mapping of a file."""
    usage = psutil.Process(process).memory_info()
    total = usage.rss - usage.shared
    for line in Path(f"/proc/{process}/maps").read_text().splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        if "w" in permissions and inode != "0":
            start, end = (int(address, 16) for address in addresses.split("-"))
            total += end - start
    return total


def _size_of(folder: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # Scratch files come and go.
        return sum(path.stat().st_size for path in folder.rglob("*"))
    return 0


def _train(graph: salient.Graph, steps: int) -> list[float]:
    torch.manual_seed(0)
    model = salient.nn.GraphSAGE(graph.x.size(1), 256, len(graphs.FANOUT), graph.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    options = {"batch_size": graphs.BATCH_SIZE, "shuffle": True}
    loader = salient.NeighborLoader(graph, graphs.FANOUT, graph.split["train"], **options)
    losses = []
    for batch in itertools.islice(loader, steps):
        batch.x = batch.x.float()
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
