"""This module makes the source of a model's batches, with the options that are cheapest for that
model."""

from dataclasses import replace
from typing import Any

from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.rows import is_plain_memory
from salient.features.slicer import host_rows
from salient.features.stored import StoredFeatures
from salient.graph.attributes import Attribute
from salient.graph.graph import Graph
from salient.graph.source import Source
from salient.inference.layers import aggregate_of
from salient.loader.link_cost import is_aggregating_cheaper
from salient.loader.source import BatchSource
from salient.loader.spec import BatchSpec
from salient.nn.layered import is_built_in
from salient.pipeline.coverage import Coverage
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions
from salient.sampling.seeding import Seeding


def source_for(
    model: Any,
    graph: Graph,
    seeding: Seeding,
    order: OrderOptions,
    workers: WorkerOptions,
    device: DeviceOptions,
    capture: str | None = None,
) -> BatchSource:
    """Makes a source for a graph that nothing changes meanwhile, and sets it up.

    Args:
        model: The module that gets a batch's `x` as the source made it, if it may be aggregated.
        capture: The name of the user's option that asks for capture, if one does.
    """
    spec = BatchSpec(Source(graph), graph._topology, seeding.engine, seeding, may_change=False)
    device = device if capture is None else replace(device, sample_on="device")
    source = BatchSource(spec, order, workers, device)
    if capture is not None:
        coverage_with(model, source).require_capture(capture)
        source.resources.offload.require_kernels(capture)
    # New options close the source's resources, and this keeps its cache filled meanwhile.
    caches = source.caches(spec)
    kind = _usable_aggregate(model, graph)
    if kind is not None and _gains_by_aggregating(
        source, graph.x, caches.get((None, "x")), capture
    ):
        source.device = replace(device, aggregate=kind)
    source.set_up(spec)
    return source


def coverage_with(model: Any, source: BatchSource) -> Coverage:
    """Returns which stages can run on the device for this source and this model together."""
    coverage = source.coverage(source.spec)
    if coverage.capture or (
        is_built_in(model) and next(model.parameters()).dtype in aggregation.DTYPES
    ):
        return coverage
    obstacle = (
        f"this {type(model).__name__}, whose shapes may vary. It needs one of salient.nn's models, "
        "without hooks or embeddings, and not in float64"
    )
    return replace(coverage, capture=obstacle)


def _gains_by_aggregating(
    source: BatchSource, x: Any, cache: FeatureCache | None, capture: str | None
) -> bool:
    """Returns whether it is cheaper for the loader to aggregate the last hop's features."""
    options, device = source.device, source.resources.device
    if cache is not None and cache.slot_of is None:  # The host would not use that cache.
        return (options.gather_on or options.sample_on) != "host"
    if capture is not None:  # The host takes no part, and the device would read a row per edge.
        return False
    if cache is None and (device is None or not device.pins):  # Nothing crosses a link.
        return True
    rows = host_rows(Attribute(None, "x", x, "node", 0))
    slot_of = None if cache is None else cache.slot_of
    return is_aggregating_cheaper(source.spec.seeding, source.order.batch_size, rows, slot_of)


def _usable_aggregate(model: Any, graph: Graph) -> str | None:
    """Returns the value of `aggregate` that the model and the graph allow, if any. Features on disk
    allow none, since aggregating them would read some rows twice."""
    if graph._topology.is_hetero or "x" not in graph or "x_neighbors" in graph:
        return None
    x = graph.x
    is_in_memory = x.rows.array is not None if isinstance(x, StoredFeatures) else is_plain_memory(x)
    return aggregate_of(model, x) if is_in_memory else None
