"""Whether `salient profile` names a planted bottleneck, and how near tuning comes to a full grid.

A model that sleeps stands in for one on a GPU, which leaves the host's cores to the loader.
"""

import contextlib
import ctypes
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import salient
from benchmarks import graphs
from benchmarks.harness import Settings, print_table, torch_threads
from salient.catalogue.synthetic import generate
from salient.convert.recoding import recode
from salient.profiling.budget import Budget
from salient.profiling.choices import Choice, axis, plan_values
from salient.profiling.diagnosis import diagnose
from salient.profiling.report import describe_choice, describe_tuning
from salient.profiling.situation import Situation, Store, size_setting
from salient.profiling.summary import summarise
from salient.profiling.tuning import Tuner
from salient.profiling.workbench import Workbench
from salient.training.config import Config
from salient.training.config_file import load_config

_SHARE_OF_YARDSTICK = 0.1
_PROFILE_SECONDS, _TUNING_SECONDS, _GRID_SECONDS, _FINAL_SECONDS = 2, 90, 0.4, 1
_FINALISTS = 5
_SLEEPER = f"model.name={__name__}:Sleeper"


class Sleeper(torch.nn.Linear):
    def __init__(
        self, in_channels: int, out_channels: int, seconds: float = 0.002, **_: Any
    ) -> None:
        super().__init__(in_channels, out_channels)
        self._seconds = seconds

    def forward(self, batch: Any) -> Tensor:
        time.sleep(self._seconds)
        return super().forward(batch.x[: batch.batch_size])


def run(settings: Settings) -> None:
    settings.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        store = Path(folder) / "store"
        salient.save(generate(graphs.yardstick_recipe(_SHARE_OF_YARDSTICK * settings.scale)), store)
        header = "Planted", "Named", "Wait", "Sample", "Slice", "Read", "Model", "Reads"
        with torch_threads(1):  # Idle threads of torch's would spin while the model sleeps.
            print_table("Per batch, with times in ms", header, _planted(store))
            _tuning(store, settings.rounds)


def _config(store: Path, *changes: str) -> Config:
    loader = f"loader={{fanout: {graphs.FANOUT}, batch_size: 128}}"
    return load_config(
        None, ["device=cpu", "data.name=store", f"data.path={store}", loader, *changes]
    )


def _cache_of(store: Path, share: float) -> str:
    return f"data.host_cache={size_setting(int(share * Store.at(store).feature_bytes))}"


def _planted(store: Path) -> Iterator[list[str]]:
    cases = {
        "Slow model: GraphSAGE, 256 channels": ["model.hidden_channels=256"],
        "Slow model: sleeps for 50 ms": [_SLEEPER, "model.args.seconds=0.05"],
        "Too few threads: 1": [_SLEEPER, "loader.num_workers=1"],
        "Too few threads: 0": [_SLEEPER, "loader.num_workers=0"],
        "Slow storage: a host cache of 5%": [_SLEEPER, _cache_of(store, 0.05)],
        "Slow storage: mapped and evicted, 8 seeds": [_SLEEPER, "loader.batch_size=8"],
        "None: the same, left in the page cache": [_SLEEPER, "loader.batch_size=8"],
    }
    for name, changes in cases.items():
        config = _config(store, *changes)
        with contextlib.ExitStack() as stack:
            workbench = stack.enter_context(contextlib.closing(Workbench()))
            if "evicted" in name:
                stack.enter_context(_evicting(workbench.graph(config).x))
            summary = summarise(workbench.record(config, _PROFILE_SECONDS))
            cores = workbench.situation(config, 0).cores
        yield [
            name,
            diagnose(summary, cores, has_gpu=False)[0].value,
            f"{summary.wait_share:.0%}",
            *(f"{1000 * summary.stages[s]:.1f}" for s in ("sample", "slice", "read", "model")),
            f"{summary.reads:,.0f}",
        ]


@contextlib.contextmanager
def _evicting(x: Tensor) -> Iterator[None]:
    """Has the system drop the mapped features all the time, as it does when memory is short."""
    page_out, done = 21, threading.Event()  # MADV_PAGEOUT
    libc = ctypes.CDLL(None)

    def evict() -> None:
        while not done.wait(0.05):
            libc.madvise(ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(x.nbytes), page_out)

    thread = threading.Thread(target=evict)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _tuning(store: Path, rounds: int) -> None:
    """With memory for half of the features, from one worker and a cache of a twentieth."""
    config = _config(store, _SLEEPER, "loader.num_workers=1", _cache_of(store, 0.05))
    (out := store.with_name("tuning")).mkdir()
    with contextlib.closing(Workbench()) as workbench:
        situation = workbench.situation(config, Store.at(store).feature_bytes // 2)
        started = time.perf_counter()
        tuner = Tuner(workbench, situation, (), Budget(_TUNING_SECONDS, lambda: False), out)
        tuned = load_config(tuner.run(lambda _: None))
        print(f"\nTuning took {time.perf_counter() - started:.0f} s\n")
        print(*describe_tuning(tuner), sep="\n")

        def rate(each: Config, seconds: float) -> float:
            return summarise(workbench.record(each, seconds)).seeds_per_second

        started, grid = time.perf_counter(), _grid(situation)
        first = {choice: rate(each, _GRID_SECONDS) for choice, each in grid.items()}
        title = f"A grid of {len(grid)} took {time.perf_counter() - started:.0f} s"
        # The highest of many noisy figures is too high, so the leaders run again, in turn.
        leaders = sorted(grid, key=first.__getitem__, reverse=True)[:_FINALISTS]
        finalists = {"As given": config, "Tuned": tuned}
        finalists |= {f"Grid: {describe_choice(c, tuner.start)}": grid[c] for c in leaders}
        runs = [[rate(c, _FINAL_SECONDS) for c in finalists.values()] for _ in range(rounds)]
    rates = [statistics.median(each) for each in zip(*runs, strict=True)]
    rows = (
        [name, f"{each:,.0f}", f"{each / max(rates[2:]):.2f}x"]
        for name, each in zip(finalists, rates, strict=True)
    )
    print_table(title, ("Config", "Seeds per second", "Against the grid's best"), rows)


def _grid(situation: Situation) -> dict[Choice, Config]:
    """Every combination of the values that tuning may try."""
    assert situation.store is not None
    choices, original = [Choice.given_in(situation)], situation.store
    for setting, values in reversed(plan_values(situation, ())[0].items()):
        choices = list(dict.fromkeys(move(c) for c in choices for move in axis(setting, values)))
    paths = {original.encoding: None}
    for encoding in {choice.encoding for choice in choices} - {original.encoding}:
        paths[encoding] = original.path.with_name(f"grid-{len(paths)}")
        recode(original.path, paths[encoding], encoding.options(original.encoding))
    return {choice: choice.config(situation, paths[choice.encoding]) for choice in choices}
