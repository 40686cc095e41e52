"""A training step of users' own models, with `salient.accelerate` and without it.

All contestants take their steps on the same batches, which are made beforehand, on one thread.
"""

import itertools
import threading
import time
from collections.abc import Mapping
from typing import Any

import psutil
import torch
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData

import salient
from benchmarks import graphs, user_models
from benchmarks.harness import (
    Settings,
    in_new_process,
    print_table,
    race,
    ratio,
    resident_bytes,
    torch_threads,
)
from benchmarks.several_types import on_typed_blocks
from benchmarks.training import DROPOUT, HEADS, HIDDEN, Training, trimmed
from benchmarks.user_models import LAYERS, on_tensors
from salient.catalogue.small import read_cora

_STEPS, _CORA_STEPS, _CORA_BATCH_SIZE = 2, 40, 32
_BUILT_IN = {
    "PyG's GraphSAGE": salient.nn.GraphSAGE,
    "A stack of SAGEConv": salient.nn.GraphSAGE,
    "PyG's GAT": lambda *shape: salient.nn.GAT(*shape, heads=HEADS),
}


def run(settings: Settings) -> None:
    with torch_threads(1):
        _on_yardstick(settings)
        _with_types(settings)
        _with_tables(settings)
        if settings.data is not None:
            _on_cora(settings)
    peaks = [in_new_process(_peak_bytes, settings, is_fast) for is_fast in (False, True)]
    print_table(
        "The most memory that two steps of PyG's GraphSAGE add to the process",
        ("Unchanged, MB", "Accelerated, MB", "Fraction"),
        [[*(f"{peak / 1e6:,.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"]],
    )


def _first_batches(data: Any, count: int = _STEPS, **options: Any) -> list[Any]:
    options = {"num_neighbors": graphs.FANOUT, "batch_size": graphs.BATCH_SIZE} | options
    return list(
        itertools.islice(salient.NeighborLoader(data, shuffle=True, seed=0, **options), count)
    )


def _yardstick_batches(settings: Settings) -> tuple[list[Data], int, int]:
    data = graphs.yardstick(settings)
    return (
        _first_batches(data, input_nodes=data.train_mask),
        data.num_features,
        int(data.y.max()) + 1,
    )


def _on_yardstick(settings: Settings) -> None:
    batches, inputs, classes = _yardstick_batches(settings)
    for name, make in user_models.homogeneous(inputs, classes).items():
        ways = {
            "Accelerated": Training(batches, salient.accelerate(make()), on_tensors),
            "Unchanged": Training(batches, make(), on_tensors),
        }
        if "GCN" not in name:  # Trimming changes its degrees, and so its result.
            ways["PyG's trim_to_layer"] = Training(batches, make(), trimmed)
        if name in _BUILT_IN:
            ways["salient.nn"] = Training(
                batches, _BUILT_IN[name](inputs, HIDDEN, LAYERS, classes, DROPOUT)
            )
        _compare(name, ways, settings.rounds)


def _with_types(settings: Settings) -> None:
    data, inputs, classes = graphs.mag_shaped(settings.scale), 128, 349
    for store in data.node_stores:
        store.x = torch.randn(store.num_nodes, inputs)
    data["paper"].y = torch.randint(classes, (data["paper"].num_nodes,))
    batches, types = _first_batches(data, input_nodes="paper"), data.metadata()
    del data
    widths = [inputs, *[HIDDEN] * (LAYERS - 1), classes]
    convs = torch.nn.ModuleList(
        nn.HeteroConv({key: nn.SAGEConv(*pair) for key in types[1]})
        for pair in itertools.pairwise(widths)
    )
    model = nn.to_hetero(nn.GraphSAGE(inputs, HIDDEN, LAYERS, classes, DROPOUT), types)
    ways = {
        "Accelerated": Training(
            batches,
            salient.accelerate(model),
            lambda model, batch: model(batch.x_dict, batch.edge_index_dict)["paper"],
        ),
        "HeteroConv on hand-made blocks": Training(batches, convs, on_typed_blocks),
    }
    _compare("to_hetero of GraphSAGE, on ogbn-mag's shape", ways, settings.rounds)


def _with_tables(settings: Settings) -> None:
    data = _shop(settings.scale)
    times = torch.full((data["customer"].num_nodes,), 900)
    options = {"num_neighbors": [128, 64], "batch_size": 512, "time_attr": "time"}
    batches = _first_batches(data, input_nodes="customer", input_time=times, **options)
    models = salient.accelerate(user_models.Relational(data)), user_models.Relational(data)
    ways = {
        name: Training(batches, model, lambda model, batch: model(batch, "customer"))
        for name, model in zip(("Accelerated", "Unchanged"), models, strict=True)
    }
    _compare("Two layers over timed tables, with column encoders", ways, settings.rounds)


def _shop(scale: float) -> HeteroData:
    """Customers, products and orders, each with six numbers, two categories and a time."""
    from torch_frame import TensorFrame, categorical, numerical

    torch.manual_seed(0)
    data, names = HeteroData(), {numerical: list("abcdef"), categorical: list("gh")}
    for key, size in {"customer": 50_000, "product": 5_000, "order": 1_000_000}.items():
        count = int(size * scale)
        columns = {numerical: torch.randn(count, 6), categorical: torch.randint(10, (count, 2))}
        data[key].tf, data[key].num_nodes = TensorFrame(columns, names), count
        data[key].time = torch.randint(1000 if key == "order" else 1, (count,))
    orders = torch.arange(data["order"].num_nodes)
    for key in ("customer", "product"):
        edges = torch.stack([orders, torch.randint(data[key].num_nodes, orders.shape)])
        data["order", "of", key].edge_index, data[key, "has", "order"].edge_index = (
            edges,
            edges.flip(0),
        )
    data["customer"].y = torch.randint(2, (data["customer"].num_nodes,))
    return data


def _on_cora(settings: Settings) -> None:
    assert settings.data is not None
    data = read_cora(settings.data / "cora")
    batches = _first_batches(data, _CORA_STEPS, batch_size=_CORA_BATCH_SIZE)
    for name, make in user_models.homogeneous(data.num_features, int(data.y.max()) + 1).items():
        ways = {
            "Accelerated": Training(batches, salient.accelerate(make()), on_tensors),
            "Unchanged": Training(batches, make(), on_tensors),
        }
        if "GCN" not in name:
            ways["PyG's trim_to_layer"] = Training(batches, make(), trimmed)
        _compare(f"{name}, on Cora", ways, settings.rounds)


def _compare(title: str, ways: Mapping[str, Training], rounds: int) -> None:
    for training in ways.values():  # The first step makes Adam's state, and warms memory up.
        next(iter(training))
    timings = race(ways, rounds)
    ours = timings["Accelerated"].rounds
    print_table(
        title,
        ("Way", "Milliseconds", "Against accelerated"),
        ([way, f"{a.milliseconds:,.1f}", ratio(a.rounds, ours, 2)] for way, a in timings.items()),
    )


def _peak_bytes(settings: Settings, is_accelerated: bool) -> int:
    torch.set_num_threads(1)
    batches, inputs, classes = _yardstick_batches(settings)
    model = user_models.homogeneous(inputs, classes)["PyG's GraphSAGE"]()
    training = Training(batches, salient.accelerate(model) if is_accelerated else model, on_tensors)
    before = peak = resident_bytes()
    steps = threading.Thread(target=list, args=[training])
    steps.start()
    while steps.is_alive():  # The system's own peak would be that of loading the graph.
        peak = max(peak, psutil.Process().memory_info().rss)
        time.sleep(0.002)
    return peak - before
