"""This module records a short run of real training steps."""

import contextlib
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from salient._ranks import Ranks
from salient.loader.source import BatchSource
from salient.pipeline.accelerator import Host
from salient.pipeline.stats import LoaderStats, observing_ranges
from salient.profiling.spans import Span, SpanRecorder

# The first step allocates the optimiser's state, and the second may compile again for new sizes.
_LEAST_WARM_UP_STEPS = 2
_LEAST_WARM_UP_FRACTION = 0.2
_LEAST_STEPS = 3


@dataclass(frozen=True)
class Recording:
    """A recording holds the spans and the loader's statistics of one short run."""

    spans: list[Span]
    """The spans include those of the warm-up."""
    warm_up_steps: int
    started: float
    """This is the time at which the loop had issued the warm-up's last step."""
    seeds: int
    stats: LoaderStats
    """The statistics cover only the batches after the warm-up."""
    workers: int
    batches_ahead: int
    bytes_ahead: int
    turnover_seconds: float = 0.0
    """The loop waited this long for epochs' first and last batches, which start and end threads."""

    @property
    def steps(self) -> list[Span]:
        """These are the model's spans, from the warm-up's last, at whose
        end the measuring begins."""
        return [span for span in self.spans if span.name == "model"][self.warm_up_steps - 1 :]


class _Delivery(NamedTuple):
    batch: Any
    costs: dict[str, float]
    is_at_turnover: bool


def record(
    loader: BatchSource,
    step: Callable[[Any], int],
    seconds: float,
    on_step: Callable[[], None],
    captured: Any = None,
    ranks: Ranks | None = None,
) -> Recording:
    """Trains for a warm-up and then for `seconds`. `step` returns its batch's number of seeds.

    If `captured` is given, the batches come from it. All `ranks` take the same steps.
    """

    def anywhere(condition: bool) -> bool:
        return (ranks or Ranks()).start_sum(condition)()[0] > 0

    resources = loader.resources
    recorder = SpanRecorder(resources.device or Host(), resources.stream)
    with (
        observing_ranges(recorder),
        contextlib.closing(_epochs(loader, loader if captured is None else captured)) as batches,
    ):

        def advance() -> tuple[int, dict[str, float], float]:
            batch, costs, is_at_turnover = next(batches)
            with recorder("model"):
                seeds = step(batch)
            on_step()
            return seeds, costs, costs["wait_seconds"] if is_at_turnover else 0.0

        warm_up_steps = _warm_up(advance, lambda: resources.window.batches, seconds, anywhere)
        started, seeds, stats, turnover = time.perf_counter(), 0, LoaderStats(), 0.0
        while stats.batches < _LEAST_STEPS or anywhere(time.perf_counter() - started < seconds):
            count, costs, waited = advance()
            seeds, turnover = seeds + count, turnover + waited
            stats._add(costs)
    ahead = min(resources.window.batches, len(loader))
    return Recording(
        recorder.finish(),
        warm_up_steps,
        started,
        seeds,
        stats,
        loader.workers.num_workers,
        ahead,
        ahead * resources.window.batch_bytes,
        turnover,
    )


def _warm_up(
    advance: Callable[[], object],
    ahead: Callable[[], int],
    seconds: float,
    anywhere: Callable[[bool], bool],
) -> int:
    """Takes the warm-up's steps, and returns their number.

    It also uses up the batches that piled up behind the slow first steps, which would otherwise
    seem to cost nothing.
    """
    for _ in range(_LEAST_WARM_UP_STEPS):
        advance()
    started, steps = time.perf_counter(), 0
    while True:
        spent = time.perf_counter() - started
        is_cold = steps < ahead() or spent < seconds * _LEAST_WARM_UP_FRACTION
        if not anywhere(is_cold and spent < seconds):
            break
        advance()
        steps += 1
    return _LEAST_WARM_UP_STEPS + steps


def _epochs(loader: BatchSource, batches: Any) -> Generator[_Delivery, None, None]:
    """Yields the batches of one epoch after another without end, each with its own costs."""
    while True:
        before: dict[str, float] = {}
        with contextlib.closing(iter(batches)) as epoch:
            for batch in epoch:
                now = {
                    key: value for key, value in vars(loader.stats).items() if key != "sampled_on"
                }
                costs = {key: value - before.get(key, 0) for key, value in now.items()}
                yield _Delivery(batch, costs, now["batches"] in (1, len(loader)))
                before = now
