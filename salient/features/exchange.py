"""This module trades feature rows with the ranks that hold the other parts.

All ranks take the same rounds, on their loops' threads, so their collectives and DDP's come in one
order everywhere. A round has three `all_to_all`s: a header with its counts, its ids, and the rows
for the ids of the round before. Only the header is waited for. Its size is fixed, so ranks that
are out of step learn that before they send what the others do not expect.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from salient import _native
from salient._arrays import Allocator, Array, allocate_fresh, as_bytes
from salient._device import Upload
from salient._ranks import PATIENCE_SECONDS, Ranks, first_line, group_for
from salient.features.part_rows import Partition, PartRows
from salient.features.slicing import Slicing
from salient.graph.index import id_dtype
from salient.graph.minibatch import Costs, Gap, no_costs
from salient.graph.topology import NodeType

# The columns of a header.
_PREVIOUS, _ROUND, _HAS_ENDED, _COUNTS = range(4)
_FETCH_BYTES = 64 << 20


class RowRequest:
    """A request lists the rows that some gaps need, by node type and by the rank to ask.

    It may be made on any thread.
    """

    def __init__(self, partition: Partition, gaps: Sequence[Gap] = ()) -> None:
        self.ids: dict[NodeType, Array] = {}
        self.counts: dict[NodeType, list[int]] = {}
        self.places: list[tuple[Gap, Array]] = []
        """This says where each gap's rows will be among the received rows of its type."""
        self.rows: dict[NodeType, Tensor] = {}
        """These buffers receive the rows as bytes. They exist once the rows are on their way."""
        self.works: list[Any] = []
        servers = partition.servers()
        for node_type, rows in partition.features.items():
            of_type = [gap for gap in gaps if gap.node_type == node_type]
            dtype = id_dtype(rows.shape[0])
            ids = np.concatenate([np.empty(0, dtype), *(gap.ids for gap in of_type)], dtype=dtype)
            asked = servers.take(partition.owners[node_type].take(ids))
            order, places = np.argsort(asked, kind="stable"), np.empty(len(ids), np.int64)
            places[order] = np.arange(len(ids))
            self.ids[node_type] = ids.take(order)
            self.counts[node_type] = np.bincount(asked, minlength=len(partition.parts)).tolist()
            cuts = np.cumsum([len(gap.ids) for gap in of_type], dtype=np.int64)
            self.places += zip(of_type, np.split(places, cuts), strict=False)

    def fill(self, threads: int) -> None:
        """Fills the gaps with the received rows, which must have reached the host."""
        for gap, places in self.places:
            rows, out = self.rows[gap.node_type].numpy(), as_bytes(gap.out.array)
            _native.move_rows(rows, places, out, gap.positions, threads)


@dataclass(eq=False)
class _Turns:
    """This counts the rounds that a process group has had, across all exchanges and threads."""

    count: int = 0
    lock: Any = field(default_factory=threading.RLock)


_turns: "weakref.WeakKeyDictionary[Any, _Turns]" = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class _Asked:
    """This is a round whose ids are on their way, and whose rows have yet to be served."""

    request: RowRequest
    counts: dict[NodeType, list[int]]
    ids: dict[NodeType, Tensor] = field(default_factory=dict)
    works: list[Any] = field(default_factory=list)


def _on_host(_: Costs) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


class Exchange:
    """An exchange runs one epoch's rounds of asking other ranks for rows and serving theirs."""

    def __init__(
        self,
        partition: Partition,
        timeout: float | None,
        allocate: Allocator = allocate_fresh,
        backend: str = "gloo",
        on_device: Callable[[Costs], contextlib.AbstractContextManager[Upload | None]] = _on_host,
    ) -> None:
        """If `on_device` gives an upload function, rows are sent and received on the device."""
        self._partition, self._allocate, self._on_device = partition, allocate, on_device
        self._timeout, self._backend = timeout or PATIENCE_SECONDS, backend
        self.rounds = 0
        self._previous = -1
        """This is the process group's number for this exchange's latest round."""
        self._asked: _Asked | None = None
        self._unfinished: list[Any] = []
        self._has_failed = False

    def advance(self, request: RowRequest | None, costs: Costs, *, has_ended: bool = False) -> bool:
        """Takes a round, and tells whether any rank has yet to end."""
        if os.getpid() != self._partition.process:
            raise RuntimeError("x is in parts, whose rows a forked worker cannot fetch.")
        request = request or RowRequest(self._partition)
        with self._waiting(costs):
            # Headers have a group of their own, so that they never queue behind rows.
            self._control, self._rows = (
                group_for(f"{use} of {self._partition.store}", self._timeout, backend)
                for use, backend in (("headers", "gloo"), ("rows", self._backend))
            )
        with (turns := _turns.setdefault(self._control, _Turns())).lock:
            with self._waiting(costs):
                if turns.count == 0:
                    self._check_store()
                headers = self._trade_headers(turns, request, has_ended)
            if headers[:, _HAS_ENDED].all():
                return False
            counts = dict(zip(request.counts, headers[:, _COUNTS:].T.tolist(), strict=True))
            earlier, self._asked = self._asked, _Asked(request, counts)
            with self._waiting(costs):
                self._ask(self._asked)
            if earlier is not None:
                self._serve(earlier, costs)
        return True

    def receive(self, request: RowRequest, costs: Costs) -> None:
        """Waits for the request's rows. On a device, it is the current stream that waits."""
        if not request.rows:
            self.advance(None, costs)
        with self._waiting(costs):
            for work in request.works:
                work.wait()
        for node_type, ids in request.ids.items():
            costs["remote_rows"] += len(ids)
            costs["remote_bytes"] += ids.nbytes + request.rows[node_type].nbytes

    def serve_the_rest(self) -> None:
        """Keeps serving rows until the ranks that have more to fetch have ended too."""
        while self.advance(None, no_costs(), has_ended=True):
            pass

    def close(self) -> None:
        """Waits for the transfers under way.

        It sends nothing, since the other ranks may be waiting for something else.
        """
        works = [*self._unfinished, *(self._asked.works if self._asked else ())]
        self._asked, self._unfinished = None, []
        if not works or self._has_failed or os.getpid() != self._partition.process:
            return
        # Every rank has issued these. The stream whose memory they use is the one that must wait.
        with self._on_device(no_costs()), contextlib.suppress(RuntimeError):
            for work in works:
                work.wait()

    def _check_store(self) -> None:
        """Checks that all ranks fetch from the same store. torch matches groups by the order in
        which the ranks made them, and not by their names."""
        if len(set(Ranks(self._control).all_gather(self._partition.store))) > 1:
            raise ConnectionError(
                "The ranks are out of step: they are fetching from different stores. With x in "
                "parts, all ranks must run their loaders in the same order."
            )

    def _trade_headers(self, turns: _Turns, request: RowRequest, has_ended: bool) -> Array:
        """Sends each rank this round's header, and returns a matrix with a header from each."""
        state = self._previous, self.rounds, has_ended
        sent = np.array(
            [[*state, *counts] for counts in zip(*request.counts.values(), strict=True)]
        )
        headers = np.empty_like(sent)
        dist.all_to_all_single(
            torch.from_numpy(headers), torch.from_numpy(sent), group=self._control
        )
        self._previous, self.rounds = turns.count, self.rounds + 1
        turns.count += 1
        if len(set(headers[:, _PREVIOUS])) > 1:
            raise ConnectionError(
                f"The ranks are out of step: they have fetched {headers[:, _ROUND].tolist()} "
                "batches of their epochs. One has left an epoch alone, or runs another loader. "
                "With x in parts, all ranks must start and leave each epoch together."
            )
        return headers

    def _ask(self, asked: _Asked) -> None:
        for node_type, counts in asked.counts.items():
            sent = torch.from_numpy(asked.request.ids[node_type])
            asked.ids[node_type] = received = sent.new_empty(sum(counts))
            sizes = counts, asked.request.counts[node_type]
            asked.works.append(dist.all_to_all_single(received, sent, *sizes, self._control, True))

    def _serve(self, asked: _Asked, costs: Costs) -> None:
        with self._waiting(costs):
            for work in asked.works:
                work.wait()
        request = asked.request
        with self._on_device(costs) as upload:
            for node_type, rows in self._partition.features.items():
                started = time.perf_counter()
                served = rows.serve(asked.ids[node_type].numpy(), Slicing(self._allocate))
                costs["serve_seconds"] += time.perf_counter() - started
                shape = len(request.ids[node_type]), rows.row_bytes
                if upload is None:
                    received = self._allocate(shape, torch.uint8).tensor
                else:
                    served = upload(served)
                    received = served.new_empty(shape)
                request.rows[node_type] = received
                sizes = request.counts[node_type], asked.counts[node_type]
                with self._waiting(costs):
                    work = dist.all_to_all_single(received, served, *sizes, self._rows, True)
                request.works.append(work)
        self._unfinished = [work for work in self._unfinished if not work.is_completed()]
        self._unfinished += request.works

    @contextlib.contextmanager
    def _waiting(self, costs: Costs) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except RuntimeError as error:
            self._has_failed = True
            raise ConnectionError(
                f"Rank {self._partition.rank} got no answer when it asked for remote rows. Another "
                "rank has died, raised an error, left the epoch alone, or been busy for over "
                f"{self._timeout:g} s (the loader's timeout). Its own output tells which. "
                f"torch says: {first_line(error)}"
            ) from error
        costs["remote_wait_seconds"] += time.perf_counter() - started


def fetch(rows: PartRows, nodes: Array, timeout: float | None = None) -> Tensor:
    """Returns the nodes' rows as they are stored.

    All ranks must call it, each for its own nodes.
    """
    exchange, step = Exchange(rows.partition, timeout), max(1, _FETCH_BYTES // rows.row_bytes)
    out = allocate_fresh((len(nodes), rows.shape[1]), rows.dtype).tensor
    for start in range(0, len(nodes), step):
        slicing = Slicing()
        piece = rows.prepare(nodes[start : start + step], slicing)
        exchange.advance(request := RowRequest(rows.partition, slicing.gaps), slicing.costs)
        exchange.receive(request, slicing.costs)
        request.fill(slicing.threads)
        out[start : start + step] = piece
    exchange.serve_the_rest()
    exchange.close()
    return out
