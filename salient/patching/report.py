"""This module prints the table of what a patch has replaced and what it has left to PyG."""

import time
from collections import Counter

from salient.pipeline.stats import LoaderStats


class Report:
    """A report counts what became of each PyG class, and how long the script waited for batches."""

    def __init__(self) -> None:
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._epochs: list[LoaderStats] = []
        self._started = time.perf_counter()

    @property
    def is_empty(self) -> bool:
        return not self._outcomes

    def add(self, name: str, outcome: str) -> None:
        self._outcomes[name, outcome] += 1

    def add_epoch(self, stats: LoaderStats) -> None:
        self._epochs.append(stats)

    def __str__(self) -> str:
        if self.is_empty:
            return "salient met no loader or model of PyG's that it could speed up."
        rows = [("PyG", "Count", "What salient did")]
        rows += [(name, str(count), outcome) for (name, outcome), count in self._outcomes.items()]
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{name:<{width}}  {count:>5}  {outcome}" for name, count, outcome in rows]
        if self._epochs:
            waited = sum(stats.wait_seconds for stats in self._epochs)
            elapsed = time.perf_counter() - self._started
            lines.append(
                f"Waiting for salient's loaders took {waited / elapsed:.0%} of {elapsed:,.1f} s."
            )
        return "\n".join(lines)
