"""Users' code within the loader, and the thread it runs on."""

import logging
import os
import threading

import pytest
import torch

from salient import NeighborLoader, NeighborSampler
from tests.support import CITES, assert_same_batches, random_graph, random_hetero


def on_main():
    return threading.current_thread() is threading.main_thread()


def loader_of(kind=NeighborLoader, data=None, **options):
    return kind(random_graph() if data is None else data, [2, 2], batch_size=8, seed=1, **options)


@pytest.mark.parametrize("hook", ["transform", "transform_sampler_output"])
@pytest.mark.parametrize("per_worker", [None, False, True])
@pytest.mark.parametrize("node_type", [None, "paper"])
def test_a_transform_runs_on_the_consuming_thread_unless_moved(hook, per_worker, node_type):
    threads = []
    common = {"data": random_hetero(), "input_nodes": node_type} if node_type else {}
    options = {hook: lambda value: threads.append(on_main()) or value}
    loader = loader_of(filter_per_worker=per_worker, **options, **common)
    assert_same_batches(loader, loader_of(**common))
    assert threads == [not per_worker] * len(loader)


def test_a_transforms_result_is_delivered_in_order():
    loader = loader_of(transform=lambda batch: int(batch.input_id[0]), num_workers=4)
    assert list(loader) == list(range(0, 60, 8))


def test_slicing_follows_the_transformed_sampler_output():
    def keep_first_edge(out):
        out.row, out.col, out.edge = out.row[:1], out.col[:1], out.edge[:1]
        return out

    data = random_graph()
    batch = loader_of(data=data, transform_sampler_output=keep_first_edge)([0, 1])
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert batch.num_edges == 1


def test_a_sampler_output_may_leave_types_out():
    def only_papers(out):
        out.node = {"paper": out.node["paper"]}
        out.row, out.col, out.edge = ({CITES: each[CITES]} for each in (out.row, out.col, out.edge))
        return out

    batch = loader_of(
        data=random_hetero(), input_nodes="paper", transform_sampler_output=only_papers
    )([0])
    assert (batch["author"].x.shape, batch["writes"].edge_index.shape) == ((0, 3), (2, 0))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda out: None, "must return a SamplerOutput"),
        (lambda out: (out.node.add_(99), out)[1], r"must lie in \[0, 60\)"),
    ],
)
def test_a_bad_sampler_output_is_an_error(transform, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(loader_of(transform_sampler_output=transform))


def test_filter_per_worker_false_slices_at_the_moment_of_delivery():
    data = random_graph()
    for batch in loader_of(data=data, filter_per_worker=False):
        assert torch.equal(batch.x, data.x[batch.n_id])
        data.x += 1


@pytest.mark.parametrize("per_worker", [None, False, True])
@pytest.mark.parametrize("method", ["collate_fn", "filter_fn"])
def test_overridden_methods_run_and_keep_the_randomness(method, per_worker):
    calls = []

    def override(self, argument):
        result = getattr(NeighborLoader, method)(self, argument)
        calls.append((on_main(), type(result).__name__))
        return result

    kind = type("Mine", (NeighborLoader,), {method: override})
    assert_same_batches(loader_of(kind, filter_per_worker=per_worker), loader_of())
    is_raw = method == "collate_fn" and per_worker is False
    assert calls == [(not per_worker, "SamplerOutput" if is_raw else "Data")] * 8


def test_the_methods_can_be_called_directly():
    loader = loader_of(filter_per_worker=False)
    out = loader.collate_fn([3, 4])
    assert torch.equal(loader.filter_fn(out).y, out.node)


def test_our_sampler_supersedes_the_arguments():
    sampler = NeighborSampler(random_graph(), [3], disjoint=True)
    expected = NeighborLoader(random_graph(), [3], disjoint=True, batch_size=8, seed=1)
    assert_same_batches(loader_of(neighbor_sampler=sampler), expected)


def test_a_custom_sampler_runs_on_the_consuming_thread():
    class Mine(NeighborSampler):
        def sample_from_nodes(self, index):
            assert on_main()
            out = super().sample_from_nodes(index)
            out.num_sampled_edges = ["mine"]
            return out

    with pytest.warns(UserWarning, match="num_workers has no effect"):
        batches = list(loader_of(neighbor_sampler=Mine(random_graph(), [1]), num_workers=2))
    assert [batch.num_sampled_edges for batch in batches] == [["mine"]] * 8


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_cpu_affinity_binds_only_the_workers():
    cores = os.sched_getaffinity(0)
    loader = loader_of(
        num_workers=2, filter_per_worker=True, transform=lambda _: os.sched_getaffinity(0)
    )
    with loader.enable_cpu_affinity([max(cores), [max(cores)]]):
        assert list(loader) == [{max(cores)}] * 8
        assert os.sched_getaffinity(0) == cores
    assert list(loader) == [cores] * 8
    with (
        pytest.raises(ValueError, match="must be among the cores"),
        loader.enable_cpu_affinity([0, 9999]),
    ):
        pass


def test_multithreaded_slicing_gives_the_same_batches():
    data = random_graph(50_000, 200_000)
    loader, expected = (NeighborLoader(data, [2], batch_size=40_000, seed=0) for _ in range(2))
    with loader.enable_multithreading(3):
        assert_same_batches(loader, expected)


def test_the_memory_log(caplog):
    loader = loader_of(num_workers=2)
    with caplog.at_level(logging.DEBUG), loader.enable_memory_log():
        list(loader)
    assert sum("Worker" in record.message for record in caplog.records) == 2


def test_a_subclass_keeps_its_own_device_and_seed():
    class Mine(NeighborLoader):
        def __init__(self, *arguments, **options):
            self.device = "meta"
            super().__init__(*arguments, **options)
            self.seed = "mine"

    loader = loader_of(Mine)
    assert_same_batches(loader, loader_of())
    assert (loader.device, loader.seed) == ("meta", "mine")


def test_changing_input_data_changes_the_seeds():
    loader = loader_of(input_nodes=[1, 2])
    loader.input_data.node = torch.tensor([7, 8])
    assert next(iter(loader)).n_id[:2].tolist() == [7, 8]
    loader.input_data.node += 1
    assert next(iter(loader)).n_id[:2].tolist() == [8, 9]
    loader.input_data.node = torch.tensor([7])
    with pytest.raises(ValueError, match="has 1 seeds, but the loader was made for 2"):
        iter(loader)
