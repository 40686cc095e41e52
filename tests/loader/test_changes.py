"""A batch has the data as it is when the loop asks for it, however that was changed."""

import pickle
import time

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient import LinkNeighborLoader, NeighborLoader
from tests.support import assert_same_batches, random_graph


def loops(count, width):
    return Data(x=torch.zeros(count, width), edge_index=torch.arange(count).repeat(2, 1))


def add_through_numpy(data):
    data.x.numpy()[...] += 1


WRITES = {
    "in place": lambda data: data.x.add_(1),
    "by assignment": lambda data: data.update({"x": data.x + 1}),
    "through .data": lambda data: data.x.data.add_(1),
    "through NumPy": add_through_numpy,
}
LOADERS = {
    "default": {},
    "no workers": {"num_workers": 0},
    "late slicing": {"filter_per_worker": False},
    "a transform on the workers": {"filter_per_worker": True, "transform": lambda batch: batch},
    "a cache": {"device": "cpu", "feature_cache": 0.5},
}


@pytest.mark.parametrize("width", [1, 1000])
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_during_an_epoch_reaches_the_next_batch(write, loader, width):
    data, seen = loops(200, width), []
    for step, batch in enumerate(NeighborLoader(data, [-1], batch_size=20, **LOADERS[loader])):
        seen += batch.x.unique().tolist()
        if step not in (3, 4, 5):
            WRITES[write](data)
    assert seen == [0, 1, 2, 3, 3, 3, 3, 4, 5, 6]


@pytest.mark.parametrize("side", [{}, {"gather_on": "device"}, {"sample_on": "device"}])
def test_a_write_reaches_the_next_batch_on_a_device(device, side):
    data, seen = loops(40, 3), []
    for batch in NeighborLoader(data, [1], batch_size=8, device=device, **side):
        seen += batch.x.unique().tolist()
        data.x.add_(len(seen) % 2)
    assert seen == [0, 1, 1, 2, 2]


def test_a_write_through_numpy_to_only_the_last_batchs_rows_is_seen():
    data, seeds = loops(50_000, 8), [777, 31_001] * 5
    seen = []
    for batch in NeighborLoader(data, [-1], seeds, batch_size=1):
        seen.append(int(batch.x[0, 0]))
        data.x.numpy()[batch.n_id.numpy()] += 1
    assert seen == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_write_through_numpy_to_only_the_next_batchs_rows_is_seen():
    data, seeds = loops(50_000, 8), [777, 31_001, 40_003, 5_005]
    seen = []
    for step, batch in enumerate(NeighborLoader(data, [-1], seeds, batch_size=1), 1):
        seen.append(int(batch.x[0, 0]))
        time.sleep(0.02)  # The workers slice the next batch meanwhile.
        data.x.numpy()[seeds[step % 4]] = step
    assert seen == [0, 1, 2, 3]


def test_writes_change_neither_the_samples_nor_the_state():
    data, options = random_graph(), {"batch_size": 7, "shuffle": True, "seed": 3}
    loader, batches = NeighborLoader(data, [2, 2], **options), []
    for step, batch in enumerate(loader, 1):
        batches.append(batch)
        data.x.mul_(1)
        assert loader.state_dict()["batch"] == step % len(loader)
    assert_same_batches(batches, NeighborLoader(data, [2, 2], **options))


@pytest.mark.parametrize("name", ["edge_index", "edge_weight", "edge_time"])
def test_a_new_loader_samples_what_numpy_has_written(name):
    def loader_of(data):
        times = {"time_attr": "edge_time", "input_time": torch.full((60,), 10)}
        return NeighborLoader(data, [2], weight_attr="edge_weight", batch_size=60, seed=0, **times)

    data = random_graph()
    earlier = loader_of(data)
    data[name].numpy()[...] = data[name].numpy()[..., ::-1].copy()
    assert_same_batches(loader_of(data), loader_of(data.clone()))
    earlier.close()


def test_save_writes_what_numpy_has_written(tmp_path):
    data = random_graph()
    earlier = NeighborLoader(data, [1])
    data.edge_index.numpy()[0, 2] += 1
    salient.save(data, tmp_path / "store")
    saved = salient.load(tmp_path / "store").to_pyg().edge_index
    assert sorted(saved.T.tolist()) == sorted(data.edge_index.T.tolist())
    earlier.close()


def test_the_next_epochs_cache_has_a_single_value_that_numpy_wrote():
    data = loops(5000, 100)
    loader = NeighborLoader(data, [1], batch_size=5000, device="cpu", feature_cache=1.0)
    list(loader)
    data.x.numpy()[4321, 77] = 5
    assert next(iter(loader)).x[4321, 77] == 5


def test_a_pickled_graph_keeps_what_numpy_has_written(tmp_path):
    salient.save(random_graph(), tmp_path / "store")
    graph = salient.load(tmp_path / "store")
    graph.y.numpy()[2:] = -1
    assert pickle.loads(pickle.dumps(graph)).y[:4].tolist() == [0, 1, -1, -1]


@pytest.mark.parametrize(
    "convert", [torch.Tensor.float, lambda ids: ids.numpy().astype(np.float64)]
)
def test_whole_floats_are_seeds(convert):
    data, nodes, links = random_graph(), torch.tensor([4, 9]), torch.tensor([[4, 9], [1, 2]])
    for kind, seeds in ((NeighborLoader, nodes), (LinkNeighborLoader, links)):
        assert_same_batches(kind(data, [-1], convert(seeds)), kind(data, [-1], seeds))


@pytest.mark.parametrize(
    "seeds", [torch.tensor([1.5]), torch.tensor([torch.nan]), torch.tensor([300.0]).bfloat16()]
)
def test_floats_that_may_be_other_ids_are_refused(seeds):
    with pytest.raises(TypeError, match="not whole or is too large"):
        NeighborLoader(random_graph(400), [1], seeds)


def test_a_subclass_keeps_its_own_stats():
    class Counting(NeighborLoader):
        def __init__(self, *args):
            self.stats = {"epochs": 0}
            super().__init__(*args)

    loader = Counting(random_graph(), [1])
    list(loader)
    assert loader.stats == {"epochs": 0}
