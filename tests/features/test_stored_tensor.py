"""An `x` that holds no values behaves as the plain tensor would, except that it is read-only."""

import copy
import pickle

import numpy as np
import pytest
import torch

import salient
from salient.features import stored
from tests.support import random_graph

PLAIN = random_graph().x


@pytest.fixture(scope="module")
def x(tmp_path_factory):
    salient.save(random_graph(), path := tmp_path_factory.mktemp("stored"))
    return salient.load(path, host_cache="0B").x


BY_ROW = {
    "number": lambda x: x[-3],
    "scalar tensor": lambda x: x[torch.tensor(4), 1:],
    "slice": lambda x: x[5:50:7],
    "slice and column": lambda x: x[:4, -1],
    "nothing": lambda x: x[7:3],
    "list": lambda x: x[[3, 3, -1]],
    "array": lambda x: x[np.array([9, 2], np.int32)],
    "matrix of ids": lambda x: x[torch.tensor([[1, 2], [0, 59]])],
    "pairs": lambda x: x[torch.tensor([1, 8]), torch.tensor([4, 0])],
    "mask": lambda x: x[PLAIN[:, 0] > 1],
    "index_select": lambda x: x.detach().index_select(0, torch.tensor([5, 1])),
    "out": lambda x: torch.index_select(x, 0, torch.tensor([5, 1]), out=torch.empty(2, 5)),
    "iteration": lambda x: next(iter(x)),
}
WHOLE = {
    "columns": lambda x: x[..., 1],
    "new axis": lambda x: x[None],
    "select columns": lambda x: x.index_select(1, torch.tensor([2])),
    "arithmetic": lambda x: (x - x.mean(0)) @ x.T,
    "cat": lambda x: torch.cat([x, x], 1),
    "cast": lambda x: x.double(),
    "clone": lambda x: x.clone().zero_(),
    "source of a write": lambda x: torch.zeros(60, 5).add_(x),
    "layer": lambda x: torch.nn.functional.linear(x, torch.ones(2, 5, requires_grad=True)),
    "numpy": lambda x: torch.from_numpy(np.asarray(x)),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "dlpack": lambda x: torch.from_dlpack(x),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
    "share_memory_": lambda x: x.share_memory_() + 0,
}


@pytest.mark.parametrize("name", [*BY_ROW, *WHOLE])
def test_reading_gives_plain_tensors(x, name, monkeypatch):
    if name in BY_ROW:
        monkeypatch.setattr(stored, "memory_share", lambda: PLAIN.nbytes // 2)
    operation = (BY_ROW | WHOLE)[name]
    result = operation(x)
    assert type(result) is torch.Tensor
    assert torch.equal(result, operation(PLAIN.clone()))


def test_reading_more_than_the_memory_is_refused(x, monkeypatch):
    monkeypatch.setattr(stored, "memory_share", lambda: 1000)
    with pytest.raises(MemoryError, match=r"would read 1\.2 KB of x at once"):
        x.sum()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(0, 1),
        lambda x: x.div_(2),
        lambda x: x.data.zero_(),
        lambda x: torch.add(PLAIN, 1, out=x),
        lambda x: x.requires_grad_(),
    ],
)
def test_writes_are_refused(x, write):
    with pytest.raises(RuntimeError, match=r"cannot be changed.*graph\.x\.clone\(\)"):
        write(x)


@pytest.mark.parametrize("index", [60, [0, -61]])
def test_rows_out_of_range(x, index):
    with pytest.raises(IndexError, match="x has 60 rows"):
        x[index]


def test_repr(x):
    assert repr(x) == "StoredFeatures(size=(60, 5), dtype=torch.float32)"
