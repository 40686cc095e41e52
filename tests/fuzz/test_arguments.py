"""Loaders whose arguments, or whose graph's attributes, are odd or clash."""

import enum
import fractions
import inspect
import itertools

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from salient import Graph, LinkNeighborLoader, NeighborLoader
from salient._checks import brief
from tests.fuzz.cases import EXTREMES, Case
from tests.reference import Rules, assert_valid
from tests.support import CITES, WRITES, edge_stores, ends, node_stores, random_graph, random_hetero

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

SEEDS = 12
GRAPHS = (Data, HeteroData, Graph)
SCALARS = [
    *(*EXTREMES, 2**64, 10**400, 0.5, -0.0, 1e308, float("inf"), float("nan"), 1j, True, False),
    *(None, "", "x", "paper", "cites", "auto", "9" * 400 + "GB", "\0", b"x", ..., object(), int),
    *(np.int8(3), np.float32(0.5), np.True_, fractions.Fraction(1, 2), enum.IntEnum("E", "a").a),
    *(torch.tensor(2), torch.tensor(0.5), np.array(2), CITES, range(3)),
]
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.uint64, torch.bfloat16, torch.complex64]
SHAPES = [(0,), (1,), (2,), (SEEDS,), (SEEDS, 1), (2, SEEDS), (2, 0), (60,), (300,), (2, 300)]
FORMS = [
    *[lambda tensor: tensor] * 4,
    lambda tensor: tensor.tolist(),
    lambda tensor: np.array(tensor.tolist(), object),
    lambda tensor: np.array(tensor.tolist()).astype(">f8" if tensor.is_complex() else ">i8")[::-1],
    lambda tensor: np.array(tensor.tolist(), str),
    lambda tensor: tensor.to("meta"),
    lambda tensor: tensor.float().to_sparse(),
    lambda tensor: tensor.float().requires_grad_(),
    lambda tensor: tensor.new_zeros(()).expand(*tensor.shape[:-1], 10**11),
]
SHARED = {
    "num_neighbors": [[], [0], [-1, -1], [3, 2], [10**5]],
    "subgraph_type": ["induced", "bidirectional"],
    "temporal_strategy": ["last"],
    "time_attr": ["node_time", "edge_time"],
    "weight_attr": ["edge_weight"],
    "time_window": [0, 5, 2**63 - 1],
    "batch_size": [None, 1, 5],
    "num_workers": [0, 2],
    "prefetch_factor": [1, 10**9],
    "timeout": [60],
    "seed": [0, 2**64 - 1],
    "shard": [(1, 2), (99, 100)],
    "device": ["cpu"],
    "sampling": ["labor"],
    "sample_direction": ["backward"],
    "aggregate": ["mean", "sum"],
    "shuffle_block": [1, 3, 2**63 - 1],
    "feature_cache": [0.5, "1KB"],
    "sampler": [[3, 1]],
    "batch_sampler": [[[0, 0], []]],
    "generator": [torch.Generator()],
    **dict.fromkeys(("replace", "disjoint", "strict_time", "shuffle", "drop_last"), (True,)),
    **dict.fromkeys(("filter_per_worker", "persistent_workers", "in_order"), (True, False)),
}
TIMES = [torch.arange(SEEDS), torch.tensor(EXTREMES)]
PLAUSIBLE = {
    NeighborLoader: SHARED | {"input_time": TIMES},
    LinkNeighborLoader: SHARED
    | {
        "edge_label": [torch.arange(SEEDS)],
        "edge_label_time": TIMES,
        "neg_sampling": ["binary", ("triplet", 3), ("binary", 0.1)],
        "exclude_seed_edges": [True],
        "dst_negatives": [torch.arange(SEEDS), torch.arange(3 * SEEDS).view(-1, 3)],
        "filter_negatives": [True],
    },
}
NEEDS = {
    "shuffle_block": {"shuffle": True},
    "feature_cache": {"device": "cpu"},
    "filter_negatives": {"neg_sampling": "binary"},
    **{name: {"time_attr": "node_time"} for name in ("time_window", "strict_time", "input_time")},
    "edge_label_time": {"time_attr": "edge_time"},
}
ERRORS = (ValueError, TypeError, MemoryError, RuntimeError)
# What these raise when they are called or iterated is the user's own.
LEFT_OUT = ("kwargs", "transform", "transform_sampler_output", "sampler", "batch_sampler")
ATTRIBUTES = ["x", "y", "edge_index", "num_nodes", "node_time", "edge_weight", "n_id", "adj_t"]


def odd_value(random, depth=0):
    kind = random.choice(["scalar", "scalar", "array", "array", "nested"][: 5 - depth])
    if kind == "scalar":
        return random.choice(SCALARS + [range(10**12), range(10**30)] * (depth == 0))
    if kind == "array":
        tensor = torch.ones(random.choice(SHAPES), dtype=torch.int64)
        tensor.view(-1)[:1] = random.choice([0] * 9 + EXTREMES)
        return random.choice(FORMS)(tensor.to(random.choice(DTYPES + [torch.int64] * 6)))
    first = random.choice([odd_value(random, 1), "paper", "binary", "triplet", CITES, 0])
    second = odd_value(random, 1)
    keyed = {random.choice([CITES, "amount", None, 1]): second}
    return random.choice([[second], (first, second), (first, 1, second), keyed])


def describe(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, torch.Tensor):
        return f"{brief(value)} {value.layout} {value.device} {value.requires_grad}"
    return brief(value)


def plausible_arguments(kind, random):
    is_hetero = random.random() < 0.3
    data = random_hetero() if is_hetero else random_graph()
    name, seeds, of_type = "input_nodes", torch.arange(SEEDS), "paper"
    if kind is LinkNeighborLoader:
        name, seeds, of_type = "edge_label_index", torch.arange(2 * SEEDS).view(2, -1), WRITES
    arguments = {"data": data, "num_neighbors": [2, 2], "batch_size": 5}
    arguments[name] = (of_type, seeds) if is_hetero else seeds
    for name in random.sample(list(PLAUSIBLE[kind]), random.randrange(4)):
        arguments[name] = random.choice(PLAUSIBLE[kind][name])
    for name, companions in NEEDS.items():
        arguments |= companions if name in arguments and random.random() < 0.8 else {}
    return arguments


def assert_rows_are_the_graphs(batch, arguments):
    """Whatever the arguments are, if they are taken."""
    data = arguments["data"]
    data = data.to_pyg() if isinstance(data, Graph) else data
    nodes = node_stores(batch)
    for key, store in node_stores(data).items():
        if is_plain(store.get("x"), 2) and len(store.x) == store.num_nodes and "n_id" not in store:
            assert torch.equal(nodes[key].x, store.x[nodes[key].n_id]), "x"
    if str(arguments.get("subgraph_type")) == "bidirectional":  # A reverse has its edge's id.
        return
    for key, store in edge_stores(data).items():
        sampled = edge_stores(batch)[key]
        has_own_ids = any("n_id" in node_stores(data)[end] for end in ends(key))
        if "e_id" in sampled and is_plain(store.get("edge_index"), 2) and not has_own_ids:
            rows = zip(ends(key), sampled.edge_index, strict=True)
            edges = [nodes[end].n_id[own].tolist() for end, own in rows]
            assert edges == store.edge_index[:, sampled.e_id].tolist(), "edge_index"


def is_plain(value, dimensions):
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and value.is_cpu
    return is_dense and value.dim() == dimensions and value.is_contiguous()


def assert_follows_the_reference(batch, arguments):
    if arguments.keys() & {"subgraph_type", "aggregate", "sample_direction"}:
        return
    data = arguments["data"]
    data = data.to_pyg() if isinstance(data, Graph) else data
    node_type = "paper" if isinstance(data, HeteroData) else None
    seeds = node_stores(batch)[node_type].input_id  # The seeds are 0, 1, 2 and so on.
    times = arguments.get("input_time", node_stores(data)[node_type].node_time)[seeds]
    options = {name: arguments[name] for name in arguments.keys() & Rules.__annotations__}
    rules = Rules(**options | {"data": data, "fanouts": arguments["num_neighbors"]})
    times = times.tolist() if rules.time_attr else None
    assert_valid(batch, rules, {node_type: seeds.tolist()}, times)


def case_of(kind, arguments, causes, note="", is_plausible=False):
    def attempt():
        loader = kind(**arguments)
        for batch in itertools.islice(loader, 3):
            assert_rows_are_the_graphs(batch, arguments)
            if is_plausible and kind is NeighborLoader:
                assert_follows_the_reference(batch, arguments)
        loader.load_state_dict(loader.state_dict())

    listed = ", ".join(f"{name}={describe(value)}" for name, value in arguments.items())
    return Case(f"{kind.__name__}({listed}) {note}", attempt, causes, ERRORS)


@pytest.mark.parametrize("kind", PLAUSIBLE)
def test_an_argument_works_or_is_named(kind, fuzz):
    names = sorted({*inspect.signature(kind).parameters, *PLAUSIBLE[kind]} - {*LEFT_OUT})

    def make_case(random):
        arguments = plausible_arguments(kind, random)
        if random.random() < 0.2:
            arguments["data"] = Graph.from_pyg(arguments["data"])
        for name in (odd := random.sample(names, random.choice([0, 1, 1, 1, 2]))):
            arguments[name] = odd_value(random)
        causes = {*arguments} - ({"data"} if type(arguments["data"]) in GRAPHS else set())
        if random.random() < 0.05:
            arguments["batch_sampler"] = [odd_value(random)]
        is_small = not odd and arguments["num_neighbors"] != [10**5]
        return case_of(kind, arguments, [*causes, "sampler", "timed out"], is_plausible=is_small)

    fuzz(make_case, 500)


def test_an_attribute_works_or_is_named(fuzz):
    def make_case(random):
        kind = random.choice(list(PLAUSIBLE))
        arguments = plausible_arguments(kind, random)
        store = random.choice(arguments["data"].stores)
        name, value = random.choice(ATTRIBUTES), odd_value(random)
        store[name] = value
        note = f"with {store._key} {name}={describe(value)}"
        causes = {*arguments, "num_nodes", "data.", "data[", "data has", "meta tensor"} - {"data"}
        return case_of(kind, arguments, causes, note)

    fuzz(make_case, 300)
