"""What the processes of a distributed job tell each other, on the host."""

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
"""For a rank that holds a part, when others need it."""


_groups: "weakref.WeakKeyDictionary[Any, dict[Any, Any]]" = weakref.WeakKeyDictionary()


def group_for(purpose: str, seconds: float | None, backend: str = "gloo") -> Any:
    """A group of all ranks, which lives as long as the default one. Freeing one just after its use
    can hang torch 2.7, which then holds the GIL and joins a thread that needs it."""
    groups, key = _groups.setdefault(dist.group.WORLD, {}), (purpose, seconds, backend)
    if key not in groups:
        timeout = None if seconds is None else datetime.timedelta(seconds=seconds)
        groups[key] = dist.new_group(backend=backend, timeout=timeout)
    return groups[key]


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class Ranks:
    """Talks over gloo, so that no exchange waits for a GPU. A lone process has no group."""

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
        """Of the default group, where a rank may have failed without knowing that it is awaited."""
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
        """For the others to get here, which may take them far longer than a step."""
        if self.count > 1:
            dist.barrier(self._patient_group)

    def start_sum(self, *values: float) -> Callable[[], list[float]]:
        """Starts adding these up over the ranks. The result waits for the totals."""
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
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self._group)
        return values

    def collect(self, value: T) -> list[T]:
        """Every rank's value on the first rank, and nothing on the others."""
        values = [value] * self.count if self.is_first else []
        if self.count > 1:
            dist.gather_object(value, values or None, 0, self._group)
        return values

    def from_first(self, action: Callable[[], T]) -> T:
        """Runs `action` on the first rank. Every rank gets its result, or its complaint."""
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
        """Runs `action` on every rank. All get all results, or the first complaint."""
        outcome: Any
        try:
            outcome = action()
        except (ValueError, OSError, MemoryError) as error:
            outcome = error
        self.wait()
        for each in (outcomes := self.all_gather(outcome)):
            if isinstance(each, Exception):
                raise each
        return outcomes


def agree(store: Any, topic: str, rank: int, count: int, value: str) -> str:
    """The first rank's value. The store may hold an earlier attempt's, so each of the others waits
    for the answer to a question that was never asked before."""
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
        waiting = [each for each in waiting if not store.check([f"{start}/{fresh}/{each}"])]
    return value
