import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import CITES, random_hetero, star

LARGEST = 2**63 - 1


def taken(times, seed_time, **options):
    data = star(len(times), t=torch.tensor(times))
    data.edge_index = data.edge_index.int()
    return NeighborLoader(data, [-1], [0], [seed_time], time_attr="t", **options)([0]).t.tolist()


def test_an_int32_graph_keeps_64_bit_times():
    assert taken([2**32 + 1, 5, 6], 5) == [5]


def test_a_heterogeneous_int32_graph_takes_times():
    data = random_hetero()
    for store in data.edge_stores:
        store.edge_index = store.edge_index.int()
    batch = NeighborLoader(data, [-1], "paper", [10] * 40, time_attr="edge_time")(range(40))
    assert batch[CITES].edge_index.dtype == torch.int32
    assert batch[CITES].edge_time.max() == 10


def test_the_ends_of_the_range_of_times():
    assert taken([LARGEST, 0, -LARGEST - 1], LARGEST) == [-LARGEST - 1, 0, LARGEST]
    assert taken([-LARGEST - 1, 0], -LARGEST - 1, strict_time=True) == []
    assert taken([-LARGEST - 1, -5, 0], -5, time_window=LARGEST) == [-LARGEST - 1, -5]


def test_a_window_includes_both_its_ends():
    assert taken([1, 2, 3, 4, 5, 6], 5, time_window=2) == [3, 4, 5]


def assert_none_is_late(edges, trees, seed_times, strict):
    assert edges.num_sampled_edges[-1] > 0
    limits = seed_times[trees[edges.edge_index[1]]]
    assert (edges.edge_time < limits if strict else edges.edge_time <= limits).all()


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_no_college_message_is_later_than_its_seed(real_data, strategy, strict):
    rows = torch.from_numpy(
        np.loadtxt(real_data / "collegemsg/CollegeMsg.txt", np.int64, skiprows=1)
    )
    assert len(rows) == 59_835
    data = Data(edge_index=rows[:, :2].T, edge_time=rows[:, 2], num_nodes=1900)
    options = {"temporal_strategy": strategy, "strict_time": strict, "time_attr": "edge_time"}
    loader = NeighborLoader(
        data, [5, 4, 3], rows[:, 1], rows[:, 2], batch_size=4096, shuffle=True, **options
    )
    for batch in loader:
        assert_none_is_late(batch, batch.batch, batch.seed_time, strict)


@pytest.mark.parametrize("strict", [False, True])
def test_no_movie_rating_is_later_than_its_seed(real_data, strict):
    path = real_data / "movielens_small/ratings.csv"
    rows = torch.from_numpy(
        np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=(0, 1, 3))
    )
    links, times = rows[:, :2].T, rows[:, 2]
    data = HeteroData(user={"num_nodes": 611}, movie={"num_nodes": int(links[1].max()) + 1})
    data["user", "rates", "movie"].update({"edge_index": links, "edge_time": times})
    data["movie", "rev_rates", "user"].update({"edge_index": links.flip(0), "edge_time": times})
    options = {"time_attr": "edge_time", "strict_time": strict, "neg_sampling": ("binary", 0.3)}
    loader = LinkNeighborLoader(
        data, [4, 4], "rates", None, times, batch_size=8192, shuffle=True, **options
    )
    for batch in loader:
        seed_times = times[batch["rates"].input_id]
        assert_none_is_late(batch["rates"], batch["movie"].batch, seed_times, strict)
        assert_none_is_late(batch["rev_rates"], batch["user"].batch, seed_times, strict)
