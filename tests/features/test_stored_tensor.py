"""An `x` that holds no values behaves as the plain tensor would, except that it is read-only."""

import contextlib
import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import salient
from salient.features import stored
from salient.features.read_only import ReadOnlyView
from tests.support import assert_same_batches, random_graph

PLAIN = random_graph().x
MODES = pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    salient.save(random_graph(), folder := tmp_path_factory.mktemp("stored"))
    return folder


@pytest.fixture
def x(path):
    return salient.load(path, host_cache="0B").x


BY_ROW = {
    "number": lambda x: x[-3],
    "scalar tensor": lambda x: x[torch.tensor(4), 1:],
    "slice": lambda x: x[5:50:7],
    "slice and column": lambda x: x[:4, -1],
    "nothing": lambda x: x[7:3],
    "list": lambda x: x[[3, 3, -1]],
    "moved nowhere": lambda x: x.to("cpu").float().contiguous()[[1]],
    "empty list": lambda x: x[[]],
    "unsigned": lambda x: x[np.array([9, 2], np.uint32)],
    "slice and list": lambda x: x[:4, [1, 2]],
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
    "column": lambda x: x[:, 1],
    "transpose": lambda x: x.T,
    "view of a view": lambda x: x.view(-1)[3:].unsqueeze(0),
    "split": lambda x: x.split(2, 1)[1],
    "reshaped copy": lambda x: x.T.reshape(-1),
    "new": lambda x: x.new([1, 2]) + x.new_tensor([3, 4]) + x.new_ones(2),
    "copy of a view": lambda x: copy.deepcopy(x[:3]),
    "pickled view": lambda x: pickle.loads(pickle.dumps(x[:3])),
    "embedding": lambda x: torch.nn.Embedding.from_pretrained(x).cpu().half()(torch.tensor([7])),
    "select columns": lambda x: x.index_select(1, torch.tensor([2])),
    "arithmetic": lambda x: (x - x.mean(0)) @ x.T,
    "cat": lambda x: torch.cat([x, x], 1),
    "cast": lambda x: x.double(),
    "clone": lambda x: x.clone().zero_(),
    "source of a write": lambda x: torch.zeros(60, 5).add_(x),
    "layer": lambda x: torch.nn.functional.linear(x, torch.ones(2, 5, requires_grad=True)),
    "numpy": lambda x: torch.tensor(np.asarray(x)),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "dlpack": lambda x: torch.from_dlpack(x),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
    "share_memory_": lambda x: x.share_memory_() + 0,
}


@MODES
@pytest.mark.parametrize("name", [*BY_ROW, *WHOLE])
def test_copies_are_plain_and_views_are_read_only(x, name, mode, monkeypatch):
    if name in BY_ROW:
        monkeypatch.setattr(stored, "memory_share", lambda: PLAIN.nbytes // 2)
    operation = (BY_ROW | WHOLE)[name]
    expected = operation(plain := PLAIN.clone())
    with mode():
        result = operation(x)
    is_view = expected._base is plain
    assert type(result) is (ReadOnlyView if is_view else torch.Tensor)
    assert torch.equal(result, expected)


def test_loading_in_inference_mode(path):
    with torch.inference_mode():
        x = salient.load(path, host_cache="0B").x
    assert torch.equal(x.detach().T, PLAIN.T)


def test_a_view_serves_as_features(path):
    graph, data = salient.load(path, host_cache="0B"), random_graph()
    graph.x, data.x = graph.x[:, :2], data.x[:, :2]
    options = {"batch_size": 20, "seed": 0, "device": "cpu", "feature_cache": 0.5}
    assert_same_batches(*(salient.NeighborLoader(each, [2], **options) for each in (graph, data)))


def test_another_process_is_sent_a_reference_to_the_store(path, monkeypatch):
    data = salient.load(path, host_cache="100B").to_pyg()
    with monkeypatch.context() as patch:
        patch.setattr(stored, "memory_share", lambda: 0)  # So that no row can be read.
        received = pickle.loads(ForkingPickler.dumps(data.x.detach()))
    assert isinstance(received, stored.StoredFeatures)
    assert received.rows.budget.size == 100
    assert torch.equal(received, PLAIN)


def test_compiled_code_reads_it(x):
    ids = torch.tensor([4, 1])
    compiled = torch.compile(lambda x: x[ids] + x.amax(), backend="eager")
    assert torch.equal(compiled(x), PLAIN[ids] + PLAIN.amax())


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.data_ptr(),
        lambda x: setattr(torch.zeros(60, 5), "data", x),
        lambda x: torch.empty(0).set_(x.untyped_storage()),
    ],
)
@MODES
def test_nothing_gets_a_null_pointer(x, use, mode):
    with mode(), pytest.raises(RuntimeError, match=r"address|incompatible|device"):
        use(x)


def test_a_capsule_is_refused_or_has_the_values(x):
    capsule = None
    with contextlib.suppress(RuntimeError):  # Which it is depends on torch's version.
        capsule = torch.utils.dlpack.to_dlpack(x)
    assert capsule is None or torch.equal(torch.from_dlpack(capsule), PLAIN)


@pytest.mark.parametrize("ids", [[-1], [True] * 60, [[1, 2]]])
def test_index_select_refuses_what_torch_does(x, ids):
    with pytest.raises((IndexError, RuntimeError), match="ndex"):
        x.index_select(0, torch.tensor(ids))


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
        lambda x: setattr(x, "requires_grad", True),
        lambda x: setattr(x, "data", PLAIN),
        lambda x: x.apply_(abs),
        lambda x: x.fill_diagonal_(0),
        lambda x: x[:5].zero_(),
        lambda x: x[3].__setitem__(2, 1),
        lambda x: x[..., 1].mul_(2),
        lambda x: x.T[0].data.zero_(),
    ],
)
@MODES
def test_writes_are_refused(x, write, mode):
    with mode(), pytest.raises(RuntimeError, match=r"cannot be changed.*graph\.x\.clone\(\)"):
        write(x)


def test_arrays_are_read_only(x):
    for array in (x.numpy(), np.asarray(x[:3])):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize("index", [60, [0, -61]])
def test_rows_out_of_range(x, index):
    with pytest.raises(IndexError, match="x has 60 rows"):
        x[index]


def test_repr(x):
    assert repr(x) == "StoredFeatures(size=(60, 5), dtype=torch.float32)"
    assert f"{x[:2]} {x[0, 1]:.2f}" == f"{PLAIN[:2]} {PLAIN[0, 1]:.2f}"
