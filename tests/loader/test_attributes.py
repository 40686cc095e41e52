"""What a batch holds."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader
from tests.support import random_graph, random_hetero

DTYPES = [
    *("bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "float8_e4m3fn"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]


def one_batch(data, **options):
    return next(iter(NeighborLoader(data, [3, 3], [5, 1, 5, 40], batch_size=4, **options)))


def with_attribute(name, value):
    return random_graph().update({name: value})


def test_the_attributes_of_a_batch():
    batch = one_batch(random_graph())
    added = {"n_id", "e_id", "input_id", "batch_size", "num_sampled_nodes", "num_sampled_edges"}
    assert set(batch.keys()) == set(random_graph().keys()) | added
    assert batch.validate()
    assert type(batch.batch_size) is type(batch.num_sampled_edges[0]) is int
    assert {batch[name].dtype for name in ("n_id", "e_id", "input_id", "edge_index")} == {
        torch.int64
    }


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(60,), (60, 7), (300, 2, 3), (60, 0)], ids=str)
def test_any_dtype(dtype, shape):
    value = (torch.rand(shape) * 100).to(getattr(torch, dtype))
    batch = one_batch(with_attribute("value", value))
    ids = batch.n_id if shape[0] == 60 else batch.e_id
    assert batch.value.dtype == value.dtype
    assert torch.equal(batch.value.to(torch.complex128), value.to(torch.complex128)[ids])


@pytest.mark.parametrize(
    "value",
    [
        torch.rand(8, 60).T,
        torch.rand(120, 9)[::2, 1:8:3],
        torch.rand(3, 60, 4).permute(1, 2, 0),
        torch.rand(1, 4).expand(60, 4),
        torch.rand(60, 1).expand(60, 4),
        torch.rand(60, 300),
        torch.rand(60, 2, dtype=torch.complex64).conj(),
        torch.nn.Parameter(torch.rand(60, 2), requires_grad=False),
        np.random.default_rng(0).random((60, 4))[::-1, ::-2],
        np.asfortranarray(np.arange(180).reshape(60, 3)),
        np.arange(60, dtype=">i4"),
        np.ones(60, [("flag", "u1"), ("value", "f4")])["value"],
    ],
    ids=range(12),
)
def test_any_layout_of_memory(value):
    batch = one_batch(with_attribute("value", value))
    assert type(batch.value) is torch.Tensor
    assert batch.value.tolist() == value[batch.n_id.tolist()].tolist()


@pytest.mark.parametrize("name", ["face", "neighbor_index"])
def test_some_names_are_sliced_along_their_last_axis(name):
    value = torch.rand(2, 3, 60)
    batch = one_batch(with_attribute(name, value))
    assert torch.equal(batch[name], value[..., batch.n_id])


@pytest.mark.filterwarnings("ignore:data.score fits both")
def test_with_as_many_edges_as_nodes_the_name_decides():
    data = random_graph(60, 60).update({"score": torch.arange(60), "edge_score": torch.arange(60)})
    batch = one_batch(data)
    assert torch.equal(batch.score, batch.n_id)
    assert torch.equal(batch.edge_score, batch.e_id)


def test_the_rest_is_shared_and_counts_are_rewritten():
    class Mine(Data):
        pass

    extras = {"name": "toy", "scale": torch.tensor(2.0), "other": torch.rand(7), "tags": ["a"]}
    data = Mine(
        **random_graph().to_dict(), **extras, num_nodes=60, num_edges=300, batch=torch.ones(60)
    )
    batch = one_batch(data)
    assert type(batch) is Mine
    assert all(batch[name] is value for name, value in extras.items())
    assert (batch["num_nodes"], batch["num_edges"]) == (len(batch.n_id), len(batch.e_id))
    assert "batch" not in batch
    assert (data.num_nodes, data.x.size(0), "n_id" in data) == (60, 60, False)


@pytest.mark.parametrize("trainable", [False, True])
def test_the_users_own_ids_win(trainable):
    own = (torch.arange(60.0) + 100).requires_grad_(trainable)
    batch = one_batch(random_graph().update({"n_id": own, "e_id": torch.zeros(300)}))
    assert torch.equal(batch.n_id, batch.y + 100)
    assert not batch.e_id.any()


def test_a_read_only_memmap(tmp_path):
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((60, 3)))
    batch = one_batch(with_attribute("x", np.load(tmp_path / "x.npy", mmap_mode="r")))
    assert torch.equal(batch.x, torch.from_numpy(x)[batch.n_id])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_features(layout):
    batch = one_batch(with_attribute("x", torch.eye(60).to_sparse(layout=layout)))
    assert batch.x.layout == layout
    assert torch.equal(batch.x.to_dense(), torch.eye(60)[batch.n_id])


def test_a_tensor_frame():
    from torch_frame import TensorFrame, numerical

    values = torch.rand(60, 2)
    batch = one_batch(
        with_attribute("tf", TensorFrame({numerical: values}, {numerical: ["a", "b"]}))
    )
    assert torch.equal(batch.tf.feat_dict[numerical], values[batch.n_id])


def test_trainable_features_are_never_a_step_old():
    data = with_attribute("x", torch.nn.Parameter(torch.zeros(60, 2)))
    for step, batch in enumerate(NeighborLoader(data, [2], batch_size=6, num_workers=3)):
        assert (batch.x == step).all()
        data.x.grad = None
        batch.x.sum().backward()
        assert torch.equal(data.x.grad[:, 0], batch.n_id.bincount(minlength=60).float())
        data.x.data += 1


@pytest.mark.parametrize(
    "value", [list("ab" * 30), np.array(list("ab" * 30))], ids=["list", "text"]
)
def test_what_cannot_be_sliced_raises(value):
    with pytest.raises(ValueError, match=r"data\.names has an entry per node.*batch\.n_id"):
        one_batch(with_attribute("names", value))


def test_attributes_are_read_afresh_at_each_epoch():
    loader = NeighborLoader(random_graph(), [2], batch_size=60)
    list(loader)
    del loader.data.x, loader.data.y
    loader.data.score = torch.arange(60) * 2
    batch = next(iter(loader))
    assert "x" not in batch
    assert torch.equal(batch.score, batch.n_id * 2)


def test_edges_are_those_that_the_loader_was_made_with():
    data = random_graph()
    edges, loader = data.edge_index, NeighborLoader(data, [2], batch_size=60)
    data.edge_index = edges[:, :10]
    with pytest.warns(UserWarning, match="has 10 edges, but had 300"):
        batch = next(iter(loader))
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    data.edge_attr = data.edge_attr[:10]
    with pytest.raises(ValueError, match="edge_attr no longer fits"):
        iter(loader)


def test_features_may_move_to_shared_memory_while_no_worker_reads_them():
    data = with_attribute("x", torch.rand(60, 200_000))
    for batch in NeighborLoader(data, [1], batch_size=20, num_workers=0):
        assert torch.equal(batch.x, data.x[batch.n_id])
        data.x.share_memory_()


def test_empty_types_have_shapes_and_full_hop_counts():
    data = random_hetero()
    batch = NeighborLoader(data, [2, 2], "paper")([39])  # No edge reaches the last papers.
    assert batch["archive"].x.shape == (0, 3)
    assert batch["venue"].num_nodes == 0
    assert batch["archive"].num_sampled_nodes == [0, 0, 0]
    assert batch["paper"].num_sampled_nodes == [1, 0, 0]
    for store in batch.edge_stores:
        assert (store.edge_index.shape, store.edge_attr.shape) == ((2, 0), (0, 2))
        assert store.num_sampled_edges == [0, 0]


def test_features_with_another_number_of_rows():
    data = random_graph()
    loader = NeighborLoader(data, [2], batch_size=9)
    data.x = torch.rand(61, 2)
    batch = next(iter(loader))
    assert torch.equal(batch.x, data.x[batch.n_id])
    assert torch.equal(batch.y, batch.n_id)
    data.num_nodes = 60
    with pytest.warns(UserWarning, match="x has 61 rows for 60 nodes"):
        iter(loader)
    del data.num_nodes
    data.x = data.x[:59]
    with pytest.raises(ValueError, match=r"has 59 nodes .* graph has 60"):
        iter(loader)
