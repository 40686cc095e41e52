import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from salient.nn.activation import ReluDropout


@pytest.mark.parametrize("p", [0.1, 0.5, 0.93])
def test_elements_drop_independently_at_the_rate_asked(p):
    torch.manual_seed(0)
    out = ReluDropout(p)(torch.ones(2049, 513))
    dropped = (out == 0).flatten().float()
    assert dropped.mean() == pytest.approx(p, abs=0.002)
    for lag in (1, 4, 513, 2**18):
        assert (dropped[lag:] * dropped[:-lag]).mean() == pytest.approx(p * p, abs=0.003)
    assert out.max() == pytest.approx(1 / (1 - p), rel=1e-3)


@pytest.mark.parametrize("slope", [0.0, 0.01])
def test_values_and_gradients_are_those_of_the_mask(slope):
    layer, x = ReluDropout(0.25, slope), torch.randn(50, 7, requires_grad=True)
    torch.manual_seed(3)
    mask = layer(torch.ones(50, 7))
    torch.manual_seed(3)
    out, expected = layer(x.clone()), F.leaky_relu(x, slope) * mask
    assert_close(out, expected)
    upstream = torch.randn(50, 7)
    assert_close(torch.autograd.grad(out, x, upstream), torch.autograd.grad(expected, x, upstream))


def test_successive_masks_differ():
    layer = ReluDropout(0.5)
    assert not torch.equal(layer(torch.ones(200)), layer(torch.ones(200)))


def test_the_extremes_and_evaluation():
    x = torch.randn(100)
    assert torch.equal(ReluDropout(0)(x.clone()), x.relu())
    assert torch.equal(ReluDropout(0.5).eval()(x.clone()), x.relu())
    assert not ReluDropout(1)(x.clone()).any()
