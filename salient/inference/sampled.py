"""This module computes a model's rows for some nodes on sampled neighbourhoods.

`salient.infer`, the trainer's scoring and a trained run's answers all compute them here.
"""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.graph.minibatch import MiniBatch, PaddedBatch
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.inference.feeding import source_for
from salient.inference.job import Job
from salient.inference.layers import checked_rows
from salient.inference.readout import Readout, Request, plan_readout
from salient.loader.capture import CapturedLoader, require_close
from salient.loader.source import BatchSource, run_alone
from salient.nn.aggregation import working_dtype
from salient.nn.backends import triton_on_cpu
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions
from salient.sampling.engine import Engine
from salient.sampling.seeding import NodeSeeding


@dataclass(frozen=True)
class Sampling:
    """These options say how the batches are made, apart from their seeds and their neighbours."""

    seed: int | None
    device: DeviceOptions
    prefetch_factor: int | None = None
    capture: bool = False


class SampledInference:
    """This runs a model, which must be in evaluation mode, on sampled batches. Any number of
    threads may ask for rows.

    It keeps a loader for each node type until `close`, and with it what the device holds.
    """

    def __init__(
        self, request: Request, graph: Graph, sampling: Sampling, aggregating: Any = None
    ) -> None:
        """`aggregating` is the submodule that gets `x` unchanged, if that is not the whole
        model."""
        self._aggregating = request.model if aggregating is None else aggregating
        self._request, self._graph, self._sampling = request, graph, sampling
        self._readouts: dict[NodeType, Readout] = {}
        self._loaders: dict[NodeType, BatchSource] = {}
        self._batch_makers: dict[Any, Callable[[Array, Array | None], Any]] = {}
        self._lock = threading.RLock()

    def rows(
        self,
        job: Job,
        node_type: NodeType,
        nodes: Array,
        times: Array | None,
        after_step: Callable[[int, int], None] = lambda *_: None,
    ) -> Tensor:
        """Returns the model's rows for `nodes`. All ranks must make the same call. They take the
        same number of steps, and each gets every row."""
        bounds = job.rank_bounds(len(nodes))
        positions = np.arange(len(nodes))[job.rank_slice(bounds)]
        # The ranks' counts differ by one node at most, so a filler is a batch by itself.
        steps = math.ceil(len(positions) / job.batch_size)
        positions = np.pad(positions, (0, job.fillers(steps)))
        with self._lock:
            readout = self._readout(job, node_type, nodes, times)
            loader = self._loader(
                job,
                readout,
                node_type,
                nodes[positions],
                None if times is None else times[positions],
            )

            def outputs() -> Iterator[Tensor]:
                for step, batch in enumerate(loader, 1):
                    batch.is_padding = step > steps
                    yield _seed_rows(readout, node_type, batch)
                    after_step(step, len(loader))

            is_captured = self._sampling.capture
            return job.fill(
                "Nodes", self._replayed(loader, readout) if is_captured else outputs(), bounds
            )

    def few_rows(self, job: Job, node_type: NodeType, nodes: Array, times: Array | None) -> Tensor:
        """Returns what `rows` would for one process and one batch, without the cost of starting a
        loader. The graph's attributes are read only once, and the host samples."""
        key = node_type, times is None
        if key not in self._batch_makers:
            with self._lock:
                readout = self._readout(job, node_type, nodes, times)
                on_host = DeviceOptions(), WorkerOptions(num_workers=0)
                source = self._new_source(readout, node_type, nodes, times, 1, *on_host)
                self._batch_makers[key] = _first_batch_of_any(source)
        batch, device = self._batch_makers[key](nodes, times), job.accelerator.device
        batch.is_padding = False
        with torch.inference_mode():
            moved = batch if device.type == "cpu" else batch.to(device)
            rows = _seed_rows(self._readouts[node_type], node_type, moved)
        return rows.to("cpu", copy=True)  # A view would keep the whole batch's rows.

    def close(self) -> None:
        with self._lock:
            while self._loaders:
                self._loaders.popitem()[1].close()

    def _readout(self, job: Job, node_type: NodeType, nodes: Array, times: Array | None) -> Readout:
        if node_type not in self._readouts:
            self._readouts[node_type] = plan_readout(
                self._request, self._graph, node_type, nodes, times, job.accelerator.device
            )
        return self._readouts[node_type]

    def _loader(
        self, job: Job, readout: Readout, node_type: NodeType, nodes: Array, times: Array | None
    ) -> BatchSource:
        sampling, loader = self._sampling, self._loaders.get(node_type)
        if loader is None:
            workers = WorkerOptions(job.num_workers, sampling.prefetch_factor)
            options = job.batch_size, sampling.device, workers, sampling.capture
            loader = self._new_source(readout, node_type, nodes, times, *options)
            self._loaders[node_type] = loader
        else:
            engine: Any = loader.spec.seeding.engine
            loader.reseed(NodeSeeding.of(engine, node_type, nodes, times))
        return loader

    def _new_source(
        self,
        readout: Readout,
        node_type: NodeType,
        nodes: Array,
        times: Array | None,
        batch_size: int,
        device: DeviceOptions,
        workers: WorkerOptions,
        capture: bool = False,
    ) -> BatchSource:
        graph, neighbors = self._graph, self._request.neighbors
        engine = Engine.of(graph, replace(neighbors, num_neighbors=readout.num_neighbors))
        order = OrderOptions(self._sampling.seed, batch_size=batch_size)
        seeding = NodeSeeding.of(engine, node_type, nodes, times)
        option = "capture" if capture else None
        return source_for(self._aggregating, graph, seeding, order, workers, device, option)

    def _replayed(self, loader: BatchSource, readout: Readout) -> Iterator[Tensor]:
        def work(batch: PaddedBatch) -> Any:
            with triton_on_cpu():
                return readout.apply(batch)

        captured = CapturedLoader(loader, work, has_labels=False)
        precision = working_dtype(next(self._request.model.parameters()))
        for batch in captured:
            expected = None if captured.is_captured else readout.apply(captured.eager_batch())
            if expected is not None:
                captured.capture()
            out = captured.replay()[: len(batch.positions)]
            if expected is not None:
                require_close(out, expected, "outputs", precision)
            yield out


def _first_batch_of_any(source: BatchSource) -> Callable[[Array, Array | None], Any]:
    """Returns a function that makes the batch with which an epoch over other seeds would start."""
    steps, seeding = source.steps(source.spec, is_epoch=False)[0], source.spec.seeding
    engine: Any = seeding.engine
    key = next(source.plan.start_epoch()[0]).random_key

    def batch_of(nodes: Array, times: Array | None) -> Any:
        choose = NodeSeeding.of(engine, seeding.seeds.type, nodes, times).choose
        return run_alone(replace(steps, choose_seeds=choose), MiniBatch(np.arange(len(nodes)), key))

    return batch_of


def _seed_rows(readout: Readout, node_type: NodeType, batch: Any) -> Tensor:
    count = (batch if node_type is None else batch[node_type]).batch_size
    return checked_rows(rows_of(readout.apply(batch), node_type), count, "The model")
