"""This module finds the fastest choice, one setting at a time, from noisy measurements."""

import enum
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

C = TypeVar("C")

Move: TypeAlias = Callable[[C], C]
"""A move returns a choice in which one setting has a certain value."""

_LEAST_GAIN = 1.03
# A single run may be this far below the best's by chance.
_WORTH_ANOTHER_RUN = 0.9
# This is Student's t at 97.5%, by the number of runs on each side.
_SIGNIFICANT = {1: math.inf, 2: 4.30, 3: 2.78, 4: 2.45, 5: 2.31}


class CannotRunError(Exception):
    """This choice is out of the question, for the reason given. The search goes on."""


class StopSearchError(Exception):
    """The search ends, for the reason given."""


class Verdict(enum.Enum):
    START = "as given"
    FASTER = "faster"
    NO_GAIN = "no gain"
    NOISE = "within noise"
    UNDECIDED = "not confirmed"


@dataclass
class Trial(Generic[C]):
    """A trial holds the measured throughputs of one choice, and the verdict on it."""

    choice: C
    verdict: Verdict = Verdict.UNDECIDED
    rates: list[float] = field(default_factory=list)
    gain: float = 1.0
    """This is its throughput divided by that of the best choice at the time, run side by side."""

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


class Search(Generic[C]):
    """A search challenges the best choice so far with one change at a time.

    `best` and `trials` are valid at every moment, however `run` ends.
    """

    def __init__(self, start: C, measure: Callable[[C], float]) -> None:
        """`measure` gives one run's throughput."""
        self._leaders = [start]
        self.trials: dict[C, Trial[C]] = {}
        self.refused: dict[C, str] = {}
        self.unexplored: list[str] = []
        """These are the axes that the search did not finish even once."""
        self._measure = measure
        self._compared: set[tuple[C, C]] = set()
        """This pairs each challenger with the best choice that it was compared with."""

    @property
    def best(self) -> C:
        return self._leaders[-1]

    @property
    def gain(self) -> float:
        """This is the product of the gains of all winners.

        The best's rate and the start's were measured too far apart in time to be divided.
        """
        return math.prod(
            trial.gain for trial in self.trials.values() if trial.verdict is Verdict.FASTER
        )

    def run(self, axes: Mapping[str, Sequence[Move[C]]], after_axis: Callable[[C], None]) -> None:
        """Searches until neither a move nor a likely pair of moves improves on the best choice.

        Each axis has the moves of one setting, the most frugal first. `after_axis` is called with
        the best choice after each axis.
        """
        self.unexplored = list(axes)
        while True:
            before = self.best
            for name, moves in axes.items():
                self._challenge(move(self.best) for move in moves)
                self.unexplored = [axis for axis in self.unexplored if axis != name]
                after_axis(self.best)
            if self.best == before:
                self._challenge(self._pairs(axes.values()))
            if self.best == before:
                return

    def _pairs(self, axes: Iterable[Sequence[Move[C]]]) -> list[C]:
        """Returns the choices that combine the most promising moves of two settings.

        Two settings may gain together though neither does alone, as a cache and a row order do.
        """

        def gain(move: Move[C]) -> float:
            choice = move(self.best)
            return self.trials[choice].gain if (choice, self.best) in self._compared else 0.0

        likeliest = (max(moves, key=gain) for moves in axes)
        harmless = [move for move in likeliest if gain(move) >= _WORTH_ANOTHER_RUN]
        return [second(first(self.best)) for first, second in itertools.combinations(harmless, 2)]

    def _challenge(self, choices: Iterable[C]) -> None:
        """Compares each of `choices` with the best, and makes any that wins the best.

        One that lost to an earlier best is tried again, since a single run may have misled.
        """
        # The best's rates are measured afresh, since the machine's speed drifts.
        best_rates: list[float] = []
        for choice in choices:
            if choice in self._leaders or choice in self.refused:
                continue
            if (choice, self.best) not in self._compared and self._wins(choice, best_rates):
                self._leaders.append(choice)
                best_rates = []

    def _wins(self, choice: C, best_rates: list[float]) -> bool:
        """Runs the best and the challenger in turn, until the gain is either clear or gone."""
        rates: list[float] = []
        for count, significant in _SIGNIFICANT.items():
            if len(best_rates) < count:
                best_rates.append(self._run_best())
            if (rate := self._run(choice)) is None:
                return False
            rates.append(rate)
            self._compared.add((choice, self.best))
            trial = self.trials[choice]
            ours, theirs = statistics.fmean(rates), statistics.fmean(best_rates)
            trial.gain, trial.verdict = ours / theirs, Verdict.UNDECIDED
            if trial.gain < (_LEAST_GAIN if count > 1 else _WORTH_ANOTHER_RUN):
                trial.verdict = Verdict.NO_GAIN
                return False
            if count > 1 and ours - theirs > significant * _standard_error(rates, best_rates):
                trial.verdict = Verdict.FASTER
                return True
        trial.verdict = Verdict.NOISE
        return False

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
        verdict = Verdict.START if choice == self._leaders[0] else Verdict.UNDECIDED
        self.trials.setdefault(choice, Trial(choice, verdict)).rates.append(rate)
        return rate


def _standard_error(*samples: list[float]) -> float:
    """Returns the standard error of the difference between the samples' means."""
    return math.sqrt(sum(statistics.variance(sample) / len(sample) for sample in samples))
