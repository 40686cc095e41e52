"""The operators of deferred layers on both back ends, against plain torch in float64."""

import pytest
import torch
import torch.nn.functional as F

from salient import _native
from salient.lazy import operators
from salient.lazy.indexes import TensorIndex
from salient.lazy.rows import RowBlock, Rows
from salient.lazy.snapshot import InputSnapshot
from salient.nn.backends import Activation, Dropout
from tests.nn.references import assert_same_function, mask

SOURCES, TARGETS, EDGES, SEED = 70, 30, 200, 0x1234_5678_9ABC_DEF0
DTYPES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 4e-2}


def some_edges(is_sorted):
    """They have a hub at each end, repeats, and nodes without any."""
    sources, targets = torch.randint(SOURCES - 5, (EDGES,)), torch.randint(2, TARGETS, (EDGES,))
    sources[::4], targets[::3] = 6, 9
    return sources, targets.sort().values if is_sorted else targets


def selected(targets, place):
    index = TensorIndex(InputSnapshot(targets.to(place)), torch.device(place))
    return index, index.select(Rows.first(TARGETS), TARGETS)


def added_up(messages, targets):
    return messages.new_zeros(TARGETS, *messages.shape[1:]).index_add(0, targets, messages)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("is_mean", [False, True])
def test_a_weighted_sum_of_some_rows_of_a_dropout(place, is_mean, is_sorted, dtype):
    (sources, targets), weights = some_edges(is_sorted), torch.rand(EDGES)
    row_ids = torch.randperm(10**6)[:SOURCES]
    _index, selection = selected(targets, place)

    def ours(x):
        activation = Activation(0.1, Dropout(torch.tensor(SEED).to(place), 0.3), row_ids.to(place))
        given = sources.to(place), selection, weights.to(place), activation
        return operators.sum_neighbors(x, *given, is_mean=is_mean, dtype=dtype)

    def reference(x):
        x = F.leaky_relu(x, 0.1) * mask(SEED, 0.3, row_ids.tolist(), 37)
        counts = targets.bincount(minlength=TARGETS).clamp(min=1).unsqueeze(1)
        return added_up(x[sources] * weights.unsqueeze(1), targets) / (counts if is_mean else 1)

    assert_same_function(
        ours, reference, [torch.randn(SOURCES, 37).to(dtype)], place, DTYPES[dtype]
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("heads", "groups", "width"), [(1, 1, 5), (3, 3, 20), (4, 1, 33), (2, 2, 1)]
)
def test_a_sum_for_each_head(place, heads, groups, width, is_sorted, dtype):
    sources, targets = some_edges(is_sorted)
    _index, selection = selected(targets, place)

    def ours(x, weights):
        return operators.sum_by_head(x, weights, sources.to(place), selection, width, dtype)

    def reference(x, weights):
        messages = x.unflatten(1, (groups, width))[sources] * weights.unsqueeze(2)
        return added_up(messages, targets).flatten(1)

    inputs = torch.randn(SOURCES, groups * width).to(dtype), torch.randn(EDGES, heads)
    assert_same_function(ours, reference, inputs, place, DTYPES[dtype])


def test_every_instruction_set_gives_the_same_bits(vector_bits):
    sources, targets = some_edges(is_sorted=False)
    _index, selection = selected(targets, "cpu")
    x, weights, results = torch.randn(SOURCES, 70), torch.randn(EDGES, 2), []
    for bits in (vector_bits, 0):
        _native.limit_vectors(bits)
        given = x.clone().requires_grad_(), weights.clone().requires_grad_()
        out = operators.sum_by_head(*given, sources, selection, 35, torch.float32)
        results.append([out, *torch.autograd.grad(out.square().sum(), given)])
    assert all(map(torch.equal, *results))


def test_a_source_outside_the_rows_is_an_error():
    sources, targets = some_edges(is_sorted=True)
    _index, selection = selected(targets, "cpu")
    with pytest.raises(ValueError, match=r"ids must lie in \[0, 6\)"):
        operators.sum_by_head(
            torch.ones(6, 2), torch.ones(EDGES, 1), sources, selection, 2, torch.float32
        )


def test_the_gradient_of_a_large_blocks_first_rows():
    def ours(x):
        return operators.take(RowBlock.whole(x), Rows.first(9))

    assert_same_function(ours, lambda x: x[:9], [torch.randn(3000, 2, 50)], "cpu", 0)
