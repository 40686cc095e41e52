"""Finding the fastest choice, one setting at a time, from measurements that are noisy."""

import enum
import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

C = TypeVar("C")

Axis: TypeAlias = Callable[[C], Sequence[C]]
"""The choices that differ from one in a single setting, the most frugal first."""

LEAST_GAIN = 1.03
# Student's t at 97.5%, by the number of runs on each side.
_SIGNIFICANT = {2: 4.30, 3: 2.78, 4: 2.45, 5: 2.31}


class CannotRunError(Exception):
    """This choice is out of the question, for the reason given. The search goes on."""


class StopSearchError(Exception):
    """The search ends, for the reason given."""


class Verdict(enum.Enum):
    START = "as given"
    FASTER = "faster"
    NO_GAIN = "no gain"
    NOISE = "within noise"
    OUTDONE = "another value won"
    UNDECIDED = "not confirmed"


@dataclass
class Trial(Generic[C]):
    choice: C
    verdict: Verdict = Verdict.UNDECIDED
    rates: list[float] = field(default_factory=list)
    gain: float = 1.0
    """Over the best at the time, from their runs side by side."""

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


class Search(Generic[C]):
    """`best` and `trials` hold at every moment, however `run` ends."""

    def __init__(self, start: C, measure: Callable[[C], float]) -> None:
        """`measure` gives one run's throughput."""
        self.best = start
        self.trials: dict[C, Trial[C]] = {}
        self.refused: dict[C, str] = {}
        self.unexplored: list[str] = []
        """The axes that it did not finish even once."""
        self._start = start
        self._measure = measure

    @property
    def gain(self) -> float:
        """Not the ratio of the best's rate to the start's, which were measured far apart."""
        return math.prod(t.gain for t in self.trials.values() if t.verdict is Verdict.FASTER)

    def run(self, axes: Mapping[str, Axis[C]], after_axis: Callable[[C], None]) -> None:
        """Goes round the axes until none improves on the best, which `after_axis` hears."""
        self.unexplored, unchanged = list(axes), 0
        for name in itertools.cycle(axes):
            before = self.best
            self._explore(axes[name](self.best))
            if name in self.unexplored:
                self.unexplored.remove(name)
            after_axis(self.best)
            unchanged = unchanged + 1 if self.best == before else 1
            if unchanged == len(axes):
                return

    def _explore(self, choices: Sequence[C]) -> None:
        fresh = [each for each in choices if each not in (self.best, *self.trials, *self.refused)]
        if not fresh:
            return
        # Measured afresh, since the machine's speed drifts.
        held = [self._run_best()]
        rates = {each: rate for each in fresh if (rate := self._run(each)) is not None}
        for choice, rate in list(rates.items()):
            self.trials[choice].gain = rate / held[0]
            if self.trials[choice].gain < LEAST_GAIN:
                self.trials[choice].verdict = Verdict.NO_GAIN
                del rates[choice]
        while rates:
            top = max(rates.values())
            choice = next(each for each, rate in rates.items() if rate * LEAST_GAIN > top)
            self.trials[choice].verdict = self._duel(choice, [rates.pop(choice)], held)
            if self.trials[choice].verdict is Verdict.FASTER:
                self.best = choice
                break
        for choice in rates:
            self.trials[choice].verdict = Verdict.OUTDONE

    def _duel(self, choice: C, rates: list[float], held: list[float]) -> Verdict:
        """Runs the challenger and the best in turn, until the gain is either clear or gone."""
        for count, significant in _SIGNIFICANT.items():
            if len(held) < count:
                held.append(self._run_best())
            if (rate := self._run(choice)) is None:
                return Verdict.UNDECIDED
            rates.append(rate)
            ours, theirs = statistics.fmean(rates), statistics.fmean(held)
            self.trials[choice].gain = ours / theirs
            if ours < theirs * LEAST_GAIN:
                break
            error = math.sqrt(sum(statistics.variance(each) / len(each) for each in (rates, held)))
            if ours - theirs > significant * error:
                return Verdict.FASTER
        return Verdict.NOISE

    def _run_best(self) -> float:
        if (rate := self._run(self.best)) is None:
            raise StopSearchError(f"the best so far no longer runs: {self.refused[self.best]}")
        return rate

    def _run(self, choice: C) -> float | None:
        try:
            rate = self._measure(choice)
        except CannotRunError as error:
            self.refused[choice] = str(error)
            return None
        verdict = Verdict.START if choice == self._start else Verdict.UNDECIDED
        self.trials.setdefault(choice, Trial(choice, verdict)).rates.append(rate)
        return rate
