"""This module lets the processes of a distributed job talk to each other, on the host."""

import contextlib
import datetime
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

# Converting a large dataset takes hours. A rank that dies ends the wait at once all the same.
_LONGEST_WAIT_SECONDS = 2 * 24 * 3600
_POLL_SECONDS = 0.02
PATIENCE_SECONDS = 300
"""Other ranks wait this long for a rank whose part they need."""


_groups: "weakref.WeakKeyDictionary[Any, dict[Any, Any]]" = weakref.WeakKeyDictionary()


def group_for(purpose: str, seconds: float | None, backend: str = "gloo") -> Any:
    """Returns a process group of all ranks, which lives as long as the default one.

    Freeing a group just after its use can hang torch 2.7, which then holds the GIL and joins a
    thread that needs it.
    """
    groups, key = _groups.setdefault(dist.group.WORLD, {}), (purpose, seconds, backend)
    if key not in groups:
        timeout = None if seconds is None else datetime.timedelta(seconds=seconds)
        groups[key] = dist.new_group(backend=backend, timeout=timeout)
    return groups[key]


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class Ranks:
    """This runs collectives over gloo, so that none waits for a GPU.

    A lone process has no group.
    """

    def __init__(self, group: Any = None, patient_group: Any = None) -> None:
        self._group = group
        self._patient_group = patient_group
        self.rank = 0 if group is None else dist.get_rank(group)
        self.count = 1 if group is None else dist.get_world_size(group)

    @classmethod
    def of_default_group(cls) -> "Ranks":
        return cls(group_for("steps", None), group_for("waits", _LONGEST_WAIT_SECONDS))

    @classmethod
    @contextlib.contextmanager
    def meeting(cls, purpose: str) -> Iterator["Ranks"]:
        """Gives the ranks of the default group, with a timeout, for a step that all must reach.

        A rank may have failed without knowing that the others wait for it. `purpose` names the step
        in the error.
        """
        try:
            yield cls(*[group_for("meetings", PATIENCE_SECONDS)] * 2)
        except RuntimeError as error:
            raise ConnectionError(
                f"Not all ranks came to {purpose} within {PATIENCE_SECONDS} s. The output of the "
                f"others tells why. torch says: {first_line(error)}"
            ) from error

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        """Waits for the other ranks to get here, which may take them far longer than a step."""
        if self.count > 1:
            dist.barrier(self._patient_group)

    def start_sum(self, *values: float) -> Callable[[], list[float]]:
        """Starts summing the values over the ranks, and returns a function that awaits the
        totals."""
        if self.count == 1:
            return lambda: list(values)
        totals = torch.tensor(values, dtype=torch.float64, device="cpu")
        work = dist.all_reduce(totals, group=self._group, async_op=True)

        def finish() -> list[float]:
            work.wait()
            return totals.tolist()

        return finish

    def broadcast(self, tensor: Tensor, source: int) -> None:
        dist.broadcast(tensor, source, self._group)

    def all_gather(self, value: T) -> list[T]:
        """Returns every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self._group)
        return values

    def collect(self, value: T) -> list[T]:
        """Returns every rank's value on the first rank, and an empty list on the others."""
        values = [value] * self.count if self.is_first else []
        if self.count > 1:
            dist.gather_object(value, values or None, 0, self._group)
        return values

    def from_first(self, action: Callable[[], T]) -> T:
        """Runs `action` on the first rank. Every rank gets its result, or raises its error."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_first:
            try:
                outcome[0] = action()
            except (ValueError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self._group)
        if outcome[1] is not None:
            raise outcome[1]
        result: T = outcome[0]
        return result

    def from_each(self, action: Callable[[], T]) -> list[T]:
        """Runs `action` on every rank. All get all results, or all raise the first error."""
        outcome: Any
        try:
            outcome = action()
        except (ValueError, OSError, MemoryError) as error:
            outcome = error
        self.wait()
        outcomes = self.all_gather(outcome)
        for result in outcomes:
            if isinstance(result, Exception):
                raise result
        return outcomes


def agree(store: Any, topic: str, rank: int, count: int, value: str) -> str:
    """Returns the first rank's value on every rank, passing it through a c10d key-value store.

    The store may hold the value of an earlier attempt, so each other rank asks under a new random
    key and waits for the answer to that.
    """
    fresh, start = uuid.uuid4().hex, f"salient/{topic}"
    if rank > 0:
        store.set(f"{start}/question/{rank}", fresh)
        answer: str = store.get(f"{start}/answer/{fresh}").decode()
        receipt, _, value = answer.partition(" ")
        store.set(f"{start}/{receipt}/{rank}", "")
        return value
    deadline = time.monotonic() + store.timeout.total_seconds()
    waiting = list(range(1, count))
    while waiting:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The ranks {waiting} did not answer within {store.timeout}.")
        for other in waiting:
            question = store.get(f"{start}/question/{other}").decode()
            store.set(f"{start}/answer/{question}", f"{fresh} {value}")
        time.sleep(_POLL_SECONDS)
        waiting = [other for other in waiting if not store.check([f"{start}/{fresh}/{other}"])]
    return value
