import numpy as np
import pytest
import torch

from salient.features.quantised import QuantisedRows, restore_on_host
from salient.features.rows import NativeRows
from salient.features.slicing import Slicing
from salient.graph.attributes import Attribute


@pytest.mark.parametrize("width", [1, 7, 8, 21])  # Rows under 8 wide take the portable path.
def test_host_and_device_give_the_formats_bits(width):
    random = np.random.default_rng(width)
    codes = np.arange(-128, 128, dtype=np.int8).repeat(width).reshape(-1, width)
    # Powers of two give ties; the range runs from underflow, through subnormals, to overflow.
    for exponent in np.arange(-34, 12, 0.25):
        factors = 2**exponent * np.where(np.arange(width) % 2, random.uniform(1, 2, width), 1)
        scales = np.stack([random.integers(-5000, 5000, width), factors]).astype(np.float32)
        with np.errstate(over="ignore"):
            expected = ((codes + scales[0]) * scales[1]).astype(np.float16)
        given = torch.from_numpy(codes)
        source = QuantisedRows(NativeRows(Attribute(None, "x", given, "node", 0)), scales, True)
        prepared = source.prepare(np.arange(len(codes)), slicing := Slicing())
        slicing.finish()
        on_device = source.launch(prepared, None, lambda each: each, slicing.costs)
        for restored in (restore_on_host(given, scales, Slicing()), on_device):
            assert np.array_equal(restored.numpy().view(np.uint16), expected.view(np.uint16))
